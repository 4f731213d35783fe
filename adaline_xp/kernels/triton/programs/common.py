"""Pieces that every kernel uses: reading a batch, and running a traced program."""

from __future__ import annotations

import triton
import triton.language as tl


@triton.jit
def working(a: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    return a.to(tl.float64 if spec.double else tl.float32)


@triton.jit
def zeros(shape: tl.constexpr, spec: tl.constexpr) -> tl.tensor:
    return tl.zeros(shape, tl.float64 if spec.double else tl.float32)


@triton.jit
def batch_span(source: tl.tuple, number: tl.tensor) -> tl.tuple:
    """The epoch and batch of an update, and the batch's first position and length."""
    per_epoch = tl.cdiv(source.n_rows, source.batch_size)
    epoch, batch = number // per_epoch, number % per_epoch
    start = batch * source.batch_size
    return epoch, batch, start, tl.minimum(source.batch_size, source.n_rows - start)


@triton.jit
def begin_update(source: tl.tuple, spec: tl.constexpr) -> tl.tuple:
    """The epoch of the present update, and its batch's first position and length."""
    number = tl.load(source.counter)
    tl.store(source.counter + 1, number, tl.program_id(0) + tl.program_id(1) == 0)
    epoch, _, start, count = batch_span(source, number)
    return epoch, whole_units(start, spec), whole_units(count, spec)


@triton.jit
def whole_units(n_rows: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    """The same number. Knowing what divides it, Triton loads adjacent rows as vectors."""
    if spec.dense_axis == 0:
        n_rows = n_rows // spec.unit * spec.unit
    return n_rows


@triton.jit
def within(local: tl.tensor, remaining: tl.tensor) -> tl.tensor:
    """local < remaining, compared in 32 bits."""
    return local < tl.minimum(remaining, 1 << 30).to(tl.int32)


@triton.jit
def rows_at(
    source: tl.tuple, epoch: tl.tensor, position: tl.tensor, real: tl.tensor, spec: tl.constexpr
) -> tl.tensor:
    if spec.ordered:
        position = tl.load(source.order + epoch * source.n_rows + position, real, 0)
    return position


@triton.jit
def address(
    origin: tl.tensor, source: tl.tuple, row: tl.tensor, column: tl.tensor, spec: tl.constexpr
) -> tl.tensor:
    if spec.contiguous:
        row = row * spec.n
    elif spec.dense_axis != 0:
        row = row * (source.row_stride * spec.unit)
    if spec.dense_axis != 1:
        column = column * (source.column_stride * spec.unit)
    return origin + row + column


@triton.jit
def stored_features(
    source: tl.tuple, row: tl.tensor, column: tl.tensor, real: tl.tensor, spec: tl.constexpr
) -> tl.tensor:
    """X as it is stored, or zero beyond its edges. `row` and `column` broadcast together."""
    return tl.load(address(source.X, source, row, column, spec), real & (column < spec.n), 0.0)


@triton.jit
def tile_rows(
    source: tl.tuple,
    epoch: tl.tensor,
    position: tl.tensor,
    local: tl.tensor,
    real: tl.tensor,
    spec: tl.constexpr,
) -> tl.tensor:
    """Where the rows at `position + local` begin."""
    if spec.ordered:
        return address(
            source.X, source, rows_at(source, epoch, position + local, real, spec), 0, spec
        )
    else:  # In two steps, so that the second is the same for every tile.
        return address(address(source.X, source, position, 0, spec), source, local, 0, spec)


@triton.jit
def centre_of(source: tl.tuple, column: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    if spec.centred:
        return tl.load(source.centre + column, column < spec.n, 0.0)
    else:
        return zeros(column.shape, spec)


@triton.jit
def outputs_at(slot: tl.tensor, spec: tl.constexpr) -> tl.tuple:
    """The line of the weights in each slot of a tile, and whether there is one."""
    if spec.n_models == 1 or spec.group == spec.m:
        return slot, slot < spec.outputs
    else:
        output = slot % spec.group
        return slot // spec.group * spec.m + output, (output < spec.m) & (slot < spec.slots)


@triton.jit
def stored_targets(
    source: tl.tuple, row: tl.tensor, real: tl.tensor, slot: tl.tensor, spec: tl.constexpr
) -> tl.tuple:
    """Each row's label or targets, and its weight."""
    if spec.labelled:
        y = tl.load(source.y + row, real, 0)[:, None]
    else:
        output = (slot % spec.group)[None, :]
        y = tl.load(
            source.y + row[:, None] * spec.m + output, real[:, None] & (output < spec.m), 0.0
        )
    weight = tl.load(source.weight + row, real, 0.0) if spec.weighted else 1.0
    return y, weight


@triton.jit
def coded_targets(label: tl.tensor, output: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    return tl.where(label == output + (1 if spec.m == 1 else 0), 1.0, spec.off)


@triton.jit
def _reduce(name: tl.constexpr, a: tl.tensor, live: tl.tensor, group: tl.constexpr) -> tl.tensor:
    grouped = tl.where(live, a, 0.0 if name == "sum" else -float("inf"))
    if group < a.shape[1]:
        grouped = tl.reshape(grouped, (a.shape[0], a.shape[1] // group, group))
    if name == "sum":
        total = tl.sum(grouped, -1, keep_dims=True)
    else:
        total = tl.max(grouped, -1, keep_dims=True)
    total = tl.broadcast_to(total, grouped.shape)
    if group < a.shape[1]:
        total = tl.reshape(total, a.shape)
    return total


@triton.jit
def _operate(
    program: tl.constexpr, at: tl.constexpr, values: tl.tuple, live: tl.tensor, group: tl.constexpr
) -> tl.tensor:
    name: tl.constexpr = program.names[at]
    if name == "constant":
        result = tl.full(values[0].shape, program.operands[at][0], values[0].dtype)
    else:
        a, b = values[program.operands[at][0]], values[program.operands[at][-1]]
        if name == "add":
            result = a + b
        elif name == "subtract":
            result = a - b
        elif name == "multiply":
            result = a * b
        elif name == "divide":
            result = a / b
        elif name == "less":
            result = a < b
        elif name == "less_equal":
            result = a <= b
        elif name == "equal":
            result = a == b
        elif name == "and":
            result = a & b
        elif name == "or":
            result = a | b
        elif name == "not":
            result = a == 0
        elif name == "where":
            result = tl.where(a, values[program.operands[at][1]], b)
        elif name == "exp":
            result = tl.exp(a)
        elif name == "log":
            result = tl.log(a)
        elif name == "sqrt":
            result = tl.sqrt(a)
        elif name == "abs":
            result = tl.abs(a)
        else:
            result = _reduce(name, a, live, group)
    return result


@triton.jit
def evaluate(
    program: tl.constexpr, inputs: tl.tuple, live: tl.tensor, group: tl.constexpr
) -> tl.tuple:
    """The outputs of a program. It is unrolled as the kernel compiles."""
    values = inputs
    for at in tl.static_range(len(inputs), len(program.operands)):
        values = values + (_operate(program, at, values, live, group),)
    outputs = ()
    for at in tl.static_range(len(program.outputs)):
        outputs = outputs + (values[program.outputs[at]],)
    return outputs


@triton.jit
def apply_loss(
    z: tl.tensor, targets: tl.tuple, real: tl.tensor, slot: tl.tensor, spec: tl.constexpr
) -> tl.tuple:
    """The weighted Δ and cost of a tile of scores, and zero in its padding."""
    y, weight = targets
    if spec.labelled:
        y = coded_targets(y, (slot % spec.group)[None, :], spec).to(z.dtype)
    present = outputs_at(slot, spec)[1][None, :]
    delta, cost = evaluate(spec.loss, (z, y), present, spec.group)
    if spec.weighted:
        delta, cost = delta * weight[:, None], cost * weight[:, None]
    live = real[:, None] & present
    return tl.where(live, delta, 0.0), tl.where(live, cost, 0.0)


@triton.jit
def add_to(pointer: tl.tensor, value: tl.tensor, mask: tl.tensor, again: tl.tensor) -> None:
    """Write a value in float64 or, if `again`, add it to what is there."""
    tl.store(pointer, tl.load(pointer, mask & again, 0.0) + value.to(tl.float64), mask)

"""The gradient for few outputs, from one read of X. Neither Z nor Δ reaches memory.

Each warp owns a slice of the features, and keeps that slice's weights and gradient in registers.
Products are batched over the slices. The features come in pieces, each `slices × width` wide, so
that a count such as 784 needs little padding.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.backends.gpu.kernels.common import (
    add_to,
    address,
    apply_loss,
    batch_span,
    centred,
    outputs_at,
    rows_at,
    stored_targets,
    working,
)

#: The most tiles summed in the working dtype before the sum moves to float64.
RUN = tl.constexpr(512)


@triton.jit
def _parts(a: tl.tensor, rounded: tl.constexpr, tile: tl.constexpr) -> tl.tuple:
    """A float32 as the sum of two TF32 numbers, which the tensor cores multiply exactly."""
    if a.dtype == tl.float64:
        return a, a
    else:
        bits = a.to(tl.int32, bitcast=True) + (0x1000 if rounded else 0)
        high = (bits & -0x2000).to(tl.float32, bitcast=True)
        return high, a - high


@triton.jit
def _product(x: tl.tuple, b: tl.tuple, spec: tl.constexpr, flip: tl.constexpr) -> tl.tensor:
    """x @ b, both in parts. The small terms come first, because the tensor cores truncate."""
    if spec.double:
        return (
            tl.dot(b[0], x[0], out_dtype=tl.float64)
            if flip
            else tl.dot(x[0], b[0], out_dtype=tl.float64)
        )
    elif flip:
        total = tl.dot(b[1], x[0], input_precision="tf32")
        if not spec.short:
            total = tl.dot(b[0], x[1], total, input_precision="tf32")
        return tl.dot(b[0], x[0], total, input_precision="tf32")
    else:
        total = tl.dot(x[0], b[1], input_precision="tf32")
        if not spec.short:
            total = tl.dot(x[1], b[0], total, input_precision="tf32")
        return tl.dot(x[0], b[0], total, input_precision="tf32")


@triton.jit
def _columns(piece: tl.constexpr, lanes: tl.constexpr, tile: tl.constexpr) -> tl.tensor:
    """The features of a piece, `(slices, width)`, in the order that `_operand` gives them."""
    width: tl.constexpr = tile.widths[piece]
    vector: tl.constexpr = min(tile.vector, width // lanes)
    k = tl.arange(0, width)
    within = k // (lanes * vector) * (lanes * vector) + k % lanes * vector + k // lanes % vector
    return tile.starts[piece] + tl.arange(0, tile.slices)[:, None] * width + within[None, :]


@triton.jit
def _lanes(
    piece: tl.constexpr, lanes: tl.constexpr, spec: tl.constexpr, tile: tl.constexpr
) -> tl.tuple:
    """The row and features of each load of a piece, `(loads, vector)`."""
    width: tl.constexpr = tile.widths[piece]
    vector: tl.constexpr = min(tile.vector, width // lanes)
    down: tl.constexpr = 32 // lanes
    load = tl.arange(0, tile.slices * tile.rows * width // vector)[:, None]
    quad, eighth, warp, rest = (
        load & 3,
        load >> 2 & 7,
        load >> 5 & (tile.slices - 1),
        load >> (5 + tile.levels),
    )
    turn, row = (
        rest // (tile.rows // down),
        (rest & (tile.rows // down - 1)) * down + (eighth if lanes == 4 else quad),
    )
    first = (
        tile.starts[piece]
        + warp * width
        + (turn * lanes + (quad if lanes == 4 else eighth)) * vector
    )
    if tile.starts[piece + 1] > spec.n:
        first = tl.minimum(first, spec.n - vector)
    return row, first + tl.arange(0, vector)[None, :]


@triton.jit
def _rows(
    source: tl.tuple,
    span: tl.tuple,
    first: tl.tensor,
    local: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tuple:
    epoch, _, start, count = span
    first = tl.minimum(first, count - 1)
    local = tl.minimum(local, tl.minimum(count - first, tile.rows).to(tl.int32) - 1)
    return rows_at(source, epoch, start + first + local, local >= 0, spec)


@triton.jit
def _fetch(
    source: tl.tuple,
    span: tl.tuple,
    first: tl.tensor,
    lanes: tl.constexpr,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tuple:
    """A tile of X, with `lanes` of a warp's threads along the features and the rest along rows."""
    pieces = ()
    for piece in tl.static_range(len(tile.widths)):
        local, column = _lanes(piece, lanes, spec, tile)
        pieces = pieces + (
            tl.load(address(source, _rows(source, span, first, local, spec, tile), column, spec)),
        )
    return pieces


@triton.jit
def _operand(
    source: tl.tuple,
    x: tl.tensor,
    piece: tl.constexpr,
    lanes: tl.constexpr,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tensor:
    """A fetched piece as `(slices, rows, width)`. No value leaves its thread."""
    x = centred(source, x, _lanes(piece, lanes, spec, tile)[1], spec)
    vector: tl.constexpr = x.shape[1]
    if spec.stored != spec.dtype:
        # This hides the narrow load from Triton, which would pick another layout for its product.
        x = tl.max(tl.reshape(x, (x.shape[0], vector, 1)), 2)
    x = tl.reshape(
        x,
        (
            tile.widths[piece] // (lanes * vector),
            tile.rows * lanes // 32,
            tile.slices,
            8,
            4,
            vector,
        ),
    )
    x = tl.permute(x, (2, 1, 3, 0, 5, 4)) if lanes == 4 else tl.permute(x, (2, 1, 4, 0, 5, 3))
    return tl.reshape(x, (tile.slices, tile.rows, tile.widths[piece]))


@triton.jit
def _start(
    source: tl.tuple, span: tl.tuple, first: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> tl.tuple:
    row = _rows(source, span, first, tl.arange(0, tile.rows), spec, tile)
    targets = stored_targets(
        source, row, tl.arange(0, tile.rows) >= 0, tl.arange(0, tile.slots), spec
    )
    if tile.touch:
        load = tl.arange(0, tile.sectors * tile.rows)
        column = tl.minimum((load & (tile.sectors - 1)) * tile.touch, spec.n - 1)
        return tl.load(
            address(
                source, _rows(source, span, first, load // tile.sectors, spec, tile), column, spec
            )
        ), targets
    else:
        return _fetch(source, span, first, 4, spec, tile), targets


@triton.jit
def _weights(
    W: tl.tensor, piece: tl.constexpr, spec: tl.constexpr, tile: tl.constexpr
) -> tl.tensor:
    """A piece of W as `(slices, width, slots)`."""
    width: tl.constexpr = tile.widths[piece]
    vector: tl.constexpr = min(tile.vector, width // 4)
    load = tl.arange(0, tile.slices * width * tile.slots)
    warp, rest = load >> 5 & (tile.slices - 1), load >> (5 + tile.levels)
    k, slot = rest // (tile.slots // 8), (rest & (tile.slots // 8 - 1)) * 8 + (load >> 2 & 7)
    column = (
        tile.starts[piece]
        + warp * width
        + (k // vector * 4 + (load & 3)) * vector
        + (k & (vector - 1))
    )
    line, present = outputs_at(slot, spec)
    w = tl.load(W + line * (spec.n + 1) + 1 + column, present & (column < spec.n), 0.0)
    w = tl.reshape(working(w, spec), (width // 4, tile.slots // 8, tile.slices, 8, 4))
    return tl.reshape(tl.permute(w, (2, 0, 4, 1, 3)), (tile.slices, width, tile.slots))


@triton.jit
def _add_slices(z: tl.tensor, tile: tl.constexpr) -> tl.tensor:
    """Σ over the slices. Unlike `tl.sum`, this leaves each thread its own few scores."""
    z = tl.permute(z, (1, 2, 0))
    for _ in tl.static_range(tile.levels):
        even, odd = tl.split(tl.reshape(z, (tile.rows, tile.slots, z.shape[2] // 2, 2)))
        z = even + odd
    return tl.reshape(z, (tile.rows, tile.slots))


@triton.jit
def one_pass(
    source: tl.tuple, W: tl.tensor, shares: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> None:
    number = tl.load(source.counter)
    tl.store(source.counter + 1, number, tl.program_id(0) == 0)
    span = batch_span(source, number)
    count, slot = span[3], tl.arange(0, tile.slots)
    line, present = outputs_at(slot, spec)
    bias = working(tl.load(W + line * (spec.n + 1), present, 0.0), spec)
    weights = ()
    for piece in tl.static_range(len(tile.widths)):
        column = _columns(piece, 4, tile)[:, :, None]
        at = W + line[None, None, :] * (spec.n + 1) + 1 + column
        w = tl.load(at, present[None, None, :] & (column < spec.n), 0.0)
        if tile.direct:
            w = _weights(W, piece, spec, tile)
        weights = weights + (_parts(working(w, spec), True, tile),)
    share = shares + (tl.program_id(0) * spec.outputs + line) * (spec.n + 2)
    own, step = tl.program_id(0).to(tl.int64) * tile.rows, tl.num_programs(0) * tile.rows
    # Every program writes its share, even if the last batch is too short to reach it.
    for run in range(own, tl.maximum(count, own + 1), step * RUN):
        G = ()
        for piece in tl.static_range(len(tile.widths)):
            if tile.flip:
                G = G + (tl.zeros((tile.slices, tile.slots, tile.widths[piece]), bias.dtype),)
            else:
                G = G + (tl.zeros((tile.slices, tile.widths[piece], tile.slots), bias.dtype),)
        deltas = tl.zeros(
            (tile.slots, tile.rows) if tile.flip else (tile.rows, tile.slots), bias.dtype
        )
        costs = deltas
        junk = 0
        if tile.ahead:
            coming = _start(source, span, run, spec, tile)
            if tile.touch:
                junk = coming[0]
        if tile.ahead == 2:
            later = _start(source, span, run + step, spec, tile)
        for first in tl.range(
            run, tl.minimum(count, run + step * RUN), step, num_stages=tile.stages
        ):
            if tile.ahead == 2:
                pieces, targets = coming
                coming = later
                later = _start(source, span, first + 2 * step, spec, tile)
            elif tile.ahead:
                pieces, targets = coming
                coming = _start(source, span, first + step, spec, tile)
            else:
                pieces, targets = _start(source, span, first, spec, tile)
            if tile.touch:
                junk += pieces
                pieces = _fetch(source, span, first, 4, spec, tile)
            for piece in tl.static_range(len(tile.widths)):
                x = _operand(source, pieces[piece], piece, 4, spec, tile)
                if tile.front:
                    wt = (
                        tl.permute(weights[piece][0], (0, 2, 1)),
                        tl.permute(weights[piece][1], (0, 2, 1)),
                    )
                    part = tl.permute(
                        _product(_parts(tl.permute(x, (0, 2, 1)), False, tile), wt, spec, True),
                        (0, 2, 1),
                    )
                else:
                    part = _product(_parts(x, False, tile), weights[piece], spec, False)
                z = part if piece == 0 else z + part
            if not tile.late:
                pieces = _fetch(source, span, first, 8, spec, tile)
            real = tl.arange(0, tile.rows) < tl.minimum(count - first, tile.rows).to(tl.int32)
            delta, cost = apply_loss(
                _add_slices(z, tile) + bias[None, :], targets, real, slot, spec
            )
            if tile.flip:
                delta, cost = tl.trans(delta), tl.trans(cost)
            deltas += delta
            costs += cost
            if tile.flip:
                shared = _parts(
                    tl.broadcast_to(delta[None, :, :], (tile.slices, tile.slots, tile.rows)),
                    True,
                    tile,
                )
            else:
                shared = _parts(tl.broadcast_to(delta[None, :, :], z.shape), True, tile)
            if tile.late:
                pieces = _fetch(source, span, first, 8, spec, tile)
            added = ()
            for piece in tl.static_range(len(tile.widths)):
                x = _operand(source, pieces[piece], piece, 8, spec, tile)
                x = _parts(x if tile.flip else tl.permute(x, (0, 2, 1)), False, tile)
                added = added + (G[piece] + _product(x, shared, spec, tile.flip),)
            G = added
        if tile.touch:
            tl.store(shares + tl.zeros(junk.shape, tl.int32), junk.to(tl.float64), count < 0)
        again = run > own
        add_to(share, tl.sum(deltas.to(tl.float64), 1 if tile.flip else 0), present, again)
        add_to(
            share + spec.n + 1, tl.sum(costs.to(tl.float64), 1 if tile.flip else 0), present, again
        )
        for piece in tl.static_range(len(tile.widths)):
            column = _columns(piece, 8, tile)[:, :, None]
            inside = present[None, None, :] & (column < spec.n)
            add_to(
                share[None, None, :] + 1 + column,
                tl.permute(G[piece], (0, 2, 1)) if tile.flip else G[piece],
                inside,
                again,
            )
        tl.debug_barrier()

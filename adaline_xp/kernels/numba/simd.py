"""The vector instructions of the CPU loops, as Numba intrinsics.

Each product keeps a block of sums in registers: a group of outputs by `ROWS` rows going forward,
and by a few vectors of features going back. Every array here is scratch space of ours: C-ordered,
with rows padded to whole vectors and outputs to whole groups.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model, unbox

from adaline_xp.kernels.numba.emit import Lanes, Value
from adaline_xp.kernels.tracing import PARAMETER, REDUCTIONS, Program

ROWS, VECTORS = 4, 3
VECTOR_BYTES = 64 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 32
#: The sizes of a group of outputs that the registers have room for.
GROUPS = (5, 4, 2) if VECTOR_BYTES == 64 else (3, 2)


class ProgramType(types.Dummy):
    """A program travels as the type of an argument, so Numba compiles once for each."""

    def __init__(self, program: Program, name: str) -> None:
        self.program = program
        super().__init__(name)


@register_model(ProgramType)
class _ProgramModel(models.PrimitiveModel):
    """The argument's value is the program's parameter."""

    def __init__(self, manager: Any, kind: ProgramType) -> None:
        super().__init__(manager, kind, ir.DoubleType())


unbox(ProgramType)(lambda kind, value, context: context.unbox(types.float64, value))


def lanes_of(builder: Any, array: Any, vector: bool = True) -> Lanes:
    bits = array.dtype.bitwidth
    return Lanes(builder, bits, VECTOR_BYTES * 8 // bits if vector else 1)


def addresses(context: Any, builder: Any, signature: Any, arguments: Any, *which: int) -> list[Any]:
    """For each chosen array argument, a function from indices to the address of that element."""

    def locator(kind: Any, value: Value) -> Callable[..., Value]:
        array = context.make_array(kind)(context, builder, value)
        return lambda *at: cgutils.get_item_pointer(context, builder, kind, array, at)

    return [locator(signature.args[number], arguments[number]) for number in which]


def _counting(builder: Any, start: Value, count: int) -> list[Value]:
    return [builder.add(start, start.type(offset)) for offset in range(count)]


def emit_prefetch(builder: Any, address: Value) -> None:
    """Start to bring a line into the second-level cache. Any address is safe."""
    word, pointer = ir.IntType(32), cgutils.voidptr_t
    kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, pointer), word(0), word(2), word(1)])


@contextlib.contextmanager
def _turns(builder: Any, stop: Value, step: int, ahead: Value, stride: Value) -> Iterator[Value]:
    """A loop. Each turn asks memory for two more pieces of X, so the bus never idles."""
    with cgutils.for_range_slice(builder, stop.type(0), stop, stop.type(step)) as (at, turn):
        first = builder.add(ahead, builder.mul(turn, builder.add(stride, stride)))
        emit_prefetch(builder, first)
        emit_prefetch(builder, builder.add(first, stride))
        yield at


def _accumulate(lanes: Lanes, sums: list[Value], factors: list[Value], xs: list[Value]) -> None:
    for total, (factor, x) in zip(sums, itertools.product(factors, xs), strict=True):
        lanes.builder.store(lanes.fma(factor, x, lanes.builder.load(total)), total)


#: The first row or feature, the first output, the loop's length, and where to prefetch.
_PLACE = types.UniTuple(types.intp, 5)


@intrinsic
def multiply_forward(typing: Any, tile: Any, W: Any, Z: Any, place: Any, group: Any) -> Any:
    """Z[output + j, row + r] = W[output + j] · tile[row + r]. Only the length of `group` counts."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = lanes_of(builder, tile)
        x_at, w_at, z_at = addresses(context, builder, signature, arguments, 0, 1, 2)
        row, output, width, *fetch = cgutils.unpack_tuple(builder, arguments[3])
        rows, outputs = _counting(builder, row, ROWS), _counting(builder, output, len(group))
        sums = [cgutils.alloca_once_value(builder, lanes.constant(0)) for _ in outputs * ROWS]
        with _turns(builder, width, lanes.count, *fetch) as k:
            ws = [lanes.load(w_at(j, k)) for j in outputs]
            _accumulate(lanes, sums, ws, [lanes.load(x_at(r, k)) for r in rows])
        for number, j in enumerate(outputs):
            four = [builder.load(total) for total in sums[number * ROWS : (number + 1) * ROWS]]
            lanes.store(_add_across(lanes, four), z_at(j, row))

    return types.void(tile, W, Z, _PLACE, group), emit


def _add_across(lanes: Lanes, four: list[Value]) -> Value:
    """The sums of four vectors, as one vector of four.

    Shuffles stay within groups of four lanes.
    """

    def pair(a: Value, b: Value) -> Value:
        n = lanes.count
        even = [group + at for group in range(0, n, 4) for at in (0, 2, n, n + 2)]
        return lanes.builder.fadd(
            lanes.shuffle(a, b, even), lanes.shuffle(a, b, [at + 1 for at in even])
        )

    total = pair(pair(*four[:2]), pair(*four[2:]))
    while (half := total.type.count // 2) >= 4:
        low, high = (lanes.shuffle(total, total, list(range(at, at + half))) for at in (0, half))
        total = lanes.builder.fadd(low, high)
    return total


def _backward_intrinsic(n_vectors: int) -> Any:
    @intrinsic
    def multiply_backward(
        typing: Any, tile: Any, G: Any, delta: Any, place: Any, group: Any
    ) -> Any:
        """G[output + j, feature + k] += Σᵣ delta[output + j, r] · tile[r, feature + k]."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            lanes = lanes_of(builder, tile)
            x_at, g_at, delta_at = addresses(context, builder, signature, arguments, 0, 1, 2)
            feature, output, count, *fetch = cgutils.unpack_tuple(builder, arguments[3])
            columns = _counting(builder, feature, n_vectors * lanes.count)[:: lanes.count]
            outputs = _counting(builder, output, len(group))
            cells = [g_at(j, k) for j in outputs for k in columns]
            sums = [cgutils.alloca_once_value(builder, lanes.constant(0)) for _ in cells]
            with _turns(builder, count, 1, *fetch) as r:
                deltas = [lanes.spread(builder.load(delta_at(j, r))) for j in outputs]
                _accumulate(lanes, sums, deltas, [lanes.load(x_at(r, k)) for k in columns])
            for total, cell in zip(sums, cells, strict=True):
                lanes.store(builder.fadd(lanes.load(cell), builder.load(total)), cell)

        return types.void(tile, G, delta, _PLACE, group), emit

    return multiply_backward


backward_vectors, backward_vector = _backward_intrinsic(VECTORS), _backward_intrinsic(1)


def _loss_intrinsic(vector: bool) -> Any:
    @intrinsic
    def apply_loss(
        typing: Any, loss: Any, Z: Any, Y: Any, weight: Any, first: Any, m: Any, row: Any
    ) -> Any:
        """Replace one model's scores, Z[first : first + m], by weighted Δ. Gives the cost."""
        program = loss.program

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            lanes = lanes_of(builder, Z, vector)
            z_at, y_at, weight_at = addresses(context, builder, signature, arguments, 1, 2, 3)
            first, m, row = arguments[4:]
            known: dict[int, Value] = {}

            def evaluate(wanted: tuple[int, ...], j: Value) -> list[Value]:
                z, y = lanes.load(z_at(builder.add(first, j), row)), lanes.load(y_at(j, row))
                return lanes.evaluate(program, wanted, {0: z, 1: y, **known})

            for position, (name, *operands) in enumerate(program.operations):
                if PARAMETER in operands:
                    value = context.cast(builder, arguments[0], types.float64, Z.dtype)
                    known[position] = lanes.spread(value) if vector else value
                elif name in REDUCTIONS:
                    start, fold = (
                        (0.0, builder.fadd) if name == "sum" else (-float("inf"), lanes.larger)
                    )
                    so_far = cgutils.alloca_once_value(builder, lanes.constant(start))
                    with cgutils.for_range(builder, m) as loop:
                        term = evaluate(tuple(operands), loop.index)[0]
                        builder.store(fold(builder.load(so_far), term), so_far)
                    known[position] = builder.load(so_far)
            wide, s = Lanes(builder, 64, lanes.count), lanes.load(weight_at(row))
            total = cgutils.alloca_once_value(builder, wide.constant(0))
            with cgutils.for_range(builder, m) as loop:
                delta, cost = (builder.fmul(x, s) for x in evaluate(program.outputs, loop.index))
                lanes.store(delta, z_at(builder.add(first, loop.index), row))
                cost = cost if lanes.bits == 64 else builder.fpext(cost, wide.type)
                builder.store(builder.fadd(builder.load(total), cost), total)
            if not vector:
                return builder.load(total)
            four = _add_across(wide, [builder.load(total)] * 4)
            return builder.extract_element(four, ir.IntType(32)(0))

        return types.float64(loss, Z, Y, weight, types.intp, types.intp, types.intp), emit

    return apply_loss


loss_of_vector, loss_of_row = _loss_intrinsic(True), _loss_intrinsic(False)


@intrinsic
def evaluate(typing: Any, function: Any, inputs: Any) -> Any:
    """The outputs of an element-wise program, for a tuple of floats of one type."""
    program = function.program
    result = types.UniTuple(inputs.dtype, len(program.outputs))

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        known = dict(enumerate(cgutils.unpack_tuple(builder, arguments[1])))
        outputs = lanes_of(builder, inputs, False).evaluate(program, program.outputs, known)
        return context.make_tuple(builder, result, outputs)

    return result(function, inputs), emit


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, arguments[0])

    return types.void(types.intp), emit


@intrinsic
def keep_short(typing: Any) -> Any:
    """Tells LLVM not to unroll or vectorise the calling function's loops, which takes it seconds.

    That is for those whose work lies in the intrinsics above, or in helpers that are done already.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.void(), emit

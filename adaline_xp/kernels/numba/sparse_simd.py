"""The two products of one CSR row, as Numba intrinsics.

A table has a line for the bias and one for each feature. Each product takes some vectors of every
line that the row meets, and keeps the scores or Δ of those outputs in registers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from adaline_xp.kernels.numba.emit import Lanes, Value
from adaline_xp.kernels.numba.simd import VECTOR_BYTES, addresses, emit_prefetch, lanes_of

#: How many entries ahead a line is asked for, and the most vectors that stay in registers.
_AHEAD, _MOST_VECTORS = 16, 8
#: A smaller table stays in a core's cache, or near enough, without being asked for.
_NEAR_BYTES = 1 << 20
#: The row's first entry and the one after its last, the entry that will be met after those, the
#: line of the scores or of Δ, and the first output.
_PLACE = types.UniTuple(types.intp, 5)


class Unrolling(NamedTuple):
    """Only the lengths count, which are part of the type."""

    #: The vectors that are taken at a time. With none, there is one output, and it is a scalar.
    vectors: tuple[int, ...]
    prefetches: tuple[int, ...]


def layout(n_lines: int, n_outputs: int, itemsize: int) -> tuple[int, Unrolling]:
    """The padded width of a table, and how to run over it."""
    lanes = VECTOR_BYTES // itemsize
    n_vectors = -(-n_outputs // lanes)
    n_turns = -(-n_vectors // _MOST_VECTORS)
    each = 0 if n_outputs == 1 else -(-n_vectors // n_turns)
    width = max(1, n_turns * each * lanes)
    return width, Unrolling((0,) * each, (0,) * (n_lines * width * itemsize > _NEAR_BYTES))


class _Row:
    """Emits the loop of either product. Its arguments are those of the intrinsics below."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder, (self.stored, _, table, *_) = context, builder, signature.args
        self.dtype, (n_vectors, self.prefetches) = table.dtype, map(len, signature.args[-1])
        self.lanes: Lanes = lanes_of(builder, table, n_vectors > 0)
        self.offsets = range(0, max(1, n_vectors) * self.lanes.count, self.lanes.count)
        self.value_at, self.column_at, self.table_at, own_at = addresses(
            context, builder, signature, arguments, 0, 1, 2, 3
        )
        self.n_entries = context.make_array(self.stored)(context, builder, arguments[0]).nitems
        *self.span, line, self.output = cgutils.unpack_tuple(builder, arguments[4])
        self.own = self._vectors(own_at(line, self.output))

    def _vectors(self, pointer: Value) -> list[Value]:
        return [self.builder.gep(pointer, [self.output.type(at)]) for at in self.offsets]

    def _line(self, at: Value) -> list[Value]:
        build = self.builder
        column = build.zext(build.load(self.column_at(at)), at.type)
        return self._vectors(self.table_at(build.add(column, at.type(1)), self.output))

    def _prefetch(self, at: Value) -> None:
        build, (_, last, coming) = self.builder, self.span
        at = build.add(at, at.type(_AHEAD))
        beyond = build.add(at, build.sub(coming, last))
        at = build.select(build.icmp_signed("<", at, last), at, beyond)
        at = build.select(build.icmp_signed("<", at, self.n_entries), at, at.type(0))
        vectors = self._line(at)
        # A line of several vectors may start in the middle of a cache line.
        for pointer in dict.fromkeys([*vectors[:: 64 // VECTOR_BYTES], vectors[-1]]):
            emit_prefetch(build, build.ptrtoint(pointer, at.type))

    @contextlib.contextmanager
    def entries(self) -> Iterator[tuple[Value, list[Value]]]:
        """Gives each one's value in every lane, and the addresses of its vectors in the table."""
        build, (first, last, _) = self.builder, self.span
        with cgutils.for_range_slice(build, first, last, first.type(1)) as (at, _):
            if self.prefetches:
                self._prefetch(at)
            value = self.context.unpack_value(build, self.stored.dtype, self.value_at(at))
            value = self.context.cast(build, value, self.stored.dtype, self.dtype)
            yield value if self.lanes.count == 1 else self.lanes.spread(value), self._line(at)


@intrinsic
def score(typing: Any, values: Any, columns: Any, W: Any, z: Any, place: Any, how: Any) -> Any:
    """z[line] = Σ value · W[1 + column], for some outputs."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row = _Row(context, builder, signature, arguments)
        lanes = row.lanes
        sums = [cgutils.alloca_once_value(builder, lanes.constant(0)) for _ in row.own]
        with row.entries() as (value, vectors):
            for total, at in zip(sums, vectors, strict=True):
                builder.store(lanes.fma(value, lanes.load(at), builder.load(total)), total)
        for total, at in zip(sums, row.own, strict=True):
            lanes.store(builder.load(total), at)

    return types.void(values, columns, W, z, _PLACE, how), emit


@intrinsic
def add(typing: Any, values: Any, columns: Any, G: Any, delta: Any, place: Any, how: Any) -> Any:
    """G[1 + column] += value · Δ[line], for some outputs."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row = _Row(context, builder, signature, arguments)
        lanes = row.lanes
        deltas = list(map(lanes.load, row.own))
        with row.entries() as (value, vectors):
            for own, at in zip(deltas, vectors, strict=True):
                lanes.store(lanes.fma(value, own, lanes.load(at)), at)

    return types.void(values, columns, G, delta, _PLACE, how), emit

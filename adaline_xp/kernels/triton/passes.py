"""The launches, and the scratch, that turn a batch into partial sums of its gradient."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.blocks import round_up, spans
from adaline_xp.kernels.protocol import Unsuitable
from adaline_xp.kernels.triton import tiles
from adaline_xp.kernels.triton.compiler import Call, Gpu, Launch
from adaline_xp.kernels.triton.programs import long_rows, one_pass, products, two_pass
from adaline_xp.kernels.triton.spec import Groups, Planes, Source, Spec, Tail, Work

#: Bounds each of the scratch arrays of the two products.
_SCRATCH_BYTES = 1 << 28
#: The most tiles that a program of one pass adds up in the working dtype.
_MOST_TILES = 512
#: In int64s. Counters that many programs poll should not share one.
_CACHE_LINE = 16


class Pass(NamedTuple):
    launches: list[Launch]
    partial_sums: Array
    tile: Hashable
    calls_cublas: bool = False


def split_weights(
    gpu: Gpu, spec: Spec, source: Source, W: Array, slots: int
) -> tuple[Planes, Launch]:
    xp = gpu.xp
    w = xp.empty((slots, spec.n_parts * spec.pitch), spec.part_dtype)
    planes = Planes(w, xp.empty(slots, spec.dtype), xp.empty(slots, spec.dtype))
    tile = tiles.weights(spec)
    call = Call(products.split_weights, (source, W, planes), (spec, tile))
    return planes, gpu.bind(call, slots // tile.rows)


def _partial_sums(gpu: Gpu, spec: Spec, count: int) -> Array:
    return gpu.xp.empty((count, spec.outputs, spec.n + 2))


def _count_partial_sums(source: Source, rows: int, wave: int, period: int = 1) -> int:
    """For tiles of so many rows: whole waves, if there are enough."""
    n_tiles = -(-source.batch_size // (rows * period)) * period
    return int(min(n_tiles, round_up(-(-n_tiles // _MOST_TILES), wave)))


def _long_rows(gpu: Gpu, spec: Spec, source: Source, W: Array, tile: tiles.LongRows) -> Pass | None:
    xp, waits = gpu.xp, tile.splits > 1

    def call(groups: Groups, partial_sums: Array) -> Call:
        arguments = source, groups, W, partial_sums
        return Call(long_rows.long_rows, arguments, (spec, tile), tile.warps, cooperative=waits)

    def groups_of(size: int) -> Groups:
        scores = xp.empty((size, 2, tile.splits, tile.rows, spec.outputs), spec.dtype)
        return Groups(scores, xp.zeros(size * _CACHE_LINE, np.int64), _CACHE_LINE, 0, 0)

    example = call(groups_of(1), xp.empty(1))
    if not gpu.fits(example) or not (wave := gpu.capacity(example) // tile.splits):
        return None
    count = _count_partial_sums(source, tile.rows, wave)
    partial_sums, groups = _partial_sums(gpu, spec, count), groups_of(wave)._replace(count=count)
    launches = [
        gpu.bind(
            call(groups._replace(first=at.start), partial_sums), (at.stop - at.start) * tile.splits
        )
        for at in spans(0, count, wave if waits else count)
    ]
    return Pass(launches, partial_sums, tile)


def _tail(gpu: Gpu, source: Source, tile: tiles.OnePass) -> Tail:
    if tile.period == 1:
        return Tail(gpu.xp.empty(1, source.X.dtype), 0)
    first = max(0, source.n_rows - tile.period * tile.rows) // tile.period * tile.period
    rows = source.X[first:].ravel()
    padded = gpu.xp.zeros(len(rows) + 2 * tile.vector, rows.dtype)
    padded[: len(rows)] = rows
    return Tail(padded, first)


def _one_pass(gpu: Gpu, spec: Spec, source: Source, W: Array, tile: tiles.OnePass) -> Pass | None:
    planes, split = split_weights(gpu, spec, source, W, tile.slots)
    arguments = source, _tail(gpu, source, tile), planes, gpu.xp.empty(1)
    call = Call(
        one_pass.one_pass, arguments, (spec, tile), tile.slices, tile.stages, tile.registers
    )
    if not gpu.fits(call):
        return None
    wave = max(tile.period, gpu.capacity(call) // tile.period * tile.period)
    partial_sums = _partial_sums(
        gpu, spec, _count_partial_sums(source, tile.rows, wave, tile.period)
    )
    call = call._replace(arguments=(*arguments[:-1], partial_sums))
    return Pass([split, gpu.bind(call, len(partial_sums))], partial_sums, tile)


class _Blocks:
    """A batch, cut into blocks whose Z and Δ fit the scratch. `cuts` counts tiles of rows."""

    def __init__(
        self, gpu: Gpu, spec: Spec, source: Source, tile: tiles.TwoPass, row_bytes: int
    ) -> None:
        self.gpu, self.spec, self.source, self.tile = gpu, spec, source, tile
        n_tiles = -(-source.batch_size // tile.side)
        n_blocks = -(-n_tiles * tile.side * row_bytes // _SCRATCH_BYTES)
        self.size = -(-n_tiles // n_blocks)
        self.cuts, rows = spans(0, n_tiles, self.size), self.size * tile.side
        self.work = Work(
            z=gpu.xp.empty((rows if tile.apart else 1, spec.outputs), spec.dtype),
            delta=gpu.xp.empty((1 if spec.double else rows, 2 * tile.m), spec.part_dtype),
            strip_sums=gpu.xp.empty((self.size * tile.strips, 3, tile.m), spec.dtype),
        )

    def loss(self, at: slice, W: Array) -> Launch:
        spec, tile = self.spec, self.tile
        warps = min(16, max(4, tile.width // 256))
        call = Call(two_pass.loss_apart, (self.source, at.start, W, self.work), (spec, tile), warps)
        return self.gpu.bind(call, (at.stop - at.start) * tile.strips, -(-spec.slots // tile.width))

    def add_strip_sums(self, at: slice, partial_sums: Array) -> Launch:
        arguments = at.start, (at.stop - at.start) * self.tile.strips, self.work, partial_sums
        call = Call(two_pass.add_strip_sums, arguments, (self.spec, self.tile))
        return self.gpu.bind(call, self.tile.m // 16, len(partial_sums), 2)


def _two_pass(gpu: Gpu, spec: Spec, source: Source, W: Array, tile: tiles.TwoPass) -> Pass | None:
    blocks = _Blocks(gpu, spec, source, tile, 2 * tile.m * np.dtype(spec.part_dtype).itemsize)
    planes, split = split_weights(gpu, spec, source, W, tile.m)

    def forward(at: slice) -> Call:
        arguments = source, at.start, planes, blocks.work
        return Call(two_pass.forward, arguments, (spec, tile), tile.warps, tile.stages[0])

    def backward(at: slice, partial_sums: Array) -> Call:
        arguments = source, at.start, at.stop - at.start, blocks.work, partial_sums
        return Call(two_pass.backward, arguments, (spec, tile), tile.warps, tile.stages[1])

    last = backward(blocks.cuts[0], gpu.xp.empty(1))
    if not (gpu.fits(forward(blocks.cuts[0])) and gpu.fits(last)):
        return None
    across = tile.m // tile.slots * -(-spec.n // tile.side)
    partial_sums = _partial_sums(gpu, spec, min(max(1, gpu.capacity(last) // across), blocks.size))
    launches = [split]
    for at in blocks.cuts:
        launches.append(gpu.bind(forward(at), (at.stop - at.start) * (tile.m // tile.slots)))
        if tile.apart:
            launches.append(blocks.loss(at, W))
        launches.append(gpu.bind(backward(at, partial_sums), across, len(partial_sums)))
        launches.append(blocks.add_strip_sums(at, partial_sums))
    return Pass(launches, partial_sums, tile)


def _around_cublas(gpu: Gpu, spec: Spec, source: Source, W: Array) -> Pass:
    """For a full batch in float64: cuBLAS makes the two products, and a kernel the loss."""
    xp, tile = gpu.xp, tiles.around_cublas(spec, gpu.capability)
    copies = spec.centred or spec.stored != spec.dtype or not spec.contiguous
    blocks = _Blocks(gpu, spec, source, tile, 8 * (spec.outputs + spec.n * copies))
    partial_sums, slopes = _partial_sums(gpu, spec, 1), W.reshape(spec.outputs, -1)[:, 1:]

    def both_products(at: slice, loss: Launch) -> None:
        X = source.X[at.start * tile.side : at.stop * tile.side]
        X = X - source.centre if spec.centred else xp.ascontiguousarray(X, spec.dtype)
        z, G = blocks.work.z[: len(X)], partial_sums[0, :, 1:-1]
        xp.dot(X, slopes.T, out=z)
        loss()
        G[...] = G + z.T @ X if at.start else z.T @ X

    launches: list[Launch] = []
    for at in blocks.cuts:
        launches.append(functools.partial(both_products, at, blocks.loss(at, W)))
        launches.append(blocks.add_strip_sums(at, partial_sums))
    return Pass(launches, partial_sums, tile, calls_cublas=True)


def gradient(gpu: Gpu, spec: Spec, source: Source, W: Array) -> Pass:
    """The best kernels that the device has room for."""
    for long in tiles.long_rows(spec, gpu.shared_bytes):
        if found := _long_rows(gpu, spec, source, W, long):
            return found
    if tiles.has_tensor_cores(spec, gpu.capability):
        for few in tiles.one_pass(spec, gpu.shared_bytes):
            if found := _one_pass(gpu, spec, source, W, few):
                return found
    if not spec.double:
        for many in tiles.two_pass(spec, gpu.capability):
            if found := _two_pass(gpu, spec, source, W, many):
                return found
    elif source.batch_size == source.n_rows:
        return _around_cublas(gpu, spec, source, W)
    raise Unsuitable

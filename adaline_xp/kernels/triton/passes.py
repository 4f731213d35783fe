"""The launches, and the scratch, that turn a batch into partial sums of its gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.blocks import round_up, spans
from adaline_xp.kernels.triton import tiles
from adaline_xp.kernels.triton.compiler import Call
from adaline_xp.kernels.triton.programs import moments, one_pass, two_pass
from adaline_xp.kernels.triton.spec import ColumnStatistics, Source, Spec, Work

#: Bounds each of the scratch arrays of the two products.
_SCRATCH_BYTES = 1 << 28
#: Float16 planes hold float32's digits for values this many binary orders below their column's
#: largest.
_SPAN = 16


class Pass(NamedTuple):
    launches: list[Callable[[], None]]
    partial_sums: Array


def few_outputs(gpu: Any, spec: Spec, source: Source, W: Array, tile: tiles.OnePass) -> Pass:
    call = Call(one_pass.one_pass, (source, W, gpu.xp.empty(1)), (spec, tile), tile.slices)
    programs = min(gpu.capacity(call), -(-source.batch_size // tile.rows))
    partial_sums = gpu.xp.empty((programs, spec.outputs, spec.n + 2))
    return Pass(
        [gpu.bind(call._replace(arguments=(source, W, partial_sums)), programs)], partial_sums
    )


def column_statistics(gpu: Any, spec: Spec, source: Source, shift: Array) -> ColumnStatistics:
    """Of all rows, on the host."""
    tile = tiles.columns(spec)
    across = -(-spec.n // tile.features)
    down = min(-(-8 * gpu.processors // across), -(-source.n_rows // tile.rows))
    parts = gpu.xp.empty((down, len(ColumnStatistics._fields), spec.n))
    gpu.bind(Call(moments.column_moments, (source, shift, parts), (spec, tile)), across, down)()
    sums, most = (
        ColumnStatistics(*gpu.get(lines)) for lines in (parts.sum(axis=0), parts.max(axis=0))
    )
    return sums._replace(largest=most.largest)


def splits_well(columns: ColumnStatistics) -> bool:
    """False if outliers dwarf a column's usual values, which its float16 planes would then blur."""
    span = np.log2(columns.largest) - columns.exponents / columns.count
    return bool(np.all((columns.count == 0) | (span < _SPAN)))


def _split(
    gpu: Any, spec: Spec, source: Source, offset: int, largest: Array, planes: Array
) -> Callable[[], None]:
    tile = tiles.two_pass(spec, gpu.shared_bytes)
    call = Call(two_pass.split_features, (source, offset, largest, planes), (spec, tile))
    return gpu.bind(call, len(planes) // 32 * (tile.n // 64))  # type: ignore[no-any-return]


def many_outputs(
    gpu: Any, spec: Spec, source: Source, W: Array, largest: Array, keep: bool
) -> Pass:
    """With `keep`, X is split once into a second copy of its own size, if memory is plentiful."""
    xp, tile = gpu.xp, tiles.two_pass(spec, gpu.shared_bytes)
    height, pitch = round_up(source.batch_size, tile.rows), tile.n * tile.planes
    keep = keep and 2 * height * pitch < gpu.free_bytes() // 3
    each = max(4 * tile.m * (1 + tile.apart), 0 if keep else 2 * pitch)
    size = round_up(-(-height // -(-height * each // _SCRATCH_BYTES)), tile.rows)
    planes = xp.empty((height if keep else size, pitch), np.float16)
    if keep:
        _split(gpu, spec, source, 0, largest, planes)()
    work = Work(
        largest=largest,
        w=xp.empty((tile.m, 2 * tile.n), np.float16),
        w_unscale=xp.empty(tile.m, np.float32),
        z=xp.empty((size if tile.apart else 1, 2 * tile.m), np.float32),
        delta=xp.empty((size, 2 * tile.m), np.float16),
        tile_sums=xp.empty((size // tile.rows, 3, tile.m), np.float32),
    )

    def call(kernel: Any, *arguments: Any, warps: int = 4, stages: int = 1) -> Call:
        return Call(kernel, arguments, (spec, tile), warps, stages)

    def backward(block: Array, n_tiles: int, again: int, partial_sums: Array) -> Call:
        return call(
            two_pass.backward,
            block,
            work,
            n_tiles,
            again,
            partial_sums,
            warps=tile.warps,
            stages=tile.stages,
        )

    across = tile.m // tile.slots * (tile.n // tile.features)
    down = min(
        max(1, gpu.capacity(backward(planes, 0, 0, xp.empty(1))) // across), size // tile.rows
    )
    partial_sums = xp.empty((down, spec.outputs, spec.n + 2))
    launches = [gpu.bind(call(two_pass.split_weights, source, W, largest, work, warps=1), tile.m)]
    for at in spans(0, height, size):
        block, again = planes[at] if keep else planes[: at.stop - at.start], int(at.start > 0)
        n_tiles = len(block) // tile.rows
        if not keep:
            launches.append(_split(gpu, spec, source, at.start, largest, block))
        forward = call(
            two_pass.forward, source, at.start, block, W, work, warps=tile.warps, stages=tile.stages
        )
        launches.append(gpu.bind(forward, n_tiles * (tile.m // tile.slots)))
        if tile.apart:
            launches.append(
                gpu.bind(call(two_pass.row_loss, source, at.start, work), len(block), spec.n_models)
            )
            launches.append(gpu.bind(call(two_pass.split_delta, work), n_tiles, tile.m // 64))
        launches.append(gpu.bind(backward(block, n_tiles, again, partial_sums), across, down))
        launches.append(
            gpu.bind(
                call(two_pass.add_tile_sums, work, n_tiles, again, partial_sums),
                tile.m // 16,
                down,
                2,
            )
        )
    return Pass(launches, partial_sums)

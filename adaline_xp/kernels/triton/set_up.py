"""The statistics that a fit's set-up needs, each from one read of X."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.kernels.protocol import Unsuitable
from adaline_xp.kernels.triton import tiles
from adaline_xp.kernels.triton.compiler import Call, Gpu
from adaline_xp.kernels.triton.programs import moments
from adaline_xp.kernels.triton.spec import Source, Spec


class ColumnStatistics(NamedTuple):
    """What `column_moments` finds, in the order of its lines."""

    #: Σs, Σs·d and Σs·d² of d = X − shift.
    total_weight: Host
    first: Host
    second: Host
    #: Σs and Σs·⌊log₂|x|⌋ of the x that are not zero, and max |x|. Float64 has no use for these.
    nonzero: Host
    exponents: Host
    largest: Host


def _grid(gpu: Gpu, source: Source, tile: tiles.Columns, across: int) -> tuple[int, int]:
    return across, min(-(-8 * gpu.processors // across), -(-source.n_rows // tile.rows))


def column_statistics(gpu: Gpu, spec: Spec, source: Source, shift: Host) -> ColumnStatistics:
    xp, tile = gpu.xp, tiles.columns(spec)
    grid = _grid(gpu, source, tile, -(-spec.n // tile.features))
    parts = xp.empty((grid[1], len(ColumnStatistics._fields), spec.n))
    arguments = source, xp.asarray(shift, np.float64), parts
    gpu.bind(Call(moments.column_moments, arguments, (spec, tile)), *grid)()
    totals = parts.sum(axis=0)
    totals[-1] = parts[:, -1].max(axis=0)
    return ColumnStatistics(*gpu.get(totals))


def deviations(gpu: Gpu, spec: Spec, source: Source, scale: Host) -> tuple[Array, Array]:
    """`statistics.absolute_deviations` and `statistics.row_norms`, about the source's centre."""
    xp, tile = gpu.xp, tiles.columns(spec)
    grid = _grid(gpu, source, tile, -(-spec.n // tile.features))
    absolute, norms = xp.empty((grid[1], spec.n)), xp.empty((grid[0], source.n_rows), spec.dtype)
    arguments = source, xp.asarray(scale[1:], spec.dtype), absolute, norms
    gpu.bind(Call(moments.deviations, arguments, (spec, tile)), *grid)()
    of_bias = float(scale[0]) ** 2 * (source.weight if spec.weighted else 1)
    return absolute.sum(axis=0), norms.sum(axis=0) + of_bias


def gram(gpu: Gpu, spec: Spec, source: Source, shift: Host) -> Host:
    """`statistics.gram`. The kernel puts the column of ones last, where it leaves X aligned."""
    if gpu.capability not in tiles.FLOAT64_CORES:
        raise Unsuitable
    xp, tile, width = gpu.xp, tiles.GRAM, len(shift)
    across = -(-width // tile.features)
    origin, n_tiles = xp.asarray(shift[1:], np.float64), across * (across + 1) // 2
    # Only the tiles on and above the diagonal take time. They should make whole waves.
    wave = gpu.capacity(Call(moments.gram, (source, origin, origin), (spec, tile)))
    grid = across * across, min(max(1, 4 * wave // n_tiles), -(-source.n_rows // tile.rows))
    parts = xp.empty((grid[1], across * tile.features, across * tile.features))
    gpu.bind(Call(moments.gram, (source, origin, parts), (spec, tile)), *grid)()
    upper = np.triu(gpu.get(parts.sum(axis=0))[:width, :width])
    return np.roll(upper + np.triu(upper, 1).T, 1, axis=(0, 1))

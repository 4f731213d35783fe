"""Statistics of each column of X, from one read."""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import stored_features


@triton.jit
def column_moments(
    source: tl.tuple, shift: tl.tensor, out: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> None:
    """Each program's statistics of d = X − shift, `(programs, 6, n)`.

    They are Σs, Σs·d, Σs·d², the count and Σ⌊log₂|d|⌋ of the d that are not zero, and max |d|.
    """
    column = tl.program_id(0) * tile.features + tl.arange(0, tile.features)
    inside = column < spec.n
    origin = tl.load(shift + column, inside, 0.0)[None, :]
    total = tl.zeros((tile.rows, 1), tl.float64)
    first = tl.zeros((tile.rows, tile.features), tl.float64)
    second = tl.zeros((tile.rows, tile.features), tl.float64)
    most = tl.zeros((tile.rows, tile.features), tl.float32)
    count = tl.zeros((tile.rows, tile.features), tl.int32)
    exponents = tl.zeros((tile.rows, tile.features), tl.int32)
    for start in range(
        tl.program_id(1).to(tl.int64) * tile.rows, source.n_rows, tl.num_programs(1) * tile.rows
    ):
        row = start + tl.arange(0, tile.rows)[:, None]
        real = row < source.n_rows
        x = stored_features(source, row, column[None, :], real, spec)
        deviation = tl.where(real, x.to(tl.float64) - origin, 0.0)
        weight = (tl.load(source.weight + row, real, 0.0) if spec.weighted else real).to(tl.float64)
        total += weight
        first += weight * deviation
        second += weight * deviation * deviation
        size = tl.abs(deviation.to(tl.float32))
        most = tl.maximum(most, size)
        count += (size > 0).to(tl.int32)
        exponents += tl.where(size > 0, (size.to(tl.int32, bitcast=True) >> 23) - 127, 0)
    at = out + tl.program_id(1) * (6 * spec.n) + column
    tl.store(at, tl.sum(total), inside)
    tl.store(at + spec.n, tl.sum(first, 0), inside)
    tl.store(at + 2 * spec.n, tl.sum(second, 0), inside)
    tl.store(at + 3 * spec.n, tl.sum(count.to(tl.float64), 0), inside)
    tl.store(at + 4 * spec.n, tl.sum(exponents.to(tl.float64), 0), inside)
    tl.store(at + 5 * spec.n, tl.max(most, 0), inside)

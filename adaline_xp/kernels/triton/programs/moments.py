"""What a fit's set-up needs of X, each from one read."""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import (
    coded_targets,
    stored_features,
    whole_units,
    working,
)
from adaline_xp.kernels.triton.programs.products import as_float64


@triton.jit
def _place(source: tl.tuple, spec: tl.constexpr, tile: tl.constexpr) -> tl.tuple:
    """This program's columns, and the start, stop and step of its tiles of rows."""
    column = tl.program_id(0) * tile.features + tl.arange(0, tile.features)
    first, step = tl.program_id(1).to(tl.int64) * tile.rows, tl.num_programs(1) * tile.rows
    return column, first, whole_units(source.n_rows, spec), step


@triton.jit
def _weights(source: tl.tuple, row: tl.tensor, real: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    return working(tl.load(source.weight + row, real, 0.0) if spec.weighted else real, spec)


@triton.jit
def column_moments(
    source: tl.tuple, shift: tl.tensor, out: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> None:
    """Each program's `ColumnStatistics`, `(programs, 6, n)`."""
    column, own, n_rows, step = _place(source, spec, tile)
    inside = column < spec.n
    origin = tl.load(shift + column, inside, 0.0)[None, :]
    total = tl.zeros((tile.rows, 1), tl.float64)
    first = tl.zeros((tile.rows, tile.features), tl.float64)
    most = tl.zeros((tile.rows, tile.features), tl.float32)
    second, nonzero, exponents = first, most, most
    for start in tl.range(own, n_rows, step, num_stages=tile.stages):
        row = start + tl.arange(0, tile.rows)[:, None]
        real = row < n_rows
        x = working(stored_features(source, row, column[None, :], real, spec), spec)
        deviation = tl.where(real, x.to(tl.float64) - origin, 0.0)
        weight = _weights(source, row, real, spec)
        total += weight
        first += weight * deviation
        second += weight * deviation * deviation
        if not spec.double:
            size = tl.abs(x)
            most, counted = tl.maximum(most, size), tl.where(size > 0, weight, 0.0)
            nonzero += counted
            exponents += counted * ((size.to(tl.int32, bitcast=True) >> 23) - 127)
    at = out + tl.program_id(1) * (6 * spec.n) + column
    tl.store(at, tl.sum(total), inside)
    tl.store(at + spec.n, tl.sum(first, 0), inside)
    tl.store(at + 2 * spec.n, tl.sum(second, 0), inside)
    tl.store(at + 3 * spec.n, tl.sum(nonzero, 0), inside)
    tl.store(at + 4 * spec.n, tl.sum(exponents, 0), inside)
    tl.store(at + 5 * spec.n, tl.max(most, 0), inside)


@triton.jit
def deviations(
    source: tl.tuple,
    scale: tl.tensor,
    absolute: tl.tensor,
    norms: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Each column's Σs·|d| and each row's s·‖scale ⊙ d‖², for d = X − centre, in parts to add."""
    column, own, n_rows, step = _place(source, spec, tile)
    inside = column < spec.n
    centre = tl.load(source.centre + column, inside, 0.0)[None, :]
    factor = tl.load(scale + column, inside, 0.0)[None, :]
    total = tl.zeros((tile.rows, tile.features), tl.float64)
    for start in tl.range(own, n_rows, step, num_stages=tile.stages):
        row = start + tl.arange(0, tile.rows)
        real = row < n_rows
        x = stored_features(source, row[:, None], column[None, :], real[:, None], spec)
        deviation, weight = working(x, spec) - centre, _weights(source, row, real, spec)
        total += weight[:, None] * tl.abs(deviation)
        scaled = deviation * factor
        tl.store(norms + tl.program_id(0) * n_rows + row, weight * tl.sum(scaled * scaled, 1), real)
    tl.store(absolute + tl.program_id(1) * spec.n + column, tl.sum(total, 0), inside)


@triton.jit
def _table(
    source: tl.tuple,
    shift: tl.tensor,
    row: tl.tensor,
    real: tl.tensor,
    column: tl.tensor,
    spec: tl.constexpr,
) -> tl.tensor:
    """[X Y 1] − shift, in float64. `row` and `column` broadcast together."""
    output = column - spec.n
    is_target = real & (output >= 0) & (output < spec.m)
    if spec.labelled:
        y = tl.where(is_target, coded_targets(tl.load(source.y + row, real, 0), output, spec), 0.0)
    else:
        y = tl.load(source.y + row * spec.m + output, is_target, 0.0)
    x = as_float64(stored_features(source, row, column, real, spec), spec)
    origin = tl.load(shift + column, output < spec.m, -1.0)
    return tl.where(output < 0, x, y.to(tl.float64)) - origin


@triton.jit
def gram(
    source: tl.tuple, shift: tl.tensor, out: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> None:
    """Each program's share of a tile of the weighted Gram matrix of `_table`.

    The tiles below the diagonal are left zero.
    """
    across: tl.constexpr = (spec.n + spec.m) // tile.features + 1
    i, j = tl.program_id(0) // across, tl.program_id(0) % across
    left, right = (
        i * tile.features + tl.arange(0, tile.features),
        j * tile.features + tl.arange(0, tile.features),
    )
    _, own, n_rows, step = _place(source, spec, tile)
    total = tl.zeros((tile.features, tile.features), tl.float64)
    for start in tl.range(own, tl.where(i <= j, n_rows, 0), step, num_stages=tile.stages):
        row = start + tl.arange(0, tile.rows)
        real = row < n_rows
        a = _table(source, shift, row[None, :], real[None, :], left[:, None], spec)
        b = _table(source, shift, row[:, None], real[:, None], right[None, :], spec)
        total = tl.dot(
            a * _weights(source, row, real, spec)[None, :], b, total, out_dtype=tl.float64
        )
    size: tl.constexpr = across * tile.features
    tl.store(
        out + (tl.program_id(1).to(tl.int64) * size + left[:, None]) * size + right[None, :], total
    )

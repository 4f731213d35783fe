"""The gradient for many outputs: two products on the tensor cores, as accurate as float32.

Each operand is scaled by a power of two and stored as two float16 planes, a high and a low one,
and a product is the sum of three. X has a scale for each column, W for each output, and Δ for each
output in each tile of rows. All planes are padded with zeros to whole tiles, so the products need
no masks. The kernels work on one block of a batch, which starts at `offset`.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import (
    add_to,
    apply_loss,
    batch_span,
    centred,
    outputs_at,
    rows_at,
    stored_features,
    stored_targets,
)


@triton.jit
def _scales(largest: tl.tensor) -> tl.tuple:
    """The power of two that brings `largest` to between 2¹⁴ and 2¹⁵, and its reciprocal."""
    exponent = tl.maximum((largest.to(tl.int32, bitcast=True) >> 23) & 0xFF, 15)
    scale, unscale = (268 - exponent) << 23, (exponent - 14) << 23
    return scale.to(tl.float32, bitcast=True), unscale.to(tl.float32, bitcast=True)


@triton.jit
def _store_planes(
    pointer: tl.tensor, pitch: tl.constexpr, scaled: tl.tensor, both: tl.constexpr
) -> None:
    """A row's low plane follows its high one, `pitch` elements on."""
    high = scaled.to(tl.float16)
    tl.store(pointer, high)
    if both:
        tl.store(pointer + pitch, (scaled - high.to(tl.float32)).to(tl.float16))


@triton.jit
def _rows(source: tl.tuple, offset: tl.tensor, local: tl.tensor, spec: tl.constexpr) -> tl.tuple:
    epoch, _, start, count = batch_span(source, tl.load(source.counter))
    real = offset + local < count
    return rows_at(source, epoch, start + offset + local, real, spec), real


@triton.jit
def split_features(
    source: tl.tuple,
    offset: tl.tensor,
    largest: tl.tensor,
    planes: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    across: tl.constexpr = tile.n // 64
    local = (tl.program_id(0) // across).to(tl.int64) * 32 + tl.arange(0, 32)
    column = (tl.program_id(0) % across * 64 + tl.arange(0, 64))[None, :]
    row, real = _rows(source, offset, local, spec)
    x = centred(
        source, stored_features(source, row[:, None], column, real[:, None], spec), column, spec
    )
    scale = _scales(tl.load(largest + column, column < spec.n, 1.0))[0]
    at = planes + local[:, None] * (tile.n * tile.planes) + column
    _store_planes(at, tile.n, tl.where(real[:, None], x * scale, 0.0), tile.planes == 2)


@triton.jit
def _weights(W: tl.tensor, largest: tl.tensor, column: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    """This program's line of W, as it applies to the scaled features."""
    line, present = outputs_at(tl.program_id(0), spec)
    w = tl.load(W + line * (spec.n + 1) + 1 + column, present & (column < spec.n), 0.0)
    return (w * _scales(tl.load(largest + column, column < spec.n, 1.0))[1]).to(tl.float32)


@triton.jit
def split_weights(
    source: tl.tuple,
    W: tl.tensor,
    largest: tl.tensor,
    work: tl.tuple,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    tl.store(source.counter + 1, tl.load(source.counter), tl.program_id(0) == 0)
    most = tl.zeros((64,), tl.float32)
    for first in tl.range(0, tile.n, 64, loop_unroll_factor=8):
        most = tl.maximum(most, tl.abs(_weights(W, largest, first + tl.arange(0, 64), spec)))
    scale, unscale = _scales(tl.max(most, 0))
    tl.store(work.w_unscale + tl.program_id(0), unscale)
    for first in tl.range(0, tile.n, 64, loop_unroll_factor=8):
        column = first + tl.arange(0, 64)
        at = work.w + tl.program_id(0) * (2 * tile.n) + column
        _store_planes(at, tile.n, _weights(W, largest, column, spec) * scale, True)


@triton.jit
def _store_delta(
    work: tl.tuple,
    number: tl.tensor,
    slot: tl.tensor,
    delta: tl.tensor,
    cost: tl.tensor,
    tile: tl.constexpr,
) -> None:
    """Write the planes of Δ for a tile of rows, and its sums: the scale, ΣΔ and Σcost."""
    scale, unscale = _scales(tl.max(tl.abs(delta), 0))
    local = number * tile.rows + tl.arange(0, tile.rows)
    at = work.delta + local[:, None] * (2 * tile.m) + slot[None, :]
    _store_planes(at, tile.m, delta * scale[None, :], True)
    sums = work.tile_sums + number * (3 * tile.m) + slot
    tl.store(sums, unscale)
    tl.store(sums + tile.m, tl.sum(delta, 0))
    tl.store(sums + 2 * tile.m, tl.sum(cost, 0))


@triton.jit
def forward(
    source: tl.tuple,
    offset: tl.tensor,
    planes: tl.tensor,
    W: tl.tensor,
    work: tl.tuple,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Z for a tile of rows and outputs, and Δ too unless the loss needs more outputs at once."""
    across: tl.constexpr = tile.m // tile.slots
    number = tl.program_id(0) // across
    local = number * tile.rows + tl.arange(0, tile.rows)
    slot = tl.program_id(0) % across * tile.slots + tl.arange(0, tile.slots)
    column = tl.arange(0, tile.depth)
    x_at = planes + local.to(tl.int64)[:, None] * (tile.n * tile.planes) + column[None, :]
    w_at = work.w + slot[None, :] * (2 * tile.n) + column[:, None]
    z = tl.zeros((tile.rows, tile.slots), tl.float32)
    for first in range(0, tile.n, tile.depth):
        x, w = tl.load(x_at + first), tl.load(w_at + first)
        part = tl.dot(x, tl.load(w_at + first + tile.n))
        if tile.planes == 2:
            part = tl.dot(tl.load(x_at + first + tile.n), w, part)
        z += tl.dot(x, w, part)
    line, present = outputs_at(slot, spec)
    bias = tl.load(W + line * (spec.n + 1), present, 0.0).to(tl.float32)
    z = z * tl.load(work.w_unscale + slot)[None, :] + bias[None, :]
    if tile.apart:
        tl.store(work.z + local[:, None] * (2 * tile.m) + slot[None, :], z)
    else:
        row, real = _rows(source, offset, local, spec)
        delta, cost = apply_loss(z, stored_targets(source, row, real, slot, spec), real, slot, spec)
        _store_delta(work, number, slot, delta, cost, tile)


@triton.jit
def row_loss(
    source: tl.tuple, offset: tl.tensor, work: tl.tuple, spec: tl.constexpr, tile: tl.constexpr
) -> None:
    """Replace one model's scores in one row by Δ, with the costs beside them."""
    local = tl.program_id(0) + tl.arange(0, 1)
    slot = tl.program_id(1) * spec.group + tl.arange(0, spec.group)
    at = work.z + local[:, None] * (2 * tile.m) + slot[None, :]
    inside = (slot < tile.m)[None, :]
    row, real = _rows(source, offset, local, spec)
    targets = stored_targets(source, row, real, slot, spec)
    delta, cost = apply_loss(tl.load(at, inside, 0.0), targets, real, slot, spec)
    tl.store(at, delta, inside)
    # Only the model's total counts, so it stands in the first slot.
    tl.store(
        work.z + local * (2 * tile.m) + tile.m + tl.program_id(1) * spec.group, tl.sum(cost, 1)
    )


@triton.jit
def split_delta(work: tl.tuple, spec: tl.constexpr, tile: tl.constexpr) -> None:
    number, slot = tl.program_id(0), tl.program_id(1) * 64 + tl.arange(0, 64)
    at = (
        work.z
        + (number * tile.rows + tl.arange(0, tile.rows))[:, None] * (2 * tile.m)
        + slot[None, :]
    )
    cost = tl.load(at + tile.m, (slot % spec.group == 0)[None, :], 0.0)
    _store_delta(work, number, slot, tl.load(at), cost, tile)


@triton.jit
def backward(
    planes: tl.tensor,
    work: tl.tuple,
    n_tiles: tl.tensor,
    again: tl.tensor,
    partial_sums: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """ΔᵀX for a tile of outputs and features, over this program's share of the rows."""
    across: tl.constexpr = tile.m // tile.slots
    slot = tl.program_id(0) % across * tile.slots + tl.arange(0, tile.slots)
    column = tl.program_id(0) // across * tile.features + tl.arange(0, tile.features)
    each = tl.cdiv(n_tiles, tl.num_programs(1)).to(tl.int32)
    start = tl.program_id(1) * each
    stop = tl.minimum(start + each, n_tiles).to(tl.int32)
    local = tl.arange(0, tile.depth)
    x_at = planes + local[:, None] * (tile.n * tile.planes) + column[None, :]
    delta_at = work.delta + local[None, :] * (2 * tile.m) + slot[:, None]
    G = tl.zeros((tile.slots, tile.features), tl.float32)
    for first in range(start * tile.rows, stop * tile.rows, tile.depth):
        x_here = x_at + tl.cast(first, tl.int64) * (tile.n * tile.planes)
        delta_here = delta_at + first * (2 * tile.m)
        x, delta = tl.load(x_here), tl.load(delta_here)
        part = tl.dot(tl.load(delta_here + tile.m), x)
        if tile.planes == 2:
            part = tl.dot(delta, tl.load(x_here + tile.n), part)
        # Tensor cores truncate as they accumulate, so the long sum is made outside them.
        G += (
            tl.dot(delta, x, part)
            * tl.load(work.tile_sums + first // tile.rows * (3 * tile.m) + slot)[:, None]
        )
    line, present = outputs_at(slot, spec)
    partial = partial_sums + (tl.program_id(1) * spec.outputs + line) * (spec.n + 2)
    unscale = _scales(tl.load(work.largest + column, column < spec.n, 1.0))[1]
    inside = present[:, None] & (column < spec.n)[None, :]
    add_to(partial[:, None] + 1 + column[None, :], G * unscale[None, :], inside, again != 0)


@triton.jit
def add_tile_sums(
    work: tl.tuple,
    n_tiles: tl.tensor,
    again: tl.tensor,
    partial_sums: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Bring the bias's gradient and the cost from each tile's sums into the partial sums."""
    slot, which = tl.program_id(0) * 16 + tl.arange(0, 16), tl.program_id(2)
    total = tl.zeros((32, 16), tl.float64)
    for first in range(tl.program_id(1) * 32, n_tiles, tl.num_programs(1) * 32):
        number = first + tl.arange(0, 32)[:, None]
        at = work.tile_sums + (3 * number + 1 + which) * tile.m + slot[None, :]
        total += tl.load(at, number < n_tiles, 0.0).to(tl.float64)
    line, present = outputs_at(slot, spec)
    partial = partial_sums + (tl.program_id(1) * spec.outputs + line) * (spec.n + 2)
    add_to(partial + which * (spec.n + 1), tl.sum(total, 0), present, again != 0)

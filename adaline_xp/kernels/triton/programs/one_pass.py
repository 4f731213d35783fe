"""The gradient for few outputs, from one read of X. Neither Z nor Δ reaches memory.

Each warp owns a slice of the features, and keeps that slice's weights and gradient. Products are
batched over the slices. The features come in pieces, each `slices × width` wide, so that a count
such as 784 needs little padding. Triton's pipeline copies the coming tiles of X to shared memory,
where each product reads them in its own layout.

Copies are quickest from a 16-byte boundary. If rows are no multiple of that long, a program takes
only every `period`-th, since those are all off by one `shift`. It reads from the boundary before
each, and the stray values at both ends meet zero weights.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import (
    address,
    apply_loss,
    begin_update,
    outputs_at,
    rows_at,
    stored_targets,
    tile_rows,
    within,
)
from adaline_xp.kernels.triton.programs.products import (
    delta_scales,
    is_feature,
    load_parts,
    product,
    split,
    split_features,
    unscaled,
)


@triton.jit
def _places(piece: tl.constexpr, tile: tl.constexpr) -> tl.tensor:
    """The places along a row of one piece, `(slices, width)`."""
    width: tl.constexpr = tile.widths[piece]
    first = tile.starts[piece] + tl.arange(0, tile.slices) * width
    return first[:, None] + tl.arange(0, width)[None, :]


@triton.jit
def _boundaries(
    source: tl.tuple, tail: tl.tuple, position: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> tl.tensor:
    """The 16-byte boundary before each row of a tile. The last ones read a padded copy of X."""
    if position >= tail.first_row:
        origin = tail.X + (position - tail.first_row) * spec.n // tile.vector * tile.vector
    else:
        origin = source.X + position * spec.n // tile.vector * tile.vector
    return origin + tl.arange(0, tile.rows) * (tile.period * spec.n)


@triton.jit
def _read(
    source: tl.tuple,
    tail: tl.tuple,
    batch: tl.tuple,
    first: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tuple:
    """A tile's pieces as they are stored, its targets, and which of its rows are real."""
    epoch, start, count = batch
    local = tl.arange(0, tile.rows) * tile.period
    real = within(local, count - first)
    if tile.period > 1:
        origins = _boundaries(source, tail, start + first, spec, tile)
    else:
        origins = tile_rows(source, epoch, start + first, local, real, spec)
    pieces = ()
    for piece in tl.static_range(len(tile.widths)):
        place, inside = _places(piece, tile)[:, None, :], real[None, :, None]
        if tile.starts[piece + 1] > tile.length:
            inside = inside & (place < tile.length)
        at = address(origins[None, :, None], source, 0, place, spec)
        pieces = pieces + (tl.load(at, inside, 0.0),)
    row = rows_at(source, epoch, start + first + local, real, spec)
    return pieces, stored_targets(source, row, real, tl.arange(0, tile.slots), spec), real


@triton.jit
def _add_slices(z: tl.tensor, tile: tl.constexpr) -> tl.tensor:
    """Σ over the slices. Unlike `tl.sum`, this leaves each thread its own few scores."""
    z = tl.permute(z, (1, 2, 0))
    for _ in tl.static_range(tile.levels):
        even, odd = tl.split(tl.reshape(z, (tile.rows, tile.slots, z.shape[2] // 2, 2)))
        z = even + odd
    return tl.reshape(z, (tile.rows, tile.slots))


@triton.jit
def _for_each_slice(delta: tl.tensor, tile: tl.constexpr) -> tl.tensor:
    return tl.broadcast_to(tl.trans(delta)[None], (tile.slices, tile.slots, tile.rows))


@triton.jit
def _beside_products(factor: tl.tensor, tile: tl.constexpr) -> tl.tensor:
    """A power of two for each slot, in the threads that hold that slot's products.

    A product with a constant moves it there. Triton itself would move a copy for each feature.
    """
    repeated = tl.broadcast_to(factor[None, :], (tile.rows, tile.slots))
    mean = tl.full((tile.slices, tile.rows, 16), 1 / tile.rows, tl.float32)
    return tl.max(
        tl.dot(_for_each_slice(repeated, tile), mean, input_precision="tf32"), 2, keep_dims=True
    )


@triton.jit
def one_pass(
    source: tl.tuple,
    tail: tl.tuple,
    planes: tl.tuple,
    partial_sums: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    batch = begin_update(source, spec)
    _, start, count = batch
    number, step = tl.program_id(0).to(tl.int64), tl.num_programs(0) * tile.rows
    own = number // tile.period * (tile.period * tile.rows) + number % tile.period
    if tile.period > 1:
        shift = ((start + own) * spec.n % tile.vector).to(tl.int32)
    else:
        shift = 0
    slot = tl.arange(0, tile.slots)
    line, present = outputs_at(slot, spec)
    bias, w_unscale, w = tl.load(planes.bias + slot), tl.load(planes.unscale + slot), ()
    for piece in tl.static_range(len(tile.widths)):
        feature = _places(piece, tile)[:, :, None] - shift
        at = planes.w + slot[None, None, :] * (spec.n_parts * spec.pitch) + feature
        w = w + (load_parts(at, spec.pitch, is_feature(feature, spec), spec),)
    G = ()
    for piece in tl.static_range(len(tile.widths)):
        G = G + (tl.zeros((tile.slices, tile.slots, tile.widths[piece]), bias.dtype),)
    deltas = tl.zeros((tile.rows, tile.slots), bias.dtype)
    costs = deltas
    if tile.stages == 1:
        coming = _read(source, tail, batch, own, spec, tile)
    for first in tl.range(own, count, step, num_stages=tile.stages):
        if tile.stages > 1:
            stored, targets, real = _read(source, tail, batch, first, spec, tile)
        else:
            stored, targets, real = coming
            coming = _read(source, tail, batch, first + step, spec, tile)
        x, z = (), tl.zeros((tile.slices, tile.rows, tile.slots), bias.dtype)
        for piece in tl.static_range(len(tile.widths)):
            places = _places(piece, tile)[:, None, :]
            x = x + (split_features(source, stored[piece], places - shift, spec),)
            z = product(x[piece], w[piece], z, True, spec)
        z = _add_slices(z, tile) * w_unscale[None, :] + bias[None, :]
        delta, cost = apply_loss(z, targets, real, slot, spec)
        deltas += delta
        costs += cost
        scale, unscale = delta_scales(tl.max(tl.abs(delta), 0), spec)
        high, low = split(delta * scale[None, :], spec)
        unscale = _beside_products(unscale, tile) if spec.scales_delta else unscale[None, :, None]
        # With Xᵀ on the left, Triton would not copy it ahead.
        left, added = (_for_each_slice(high, tile), _for_each_slice(low, tile)), ()
        for piece in tl.static_range(len(tile.widths)):
            part = product(left, x[piece], None, False, spec)
            added = added + (G[piece] + part * unscale,)
        G = added
    partial = partial_sums + (number * spec.outputs + line) * (spec.n + 2)
    tl.store(partial, tl.sum(deltas.to(tl.float64), 0), present)
    tl.store(partial + spec.n + 1, tl.sum(costs.to(tl.float64), 0), present)
    for piece in tl.static_range(len(tile.widths)):
        column = _places(piece, tile)[:, None, :] - shift
        inside = present[None, :, None] & is_feature(column, spec)
        tl.store(
            partial[None, :, None] + 1 + column, unscaled(source, G[piece], column, spec), inside
        )

"""The gradient for many outputs: one kernel for each product, with the loss in the first.

Both split X as they read it, and hold it as the left operand, in strips. One strip's product at a
time is added to its total, outside the tensor cores. The kernels work on one block of a batch,
which starts `offset` tiles into it.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import (
    add_to,
    address,
    apply_loss,
    begin_update,
    outputs_at,
    rows_at,
    stored_targets,
    tile_rows,
    within,
    zeros,
)
from adaline_xp.kernels.triton.programs.products import (
    delta_scales,
    load_parts,
    product,
    split_features,
    store_parts,
    unscaled,
)


@triton.jit
def _features(
    source: tl.tuple,
    origins: tl.tensor,
    real: tl.tensor,
    column: tl.tensor,
    unit: tl.constexpr,
    spec: tl.constexpr,
) -> tl.tuple:
    """The parts of a tile of X. The columns are some of a whole number of `unit`s."""
    if spec.n % unit != 0:
        real = real & (column < spec.n)
    x = tl.load(address(origins, source, 0, column, spec), real, 0.0)
    return split_features(source, x, column, spec)


@triton.jit
def strip_scores(
    source: tl.tuple,
    planes: tl.tuple,
    epoch: tl.tensor,
    position: tl.tensor,
    remaining: tl.tensor,
    slot: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tuple:
    """Z of each strip of the rows from `position` on, of which `remaining` are real."""
    z, origins, real = (), (), ()
    for strip in tl.static_range(tile.strips):
        local = strip * tile.strip + tl.arange(0, tile.strip)
        real = real + (within(local, remaining),)
        origins = origins + (tile_rows(source, epoch, position, local, real[strip], spec),)
        z = z + (zeros((tile.strip, tile.slots), spec),)
    lines = planes.w + slot.to(tl.int64)[None, :] * (spec.n_parts * spec.pitch)
    for first in range(0, spec.n, tile.depth):
        column, added = first + tl.arange(0, tile.depth), ()
        w = load_parts(lines + column[:, None], spec.pitch, None, spec)
        for strip in tl.static_range(tile.strips):
            x = _features(
                source,
                origins[strip][:, None],
                real[strip][:, None],
                column[None, :],
                tile.depth,
                spec,
            )
            added = added + (z[strip] + product(x, w, None, True, spec),)
        z = added
    unscale, bias, scores = tl.load(planes.unscale + slot), tl.load(planes.bias + slot), ()
    for strip in tl.static_range(tile.strips):
        scores = scores + (z[strip] * unscale[None, :] + bias[None, :],)
    return scores


@triton.jit
def _store_sums(
    work: tl.tuple,
    number: tl.tensor,
    slot: tl.tensor,
    sums: tl.tuple,
    mask: tl.tensor,
    tile: tl.constexpr,
) -> None:
    for which in tl.static_range(3):
        tl.store(work.strip_sums + (3 * number + which) * tile.m + slot, sums[which], mask)


@triton.jit
def forward(
    source: tl.tuple,
    offset: tl.tensor,
    planes: tl.tuple,
    work: tl.tuple,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Δ for a tile of rows and outputs, or Z if the loss needs more outputs at once."""
    across: tl.constexpr = tile.m // tile.slots
    epoch, start, count = begin_update(source, spec)
    first = tl.program_id(0) // across * tile.side
    slot = tl.program_id(0) % across * tile.slots + tl.arange(0, tile.slots)
    skipped = offset * tile.side + first
    z = strip_scores(source, planes, epoch, start + skipped, count - skipped, slot, spec, tile)
    for strip in tl.static_range(tile.strips):
        local = strip * tile.strip + tl.arange(0, tile.strip)
        if tile.apart:
            line, present = outputs_at(slot, spec)
            at = work.z + (first + local)[:, None] * spec.outputs + line[None, :]
            tl.store(at, z[strip], present[None, :])
        else:
            real = within(local, count - skipped)
            row = rows_at(source, epoch, start + skipped + local, real, spec)
            targets = stored_targets(source, row, real, slot, spec)
            delta, cost = apply_loss(z[strip], targets, real, slot, spec)
            scale, unscale = delta_scales(tl.max(tl.abs(delta), 0), spec)
            at = work.delta + (first + local)[:, None] * (2 * tile.m) + slot[None, :]
            store_parts(at, tile.m, delta * scale[None, :], None, spec)
            sums = unscale, tl.sum(delta, 0), tl.sum(cost, 0)
            _store_sums(work, first // tile.strip + strip, slot, sums, None, tile)


@triton.jit
def loss_apart(
    source: tl.tuple,
    offset: tl.tensor,
    W: tl.tensor,
    work: tl.tuple,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Δ from Z, for a strip of rows and `width` slots.

    In float64 the products are cuBLAS's, so Z lacks the bias, and Δ takes its place.
    """
    epoch, start, count = begin_update(source, spec)
    first, slot = (
        tl.program_id(0) * tile.strip,
        tl.program_id(1) * tile.width + tl.arange(0, tile.width),
    )
    line, present = outputs_at(slot, spec)
    skipped, inside = offset * tile.side + first, (slot < tile.m)[None, :]
    deltas = zeros((tile.height, tile.width), spec)
    costs, most = deltas, deltas
    for top in range(0, tile.strip, tile.height):
        local = top + tl.arange(0, tile.height)
        real = within(local, count - skipped)
        live = real[:, None] & present[None, :]
        at = work.z + (first + local)[:, None] * spec.outputs + line[None, :]
        row = rows_at(source, epoch, start + skipped + local, real, spec)
        targets = stored_targets(source, row, real, slot, spec)
        z = tl.load(at, live, 0.0)
        if spec.double:
            z += tl.load(W + line * (spec.n + 1), present, 0.0)[None, :]
        delta, cost = apply_loss(z, targets, real, slot, spec)
        deltas, costs, most = deltas + delta, costs + cost, tl.maximum(most, tl.abs(delta))
        if spec.double or spec.scales_delta:
            tl.debug_barrier()  # Several threads may hold one score.
            tl.store(at, delta, live)
        else:
            parts = work.delta + (first + local)[:, None] * (2 * tile.m) + slot[None, :]
            store_parts(parts, tile.m, delta * delta_scales(delta, spec)[0], inside, spec)
    scale, unscale = delta_scales(tl.max(most, 0), spec)
    sums = unscale, tl.sum(deltas, 0), tl.sum(costs, 0)
    _store_sums(work, tl.program_id(0), slot, sums, slot < tile.m, tile)
    if spec.scales_delta:
        tl.debug_barrier()
        for top in range(0, tile.strip, tile.height):
            local = top + tl.arange(0, tile.height)
            live = within(local, count - skipped)[:, None] & present[None, :]
            delta = tl.load(
                work.z + (first + local)[:, None] * spec.outputs + line[None, :], live, 0.0
            )
            parts = work.delta + (first + local)[:, None] * (2 * tile.m) + slot[None, :]
            store_parts(parts, tile.m, delta * scale[None, :], inside, spec)


@triton.jit
def backward(
    source: tl.tuple,
    offset: tl.tensor,
    n_tiles: tl.tensor,
    work: tl.tuple,
    partial_sums: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """XᵀΔ for a tile of features and outputs, over this program's share of the rows."""
    across: tl.constexpr = tile.m // tile.slots
    epoch, start, count = begin_update(source, spec)
    slot = tl.program_id(0) % across * tile.slots + tl.arange(0, tile.slots)
    column = tl.program_id(0) // across * tile.side + tl.arange(0, tile.strip)
    steps = n_tiles.to(tl.int32) * (tile.side // tile.depth)
    each, local = tl.cdiv(steps, tl.num_programs(1)), tl.arange(0, tile.depth)
    G = ()
    for _ in tl.static_range(tile.strips):
        G = G + (zeros((tile.strip, tile.slots), spec),)
    for step in range(tl.program_id(1) * each, tl.minimum((tl.program_id(1) + 1) * each, steps)):
        first, added = step * tile.depth, ()
        skipped = offset * tile.side + first
        real = within(local, count - skipped)
        origins = tile_rows(source, epoch, start + skipped, local, real, spec)
        at = work.delta + first * (2 * tile.m) + (local[:, None] * (2 * tile.m) + slot[None, :])
        delta = load_parts(at, tile.m, None, spec)
        for strip in tl.static_range(tile.strips):
            own = (strip * tile.strip + column)[:, None]
            x = _features(source, origins[None, :], real[None, :], own, tile.side, spec)
            part = product(x, delta, None, True, spec)
            if spec.scales_delta:
                part *= tl.load(work.strip_sums + first // tile.strip * (3 * tile.m) + slot)[
                    None, :
                ]
            added = added + (G[strip] + part,)
        G = added
    line, present = outputs_at(slot, spec)
    partial = partial_sums + (tl.program_id(1) * spec.outputs + line).to(tl.int64) * (spec.n + 2)
    for strip in tl.static_range(tile.strips):
        feature = (strip * tile.strip + column)[:, None]
        total = G[strip] if spec.scales_delta else G[strip] * delta_scales(G[strip], spec)[1]
        inside = present[None, :] & (feature < spec.n)
        add_to(
            partial[None, :] + 1 + feature,
            unscaled(source, total, feature, spec),
            inside,
            offset > 0,
        )


@triton.jit
def add_strip_sums(
    offset: tl.tensor,
    n_strips: tl.tensor,
    work: tl.tuple,
    partial_sums: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Bring the bias's gradient and the cost from each strip's sums into the partial sums."""
    slot, which = tl.program_id(0) * 16 + tl.arange(0, 16), tl.program_id(2)
    total = tl.zeros((64, 16), tl.float64)
    for first in range(tl.program_id(1) * 64, n_strips, tl.num_programs(1) * 64):
        number = first + tl.arange(0, 64)[:, None]
        at = work.strip_sums + (3 * number + 1 + which) * tile.m + slot[None, :]
        total += tl.load(at, number < n_strips, 0.0).to(tl.float64)
    line, present = outputs_at(slot, spec)
    partial = partial_sums + (tl.program_id(1) * spec.outputs + line).to(tl.int64) * (spec.n + 2)
    add_to(partial + which * (spec.n + 1), tl.sum(total, 0), present, offset > 0)

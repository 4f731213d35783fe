"""The gradient for few outputs, from one read of X. Neither Z nor Δ reaches memory.

Each warp owns a slice of the features, and keeps that slice's weights and gradient in registers.
Products are batched over the slices. The features come in pieces, each `slices × width` wide, so
that a count such as 784 needs little padding. Both products load their tile from the L1 cache,
into which it was brought while the tile before it was computed.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import (
    add_to,
    apply_loss,
    batch_span,
    outputs_at,
    rows_at,
    stored_targets,
    working,
)
from adaline_xp.kernels.triton.programs.fragments import (
    features,
    gradient_columns,
    places,
    touch,
    weights,
)

#: The most tiles summed in the working dtype before the sum moves to float64.
RUN = tl.constexpr(512)


@triton.jit
def _parts(a: tl.tensor, rounded: tl.constexpr) -> tl.tuple:
    """A float32 as the sum of two TF32 numbers, which the tensor cores multiply exactly."""
    bits = a.to(tl.int32, bitcast=True) + (0x1000 if rounded else 0)
    high = (bits & -0x2000).to(tl.float32, bitcast=True)
    return high, a - high


@triton.jit
def _dot(x: tl.tensor, b: tl.tensor, total: tl.tensor, tile: tl.constexpr) -> tl.tensor:
    """total + x @ b. If the tile is `transposed`, `total` and the result are transposed."""
    if tile.transposed:
        return tl.dot(tl.trans(b, 0, 2, 1), tl.trans(x, 0, 2, 1), total, input_precision="tf32")
    else:
        return tl.dot(x, b, total, input_precision="tf32")


@triton.jit
def _product(x: tl.tensor, b: tl.tensor, spec: tl.constexpr, tile: tl.constexpr) -> tl.tensor:
    """`_dot`, to the working precision. Small terms come first: the tensor cores truncate."""
    if spec.double:
        return tl.dot(x, b, out_dtype=tl.float64)
    else:
        x_high, x_low = _parts(x, False)
        b_high, b_low = _parts(b, True)
        total = _dot(x_high, b_low, None, tile)
        if not spec.short:
            total = _dot(x_low, b_high, total, tile)
        return _dot(x_high, b_high, total, tile)


@triton.jit
def _add_slices(z: tl.tensor, tile: tl.constexpr) -> tl.tensor:
    """Σ over the slices. Unlike `tl.sum`, this leaves each thread its own few scores."""
    z = tl.permute(z, (2, 1, 0)) if tile.transposed else tl.permute(z, (1, 2, 0))
    for _ in tl.static_range(tile.levels):
        even, odd = tl.split(tl.reshape(z, (tile.rows, tile.slots, z.shape[2] // 2, 2)))
        z = even + odd
    return tl.reshape(z, (tile.rows, tile.slots))


@triton.jit
def _ask_for(
    source: tl.tuple, span: tl.tuple, first: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> tl.tuple:
    """Starts the loads of a tile."""
    position, local = places(span, first, tl.arange(0, tile.rows), tile)
    row = rows_at(source, span[0], position + local, local >= 0, spec)
    targets = stored_targets(source, row, local >= 0, tl.arange(0, tile.slots), spec)
    return touch(source, span, first, spec, tile), targets


@triton.jit
def one_pass(
    source: tl.tuple, W: tl.tensor, partial_sums: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> None:
    number = tl.load(source.counter)
    tl.store(source.counter + 1, number, tl.program_id(0) == 0)
    span = batch_span(source, number)
    count, slot = span[3], tl.arange(0, tile.slots)
    line, present = outputs_at(slot, spec)
    bias = working(tl.load(W + line * (spec.n + 1), present, 0.0), spec)
    w = ()
    for piece in tl.static_range(len(tile.widths)):
        w = w + (weights(W, piece, spec, tile),)
    partial = partial_sums + (tl.program_id(0) * spec.outputs + line) * (spec.n + 2)
    own, step = tl.program_id(0).to(tl.int64) * tile.rows, tl.num_programs(0) * tile.rows
    # Every program writes its partial, even if the last batch is too short to reach it.
    for run in range(own, tl.maximum(count, own + 1), step * RUN):
        G = ()
        for piece in tl.static_range(len(tile.widths)):
            if tile.transposed:
                G = G + (tl.zeros((tile.slices, tile.slots, tile.widths[piece]), bias.dtype),)
            else:
                G = G + (tl.zeros((tile.slices, tile.widths[piece], tile.slots), bias.dtype),)
        deltas = tl.zeros((tile.rows, tile.slots), bias.dtype)
        costs = deltas
        coming = _ask_for(source, span, run, spec, tile)
        touched = coming[0]
        for first in tl.range(run, tl.minimum(count, run + step * RUN), step, num_stages=1):
            touched += coming[0]
            targets = coming[1]
            coming = _ask_for(source, span, first + step, spec, tile)
            z = _product(features(source, span, first, 0, 4, spec, tile), w[0], spec, tile)
            for piece in tl.static_range(1, len(tile.widths)):
                z += _product(
                    features(source, span, first, piece, 4, spec, tile), w[piece], spec, tile
                )
            position, local = places(span, first, tl.arange(0, tile.rows), tile)
            real = (local >= (span[2] + first - position).to(tl.int32)) & (
                local == tl.arange(0, tile.rows)
            )
            delta, cost = apply_loss(
                _add_slices(z, tile) + bias[None, :], targets, real, slot, spec
            )
            deltas += delta
            costs += cost
            shared = tl.broadcast_to(delta[None, :, :], (tile.slices, tile.rows, tile.slots))
            added = ()
            for piece in tl.static_range(len(tile.widths)):
                x = tl.trans(features(source, span, first, piece, 8, spec, tile), 0, 2, 1)
                added = added + (G[piece] + _product(x, shared, spec, tile),)
            G = added
        # This store never happens, but it keeps the compiler from dropping the loads.
        tl.store(
            partial_sums + tl.zeros(touched.shape, tl.int32), touched.to(tl.float64), count < 0
        )
        add_to(partial, tl.sum(deltas.to(tl.float64), 0), present, run > own)
        add_to(partial + spec.n + 1, tl.sum(costs.to(tl.float64), 0), present, run > own)
        for piece in tl.static_range(len(tile.widths)):
            column = gradient_columns(piece, tile)[:, :, None]
            part = tl.trans(G[piece], 0, 2, 1) if tile.transposed else G[piece]
            inside = present[None, None, :] & (column < spec.n)
            add_to(partial[None, None, :] + 1 + column, part, inside, run > own)
        tl.debug_barrier()

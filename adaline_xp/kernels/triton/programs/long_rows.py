"""The gradient for one or two outputs on long rows, from one read of X, with no tensor cores.

All the threads of a program share each row, and keep the weights and gradient of their columns.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import (
    address,
    apply_loss,
    begin_update,
    centred,
    rows_at,
    stored_targets,
    tile_rows,
    within,
    working,
    zeros,
)


@triton.jit
def long_rows(
    source: tl.tuple, W: tl.tensor, partial_sums: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> None:
    epoch, start, count = begin_update(source, spec)
    number, local = tl.program_id(0).to(tl.int64), tl.arange(0, tile.rows)
    slot, column = tl.arange(0, spec.outputs), tl.arange(0, tile.features)
    inside = column < spec.n
    bias, w, G = working(tl.load(W + slot * (spec.n + 1)), spec), (), ()
    for line in tl.static_range(spec.outputs):
        w = w + (working(tl.load(W + line * (spec.n + 1) + 1 + column, inside, 0.0), spec),)
        G = G + (zeros((tile.features,), spec),)
    deltas = zeros((tile.rows, spec.outputs), spec)
    costs, step = deltas, tl.num_programs(0) * tile.rows
    for first in tl.range(number * tile.rows, count, step, num_stages=tile.stages):
        real = within(local, count - first)
        origins = tile_rows(source, epoch, start + first, local, real, spec)
        at = address(origins[:, None], source, 0, column[None, :], spec)
        x = centred(
            source, tl.load(at, real[:, None] & inside[None, :], 0.0), column[None, :], spec
        )
        z = tl.broadcast_to(bias[None, :], deltas.shape)
        for line in tl.static_range(spec.outputs):
            z += tl.where(slot[None, :] == line, tl.sum(x * w[line][None, :], 1)[:, None], 0.0)
        row = rows_at(source, epoch, start + first + local, real, spec)
        delta, cost = apply_loss(z, stored_targets(source, row, real, slot, spec), real, slot, spec)
        deltas, costs, added = deltas + delta, costs + cost, ()
        for line in tl.static_range(spec.outputs):
            own = tl.sum(tl.where(slot[None, :] == line, delta, 0.0), 1)
            added = added + (G[line] + tl.sum(own[:, None] * x, 0),)
        G = added
    partial = partial_sums + number * (spec.outputs * (spec.n + 2))
    tl.store(partial + slot * (spec.n + 2), tl.sum(deltas.to(tl.float64), 0))
    tl.store(partial + slot * (spec.n + 2) + spec.n + 1, tl.sum(costs.to(tl.float64), 0))
    for line in tl.static_range(spec.outputs):
        tl.store(partial + line * (spec.n + 2) + 1 + column, G[line], inside)

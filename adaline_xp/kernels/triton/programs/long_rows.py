"""The gradient for one or two outputs on long rows, from one read of X, with no tensor cores.

All the threads of a program share each row, and keep the weights and gradient of their columns.
A row that is too long for one program's registers is split among a group of programs, which wait
for one another's partial scores. Only a cooperative launch promises that they all run at once.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import (
    address,
    apply_loss,
    begin_update,
    centre_of,
    rows_at,
    stored_targets,
    tile_rows,
    within,
    working,
    zeros,
)


@triton.jit
def _wait_for_group(arrivals: tl.tensor, tile: tl.constexpr) -> None:
    """A barrier across programs. The count only grows, so it needs no reset between launches."""
    tl.debug_barrier()
    everyone = (tl.atomic_add(arrivals, 1, sem="release") // tile.splits + 1) * tile.splits
    while tl.atomic_add(arrivals, 0, sem="acquire") < everyone:
        pass
    tl.debug_barrier()


@triton.jit
def _all_reduce(z: tl.tensor, groups: tl.tuple, turn: tl.tensor, tile: tl.constexpr) -> tl.tensor:
    """Σz over a group, the same in each of its programs.

    Two buffers take turns, since one program may write its next z while another reads the last.
    """
    group, split = tl.program_id(0) // tile.splits, tl.program_id(0) % tile.splits
    cell = tl.arange(0, z.shape[0])[:, None] * z.shape[1] + tl.arange(0, z.shape[1])[None, :]
    size: tl.constexpr = z.shape[0] * z.shape[1]
    buffer = groups.partial_scores + (2 * group + turn) * (tile.splits * size) + cell
    tl.store(buffer + split * size, z)
    _wait_for_group(groups.arrivals + group * groups.pitch, tile)
    # With as many elements as threads, a load would force its layout on the whole tile of X.
    together: tl.constexpr = 16 * tile.warps // size
    total = tl.zeros((together, z.shape[0], z.shape[1]), z.dtype)
    for first in tl.static_range(0, tile.splits, together):
        other = first + tl.arange(0, together)[:, None, None]
        total += tl.load(buffer[None] + other * size, other < tile.splits, 0.0, volatile=True)
    return tl.sum(total, 0)


@triton.jit
def long_rows(
    source: tl.tuple,
    groups: tl.tuple,
    W: tl.tensor,
    partial_sums: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    epoch, start, count = begin_update(source, spec)
    number, split = groups.first + tl.program_id(0) // tile.splits, tl.program_id(0) % tile.splits
    local, slot = tl.arange(0, tile.rows), tl.arange(0, spec.outputs)
    column = split * tile.features + tl.arange(0, tile.features)
    inside = column < spec.n
    bias, w, G = working(tl.load(W + slot * (spec.n + 1)), spec), (), ()
    for line in tl.static_range(spec.outputs):
        w = w + (working(tl.load(W + line * (spec.n + 1) + 1 + column, inside, 0.0), spec),)
        G = G + (zeros((tile.features,), spec),)
    centre = centre_of(source, column, spec)
    deltas = zeros((tile.rows, spec.outputs), spec)
    costs, turn = deltas, 0
    step = groups.count * tile.rows
    for first in tl.range(number * tile.rows, count, step, num_stages=tile.stages):
        real = within(local, count - first)
        origins = tile_rows(source, epoch, start + first, local, real, spec)
        at = address(origins[:, None], source, 0, column[None, :], spec)
        x = working(tl.load(at, real[:, None] & inside[None, :], 0.0), spec) - centre[None, :]
        row = rows_at(source, epoch, start + first + local, real, spec)
        targets, z = stored_targets(source, row, real, slot, spec), zeros(deltas.shape, spec)
        for line in tl.static_range(spec.outputs):
            z += tl.where(slot[None, :] == line, tl.sum(x * w[line][None, :], 1)[:, None], 0.0)
        if tile.splits > 1:
            z, turn = _all_reduce(z, groups, turn, tile), 1 - turn
        delta, cost = apply_loss(z + bias[None, :], targets, real, slot, spec)
        deltas, costs, added = deltas + delta, costs + cost, ()
        for line in tl.static_range(spec.outputs):
            own = tl.sum(tl.where(slot[None, :] == line, delta, 0.0), 1)
            added = added + (G[line] + tl.sum(own[:, None] * x, 0),)
        G = added
    partial = partial_sums + number * (spec.outputs * (spec.n + 2))
    tl.store(partial + slot * (spec.n + 2), tl.sum(deltas.to(tl.float64), 0), split == 0)
    tl.store(partial + (slot + 1) * (spec.n + 2) - 1, tl.sum(costs.to(tl.float64), 0), split == 0)
    for line in tl.static_range(spec.outputs):
        tl.store(partial + line * (spec.n + 2) + 1 + column, G[line], inside)

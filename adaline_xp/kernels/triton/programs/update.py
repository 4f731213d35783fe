"""Adds up the partial sums of a gradient, and makes the update."""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import batch_span, evaluate


@triton.jit
def terms_at(
    model: tl.tuple, line: tl.tensor, column: tl.tensor, inside: tl.tensor, spec: tl.constexpr
) -> tl.tuple:
    """The rate, l2, l1 and momentum of some weights."""
    plane: tl.constexpr = spec.n_models * (spec.n + 1)
    at = model.terms + column
    if spec.n_models > 1:
        at = at + line // spec.m * (spec.n + 1)
    else:
        inside = column <= spec.n
    rate, l2 = tl.load(at, inside, 0.0), tl.load(at + plane, inside, 0.0)
    return rate, l2, tl.load(at + 2 * plane, inside, 0.0), tl.load(model.momentum)


@triton.jit
def factors_at(model: tl.tuple, epoch: tl.tensor, batch: tl.tensor) -> tl.tuple:
    """The speed and load of an update."""
    at = tl.minimum(epoch, model.factor_epochs - 1) * model.factor_batches
    at = model.factors + 2 * (at + tl.minimum(batch, model.factor_batches - 1))
    return tl.load(at), tl.load(at + 1)


@triton.jit
def descend(
    update: tl.constexpr,
    w: tl.tensor,
    velocity: tl.tensor,
    gradient: tl.tensor,
    terms: tl.tuple,
    factors: tl.tuple,
) -> tl.tuple:
    return evaluate(update, (w, velocity, gradient.to(w.dtype)) + terms + factors, None, 1)


@triton.jit
def _total(
    partial_sums: tl.tensor,
    n_partial_sums: tl.tensor,
    cell: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tensor:
    size: tl.constexpr = spec.outputs * (spec.n + 2)
    total = tl.zeros((tile.partial_sums, tile.cells), tl.float64)
    for first in range(0, n_partial_sums, tile.partial_sums):
        partial = first + tl.arange(0, tile.partial_sums)[:, None]
        total += tl.load(
            partial_sums + partial * size + cell[None, :],
            (partial < n_partial_sums) & (cell < size)[None, :],
            0.0,
        )
    return tl.sum(total, 0)


@triton.jit
def add_partial_sums(
    partial_sums: tl.tensor,
    n_partial_sums: tl.tensor,
    total: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    cell = tl.program_id(0) * tile.cells + tl.arange(0, tile.cells)
    tl.store(
        total + cell,
        _total(partial_sums, n_partial_sums, cell, spec, tile),
        cell < spec.outputs * (spec.n + 2),
    )


@triton.jit
def apply_update(
    partial_sums: tl.tensor,
    n_partial_sums: tl.tensor,
    source: tl.tuple,
    model: tl.tuple,
    update: tl.constexpr,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Finish an update: move the weights, add the cost to its epoch's, and count on."""
    number = tl.load(source.counter + 1)
    tl.store(source.counter, number + 1, tl.program_id(0) == 0)
    cell = tl.program_id(0) * tile.cells + tl.arange(0, tile.cells)
    line, column = cell // (spec.n + 2), cell % (spec.n + 2)
    inside, at = (line < spec.outputs) & (column <= spec.n), cell - line
    w, velocity = tl.load(model.W + at, inside, 0.0), tl.load(model.velocity + at, inside, 0.0)
    terms = terms_at(model, line, column, inside, spec)
    total = _total(partial_sums, n_partial_sums, cell, spec, tile)
    epoch, batch, _, _ = batch_span(source, number)
    w, velocity = descend(update, w, velocity, total, terms, factors_at(model, epoch, batch))
    is_cost = (line < spec.outputs) & (column > spec.n)
    cost = model.costs + epoch * spec.outputs + line
    total += tl.load(cost, is_cost, 0.0)
    # Several threads may hold one cell, and all must have read it before one writes.
    tl.debug_barrier()
    tl.store(model.W + at, w, inside)
    tl.store(model.velocity + at, velocity, inside)
    tl.store(cost, total, is_cost)

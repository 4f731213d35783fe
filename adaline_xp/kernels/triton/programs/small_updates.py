"""Many small updates inside one launch. One program keeps the whole model in registers."""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import (
    apply_loss,
    centre_of,
    outputs_at,
    rows_at,
    stored_features,
    stored_targets,
    working,
)
from adaline_xp.kernels.triton.programs.update import descend, factors_at, terms_at


@triton.jit
def _place(
    source: tl.tuple,
    epoch: tl.tensor,
    batch: tl.tensor,
    last: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tuple:
    """The rows of a batch, and which of them are real."""
    position = batch * source.batch_size + tl.arange(0, tile.rows)
    real = (
        (tl.arange(0, tile.rows) < source.batch_size) & (position < source.n_rows) & (epoch <= last)
    )
    return rows_at(source, epoch, position, real, spec), real


@triton.jit
def _after(epoch: tl.tensor, batch: tl.tensor, per_epoch: tl.tensor) -> tl.tuple:
    ends = batch + 1 == per_epoch
    return tl.where(ends, epoch + 1, epoch), tl.where(ends, 0, batch + 1)


@triton.jit
def _fetch(
    source: tl.tuple,
    model: tl.tuple,
    epoch: tl.tensor,
    batch: tl.tensor,
    last: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tuple:
    row, real = _place(source, epoch, batch, last, spec, tile)
    x = stored_features(
        source, row[:, None], tl.arange(0, tile.features)[None, :], real[:, None], spec
    )
    targets = stored_targets(source, row, real, tl.arange(0, tile.slots), spec)
    return x, targets, row, real, factors_at(model, epoch, batch)


@triton.jit
def small_updates(
    source: tl.tuple,
    model: tl.tuple,
    scores: tl.tensor,
    first: tl.tensor,
    stop: tl.tensor,
    update: tl.constexpr,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Make the updates numbered `first` to `stop`. A batch fits in one tile."""
    slot, column = tl.arange(0, tile.slots), tl.arange(0, tile.features)[None, :]
    line, present = outputs_at(slot, spec)
    origin, inside = line * (spec.n + 1), present[:, None] & (column < spec.n)
    at = origin[:, None] + 1 + column
    w, velocity = tl.load(model.W + at, inside, 0.0), tl.load(model.velocity + at, inside, 0.0)
    b = tl.load(model.W + origin, present, 0.0)
    b_velocity = tl.load(model.velocity + origin, present, 0.0)
    terms = terms_at(model, line[:, None], 1 + column, inside, spec)
    b_terms = terms_at(model, line, 0 * line, present, spec)
    centre, per_epoch = centre_of(source, column, spec), tl.cdiv(source.n_rows, source.batch_size)
    epoch, batch, last = first // per_epoch, first % per_epoch, (stop - 1) // per_epoch
    total = tl.load(model.costs + epoch * spec.outputs + line, present, 0.0)
    tl.debug_barrier()
    # The loads of an update start while the one before it computes.
    coming = _fetch(source, model, epoch, batch, last, spec, tile)
    for _ in range(first, stop):
        x, targets, row, real, factors = coming
        next_epoch, next_batch = _after(epoch, batch, per_epoch)
        coming = _fetch(source, model, next_epoch, next_batch, last, spec, tile)
        x = (working(x, spec) - centre)[:, None, :]
        z = tl.sum(x * w[None, :, :], 2) + b[None, :]
        if tile.records:
            tl.store(
                scores + row[:, None] * spec.outputs + line[None, :],
                z,
                real[:, None] & present[None, :],
            )
        delta, cost = apply_loss(z, targets, real, slot, spec)
        w, velocity = descend(update, w, velocity, tl.sum(delta[:, :, None] * x, 0), terms, factors)
        b, b_velocity = descend(update, b, b_velocity, tl.sum(delta, 0), b_terms, factors)
        total += tl.sum(cost.to(tl.float64), 0)
        tl.store(model.costs + epoch * spec.outputs + line, total, present & (next_batch == 0))
        total = tl.where(next_batch == 0, 0.0, total)
        epoch, batch = next_epoch, next_batch
    tl.store(model.costs + epoch * spec.outputs + line, total, present & (batch > 0))
    tl.store(model.W + at, w, inside)
    tl.store(model.velocity + at, velocity, inside)
    tl.store(model.W + origin, b, present)
    tl.store(model.velocity + origin, b_velocity, present)

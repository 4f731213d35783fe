"""Runs linear per-sample epochs in the block form, on any Array API library."""

from __future__ import annotations

from adaline_xp._types import Array
from adaline_xp.backends.rows import Job, Ran, Rows, Stretch, spans
from adaline_xp.rule import blocks
from adaline_xp.rule.gradient import column_sums, weighted
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.rule.update import State, Steps


def block_size(n_features: int) -> int:
    """About as many rows as features balances the triangular systems against the chain of maps."""
    return min(max(1 << (n_features * 2 // 3).bit_length(), 32), 512)


def products_per_row(n_features: int, n_outputs: int) -> float:
    size, width = block_size(n_features), 1 + n_features
    return size * (size / 3 + width) + (width + n_outputs) * (size + width + width**2 / size)


def suits(rows: Rows, job: Job, steps: Steps, stretch: Stretch) -> bool:
    """Whether the updates are affine in the weights, and a block's decay stays within range."""
    lone = job.batch_size == job.n_models == 1 and job.loss is LEAST_SQUARES
    if not lone or steps.l1 is not None or steps.momentum is not None:
        return False
    if steps.l2 is None:
        return True
    most = rows.get(steps.rate * steps.l2).max() * stretch.pace.prod(axis=-1).max()
    return bool(most * block_size(rows.n_features) < 8)


def run(
    rows: Rows, job: Job, state: State, steps: Steps, centre: Array | None, stretch: Stretch
) -> Ran:
    xp, size, W = rows.xp, block_size(rows.n_features), state.W[0, ...]
    pace, order = rows.put_all(stretch[1:])
    pace = xp.broadcast_to(pace, (stretch.n_epochs, rows.n_rows, 2))

    def cut(array: Array) -> Array:
        """Into blocks. The rows that fill up the last are zero, and change nothing."""
        if spare := -array.shape[0] % size:
            filler = xp.zeros((spare, array.shape[1]), dtype=array.dtype, device=array.device)
            array = xp.concat([array, filler])
        return xp.reshape(array, (-1, size, array.shape[1]))

    width = W.shape[1]
    each = (width + W.shape[0]) * max(size, width)
    costs, scores = [], []
    for epoch in range(stretch.n_epochs):
        total = 0.0
        for at in spans(0, rows.n_rows, size * max(1, rows.block_elements // each)):
            X, Y, weight = rows.read(at if order is None else order[epoch, at])
            A = xp.concat([xp.ones_like(Y[:, :1]), X if centre is None else X - centre], axis=1)
            speed, load = pace[epoch, at, :1], pace[epoch, at, 1:]
            decay = None if steps.l2 is None else cut(speed * load) * (steps.rate * steps.l2)
            step = cut(weighted(speed, weight)) * steps.rate
            W, errors = blocks.sequential(xp, W, cut(A), cut(Y), step, decay)
            z = Y - xp.reshape(errors, (-1, Y.shape[1]))[: Y.shape[0], :]
            total = total + xp.sum(
                column_sums(xp, weighted(job.loss.function(xp, z, Y)[1], weight))
            )
            scores += [z] * job.records
        costs.append(total)
    history = rows.get(xp.stack(costs))[:, None]
    return Ran(state._replace(W=W[None, ...]), history, xp.concat(scores) if scores else None)

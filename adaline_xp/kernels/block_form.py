"""Runs linear per-sample epochs as matrix products, on any Array API library."""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.blocks import spans
from adaline_xp.kernels.protocol import EpochChunk, EpochResult
from adaline_xp.kernels.reference import ReferenceKernel
from adaline_xp.rule import blocks
from adaline_xp.rule.delta_rule import weighted
from adaline_xp.rule.gradient import column_sums
from adaline_xp.rule.update import Hyperparameters, State


def block_size(n_features: int) -> int:
    """About as many rows as features balances the triangular systems against the chain of maps."""
    return min(max(1 << (n_features * 2 // 3).bit_length(), 32), 512)


class BlockFormKernel(ReferenceKernel):
    algorithm = "block"

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        xp, data, centre, W = self.xp, self.data, self.centre, state.W[0, ...]
        size, width = block_size(data.shape.n_features), W.shape[1]
        factors, order = data.device.put_all([chunk.factors, chunk.order])
        factors = xp.broadcast_to(factors, (chunk.n_epochs, self.n_rows, 2))

        def cut(array: Array) -> Array:
            """Into blocks. The rows that fill up the last are zero, and change nothing."""
            if spare := -array.shape[0] % size:
                filler = xp.zeros((spare, array.shape[1]), dtype=array.dtype, device=array.device)
                array = xp.concat([array, filler])
            return xp.reshape(array, (-1, size, array.shape[1]))

        each = (width + W.shape[0]) * max(size, width)
        costs, scores = [], []
        for epoch in range(chunk.n_epochs):
            total, rows = data.device.put(np.zeros(())), chunk.batches(self.n_rows, epoch)
            for at in spans(
                rows.start, rows.stop, size * max(1, data.device.block_elements // each)
            ):
                X, Y, weight = data.read(at if order is None else order[epoch, at])
                A = xp.concat([xp.ones_like(Y[:, :1]), X if centre is None else X - centre], axis=1)
                step_scale, batch_weight = factors[epoch, at, :1], factors[epoch, at, 1:]
                decay = None
                if hyper.l2 is not None:
                    decay = cut(step_scale * batch_weight) * (hyper.rate * hyper.l2)
                step = cut(weighted(step_scale, weight)) * hyper.rate
                W, errors = blocks.sequential(xp, W, cut(A), cut(Y), step, decay)
                z = Y - xp.reshape(errors, (-1, Y.shape[1]))[: Y.shape[0], :]
                cost = weighted(self.job.loss.function(xp, z, Y)[1], weight)
                total = total + xp.sum(column_sums(xp, cost, xp.float64))
                scores += [z] * self.job.records
            costs.append(total)
        history = data.device.get(xp.stack(costs))[:, None]
        return EpochResult(State(W[None, ...]), history, xp.concat(scores) if scores else None)

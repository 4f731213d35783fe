"""One curvature among the weights of a working set, wherever its sample lies."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.device import HOST, Device
from adaline_xp.rule.losses import OutputHessian
from adaline_xp.solvers.column_store import ColumnStore, DenseStore
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.preconditioners import whole


def runs_of(outputs: Host) -> list[tuple[int, slice]]:
    """Each of some rising numbers, and where it stands."""
    ends = itertools.pairwise([0, *np.bincount(outputs).cumsum().tolist()])
    return [(k, slice(start, stop)) for k, (start, stop) in enumerate(ends) if start < stop]


class WorkingColumns:
    """Weight i joins `features[i]` to `outputs[i]`. They rise, outputs first."""

    def __init__(
        self, algebra: Device, curvature: Curvature, features: Host, outputs: Host
    ) -> None:
        self._algebra, self._curvature = algebra, curvature
        sample, used, places = self._curvature.sample, features, np.arange(len(features))
        if outputs[-1]:
            used, places = np.unique(features, return_inverse=True)
        self._outputs, self._numbers = outputs, outputs * sample.shape[1] + features
        self.n_used, self.n_entries = len(used), len(features) * sample.shape[0]
        if self._algebra is HOST:
            self._places = sample.store.slots(used)[places]
            self.n_entries = max(sample.store.n_entries(self._places), 1)
        else:
            self._places, self._A = places, sample.columns(self._algebra.put(used))

    def on_host(self) -> tuple[ColumnStore, OutputHessian, tuple[Host, Host]]:
        """With each weight's slot and output."""
        own = self._curvature.outputs
        if self._algebra is HOST:
            return self._curvature.sample.store, own, (self._places, self._outputs)
        A, *parts = self._algebra.get_all(self._A, *(part for part in own if part is not None))
        store = DenseStore(A)
        slots = store.slots(np.arange(self.n_used))[self._places]
        return store, OutputHessian(*parts), (slots, self._outputs)

    def _on_device(self, at: slice, dtype: object) -> Array:
        algebra, own, A, outputs = self._algebra, self._curvature, self._A, self._outputs[at]
        weights = whole.Weights.of(algebra.put(self._places[at]), algebra.put(outputs))
        if (k := int(outputs[0])) == outputs[-1] and own.variances.shape[1] > 1:
            own = Curvature(own.sample, OutputHessian(own.variances[:, k : k + 1]))
            A = algebra.xp.take(A, weights.features, axis=1)
        return whole.hessian_among(own, A, weights, dtype)

    def _gram(self, output: int, at: slice, lines: tuple[Host, Host], factors: Host) -> Host:
        """Only the weights that are new since the last take products. The coupling is output −1."""
        key = output, factors.itemsize
        numbers, (before, known) = (
            self._numbers[at],
            self._curvature.grams.get(key, (None, np.zeros((0, 0)))),
        )
        among = np.full(len(numbers), -1)
        if before is not None:
            found = np.minimum(np.searchsorted(before, numbers), len(before) - 1)
            among = np.where(before[found] == numbers, found, -1)
        gram = self._curvature.sample.store.loops.gram
        H: Host = gram(lines[0], lines[1][at], factors, self._outputs[at], known, among)
        self._curvature.grams[key] = numbers, H
        return H

    def hessians(self, joint: bool, rounding: float) -> Sequence[Host]:
        """That of all the weights if `joint`, or else each output's. With one wait for a device."""
        algebra, own, runs = self._algebra, self._curvature, runs_of(self._outputs)
        across, every = joint and len(runs) > 1, slice(None)
        dtype = whole.product_dtype(algebra.xp, 0.0 if across else rounding)
        if algebra is not HOST:
            parts = [every] if joint else [at for _, at in runs]
            return algebra.get_all(*(self._on_device(at, dtype) for at in parts))
        lines, roots = own.sample.store.lines(self._places), np.sqrt(own.variances.T, order="C")
        blocks = [self._gram(k, at, lines, roots.astype(dtype, copy=False)) for k, at in runs]
        if not across:
            return blocks
        if (coupling := own.outputs.coupling) is None:
            H = np.zeros((len(self._outputs),) * 2)
        else:
            H = -self._gram(-1, every, lines, np.ascontiguousarray(coupling.T))
        for (_, at), block in zip(runs, blocks, strict=True):
            H[at, at] = block
        return [H]

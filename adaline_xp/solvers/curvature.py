"""The Hessian of the loss of some rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import is_sparse
from adaline_xp.rule.losses import OutputHessian
from adaline_xp.solvers.sample import TINY, Sample


@dataclass(frozen=True)
class Curvature:
    """The Hessian Σ `outputs` ⊗ aaᵀ over the rows a of a sample, plus `diagonal`."""

    sample: Sample
    #: With the rows' weights.
    outputs: OutputHessian
    diagonal: Array | None = None
    #: Whether the sample holds every row.
    complete: bool = True
    #: The rows' scores, from where the loss bends.
    z: Array | None = None

    @functools.cached_property
    def variances(self) -> Array:
        diagonal, coupling = self.outputs  # Rounded up, so that the Hessian stays definite.
        return diagonal if coupling is None else diagonal * (1 + 1e-15) - coupling * coupling

    @functools.cached_property
    def totals(self) -> Array:
        """That of each output's bias."""
        return self.sample.xp.sum(self.variances, axis=0) + TINY

    @functools.cached_property
    def means(self) -> Array:
        """Of `[1, x]`, weighted by each output's curvature. Moving a bias turns its gradient so."""
        return self.sample.rounded(self.sample.sums(self.variances / self.totals))

    @functools.cached_property
    def grams(self) -> dict[tuple[int, int], tuple[Host, Host]]:
        """The last working set's, by output and precision, with the numbers of their weights."""
        return {}

    def plus(self, ridge: Array) -> Array:
        """The diagonal part, with a penalty's."""
        return ridge if self.diagonal is None else ridge + self.diagonal

    @functools.cached_property
    def _nearness(self) -> Array:
        """Each row's weight, over the squared distance of its scores from where the loss bends."""
        xp, z = self.sample.xp, self.z
        assert z is not None
        distance = (
            xp.abs(z) if self.outputs.coupling is None else xp.max(z, axis=1, keepdims=True) - z
        )
        return self.sample.weight[:, None] / (1 + distance) ** 2

    def damped(self, damping: float) -> Curvature:
        """With the curvature of a barrier, which limits each score's move to its own distance.

        That is Dikin's affine scaling. A saturated row is a wall that the loss's curvature does not
        show, but it may move far if it lies far away.
        """
        xp, diagonal = self.sample.xp, self.outputs.diagonal + damping * self._nearness
        if (coupling := self.outputs.coupling) is not None:
            coupling = diagonal / xp.sqrt(xp.sum(diagonal, axis=1, keepdims=True) + TINY**2)
        return replace(self, outputs=OutputHessian(diagonal, coupling))

    def barrier_along(self, direction: Array) -> float:
        """What a unit of damping adds to the second derivative along a direction."""
        xp, near = self.sample.xp, self._nearness
        moves = xp.astype(self.sample.scores(direction), near.dtype)
        if self.outputs.coupling is not None:
            moves -= (xp.vecdot(near, moves) / (xp.sum(near, axis=1) + TINY))[:, None]
        return float(xp.sum(near * moves * moves))


def added(parts: Sequence[Curvature]) -> Curvature:
    """Several parts must lie on the host, and the first must have rows."""
    diagonals = [part.diagonal for part in parts if part.diagonal is not None]
    whole, parts = parts[0], [part for part in parts if part.sample.shape[0]]
    if len(parts) > 1:
        matrices = [part.sample.A for part in parts]
        if all(map(is_sparse, matrices)):
            A = scipy.sparse.vstack(matrices, "csr")
        else:
            A = np.concatenate([part.sample.dense for part in parts], dtype=matrices[0].dtype)
        own, coupling = [part.outputs for part in parts], None
        if own[0].coupling is not None:
            coupling = np.concatenate([0 * d if c is None else c for d, c in own])
        z = np.concatenate([0 * p.outputs.diagonal if p.z is None else p.z for p in parts])
        whole = Curvature(
            Sample(np, A, np.concatenate([part.sample.weight for part in parts])),
            OutputHessian(np.concatenate([part.diagonal for part in own]), coupling),
            complete=all(part.complete for part in parts),
            z=z,
        )
    return replace(whole, diagonal=sum(diagonals)) if diagonals else whole

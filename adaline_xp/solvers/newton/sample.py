"""The rows on which curvature is measured: all of them, or some drawn by how much they add."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data import sparse
from adaline_xp.data.dense import holding
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block, uncentred
from adaline_xp.rule.losses import LEAST_SQUARES, HessianFunction, OutputHessian
from adaline_xp.solvers.newton.drawing import Importance, RowSampler
from adaline_xp.solvers.newton.objective import Objective, Scaling

#: A sample of more elements is float32, in which products take half the time.
_MOST_FLOAT64 = 1 << 17
#: Keeps each curvature positive where every unit has saturated.
_LEAST_CURVATURE = 1e-30
#: Sampling alone hardly makes an estimate too low by this factor.
SAMPLING_MARGIN = 8
_MOST_BLIND_DIRECTIONS = 32


@dataclass(frozen=True)
class Sample:
    xp: Namespace
    #: `(rows, 1 + n)` in the solver's coordinates: dense, or a SciPy matrix.
    A: Array
    Y: Array
    #: What each row stands for, as a share of the sample weight of all the data.
    weight: Array

    def scores(self, theta: Array) -> Array:
        theta = self.rounded(theta)
        # Dense scores lie output by output, which makes the sums along a row quick.
        return self.A @ theta if self.sparse else (theta.T @ self.A.T).T

    @functools.cached_property
    def sparse(self) -> bool:
        return is_sparse(self.A)

    @functools.cached_property
    def dense(self) -> Array:
        return self.A.toarray() if self.sparse else self.A

    @functools.cached_property
    def squares(self) -> Array:
        return self.A * self.A

    def columns(self, positions: Array) -> Array:
        if self.sparse:
            return self._by_column[:, positions]
        return self.xp.take(self.A, positions, axis=1)

    @functools.cached_property
    def _by_column(self) -> Any:
        return self.A.tocsc()

    def rounded(self, array: Array) -> Array:
        return self.xp.astype(array, self.Y.dtype, copy=False)


class Local(NamedTuple):
    """A sample at some weights. The Hessian of the loss is Σ over its rows of `outputs` ⊗ aaᵀ."""

    sample: Sample
    #: With the rows' weights.
    outputs: OutputHessian

    def damped(self, damping: float) -> Local:
        """With so much more curvature for every score, which limits how far a step moves it."""
        diagonal = self.outputs.diagonal + damping * self.sample.weight[:, None]
        return Local(self.sample, self.outputs._replace(diagonal=diagonal))


def localise(sample: Sample, hessian: HessianFunction, theta: Array) -> Local:
    xp, weight = sample.xp, sample.weight[:, None]
    # Always float64: a saturated softmax's curvature is a difference of numbers near 1.
    z = xp.astype(sample.scores(theta), xp.float64, copy=False)
    diagonal, coupling = hessian(xp, z, xp.astype(sample.Y, z.dtype, copy=False))
    coupling = None if coupling is None else coupling * xp.sqrt(weight)
    return Local(sample, OutputHessian(diagonal * weight + _LEAST_CURVATURE, coupling))


def _sparse_design(X: Any, scaling: Scaling, dtype: Any) -> Any:
    n_rows, n = X.shape
    X = X if scaling.centre is None else sparse.centred(X, scaling.centre)
    values = np.insert(X.data * scaling.scale[1:][X.indices], X.indptr[:-1], scaling.scale[0])
    columns = np.insert(X.indices + 1, X.indptr[:-1], 0)
    starts = X.indptr + np.arange(n_rows + 1, dtype=X.indptr.dtype)
    return scipy.sparse.csr_array((values.astype(dtype), columns, starts), (n_rows, 1 + n))


def _in_coordinates(objective: Objective, block: Block, float64: bool) -> Sample:
    xp, (X, Y, weight), (centre, scale) = objective.xp, block, objective.scaling
    n_rows, n = X.shape
    dtype = xp.float64 if float64 or n_rows * (n + Y.shape[1]) <= _MOST_FLOAT64 else xp.float32
    if is_sparse(X):
        A, Y = _sparse_design(X, objective.scaling, dtype), xp.astype(Y, dtype, copy=False)
    else:
        targets, Y = Y, xp.empty(Y.shape[::-1], dtype=dtype, device=objective.data.algebra.handle).T
        Y[...] = xp.astype(targets, dtype, copy=False)
        A = xp.empty((n_rows, 1 + n), dtype=dtype, device=objective.data.algebra.handle)
        A[:, 0] = float(scale[0])
        shift = 0.0 if centre is None else objective.array(centre)
        factors = objective.array(holding(scale[1:], objective.data.dtype))
        size = max(1, objective.data.algebra.block_elements // n)
        for start in range(0, n_rows, size):
            at = slice(start, min(start + size, n_rows))
            A[at, 1:] = xp.astype((X[at, :] - shift) * factors, dtype, copy=False)
    assert weight is not None
    share = xp.astype(weight, xp.float64) / objective.total_weight
    return Sample(xp, A, Y, share)


def _of_raw_rows(objective: Objective, theta: Array) -> Host:
    """The weights that score X itself."""
    centre, W = objective.scaling.centre, to_host(objective.weights(theta))
    return W if centre is None else np.asarray(uncentred(np, W, centre))


class Sampler:
    """Draws the samples of one set of rows. One that holds them all is made only once."""

    def __init__(self, rows: RowSampler, standardised: Scaling) -> None:
        self._rows, self._standardised = rows, standardised
        self._complete: Sample | None = None
        #: For least squares, whose curvature is the same everywhere: the largest so far.
        self._fixed: tuple[int, Sample] | None = None
        self._blind_directions: list[Host] = []

    def complete(self, objective: Objective, float64: bool = False) -> Sample:
        if self._complete is None:
            block = self._rows.draw(None, 1.0)
            self._complete = _in_coordinates(objective, block, float64)
        return self._complete

    def at(self, objective: Objective, theta: Array, size: int) -> Local:
        """About `size` rows, drawn by their curvature at theta and by their length."""
        hessian = objective.loss.hessian
        assert hessian is not None
        if self._complete is not None or size >= objective.data.shape.n_rows:
            return localise(self.complete(objective), hessian, theta)
        if self._fixed and self._fixed[0] >= size:
            return localise(self._fixed[1], hessian, theta)
        W, blind = _of_raw_rows(objective, theta), self._blind_directions
        varies = objective.loss is not LEAST_SQUARES and W[:, 1:].any()
        importance = Importance(
            self._standardised,
            W if varies else None,
            hessian,
            np.concatenate(blind) if blind else None,
        )
        block = self._rows.draw(importance, size / objective.data.shape.n_rows)
        sample = _in_coordinates(objective, block, False)
        if objective.loss is LEAST_SQUARES:
            self._fixed = size, sample
        return localise(sample, hessian, theta)

    def include_missed_rows(self, objective: Objective, sample: Sample, direction: Array) -> bool:
        """Whether the sample lacks the rows that a step moves most. If so, later ones hold them.

        A few rows may be all that tell two columns apart, or that have some category. Without them
        that direction has a gradient but no curvature, and swamps the step.
        """
        if sample is self._complete or len(self._blind_directions) == _MOST_BLIND_DIRECTIONS:
            return False
        mixture = np.random.default_rng(0).normal(size=(direction.shape[1], 1))
        probe = direction @ objective.array(mixture)
        moves = objective.xp.astype(sample.scores(probe)[:, 0], sample.weight.dtype)
        seen = float(sample.weight @ (moves * moves))
        W = _of_raw_rows(objective, probe)
        (total,) = objective.data.reduce(statistics.squared_scores, W)
        if (
            not SAMPLING_MARGIN * seen
            < (true := float(total[0]) / objective.total_weight)
            < math.inf
        ):
            return False
        self._blind_directions.append(W / math.sqrt(true))
        self._fixed = None
        return True

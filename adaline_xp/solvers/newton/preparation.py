"""What Newton-type fits have in common if they differ only in penalty strength or start."""

from __future__ import annotations

import functools

import numpy as np

from adaline_xp._types import Host
from adaline_xp.backends.libraries import is_sparse
from adaline_xp.backends.rows import Data, Job
from adaline_xp.rule import statistics
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.solvers.newton.objective import Objective, Scaling
from adaline_xp.solvers.newton.sample import Sampler
from adaline_xp.solvers.newton.schedule import Size
from adaline_xp.training import conditioning, factor, survey
from adaline_xp.training.plan import Problem, can_whiten, worth_factoring
from adaline_xp.training.settings import Settings
from adaline_xp.training.start import Start, given_weights

#: Data of no more elements than this are copied once, centred and in float64.
_SMALL = 1 << 17
#: A penalty that is stronger than this, in the solver's coordinates, holds a weight at zero too.
_STRONGEST = 1e30


class Prepared:
    """The rows to train on, their coordinates, and their samples."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, self.settings, rows = problem, settings, problem.rows
        n, m = rows.n_features, rows.coding.n_outputs
        small = not rows.scattered and rows.n_rows * (n + m) <= _SMALL
        linear = settings.loss is LEAST_SQUARES
        self.whitens = linear and not settings.l1 and can_whiten(rows, settings.l2 > 0)
        factors = linear and not small and worth_factoring(rows, 100)
        self.on_factor = (self.whitens or factors) and not settings.plain
        self.factor = factor.reduce_rows(rows) if self.whitens or self.on_factor else None
        block = rows.on_host() if small and not self.on_factor else None
        if self.factor:
            self.columns = self.factor.columns()
        elif block:
            self.columns = survey.describe_block(rows, block)
        else:
            self.columns = survey.describe(rows, settings.plain)
        # A sparse row would fill up. Its curvature is centred all the same.
        least_mean = 1.0 if is_sparse(rows.data.X) and not (block or self.factor) else 0.0
        self.centre, self.inverse_variance = conditioning.standardise(
            self.columns, rows.dtype, settings.fit_intercept, least_mean
        )
        copy = self.factor.data(self.centre) if self.factor and self.on_factor else None
        if block:
            X, Y, weight = (None if part is None else part.astype(float) for part in block)
            copy = Data(X if self.centre is None else X - self.centre, Y, weight)
        #: Whether the rows are a small copy, from which the centre has been taken already.
        self.copied = copy is not None
        self.untuned = self.rows = rows if copy is None else rows.like(copy, np.dtype(float))
        if not (settings.plain or self.copied):
            self.rows = rows.tuned(Job(settings.loss, rows.n_rows, 20))
        rows = self.rows
        self.size = Size(rows.n_rows, 1 + n, m, rows.n_stored, is_sparse(rows.data.X))
        self.sampler = Sampler()
        self.target_means = problem.target_means()
        #: Roughly the mean cost of a model that says nothing.
        self.null_cost = problem.idle_cost / problem.total_weight
        if linear and settings.fit_intercept:
            spread = self.null_cost - float(self.target_means @ self.target_means) / 2
            self.null_cost = max(spread, 1e-16 * self.null_cost)

    @functools.cached_property
    def scaling(self) -> Scaling:
        scale = np.sqrt(self.inverse_variance)
        if self.settings.chooses_strength:
            scale[1:] = np.where(scale[1:] > 0, self._inverse_sizes(), 0)
        return Scaling(None if self.copied else self.centre, scale)

    def _inverse_sizes(self) -> Host:
        """E|x| / E x² of each centred column. 1/σ would blow up rare words and rare pixels."""
        mean, variance = self.columns
        origin = mean * self.settings.fit_intercept
        taken = self.centre if self.copied and self.centre is not None else 0
        shift = (origin - taken).astype(self.untuned.dtype)
        (total,) = self.untuned.reduce(statistics.absolute_deviations, shift)
        return np.asarray(total / self.problem.total_weight / (variance + (mean - origin) ** 2))

    def objective(self, run: Settings) -> Objective:
        scale = self.scaling.scale
        slopes = scale * (np.arange(len(scale)) > 0)
        l2, l1 = (np.minimum(s, _STRONGEST) for s in (run.l2 * slopes * slopes, run.l1 * slopes))
        objective = Objective(self.rows, run.loss, self.scaling, self.problem.total_weight, l2, l1)
        objective.isotropic = run.chooses_strength
        if self.copied and self.rows.algebra[0] is self.rows.xp:
            objective.design = self.sampler.complete(objective, float64=True)
        return objective

    def whitener(self, run: Settings) -> Host:
        """T such that T Tᵀ is the pseudo-inverse of the Hessian of least squares."""
        assert self.factor is not None
        T = conditioning.whitener(
            self.factor, self.centre, self.inverse_variance, run.l2, self.problem.rows.dtype
        )
        return self._in_coordinates(T)

    def _in_coordinates(self, weights: Host) -> Host:
        scale = self.scaling.scale[:, None]
        return np.asarray(weights * np.where(scale > 0, 1 / scale, 0), order="C")

    def first_theta(self, run: Settings, start: Start) -> Host:
        W = np.zeros((self.size.width, self.size.n_outputs)).T
        W[:, 0] = run.activation.link(np, self.target_means)
        theta = self._in_coordinates(given_weights(W, start, self.centre).T)
        if not (run.activation.starts_at_zero or theta.any()):
            theta = np.random.default_rng(0).normal(0, 0.01, theta.shape)
            theta[self.scaling.scale == 0] = 0
        if run.activation.independent:  # A shift of all of a softmax's scores changes nothing.
            level = theta[: 1 if run.l1 or start.coef is None else None]
            level -= level.mean(axis=1, keepdims=True)
        return theta

"""What Newton-type fits have in common if they differ only in penalty strength or start."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import scipy.linalg

from adaline_xp._types import Host
from adaline_xp.data.dataset import Arrays, Dataset, on_host
from adaline_xp.dispatch import set_up
from adaline_xp.dispatch.build import make_kernel
from adaline_xp.dispatch.choose import Plan
from adaline_xp.dispatch.loading import for_kernels
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.settings import Settings
from adaline_xp.solvers import conditioning, factor, feature_sizes, feature_statistics
from adaline_xp.solvers.newton.drawing import RowSampler
from adaline_xp.solvers.newton.objective import Objective, Scaling
from adaline_xp.solvers.newton.sample import Sampler
from adaline_xp.solvers.newton.schedule import Size
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Start, given_weights

#: A penalty that is stronger than this, in the solver's coordinates, holds a weight at zero too.
_STRONGEST = 1e30
#: Below this bound on the condition number, two steps by Cholesky are as exact as one by the SVD.
_MOST_CONDITION = 1e11


class Prepared:
    """The rows to train on, their coordinates, and their samples."""

    def __init__(self, problem: Problem, plan: Plan, job: Job, settings: Settings) -> None:
        self.problem, self.plan, self.settings = problem, plan, settings
        data: Dataset = problem.data
        factors = plan.table == "factor" or plan.solver == "least squares"
        reduce_rows = problem.factor or functools.partial(
            factor.reduce_rows, data, algorithm=job.algorithm
        )
        self.factor = reduce_rows() if factors else None
        block = on_host(data) if plan.table == "copy" else None
        if self.factor:
            self.columns = self.factor.columns()
        elif block:
            self.columns = feature_statistics.describe_block(data, block)
        else:
            self.columns = feature_statistics.describe(data, settings.algorithm)
        # A sparse row would fill up. Its curvature is centred all the same.
        least_mean = 1.0 if data.shape.sparse and not (block or self.factor) else 0.0
        self.centre, self.inverse_variance = conditioning.standardise(
            self.columns, data.dtype, settings.fit_intercept, least_mean
        )
        if block:
            copy = Arrays(*block).map(lambda part: part.astype(float))
            data = data.like(copy if self.centre is None else copy._replace(X=copy.X - self.centre))
        elif self.factor and plan.table == "factor":
            data = data.like(self.factor.data(self.centre))
        #: Whether the rows are a small table, from which the centre has been taken already.
        self.copied = plan.table != "data"
        if (
            self.copied and job.algorithm != "plain"
        ):  # Eager JAX is too slow for a solver's algebra.
            data = for_kernels(data)
        self.kernel = make_kernel(plan, data, job, None if self.copied else self.centre)
        self.data, shape = self.kernel.data, data.shape
        self.size = Size(
            shape.n_rows, 1 + shape.n_features, shape.n_outputs, shape.n_stored, shape.sparse
        )
        self._standardised = Scaling(
            None if self.copied else self.centre, np.sqrt(self.inverse_variance)
        )
        self._rows = RowSampler(self.data, job.algorithm)
        self.sampler = Sampler(self._rows, self._standardised)
        self.target_means = problem.target_means()
        #: Roughly the mean cost of a model that says nothing.
        self.null_cost = problem.null_cost / problem.total_weight
        if settings.loss is LEAST_SQUARES and settings.fit_intercept:
            spread = self.null_cost - float(self.target_means @ self.target_means) / 2
            self.null_cost = max(spread, 1e-16 * self.null_cost)

    @functools.cached_property
    def scaling(self) -> Scaling:
        centre, scale = self._standardised
        if self.settings.chooses_strength:
            scale = np.r_[scale[0], np.where(scale[1:] > 0, 1 / self.sizes.values, 0)]
        return Scaling(centre, scale)

    @functools.cached_property
    def sizes(self) -> feature_sizes.Sizes:
        mean, variance = self.columns
        origin = mean * self.settings.fit_intercept
        taken = self.centre if self.copied and self.centre is not None else 0
        shift = (origin - taken).astype(self.data.dtype)
        total, self._rows.norms = set_up.deviations(
            self.data, shift, self._standardised.scale, self.settings.algorithm
        )
        second = variance + (mean - origin) ** 2
        return feature_sizes.measure(self.data, second, total / self.problem.total_weight)

    @functools.cached_property
    def heaviest_row(self) -> float:
        return self.problem.heaviest_batch(1)

    @functools.cached_property
    def cost_of_shares(self) -> float:
        """The mean cost of a classifier that gives every row the classes' shares."""
        activation, loss = self.settings.activation, self.settings.loss.function
        z = activation.link(np, self.target_means)[None, :]
        share = (self.target_means - activation.off) / (1 - activation.off)
        on, off = (loss(np, z, np.full_like(z, y))[1][0] for y in (1, activation.off))
        return float(share @ on + (1 - share) @ off)

    def _strengths(self, run: Settings) -> tuple[Host, Host]:
        """Each feature's L2 and L1."""
        scale = self.scaling.scale
        slopes = scale * (np.arange(len(scale)) > 0)
        l2, l1 = (np.minimum(s, _STRONGEST) for s in (run.l2 * slopes * slopes, run.l1 * slopes))
        return l2, l1

    def crushed(self, run: Settings) -> Host:
        """The features whose L2 was capped. What is left of their weights is large in X's units."""
        return np.asarray(self._strengths(run)[0] == _STRONGEST)

    def objective(self, run: Settings) -> Objective:
        l2, l1 = self._strengths(run)
        objective = Objective(
            self.kernel,
            run.loss,
            self.scaling,
            self.problem.total_weight,
            l2,
            l1 if run.l1 else None,
        )
        objective.isotropic = run.chooses_strength
        if self.copied and self.data.algebra is self.data.device:
            objective.design = self.sampler.complete(objective, float64=True)
        return objective

    @functools.cached_property
    def _gram(self) -> Host:
        """The Hessian of least squares, among the weights that move."""
        assert self.factor is not None
        X, scale = self.factor.data(self.centre).X, self.scaling.scale
        A = (np.column_stack([np.ones(len(X)), X]) * scale)[:, scale > 0]
        return np.asarray(A.T @ A / len(A))

    def cholesky_solver(self, run: Settings) -> Callable[[Host], Host] | None:
        """Multiplies by the inverse Hessian, if that is safe to do by Cholesky and not the SVD."""
        moves, lapack = self.scaling.scale > 0, scipy.linalg.lapack
        if not moves.any():
            return None
        diagonal = np.diag(self._gram) + self._strengths(run)[0][moves]
        factors = diagonal[:, None] ** -0.5
        H = self._gram * factors
        H *= factors.T
        np.fill_diagonal(H, 1)
        R, failed = lapack.dpotrf(H.T, clean=False, overwrite_a=True)
        # No norm of a matrix of correlations exceeds its order.
        least = 0.0 if failed else lapack.dpocon(R, len(H))[0]
        # With no penalty, the SVD leaves out the directions that are only the data's rounding.
        sizes = np.hypot(self.columns.mean, np.sqrt(self.columns.variance)) * self.scaling.scale[1:]
        noise = 0 if run.l2 else np.finfo(self.problem.data.dtype).eps * sizes.max()
        if not least > max(1 / _MOST_CONDITION, noise**2):
            return None

        def solve(G: Host) -> Host:
            step = np.zeros(G.shape)
            step[moves] = factors * lapack.dpotrs(R, factors * G[moves])[0]
            return step

        return solve

    def whitener(self, run: Settings) -> Host:
        """T such that T Tᵀ is the pseudo-inverse of the Hessian of least squares."""
        assert self.factor is not None
        T = conditioning.whitener(
            self.factor, self.centre, self.inverse_variance, run.l2, self.problem.data.dtype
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

"""What automatic fits of one table share, if they differ only in penalty strength or start."""

from __future__ import annotations

import functools

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.dataset import Arrays, Dataset, on_host
from adaline_xp.dispatch import set_up
from adaline_xp.dispatch.build import make_kernel
from adaline_xp.dispatch.choose import Plan, multiplies_directly, set_up_algorithm
from adaline_xp.dispatch.loading import for_kernels
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule import statistics
from adaline_xp.settings import Settings
from adaline_xp.solvers import coordinates, factor, feature_sizes, feature_statistics, penalties
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.cost import MOST_ELEMENTS, Size
from adaline_xp.solvers.drawing import RowSampler
from adaline_xp.solvers.least_squares import NormalEquations
from adaline_xp.solvers.null_model import null_model
from adaline_xp.solvers.objective import Objective
from adaline_xp.solvers.penalties import Penalty
from adaline_xp.solvers.problem import Problem, count_observations
from adaline_xp.solvers.rows import KernelRows, Layout, Table
from adaline_xp.solvers.sample import Entries
from adaline_xp.solvers.start import Start, given_weights


class Prepared:
    """The rows to train on, and their coordinates."""

    def __init__(self, problem: Problem, plan: Plan, job: Job, settings: Settings) -> None:
        self.problem, self.plan, self.settings = problem, plan, settings
        data: Dataset = problem.data
        self._set_up = set_up_algorithm(job, plan)
        self.factor = None
        if plan.table == "factor" or plan.solver == "least squares":
            self.factor = (
                problem.factor()
                if problem.factor
                else factor.reduce_rows(data, job.algorithm, quick=True, loaded=job.kinked)
            )
        #: The rows of a small table, as they came.
        self.block = block = on_host(data) if plan.table == "copy" else None
        if self.factor:
            self.columns = self.factor.columns()
        elif block:
            self.columns = feature_statistics.describe_block(data, block)
        else:
            self.columns = feature_statistics.describe(data, self._set_up)
        # A sparse row would fill up. Its curvature is centred all the same.
        stays_sparse = data.shape.sparse and not (block or self.factor)
        least_mean = stays_sparse * (coordinates.MILD if job.kinked else 1.0)
        self.coordinates = centre, scale = coordinates.standardised(
            self.columns, data.dtype, settings.fit_intercept, least_mean
        )
        #: A small table that stands for the rows, and from which the centre has been taken already.
        self._copy: Arrays | None = None
        if block:
            copy = Arrays(*block).map(lambda part: part.astype(float))
            self._copy = copy if centre is None else copy._replace(X=copy.X - centre)
        elif self.factor and plan.table == "factor":
            self._copy = self.factor.data(centre)
        if self._copy:
            data, centre = data.like(self._copy), None
            # Eager JAX is too slow for a solver's algebra.
            data = data if job.algorithm == "plain" else for_kernels(data)
        self._direct, self._layout = (
            multiplies_directly(data.shape, job, plan),
            self._layout_of(data, job),
        )
        if not (data.shape.sparse or self._layout == "in place"):
            self._direct &= data.shape.n_stored <= MOST_ELEMENTS
        self.plan = plan = plan._replace(kernel="reference") if self._direct else plan
        self.kernel = make_kernel(plan, data, job, centre)
        self.data, shape = self.kernel.data, data.shape
        self.size = Size(
            shape.n_rows, 1 + shape.n_features, shape.n_outputs, shape.n_stored, shape.sparse
        )
        # Dense rows are measured from the mean, so that one read gives their deviations too.
        origin = centre if self._copy or shape.sparse else self._origin
        self.rows = KernelRows(
            self.kernel,
            self.data.algebra,
            Coordinates(centre, scale),
            settings.loss,
            problem.total_weight,
            RowSampler(
                self.data,
                self._set_up,
                Coordinates(origin, coordinates.at_most_unit(scale, self.columns)),
            ),
            self._layout if job.kinked else "copy",
        )
        self.target_means = problem.target_means()
        squares = problem.null_cost / problem.total_weight
        spread = squares - float(self.target_means @ self.target_means) / 2
        spread = max(spread, 1e-16 * squares) if settings.fit_intercept else squares
        self.null = null_model(settings, self.target_means, spread, problem.some_rows)
        self.null_cost = self.null.cost if settings.loss.dispersion is None else squares

    def _layout_of(self, data: Dataset, job: Job) -> Layout:
        if data.shape.sparse:
            return "by column" if job.kinked else "copy"
        local = data.shape.platform == "cpu" and not (data.shape.scattered or self._copy)
        mild = local and coordinates.is_mild(self.coordinates, self.columns, data.dtype)
        return "in place" if mild and data.arrays.X.dtype == data.dtype else "copy"

    @functools.cached_property
    def term(self) -> Table | KernelRows:
        """Few rows are quicker to multiply directly than through a kernel."""
        rows = self.rows
        if not (self._direct or (self._copy and self.data.algebra is self.data.device)):
            return rows
        block, float64 = rows.draw(None, self.size.n_rows), self.data.dtype == float
        where, total = rows.coordinates, rows.total_weight
        table = Table(rows.algebra, block, where, rows.loss, total, float64, self._layout)
        table.longest = coordinates.longest(self.coordinates, self.columns)
        return table

    @property
    def _origin(self) -> Host:
        return (self.columns.mean * self.settings.fit_intercept).astype(self.problem.data.dtype)

    @functools.cached_property
    def absolute_deviations(self) -> Host:
        """E|x − mean|, or E|x| in a model with no intercept."""
        data, algorithm, origin = self.problem.data, self._set_up, self._origin
        if self.plan.table == "copy":
            origin = origin - (0 if self.coordinates.centre is None else self.coordinates.centre)
            (total,) = self.data.reduce(statistics.absolute_deviations, origin.astype(float))
        elif self._copy:
            (total,) = set_up.reduce(data, statistics.absolute_deviations, origin, algorithm)
        else:
            total, self.rows.sampler.norms = set_up.deviations(
                self.data, origin, self.rows.sampler.units.scale, algorithm
            )
        return np.asarray(total / self.problem.total_weight)

    @functools.cached_property
    def sizes(self) -> feature_sizes.Sizes:
        """Those of the default penalty."""
        settings = self.settings
        second = self.columns.second_moment(settings.fit_intercept)

        def entries(columns: Host) -> Entries:
            return self.term.some_rows().sample.entries(self.data.algebra.put(columns))

        absolute, cells = self.absolute_deviations, entries if settings.loss.bounded else None
        scale = self.coordinates.scale
        return feature_sizes.measure(second, absolute, scale, cells, settings.factors)

    @functools.cached_property
    def n_observations(self) -> float:
        return count_observations(self.problem.data.arrays.weight, self.problem.total_weight)

    def penalty(self, run: Settings, curvature: float = 1.0) -> Penalty:
        """`curvature` is at least the mean of the loss's second derivative."""
        rounding: Host | float = 0.0
        if self.rounds(run):
            rounding = curvature * coordinates.rounding_ridge(self.columns, self.coordinates)
        return penalties.named(self.data.algebra, run, self.coordinates.scale, rounding=rounding)

    def rounds(self, run: Settings) -> bool:
        """Whether a fit could learn the rounding errors of float32. The factor's solve cannot."""
        guarded = self.plan.solver == "least squares" or run.chooses_strength
        return self.problem.data.dtype == np.float32 and not guarded

    def objective(self, run: Settings) -> Objective:
        algebra, eps = self.data.algebra, float(np.finfo(self.data.dtype).eps)
        penalty = self.penalty(run)
        return Objective(algebra, run.loss, [self.term], penalty, self.size, self.null_cost, eps)

    @functools.cached_property
    def normal_equations(self) -> NormalEquations:
        assert self.factor is not None
        rows = self._copy if self.plan.table == "factor" else None
        X = (rows or self.factor.data(self.coordinates.centre)).X
        return NormalEquations(X, self.coordinates, self.columns, self.problem.data.dtype)

    def first_theta(self, run: Settings, start: Start) -> Host:
        W = np.zeros((self.size.width, self.size.n_outputs)).T
        W[:, 0] = self.null.bias
        theta = self.coordinates.theta(given_weights(W, start, self.coordinates.centre))
        if not (run.activation.starts_at_zero or theta.any()):
            theta = np.random.default_rng(0).normal(0, 0.01, theta.shape)
            theta[self.coordinates.scale == 0] = 0
        if run.loss.shift_invariant:
            level = theta[: 1 if run.kinked or start.coef is None else None]
            level -= level.mean(axis=1, keepdims=True)
        return theta

"""Minimises all that a stream knows of its objective: the window, the summary and the penalty."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.data.device import HOST
from adaline_xp.data.libraries import is_sparse
from adaline_xp.dispatch.build import make_kernel
from adaline_xp.dispatch.choose import SMALL, choose
from adaline_xp.kernels.protocol import Job, Kernel
from adaline_xp.rule.gradient import Block
from adaline_xp.settings import Settings
from adaline_xp.solvers import coordinates, factor, feature_sizes, penalties, stopping
from adaline_xp.solvers.cost import Size
from adaline_xp.solvers.drawing import RowSampler
from adaline_xp.solvers.feature_statistics import Columns
from adaline_xp.solvers.lbfgs import WARM_ITERATION, Lbfgs
from adaline_xp.solvers.minimiser import Minimiser
from adaline_xp.solvers.null_model import null_model
from adaline_xp.solvers.objective import Objective, Point, Term
from adaline_xp.solvers.problem import Problem, count_observations
from adaline_xp.solvers.rows import KernelRows, Table
from adaline_xp.solvers.stream import eviction, least_squares, moments, window
from adaline_xp.solvers.stream.moments import Moments
from adaline_xp.solvers.stream.quadratic import Quadratic, QuadraticTerm, diagonal_hessian
from adaline_xp.solvers.stream.state import MOST_ELEMENTS, Stepper, Stream
from adaline_xp.solvers.strength import StrengthSearch

#: The precision, in nats, of the bias of a class that is yet to come, and of a standardised weight
#: that has no penalty. Without it they would run off, and leave no curvature to remember.
_WEAK = 0.03
#: Coordinates serve until a feature's scale has changed, or the sample weight grown, by so much.
_MOST_CHANGE, _MOST_GROWTH = 1.5, 4
#: A large chunk's curvature is summarised from this many windows of its rows.
_SAMPLED_WINDOWS = 2


class Call(NamedTuple):
    """What one call of `partial_fit` brings."""

    problem: Problem
    settings: Settings
    #: The rows of a full window, and whether the chunk has more and so stays on its backend.
    capacity: int
    large: bool


def kernel_of(data: Dataset, settings: Settings, centre: Host, n_passes: int) -> Kernel:
    """Chosen by the chunk alone, so that a stream gives the same bits whatever ran before it."""
    job = Job(settings.loss, n_epochs=n_passes, algorithm=settings.algorithm, wide_weights=True)
    shift = centre.astype(data.dtype) if centre.any() else None
    return make_kernel(choose(data.shape, job), data, job, shift)


class _Consolidation:
    def __init__(self, stream: Stream, columns: Columns, call: Call) -> None:
        settings, data, self.rows = call.settings, call.problem.data, window.rows_of(stream)
        assert stream.moments is not None
        self.moments = Moments(*stream.moments)
        self.second = columns.second_moment(settings.fit_intercept)
        if stream.anchor is None:
            sparse = is_sparse(self.rows.X) if self.rows else data.shape.sparse
            own = coordinates.standardised(
                columns, data.dtype, settings.fit_intercept, float(sparse)
            )
            stream = stream.recentred(own.centre)
        columns = columns._replace(variance=self.moments.variance_for_scaling(stream.centre))
        where = coordinates.around(stream.centre, columns, data.dtype, settings.fit_intercept)
        if (last := stream.stepper) and self._still_fits(last, where.scale, stream.total_weight):
            where = where._replace(scale=last.scale)
        else:
            stream = stream._replace(stepper=None)
        self.stream, self.call, self.where = stream, call, where
        self.table: Table | None = None
        self.chunk: KernelRows | None = None
        if stream.form == "factor":
            self.table = least_squares.table_of(stream, where)[1]
        else:
            self.table = self.rows and self._table(self.rows)
            if call.large:
                kernel = kernel_of(data, settings, stream.centre, 20)
                units = where._replace(scale=coordinates.at_most_unit(where.scale, columns))
                sampler = RowSampler(kernel.data, settings.algorithm, units)
                self.chunk = KernelRows(
                    kernel, HOST, where, settings.loss, stream.total_weight, sampler
                )

    @staticmethod
    def _still_fits(last: Stepper, scale: Host, total_weight: float) -> bool:
        grown, new, old = total_weight / last.total_weight, scale, last.scale
        alike = np.all((new <= _MOST_CHANGE * old) & (old <= _MOST_CHANGE * new))
        return bool(alike) and 1 / _MOST_CHANGE <= grown <= _MOST_GROWTH

    def _table(self, rows: Block) -> Table:
        float64 = rows.X.size <= SMALL or is_sparse(rows.X) or self.call.problem.data.dtype == float
        loss = self.call.settings.loss
        return Table(HOST, rows, self.where, loss, self.stream.total_weight, float64)

    def _priors(self) -> tuple[Host, list[Term]]:
        """What is added to the ridge, and the pull towards inherited weights."""
        stream, settings, scale = self.stream, self.call.settings, self.where.scale
        nat, added = (settings.loss.dispersion or 1.0) / stream.n_observations, np.zeros(len(scale))
        if not (settings.chooses_strength or stream.form == "factor"):
            # E|x| is the size that a wild cell inflates least.
            free = settings.alpha * settings.factors == 0
            added[1:] = free * _WEAK * nat * (self.moments.deviation * scale[1:]) ** 2
        added[0] = _WEAK * nat * eviction.unseen(stream, settings).any()
        if stream.inherited is None:
            return added, []
        kept = stream.inherited_weight / (stream.inherited_weight + stream.total_weight)
        precision = np.tile(np.r_[0, kept**2 * self.second], (len(stream.W), 1))
        pull = Quadratic(stream.inherited, 0.0, 0 * precision, diagonal_hessian(precision))
        return added, [QuadraticTerm(pull, scale, nat)]

    def _size(self) -> Size:
        stream, shape = self.stream, self.call.problem.data.shape
        parts = [self.table.sample.A] if self.table else []
        parts += [] if stream.directions is None else [stream.directions]
        n_rows, n_stored = sum(A.shape[0] for A in parts), sum(A.size for A in parts)
        if self.chunk:
            n_rows, n_stored = n_rows + shape.n_rows, n_stored + shape.n_stored
        sparse = self.table.sample.sparse if self.table else shape.sparse
        return Size(n_rows, len(self.where.scale), len(stream.W), n_stored, sparse)

    def _strength(self, objective: Objective, cold: Host) -> StrengthSearch:
        stream, rows = self.stream, self.chunk or self.table
        assert rows is not None
        sizes = stream.stepper.sizes if stream.stepper else None
        if sizes is None:
            entries = (
                (lambda at: rows.some_rows().sample.entries(at)) if objective.loss.bounded else None
            )
            sizes = feature_sizes.measure(
                self.second,
                self.moments.deviation,
                self.where.scale,
                entries,
                self.call.settings.factors,
            )
        search = StrengthSearch(objective, sizes, self._n_observations(), objective.null_cost)
        search.resume(stream.strength, None if stream.stepper else cold)
        return search

    def _n_observations(self) -> float:
        """Where a sample stands for the old rows, they count only as its effective size."""
        count = self.stream.n_observations
        if not (self.stream.drifting and self.table):
            return count
        share = self.table.sample.weight
        held = float(share.sum())
        return min(count, 1 / (held**2 / count_observations(share, held) + (1 - held) / count))

    def _first_point(self, objective: Objective, before: Host | None) -> Point:
        """`before` is each feature's variance at the last consolidation.

        A column that was tiny then has a huge weight, which its new values may not bear.
        """
        theta = self.where.theta(self.stream.W)
        if objective.loss.shift_invariant and not objective.penalty.kink:
            theta -= theta.mean(axis=1, keepdims=True)
        points = [objective.at(theta)]
        if before is not None and (grown := self.moments.variance > 100 * before).any():
            shrunk = np.where(grown, before / self.moments.variance, 1.0) ** 0.5
            points.append(objective.at(theta * np.r_[1, shrunk][:, None]))
        return min(points, key=lambda point: np.nan_to_num(point.value, nan=np.inf))

    def run(self, before: Host | None) -> Stream:
        stream, settings, where = self.stream, self.call.settings, self.where
        terms: list[Term] = [term for term in (self.table, self.chunk) if term]
        if old := stream.quadratic():
            shifts = settings.loss.shift_invariant
            terms.append(QuadraticTerm(old, where.scale, 1 / stream.total_weight, shifts))
        added, priors = self._priors()
        assert stream.target_means is not None
        level = np.zeros_like(stream.W.T)
        level[0] = settings.activation.link(np, stream.target_means) * settings.fit_intercept
        spread = terms[0].value_and_grad(level)[0] if stream.form == "factor" else 0.5
        some_rows = self.call.problem.some_rows
        null = null_model(
            settings, stream.target_means, float(spread), lambda: self.rows or some_rows()
        )
        level[0] = null.bias * settings.fit_intercept
        objective = Objective(
            HOST,
            settings.loss,
            terms + priors,
            penalties.named(HOST, settings, where.scale, added),
            self._size(),
            null.cost,
            self.table.eps
            if self.table and not self.chunk
            else float(np.finfo(self.call.problem.data.dtype).eps),
        )
        chooser = self._strength(objective, level) if settings.chooses_strength else None
        point, last, tol = (
            self._first_point(objective, before),
            stream.stepper,
            stopping.default_tol(settings, stream.form == "factor"),
        )
        if old:  # What is left of the gradient stays in the quadratic, and is made up for later.
            tol *= max(self._new_share(), 1e-3)
        search = Minimiser(
            objective,
            point,
            tol,
            chooser,
            WARM_ITERATION * bool(old),
            last.measured if last else None,
            bool(old),
        )
        search.finish()
        stream = self.stream = stream._replace(
            W=where.weights(search.point.theta),
            strength=chooser.strength if chooser else 0.0,
            stepper=self._stepper(search, chooser),
            n_pending=0,
        )
        if not self.chunk and (self.rows is None or len(self.rows.Y) < self.call.capacity):
            return stream
        return self._evicted(objective, search.point, priors)

    def _new_share(self) -> float:
        """That of the sample weight which is not in the quadratic."""
        held = self.table.sample.weight.sum() if self.table else 0.0
        return float(
            held + self.call.large * self.call.problem.total_weight / self.stream.total_weight
        )

    def _stepper(self, search: Minimiser, chooser: StrengthSearch | None) -> Stepper | None:
        stream, last, method = self.stream, self.stream.stepper, search.method
        if stream.form == "factor" and len(stream.centre) <= least_squares.MOST_SOLVED_AT_ONCE:
            return None
        if not isinstance(method, Lbfgs):
            method = Lbfgs(
                search.survey, search.point, WARM_ITERATION, last.measured if last else None
            )
        if method.measured is None:
            method.measure(search.point)
        assert method.measured is not None
        measured, sizes = (
            method.measured._replace(curvature=None),
            chooser.sizes if chooser else None,
        )
        weight = last.total_weight if last else stream.total_weight
        W = self.where.weights(search.point.theta)
        return Stepper(measured.preconditioner, self.where.scale, weight, W, measured, sizes)

    def _evicted(self, objective: Objective, point: Point, priors: list[Term]) -> Stream:
        stream, call, rows, table = self.stream, self.call, self.rows, self.table
        cost, G = point.cost, objective.penalty.loss_gradient(point.theta, point.gradient)
        for prior in priors:
            own = prior.value_and_grad(point.theta)
            cost, G = cost - own[0], G - own[1]
        if self.chunk:
            size, shape = _SAMPLED_WINDOWS * call.capacity, call.problem.data.shape
            if stream.form == "diagonal":  # Rare features need many rows, which cost little here.
                size = max(size, MOST_ELEMENTS * shape.n_rows // (shape.n_stored + 1))
            drawn = self.chunk.draw(point.theta, size)
            rows = window.joined(rows, window.in_float64(drawn, stream.form != "diagonal"))
            table = rows and self._table(rows)
        assert rows is not None and table is not None
        return eviction.evicted(
            stream, rows, table, self.where, call.settings, call.capacity, cost, G
        )


def consolidate(stream: Stream, call: Call) -> Stream:
    """Find the best weights for all that is known, and make room in the window if it is full."""
    settings, large, stream = call.settings, call.problem if call.large else None, stream.faded()
    before = None if stream.moments is None else stream.moments[1]
    stream, columns = moments.described(stream, window.rows_of(stream), settings, large)
    if stream.form == "factor":
        stream = eviction.into_factor(stream, *([factor.reduce_rows(large.data)] if large else []))
        alone = stream.anchor is None and stream.inherited is None
        if alone and not (settings.kinked or settings.chooses_strength):
            return least_squares.solved(stream, settings, call.problem.data.dtype)
    return _Consolidation(stream, columns, call).run(before)

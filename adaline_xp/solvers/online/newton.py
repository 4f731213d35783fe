"""Online Newton: the window's rows count by their loss, and older ones by a quadratic."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.dispatch.build import make_kernel
from adaline_xp.dispatch.choose import choose
from adaline_xp.kernels.protocol import Job, Kernel
from adaline_xp.rule.gradient import Block, uncentred
from adaline_xp.rule.losses import LEAST_SQUARES, Loss
from adaline_xp.settings import Settings
from adaline_xp.solvers.driver import Solution
from adaline_xp.solvers.newton.drawing import Importance, RowSampler
from adaline_xp.solvers.newton.objective import Scaling
from adaline_xp.solvers.online import curvature, prior, window
from adaline_xp.solvers.online.minimise import Objective, Point, Term, free_weights, minimise
from adaline_xp.solvers.online.outliers import tempered
from adaline_xp.solvers.online.prior import Moments, Penalty
from adaline_xp.solvers.online.state import MOST_ELEMENTS, Stream
from adaline_xp.solvers.problem import Problem

#: The most iterations of the full-batch fits with which a stream begins.
_MOST_ITERATIONS = 100
#: The share of a full window that stays in it.
_KEPT = 1 / 8
#: A large chunk's Hessian is measured on this many windows of its rows.
_SAMPLED_WINDOWS = 2
#: The least share of a window on which each matrix is measured.
_LEAST_MEASURED = 1 / 6
#: Old curvature was measured at worse weights, and would hold the new ones back. It shrinks as this
#: power of the growth of the sample weight.
_STALENESS = 0.5


class Call(NamedTuple):
    """What one call of `partial_fit` brings."""

    problem: Problem
    settings: Settings
    #: The rows of a full window, and whether the chunk has more and so stays on its backend.
    capacity: int
    large: bool
    #: A full-batch fit of some rows from the host, or of the chunk if given None.
    fit: Callable[[Block | None, Settings], Solution]


def kernel_of(data: Dataset, loss: Loss, algorithm: str, centre: Host, n_passes: int) -> Kernel:
    """Chosen by the chunk alone, so that a stream gives the same bits whatever ran before it."""
    job = Job(loss, n_epochs=n_passes, algorithm=algorithm, wide_weights=True)
    shift = centre.astype(data.dtype) if centre.any() else None
    return make_kernel(choose(data.shape, job), data, job, shift)


def on_backend(kernel: Kernel, W: Host) -> tuple[float, Host]:
    device = kernel.data.device
    cost, G = map(device.get, kernel.value_and_grad(device.put(W[None])))
    return float(cost[0]), G[0]


def recentred(stream: Stream, centre: Host) -> Stream:
    def moved(W: Host) -> Host:
        return np.asarray(uncentred(np, W, stream.centre - centre))

    inherited = None if stream.inherited is None else moved(stream.inherited)
    return stream._replace(W=moved(stream.W), inherited=inherited, centre=centre, inverse=None)


def described(
    stream: Stream, rows: Block | None, settings: Settings, large: Problem | None
) -> tuple[Stream, Moments]:
    """The stream with the moments of its pending rows and of a `large` chunk."""
    moments = means = None
    if stream.hessian is not None and stream.moments is not None:
        moments, means = Moments(*stream.moments), stream.target_means
        rows = rows and window.select(rows, slice(len(rows.Y) - stream.n_pending, None))
    parts: list[tuple[Dataset, float, Host]] = []
    if rows and rows.weight is not None and (weight := float(rows.weight.sum())) > 0:
        parts.append((window.as_dataset(rows), weight, rows.weight @ rows.Y / weight))
    if large:
        parts.append((large.data, large.total_weight, large.target_means()))
    total = max(0.0, stream.total_weight - sum(weight for _, weight, _ in parts))
    for data, weight, own in parts:
        total = weight if moments is None else total + weight
        moments = prior.with_moments_of(moments, data, weight, total, settings)
        means = own if means is None else means + weight / total * (own - means)
    assert moments is not None
    return stream._replace(moments=np.array(moments), target_means=means), moments


def _unseen(stream: Stream, settings: Settings) -> Host:
    """The outputs of a classifier whose target has always been the same."""
    assert stream.target_means is not None
    ends = np.array([[settings.activation.off], [1.0]])
    constant = (np.abs(stream.target_means - ends) < 1e-12).any(axis=0)
    return np.asarray(constant & (settings.loss.dispersion is not None))


def _is_unbounded(settings: Settings) -> bool:
    """Whether the weights of `fit` would grow without bound on rows that separate."""
    return not (settings.loss.dispersion is None or settings.alpha or settings.chooses_strength)


def _refitted(stream: Stream, rows: Block | None, call: Call) -> Stream:
    """While no row has been summarised, `fit` knows best, and it chooses the prior's strength."""
    settings = call.settings
    if _is_unbounded(settings):
        settings = settings._replace(chooses_strength=True)
    unseen = _unseen(stream, call.settings)
    # With one class so far there is no optimum to look for, and only the strength is of use.
    settings = settings._replace(n_iter=1 if unseen.all() else _MOST_ITERATIONS)
    used: Host | slice = slice(None)
    if rows and is_sparse(rows.X) and not call.large:  # Most words have yet to come.
        used = np.union1d(rows.X.indices, [0])
        rows = rows._replace(X=rows.X[:, used])
    solution, W = call.fit(None if call.large else rows, settings), np.zeros_like(stream.W)
    W[:, 0], W[:, 1:][:, used] = solution.W[:, 0], solution.W[:, 1:]
    weight = call.problem.total_weight if call.large else stream.total_weight
    W = np.array(uncentred(np, W, -stream.centre))
    W[unseen] = 0
    return stream._replace(W=W, strength=solution.alpha * weight * call.settings.chooses_strength)


def _sample(stream: Stream, moments: Moments, W: Host, call: Call, step: Host | None) -> Block:
    """Rows that stand for a large chunk in its Hessian at W. A `step` adds those that it moves."""
    data, hessian = call.problem.data, call.settings.loss.hessian
    assert hessian is not None
    size = _SAMPLED_WINDOWS * call.capacity * (1 if step is None else 2)
    if stream.form == "diagonal":  # Rare features need many rows, which cost little here.
        size = max(size, MOST_ELEMENTS * data.shape.n_rows // (data.shape.n_stored + 1))
    importance = None
    if size < data.shape.n_rows:
        scale = np.concatenate([[1], np.where(moments.variance > 0, moments.variance**-0.5, 0)])
        scaling = Scaling(stream.centre.astype(data.dtype), scale)
        along = None if step is None else uncentred(np, step, stream.centre)
        importance = Importance(scaling, uncentred(np, W, stream.centre), hessian, along)
    drawn = RowSampler(data, call.settings.algorithm).draw(importance, size / data.shape.n_rows)
    return window.in_float64(Block(*map(to_host, drawn)), stream.form != "diagonal")


def _split(variances: Host, lengths: Host, n_kept: int) -> tuple[Host, Host]:
    """The rows to summarise, and those to keep.

    A quadratic is furthest from the loss for rows of high leverage: outliers, and rare classes.
    """
    totals = variances.sum(axis=0)
    order = np.argsort(-lengths * (variances @ np.where(totals > 0, 1 / totals, 0)), kind="stable")
    return np.sort(order[n_kept:]), np.sort(order[:n_kept])


def _new_share(stream: Stream, call: Call) -> float:
    """That of the sample weight which has come since the last consolidation."""
    new = window.pending_weight(stream) + call.problem.total_weight * call.large
    return min(new / stream.total_weight, 1.0)


def _sum(*parts: Host | None) -> Any:
    present = [part for part in parts if part is not None]
    return functools.reduce(np.add, present) if present else None


class _Consolidation:
    """The terms of a stream's objective, in its coordinates."""

    def __init__(self, stream: Stream, rows: Block | None, moments: Moments, call: Call) -> None:
        self.stream, self.moments, self.call = stream, moments, call
        self.loss = tempered(call.settings.loss)
        self.raw, self.rows = rows, rows and window.centred(rows, stream.centre)
        self.hessian, self.linear = (
            part if part is None or stream.decay == 1 else part * stream.decay
            for part in (stream.hessian, stream.linear)
        )
        exact, forgets = self.loss is LEAST_SQUARES, call.settings.half_life is not None
        if self.hessian is not None and not (exact or forgets):
            stale = self.hessian * (1 - (1 - _new_share(stream, call)) ** _STALENESS)
            self.hessian = self.hessian - stale
            self.linear = self.linear + curvature.times(stale, stream.W)
        self.chunk: Term | None = None
        if call.large:
            kernel = kernel_of(
                call.problem.data, self.loss, call.settings.algorithm, stream.centre, 20
            )
            self.chunk = functools.partial(on_backend, kernel)

    def objective(self, penalty: Penalty) -> Objective:
        W, slope = self.stream.W, None
        if self.hessian is not None:
            slope = self.linear + curvature.times(self.hessian, W)
        terms = [
            self.chunk,
            self.rows and functools.partial(window.value_and_grad, self.rows, self.loss),
        ]
        return Objective([term for term in terms if term], penalty, W, slope, self.hessian)

    def with_sample(self, W: Host, step: Host | None = None) -> tuple[Block, Block]:
        """The window and what stands for a large chunk: as they came, and centred."""
        raw, rows = self.raw, self.rows
        if self.chunk:
            raw = window.joined(raw, _sample(self.stream, self.moments, W, self.call, step))
            rows = raw and window.centred(raw, self.stream.centre)
        assert raw is not None and rows is not None
        return raw, rows

    def _measure(
        self, rows: Block, variances: Host, lengths: Host, every_row: bool = False
    ) -> Host:
        """The smaller a share of the stream these rows are, the rougher their Hessian may be."""
        assert rows.weight is not None
        share = max(2 * rows.weight.sum() / self.stream.total_weight, _LEAST_MEASURED)
        size = int(share * max(len(lengths), self.call.capacity)) + 1
        measure = curvature.of_every_row if every_row else curvature.measure
        return measure(rows, variances, self.stream.form, lengths, size)

    def inverse(self, penalty: Penalty, point: Point) -> Host:
        rows = self.with_sample(point.W)[1]
        variances = curvature.of_scores(rows, point.W, self.loss)
        H = _sum(
            self.hessian,
            self._measure(rows, variances, curvature.lengths_of(rows, self.moments.variance)),
        )
        return curvature.inverted(H, penalty.l2 + penalty.precision, free_weights(penalty, point))

    def _unpenalised_step(self, penalty: Penalty, point: Point) -> Host | None:
        """One under a sample's curvature. It runs mostly along what that sample has missed."""
        sampled = self.call.problem.data.shape.n_rows > _SAMPLED_WINDOWS * self.call.capacity
        if not (self.chunk and sampled) or self.stream.form == "diagonal":
            return None
        rows = self.with_sample(point.W)[1]
        H = curvature.pooled(rows, curvature.of_scores(rows, point.W, self.loss))
        H = _sum(H, None if self.hessian is None else self.hessian.mean(axis=0))
        inverse = curvature.inverted(H, np.zeros(len(penalty.moves)), penalty.moves[None])
        step = curvature.times(inverse, point.of_rows)
        return np.asarray(step / (np.abs(window.scores(rows, step)).max() + 1e-300))

    def summarised(self, penalty: Penalty, point: Point, refactors: bool) -> Stream:
        """The stream at `point`, with most of a large chunk or a full window in its quadratic."""
        W, added = point.W, None
        raw, rows = self.with_sample(W, self._unpenalised_step(penalty, point))
        variances, lengths = (
            curvature.of_scores(rows, W, self.loss),
            curvature.lengths_of(rows, self.moments.variance),
        )
        if self.chunk or len(rows.Y) >= self.call.capacity:
            old, kept = _split(variances, lengths, int(_KEPT * self.call.capacity) + 1)
            added = self._measure(
                window.select(rows, old), variances[old], lengths[old], every_row=True
            )
            rows, raw = window.select(rows, kept), window.select(raw, kept)
            variances, lengths = variances[kept], lengths[kept]
            gradient = point.of_rows - window.value_and_grad(rows, self.loss, W)[1]
        hessian, linear, inverse = _sum(self.hessian, added), self.linear, self.stream.inverse
        if added is not None:
            linear = _sum(linear, gradient - curvature.times(added, W))
        if inverse is None or refactors:
            H, free = (
                _sum(hessian, self._measure(rows, variances, lengths)),
                free_weights(penalty, point),
            )
            inverse = curvature.inverted(H, penalty.l2 + penalty.precision, free)
        stream = window.holding(self.stream, raw)
        return stream._replace(W=W, hessian=hessian, linear=linear, decay=1.0, inverse=inverse)


def _has_grown(stream: Stream, call: Call, ratio: float) -> bool:
    """Whether the new rows took the sample weight past a power of `ratio`."""
    after = stream.total_weight
    before = max(after * (1 - _new_share(stream, call)), 1e-300)
    return math.floor(math.log(after, ratio)) > math.floor(math.log(before, ratio))


def consolidate(stream: Stream, call: Call) -> Stream:
    """Find the best weights for all that is known, and measure the curvature there."""
    settings, data, rows = call.settings, call.problem.data, window.rows_of(stream)
    stream, moments = described(stream, rows, settings, call.problem if call.large else None)
    sparse = stream.form == "diagonal" and (data.shape.sparse or bool(rows and is_sparse(rows.X)))
    centre, moves = prior.coordinates(moments, data.dtype, settings, sparse)
    summarises = call.large or bool(rows and len(rows.Y) >= call.capacity)
    settled = False
    if stream.hessian is None:
        stream = recentred(stream, centre)
        if stream.inherited is None:
            stream = _refitted(stream, rows, call)
            settled = not (summarises or _is_unbounded(settings) or _unseen(stream, settings).any())
    if not settled:
        stream = stream._replace(strength=prior.revised(stream, moments, moves, settings))
    if _has_grown(stream, call, 2) and (found := prior.searched(stream, moments, moves, settings)):
        stream = stream._replace(strength=found, inverse=None)
    penalty = prior.penalty_of(stream, moments, moves, settings)
    work = _Consolidation(stream, rows, moments, call)
    objective = work.objective(penalty)
    if settled:
        point = objective.at(stream.W)
    else:
        outgrown = call.large and 2 * call.problem.total_weight > stream.total_weight
        measure = functools.partial(work.inverse, penalty)
        point = minimise(objective, None if outgrown else stream.inverse, measure)
    # A matrix is inverted again once the rows have grown, unless it changes in other ways too.
    changes = settings.l1 or settings.half_life or stream.form == "diagonal"
    return work.summarised(penalty, point, bool(changes) or _has_grown(stream, call, 1.25))

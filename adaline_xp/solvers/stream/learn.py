"""One call of `partial_fit` with `eta="auto"`."""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.threads import serial_blas
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.settings import Settings
from adaline_xp.solvers import diagnosis, feature_statistics
from adaline_xp.solvers.driver import Outcome, Solution
from adaline_xp.solvers.null_model import null_model
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Start, given_weights, raw_weights
from adaline_xp.solvers.stream import state, window
from adaline_xp.solvers.stream.consolidation import Call, consolidate, kernel_of
from adaline_xp.solvers.stream.eviction import unseen
from adaline_xp.solvers.stream.state import Stream
from adaline_xp.solvers.stream.step import step

#: A stream is consolidated once this share of its sample weight is new, or its window is full.
#: With so many rows in all and for each feature, the steps in between can be trusted for longer.
_GROWTH, _LATER_GROWTH = 1 / 8, 1 / 3
_MANY_ROWS, _MANY_PER_FEATURE = 512, 4
#: With a `half_life`, the window holds no more than so many of them, or so many rows.
_HALF_LIVES, _LEAST_ROWS = 4, 64
#: The half-lives after which a row has no weight.
_FORGOTTEN = 100


def _resumed(problem: Problem, settings: Settings, start: Start) -> Stream:
    n, m = problem.data.shape.n_features, problem.data.shape.n_outputs
    W, inherits = np.zeros((m, 1 + n)), start.coef is not None
    if start.coef is not None:
        held = given_weights(W.astype(start.coef.dtype), start, None)
        if stream := state.continues(start.carry.stream, settings, held):
            return stream
        W = held.astype(float)
        W[:, 1:] = np.maximum(W[:, 1:], 0 if settings.positive else -np.inf)
    with problem.data.active():
        diagnosis.check_loss(settings, problem)
        if not (inherits or settings.loss.dispersion or settings.loss is LEAST_SQUARES):
            W[:, 0] = null_model(settings, problem.target_means(), 0.0, problem.some_rows).bias
    W[:, 0] *= settings.fit_intercept
    stream = state.begun(settings, W)
    if inherits:
        stream = stream._replace(inherited=W, inherited_weight=start.carry.total_weight)
    return stream


def faded(ages: Host, half_life: float) -> Host:
    """What is left of the weight of rows so old. Beyond any rounding error, it is nothing."""
    return np.where(ages < _FORGOTTEN * half_life, 0.5 ** (ages / half_life), 0.0)


def _aged(stream: Stream, decay: float) -> Stream:
    return stream._replace(
        n_rows=stream.n_rows * decay,
        n_observations=stream.n_observations * decay,
        total_weight=stream.total_weight * decay,
        inherited_weight=stream.inherited_weight * decay,
        weight=None if stream.weight is None else stream.weight * decay,
        decay=stream.decay * decay,
    )


def _capacity(stream: Stream, problem: Problem, settings: Settings) -> int:
    shape = problem.data.shape
    stored = shape.n_stored / shape.n_rows if stream.form == "diagonal" else shape.n_features
    waiting = stream.target_means is not None and unseen(stream, settings).any()
    size = window.capacity(
        shape.n_features, shape.n_outputs, stored, stream.drifting or bool(waiting)
    )
    if settings.half_life is None:
        return size
    return int(min(size, max(_HALF_LIVES * settings.half_life, _LEAST_ROWS)))


def _is_due(stream: Stream, call: Call) -> bool:
    if stream.stepper is None or stream.weight is None:
        return True
    if stream.form == "factor" and 4 * stream.n_pending >= len(stream.centre):
        return True
    many = stream.n_rows >= max(_MANY_ROWS, _MANY_PER_FEATURE * len(stream.centre))
    share = _LATER_GROWTH if many and call.settings.half_life is None else _GROWTH
    grown = window.pending_weight(stream) >= share * stream.total_weight
    return grown or len(stream.weight) >= call.capacity


def _shown(stream: Stream) -> Host:
    """Inherited weights have no curvature, so they count by the sample weight behind them."""
    if stream.inherited is None:
        return stream.W
    kept = stream.inherited_weight / (stream.inherited_weight + stream.total_weight)
    return np.asarray(stream.W + kept * (stream.inherited - stream.W))


def _cost_on_backend(stream: Stream, problem: Problem, settings: Settings) -> tuple[float, str]:
    kernel = kernel_of(problem.data, settings, stream.centre, 1)
    device = kernel.data.device
    cost = device.get(kernel.value_and_grad(device.put(_shown(stream)[None]))[0])
    return float(cost[0]), kernel.algorithm


def learn(
    problem: Problem, aged: Problem, n_rows: int, settings: Settings, start: Start
) -> Outcome:
    """`n_rows` counts the rows that have weight. `aged` has what `half_life` leaves of that."""
    data, stream, decay = problem.data, _resumed(problem, settings, start), 1.0
    capacity, dense = _capacity(stream, problem, settings), stream.form != "diagonal"
    call, counted = Call(aged, settings, capacity, n_rows > capacity), float(n_rows)
    rows: Block | None = None
    with data.active():
        cost, algorithm = (
            _cost_on_backend(stream, problem, settings) if call.large else (np.inf, "plain")
        )
        if not np.isfinite(cost):  # On the host, where float64 has the range that float32 may lack.
            fetched = window.fetch(data, dense)
            z = window.scores(centred := window.centred(fetched, stream.centre), _shown(stream))
            cost = float(np.sum(fetched.weight @ settings.loss.function(np, z, fetched.Y)[1]))
            rows = None if call.large else fetched
        feature_statistics.require_in_range(data, np.array(cost))
        if settings.half_life is not None:
            decay = float(faded(np.array(n_rows), settings.half_life))
            stream = _aged(stream, decay)
            counted *= aged.total_weight / problem.total_weight
            rows = rows and window.fetch(aged.data, dense)
        stream = stream._replace(
            n_rows=stream.n_rows + counted, total_weight=stream.total_weight + aged.total_weight
        )
        stream = window.appended(stream, rows) if rows else stream
        stepped = None
        if rows and not _is_due(stream, call):
            if aged is not problem or stream.inherited is not None:
                z = window.scores(centred := window.centred(rows, stream.centre), stream.W)
            stepped = step(stream, centred, z, settings)
        if stepped is None:
            with serial_blas(max(capacity, n_rows), data.shape.n_features + data.shape.n_outputs):
                stepped = consolidate(stream, call)
        stream = stepped
        W = raw_weights(_shown(stream), stream.centre, data.dtype)
    if not np.isfinite(W).all():
        raise ValueError(f"The weights overflow {data.dtype}. Rescale X or y.")
    before = start.carry
    carry = before._replace(
        t=before.t + 1,
        velocity=None,
        total_weight=before.total_weight * decay + aged.total_weight,
        first_cost=cost / problem.total_weight if before.first_cost is None else before.first_cost,
        stream=stream._replace(checksum=state.checksum(W))._asdict(),
    )
    alpha = stream.strength if settings.chooses_strength else settings.alpha
    algorithm = "factor" if stream.form == "factor" else algorithm
    return Outcome(Solution(W, 1.0, alpha, algorithm, carry), np.array([cost]))

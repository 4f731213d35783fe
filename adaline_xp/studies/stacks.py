"""Trains the runs that share their rows, in stacks that share their passes too."""

from __future__ import annotations

import copy
import functools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from adaline_xp._types import Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.placement import load
from adaline_xp.estimators import access
from adaline_xp.estimators.base import Adaline
from adaline_xp.estimators.validation import Validation
from adaline_xp.kernels import clock
from adaline_xp.machine import versions_line
from adaline_xp.settings import Settings, penalty_factors
from adaline_xp.solvers import factor, feature_statistics
from adaline_xp.solvers.checkpoints import Checkpoints, Schedule
from adaline_xp.solvers.driver import Outcome, Progress
from adaline_xp.solvers.factor import Factor
from adaline_xp.solvers.held_out import HeldOut
from adaline_xp.solvers.monitor import EpochMonitor
from adaline_xp.solvers.sgd import safe_step
from adaline_xp.solvers.start import Start
from adaline_xp.solvers.train import stacking_key, train
from adaline_xp.studies.assessment import Assessment
from adaline_xp.studies.design import Run
from adaline_xp.studies.fold_factors import FoldFactors
from adaline_xp.studies.rows import USAGE, Row, cell, labels, usage, verdict, with_scores
from adaline_xp.studies.scoring import FAILED, Scoring
from adaline_xp.studies.tables import Table

#: These bound what a killed study loses: the outputs side by side, and the runs along a path.
_MOST_OUTPUTS, MOST_IN_TURN = 512, 64
_MOST_BYTES = 1 << 29
#: The float64 copies of a model's weights while it trains in a stack, and while it waits its turn.
_COPIES_IN_STACK, _COPIES_IN_TURN = 16, 3


class Fitted(NamedTuple):
    run: Run
    model: Adaline
    settings: Settings
    outcome: Outcome


class Finished(NamedTuple):
    run: Run
    row: Row
    model: Adaline


#: Gives the row and the fitted attributes that a file holds of a run.
type Stored = Callable[[Run], tuple[Row, dict[str, Any]]]


def grouped(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    groups: dict[Hashable, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())


@functools.cache
def _device(backend: str) -> str:
    return "cpu" if backend == "array_api_strict" else str(load(backend).devices()[0])


class Stacks:
    """One set of rows and targets on one backend. `model` is that of any of its runs.

    `columns` are those of X that the rows have, if not all.
    """

    def __init__(
        self,
        model: Adaline,
        rows: Table,
        held_out: Table | None,
        columns: Host | None,
        transfer_seconds: float,
    ) -> None:
        start, self.template = time.perf_counter(), copy.copy(model)
        self.rows, self.held_out, self.columns = rows, held_out, columns
        self.parts = {"train": rows} | ({"eval": held_out} if held_out else {})
        self.problem = access.problem(self.template, *rows.as_weights())
        self.data = self.problem.data
        self.transfer_seconds = transfer_seconds + time.perf_counter() - start
        self._eigenvalues: dict[Hashable, float] = {}
        #: The factor of the rows, and that of the held-out ones if they have one.
        quick = functools.partial(factor.reduce_rows, self.data, model.algorithm, quick=True)
        self._factor: Callable[[], Factor] = functools.cache(quick)
        self._held_out_factor: Factor | None = None

    def use(self, factors: FoldFactors, fold: int | None) -> None:
        self._factor = functools.cache(functools.partial(factors.without, fold))
        self.problem = self.problem._replace(factor=self._factor)
        self._held_out_factor = None if fold is None else factors.held_out[fold]

    def _eigenvalue(self, settings: Settings) -> float:
        """λ for the batches of a run, which for a full batch is λmax."""
        data = self.data
        key = settings.batch_size, settings.batch_size and settings.shuffle, settings.fit_intercept
        if key not in self._eigenvalues:
            with data.active():
                found = safe_step.batch_eigenvalue(
                    data, settings, None, safe_step.unscaled(data, settings)
                )
                feature_statistics.require_in_range(data, np.array(found))
            self._eigenvalues[key] = found
        return self._eigenvalues[key]

    def _model(self, run: Run) -> Adaline:
        """The run's model, with what the template learnt about y, and its step."""
        model, own = copy.copy(self.template), run.point.model
        model.__dict__ |= vars(own) | {"random_state": copy.deepcopy(run.random_state)}
        if self.columns is not None and model.penalty_factor is not None:
            model.penalty_factor = penalty_factors(model.penalty_factor)[self.columns]
        if "eta_rel" in run.point.values:
            settings, total = access.settings(model, self.problem), self.problem.total_weight
            limit = safe_step.step_limit(self.data, settings, total, self._eigenvalue(settings))
            model.eta = run.point.values["eta_rel"] * limit / (2 * safe_step.MARGIN)
        return model

    def _watched_rows(self, model: Adaline) -> HeldOut | None:
        assert self.held_out is not None
        return access.held_out(model, Validation(*self.held_out[:3]), self.problem)

    def fit(
        self,
        stack: Sequence[Run],
        checkpoints: Checkpoints[Row] | None = None,
        progress: Progress | None = None,
    ) -> list[Fitted]:
        models, monitor = list(map(self._model, stack)), None
        own = [access.settings(model, self.problem) for model in models]
        if own[0].n_iter_no_change:
            monitor = EpochMonitor(self._watched_rows(models[0]), own[0].n_iter_no_change, None)
        starts = [Start()] * len(own)
        problem = self.problem._replace(factor=self._factor) if own[0].eta is None else self.problem
        outcomes = train(
            problem, own, starts, monitor=monitor, checkpoints=checkpoints, progress=progress
        )
        for model, settings, outcome in zip(models, own, outcomes, strict=True):
            if not outcome.error:
                access.adopt(model, outcome, self.problem, settings, outcome.costs)
        return list(map(Fitted, stack, models, own, outcomes))

    def _scores(
        self, sound: Sequence[Fitted], judge: Assessment, evaluated: bool
    ) -> Iterator[tuple[Row, str]]:
        models, first, parts = [fitted.model for fitted in sound], sound[0], self.parts
        solved = first.outcome.solution.algorithm == "factor" and first.settings.eta is None
        if solved and judge.scoring.quadratic and not is_classifier(first.model):
            factors = {"train": self._factor(), "eval": self._held_out_factor}
            parts = parts | {part: Table(*own.data(None)) for part, own in factors.items() if own}
        # From a GPU, fetching Z would take longer than a fit. Checkpoints have compiled the kernel.
        elif (evaluated or self.data.shape.platform in ("cuda", "xla on a gpu")) and (
            placed := judge.placed(first.model, parts)
        ):
            W = np.stack(list(map(access.weights, models)))
            size = len(W) if evaluated else 1  # Each size of a stack is a kernel of its own.
            stacks = (judge.in_place(W[at], placed) for at in spans(0, len(W), size))
            return ((row, "") for rows in stacks for row in rows)
        return judge.on_host(models, parts)

    def _curve(self, settings: Settings, found: dict[int, Row]) -> Row:
        """A list for each column."""
        shape, n_samples = self.data.shape, len(self.rows.y)
        rows = [usage(settings, shape, n_samples, count) | row for count, row in found.items()]
        keys = dict.fromkeys([*USAGE, *(key for row in rows for key in row)])
        return {key: [cell(row.get(key)) for row in rows] for key in keys}

    def _row(self, fitted: Fitted, scores: Row, failure: str) -> Row:
        (run, _, settings, outcome), data, W = fitted, self.data, fitted.outcome.solution.W
        state = verdict(str(outcome.error or outcome.warning or ""), failure)
        cost = None if outcome.error else float(outcome.costs[-1])
        # The automatic solver has no use for λmax, which would take as many passes as a fit.
        skips = settings.eta is None
        return labels(run) | {
            "n_samples": len(self.rows.y),
            **state | ({"status": "diverged"} if outcome.error else {}),
            "final_cost": cost,
            "train_loss": cost and cost / self.problem.total_weight,
            **scores,
            "epochs": len(outcome.costs),
            **usage(settings, data.shape, len(self.rows.y), outcome.solution.carry.t),
            "n_parameters": len(W) * (W.shape[1] - (not settings.fit_intercept)),
            "n_nonzero": None if outcome.error else int(np.count_nonzero(W[:, 1:])),
            "eta_": outcome.solution.eta,
            "lambda_max": None if skips else self._eigenvalue(settings._replace(batch_size=None)),
            "backend_": data.backend,
            "algorithm_": outcome.solution.algorithm,
            "dtype": data.dtype.name,
            "device": "dask" if data.shape.remote else _device(data.backend),
            "versions": versions_line(),
            "transfer_seconds": self.transfer_seconds,
        }

    def _finish(
        self, stack: list[Run], scoring: Scoring, schedule: Schedule | None, progress: Progress
    ) -> list[Finished]:
        judge, checkpoints = Assessment(self.problem, scoring, stack[0].split is not None), None
        if schedule and self.held_out:
            evaluate = judge.of_checkpoints(list(map(self._model, stack)), self.held_out)
            checkpoints = Checkpoints(schedule, evaluate)
        with clock.compile_spans() as compiled:
            start = time.perf_counter()
            fits = self.fit(stack, checkpoints, progress)
        seconds, compiling = time.perf_counter() - start, clock.covered(compiled)
        times = {"compile_seconds": compiling, "run_seconds": seconds - compiling}
        sound = [fitted for fitted in fits if not fitted.outcome.error]
        scores = self._scores(sound, judge, checkpoints is not None) if sound else iter(())
        finished = []
        for k, fitted in enumerate(fits):
            found, failure = ({}, "") if fitted.outcome.error else next(scores)
            row = (
                self._row(fitted, scoring.blank() | found, failure)
                | times
                | {"shared_by": len(stack)}
            )
            row = {key: cell(value) for key, value in row.items()}
            row["costs"] = list(map(cell, fitted.outcome.costs.tolist()))
            if checkpoints:
                n_updates = fitted.outcome.solution.carry.t
                row["curve"] = self._curve(fitted.settings, checkpoints.of(k, n_updates))
            finished.append(Finished(fitted.run, row, fitted.model))
        return finished

    def _stack_size(self, settings: Settings, evaluated: bool) -> int:
        shape = self.data.shape
        in_turn = settings.eta is None and settings.rows_per_batch(shape.n_rows) == shape.n_rows
        if in_turn and evaluated:  # A curve from a warm start would say little.
            return 1
        copies = _COPIES_IN_TURN if in_turn else _COPIES_IN_STACK
        fitting = _MOST_BYTES // (8 * copies * shape.n_outputs * (1 + shape.n_features))
        return max(1, min(fitting, MOST_IN_TURN if in_turn else _MOST_OUTPUTS // shape.n_outputs))

    def _stacked(self, runs: list[Run], evaluated: bool = False) -> Iterator[list[Run]]:
        own = {run.number: access.settings(self._model(run), self.problem) for run in runs}
        n_rows = self.data.shape.n_rows
        for alike in grouped(runs, lambda run: stacking_key(own[run.number], n_rows) or run.number):
            alike.sort(key=lambda run: -own[run.number].alpha)  # Neighbours share a path.
            for at in spans(0, len(alike), self._stack_size(own[alike[0].number], evaluated)):
                yield alike[at]

    def train(
        self, runs: list[Run], scoring: Scoring, schedule: Schedule | None, progress: Progress
    ) -> Iterator[list[Finished]]:
        for stack in self._stacked(runs, schedule is not None):
            yield self._finish(stack, scoring, schedule, progress)

    def score_again(
        self, runs: list[Run], scoring: Scoring, stored: Stored
    ) -> Iterator[list[Finished]]:
        for stack in self._stacked(runs):
            rows, attributes = zip(*map(stored, stack), strict=True)
            models, finished = list(map(self._model, stack)), []
            for model, own in zip(models, attributes, strict=True):
                model.__dict__ |= own
            judge = Assessment(self.problem, scoring, stack[0].split is not None)
            scores = judge.on_host(models, self.parts)
            for run, row, model, (found, failure) in zip(stack, rows, models, scores, strict=True):
                found = {key: cell(value) for key, value in (scoring.blank() | found).items()}
                state = verdict(row["message"].partition(FAILED)[0].rstrip(), failure)
                row = with_scores(row, found) | state | {"curve": None}
                finished.append(Finished(run, row, model))
            yield finished

"""Gives each run of a study its rows, from an X that is placed once on each backend."""

from __future__ import annotations

import copy
import time
import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from adaline_xp.data.blocks import spans
from adaline_xp.estimators import access
from adaline_xp.estimators.base import Adaline
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.solvers.checkpoints import Schedule
from adaline_xp.solvers.driver import Progress
from adaline_xp.solvers.train import stacking_key
from adaline_xp.studies.design import Design, Run
from adaline_xp.studies.fold_factors import FoldFactors
from adaline_xp.studies.scoring import Scoring
from adaline_xp.studies.splits import Split
from adaline_xp.studies.stacks import MOST_IN_TURN, Finished, Stacks, Stored, grouped
from adaline_xp.studies.tables import Table

#: An update costs about as much as the gradient of so many rows.
_ROWS_PER_UPDATE = 4


class _Placed(NamedTuple):
    backend: str
    rows: Table
    eval_set: Table | None
    seconds: float


class Task(NamedTuple):
    runs: list[Run]
    #: In any unit.
    work: float
    #: Whether its runs would come out the same apart.
    divisible: bool


class Trainer:
    """`splits` has the folds of each repeat."""

    def __init__(
        self,
        rows: Table,
        eval_set: Table | None,
        design: Design,
        splits: Sequence[Sequence[Split] | None],
        scoring: Scoring,
        schedule: Schedule | None,
    ) -> None:
        self.rows, self.eval_set, self.design = rows, eval_set, design
        self.splits, self.scoring, self.schedule = splits, scoring, schedule
        self._placed: _Placed | None = None
        self._factors: tuple[Hashable, FoldFactors] | None = None

    def unplaced(self) -> Trainer:
        """A copy that holds no array of its own making."""
        return Trainer(
            self.rows, self.eval_set, self.design, self.splits, self.scoring, self.schedule
        )

    def _on(self, backend: str) -> _Placed:
        if self._placed is None or self._placed.backend != backend:
            start, self._placed, self._factors = time.perf_counter(), None, None
            rows = self.rows.placed(backend)
            eval_set = self.eval_set and self.eval_set.placed(backend)
            self._placed = _Placed(backend, rows, eval_set, time.perf_counter() - start)
        return self._placed

    def _share_factors(self, stacks: Stacks, run: Run, whole: Table) -> None:
        model, splits = run.point.model, self.splits[run.repeat or 0]
        plain_rows = run.draw.n_samples is None and getattr(model, "class_weight", None) is None
        if not (splits and plain_rows and run.point.settings.loss is LEAST_SQUARES):
            return
        key = run.draw, id(splits)
        if run.split and (self._factors is None or self._factors[0] != key):
            problem = access.problem(copy.copy(model), *whole.as_weights())
            self._factors = key, FoldFactors(problem, splits)
        if self._factors and self._factors[0] == key and self._factors[1].suit(stacks.problem):
            stacks.use(self._factors[1], run.fold)

    def _stacks(self, run: Run) -> Stacks:
        """For the runs that have this one's rows, columns and targets."""
        _, whole, held_out, seconds = self._on(run.point.model.backend)
        start, at = time.perf_counter(), self.design.rows(run.draw, run.split)
        columns = self.design.columns(run.draw)
        # In batches, rows of no weight would take the places of others, and change the path.
        if at is not None and (run.draw.n_samples or run.point.model.batch_size):
            rows = whole.among(at).gathered(columns)
            held_out = whole.among(run.split.test) if run.split else held_out
            held_out = held_out and held_out.gathered(columns)
            return Stacks(
                run.point.model, rows, held_out, columns, seconds + time.perf_counter() - start
            )
        rows = whole = whole.gathered(columns)
        held_out = held_out and held_out.gathered(columns)
        if run.split:
            rows, held_out = whole.among(run.split.train), whole.among(run.split.test)
        stacks = Stacks(
            run.point.model, rows, held_out, columns, seconds + time.perf_counter() - start
        )
        self._share_factors(stacks, run, whole)
        return stacks

    def _family(self, run: Run) -> Hashable:
        """Runs of one family have the same targets and subsets, and in folds the same method."""
        model, method = run.point.model, None
        if run.split:
            method = stacking_key(run.point.settings, self.design.n_rows), bool(model.batch_size)
        return (
            run.draw,
            run.point.settings.activation_name,
            repr(getattr(model, "class_weight", None)),
            method,
        )

    def _sharing_rows(self, runs: Sequence[Run]) -> Iterator[list[list[Run]]]:
        """Each family, fold by fold."""
        for on_backend in grouped(runs, lambda run: run.point.model.backend):
            for family in grouped(on_backend, self._family):
                yield grouped(family, lambda run: run.split and run.split.digest)

    def train(self, runs: Sequence[Run], progress: Progress) -> Iterator[list[Finished]]:
        """The runs of each stack, as it finishes."""
        for folds in self._sharing_rows(runs):
            for alike in folds:
                yield from self._stacks(alike[0]).train(
                    alike, self.scoring, self.schedule, progress
                )

    def _tasks_of(self, runs: list[Run]) -> Iterator[Task]:
        """For runs that share their rows."""
        n_rows = runs[0].draw.n_samples or self.design.n_train(runs[0].split)
        n_features = runs[0].draw.n_features or self.design.n_features

        def key(run: Run) -> Hashable:
            own = run.point.settings._replace(random_state=run.random_state)
            return stacking_key(own, n_rows) or run.number

        for stack in grouped(runs, key):
            stack.sort(key=lambda run: -run.point.settings.alpha)
            own = stack[0].point.settings
            each = (own.rows_per_batch(n_rows) + _ROWS_PER_UPDATE) * own.n_updates(n_rows)
            for at in spans(0, len(stack), MOST_IN_TURN):
                yield Task(stack[at], each * n_features * len(stack[at]), own.eta is not None)

    def tasks(self, runs: Sequence[Run]) -> list[Task]:
        """Runs that give the same rows apart from the others as among them."""
        found: list[Task] = []
        for folds in self._sharing_rows(runs):
            tasks, own = [t for alike in folds for t in self._tasks_of(alike)], folds[0][0]
            solved = own.point.settings.loss is LEAST_SQUARES and own.point.settings.eta is None
            if solved and own.split and not (own.draw.n_samples or own.point.model.batch_size):
                every = [run for task in tasks for run in task.runs]  # Folds share their factors.
                tasks = [Task(every, sum(task.work for task in tasks), False)]
            found += tasks
        return found

    def score_again(self, runs: Sequence[Run], stored: Stored) -> Iterator[list[Finished]]:
        for folds in self._sharing_rows(runs):
            for alike in folds:
                yield from self._stacks(alike[0]).score_again(alike, self.scoring, stored)

    def fit(self, run: Run) -> Adaline | None:
        """The model of one run, unscored."""
        ((_, model, _, outcome),) = self._stacks(run).fit([run])
        if problem := outcome.error or outcome.warning:
            warnings.warn(f"For best_estimator_: {problem}", ConvergenceWarning, stacklevel=4)
        return None if outcome.error else model

    def widened(self, model: Adaline, run: Run) -> Adaline:
        """A model of some columns, as one of all that gives the others no weight."""
        if (columns := self.design.columns(run.draw)) is not None:
            coef = np.zeros((*model.coef_.shape[:-1], self.design.n_features), model.coef_.dtype)
            coef[..., columns] = model.coef_
            model.coef_, model.n_features_in_ = coef, self.design.n_features
            model.penalty_factor = run.point.model.penalty_factor
            access.forget_velocity(model)
        return model

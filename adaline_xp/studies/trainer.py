"""Gives each run of a study its rows, from an X that is placed once on each backend."""

from __future__ import annotations

import copy
import time
import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from adaline_xp.estimators import access
from adaline_xp.estimators.base import Adaline
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.solvers.driver import Progress
from adaline_xp.solvers.path import Lender
from adaline_xp.solvers.train import stacking_key
from adaline_xp.studies.design import Design, Run
from adaline_xp.studies.fold_factors import FoldFactors
from adaline_xp.studies.scoring import Scoring
from adaline_xp.studies.splits import Split
from adaline_xp.studies.stacks import Finished, Stacks, Stored, grouped
from adaline_xp.studies.tables import Table


class _Placed(NamedTuple):
    backend: str
    rows: Table
    eval_set: Table | None
    seconds: float


class Trainer:
    """`splits` has the folds of each repeat."""

    def __init__(
        self,
        rows: Table,
        eval_set: Table | None,
        design: Design,
        splits: Sequence[Sequence[Split] | None],
        scoring: Scoring,
    ) -> None:
        self.rows, self.eval_set, self.design = rows, eval_set, design
        self.splits, self.scoring = splits, scoring
        self._placed: _Placed | None = None
        self._factors: tuple[Hashable, FoldFactors] | None = None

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
            lenders: dict[Hashable, Lender] = {}
            for alike in folds:
                stacks, lender = self._stacks(alike[0]), None
                if alike[0].split and not alike[0].draw.n_samples:
                    classes = tuple(getattr(stacks.template, "classes_", ()))
                    lender = lenders.setdefault(classes, Lender())
                yield from stacks.train(alike, self.scoring, lender, progress)
                del stacks  # Its copy of any subset, before the next is made.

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

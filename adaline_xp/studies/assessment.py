"""Scores the models of one set of rows: when they are trained, and at checkpoints on the way."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from adaline_xp._types import Host
from adaline_xp.estimators import access
from adaline_xp.estimators.base import Adaline
from adaline_xp.estimators.validation import Validation
from adaline_xp.solvers.held_out import HeldOut, blaming
from adaline_xp.solvers.problem import Problem
from adaline_xp.studies.rows import Row
from adaline_xp.studies.scoring import Scoring, mean_loss, scores_of
from adaline_xp.studies.tables import Table

#: The rows to score, by the prefix of their columns: "train", "eval" or both.
Parts = dict[str, Table]


class Assessment:
    """`problem` is that of the training rows. `folded` says that the held-out ones are a fold."""

    def __init__(self, problem: Problem, scoring: Scoring, folded: bool) -> None:
        self.problem, self.scoring, self.folded = problem, scoring, folded

    def placed(self, model: Adaline, parts: Parts) -> dict[str, HeldOut] | None:
        """The tables, to be scored where they lie, if that gives the scores that are wanted."""
        unweighted = access.unweighted(model)
        try:
            found = {
                part: access.held_out(unweighted, Validation(*table.as_weights()), self.problem)
                for part, table in (parts.items() if self.scoring.default else ())
            }
        except ValueError:  # Such as for a class that the fold lacks, which the host deals with.
            return None
        return {part: rows for part, rows in found.items() if rows} or None

    def in_place(self, W: Host, parts: dict[str, HeldOut]) -> list[Row]:
        """Of a stack of weights."""
        rows: list[Row] = [{} for _ in W]
        for part, table in parts.items():
            for row, (cost, score) in zip(rows, table.evaluate(W), strict=True):
                row |= {"eval_loss": cost / table.total_weight} if part == "eval" else {}
                row |= self.scoring.columns(part, dict.fromkeys(self.scoring.scorers, score))
        return rows

    def on_host(self, models: Sequence[Adaline], parts: Parts) -> Iterator[tuple[Row, str]]:
        """Each model's columns, and why any is missing."""
        loss = access.settings(models[0], self.problem).loss
        trained = parts["train"].X if "train" in parts else None
        sources = {
            id(X): scores_of(models, X, X is trained) for X in (table.X for table in parts.values())
        }
        for model in models:
            whole: dict[int, Host] = {}
            found: Row = {}
            failures = ""
            for part, table in parts.items():
                is_eval_set = part == "eval" and not self.folded
                with blaming("eval_set") if is_eval_set else contextlib.nullcontext():
                    if (key := id(table.X)) not in whole:
                        whole[key] = next(sources[key])
                    z = whole[key] if table.at is None else whole[key][table.at]
                    scores, failure = self.scoring.of(model, z, table)
                found |= {"eval_loss": mean_loss(model, loss, z, table)} if part == "eval" else {}
                found, failures = found | self.scoring.columns(part, scores), failures or failure
            yield found, failures

    def of_checkpoints(self, models: Sequence[Adaline], rows: Table) -> Callable[[Host], list[Row]]:
        """Gives the held-out columns of models that are being trained, from their weights."""
        parts = {"eval": rows.gathered()}
        if placed := self.placed(models[0], parts):
            return functools.partial(self.in_place, parts=placed)
        name = access.settings(models[0], self.problem).activation_name

        def evaluate(W: Host) -> list[Row]:
            finite = np.flatnonzero(np.isfinite(W).all(axis=(1, 2))).tolist()
            twins = [access.with_weights(models[k], W[k]) for k in finite]
            for twin in twins:
                twin.activation_ = name
            found = dict(zip(finite, self.on_host(twins, parts) if twins else (), strict=True))
            return [found[k][0] if k in found else {} for k in range(len(W))]

        return evaluate

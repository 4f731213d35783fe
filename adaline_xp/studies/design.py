"""The runs of a study, and the rows, columns and seed that each one draws."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.studies.grid import Point
from adaline_xp.studies.splits import Folds, Split


class Draw(NamedTuple):
    """The part of the data that a run trains on. None is all of it."""

    n_samples: int | None = None
    n_features: int | None = None
    #: That of the subsets, if there are any.
    seed: int | None = None


class Run(NamedTuple):
    number: int
    point: Point
    #: None in a study that has no repeats, or no folds.
    repeat: int | None
    fold: int | None
    split: Split | None
    draw: Draw
    #: Its model's.
    random_state: Any


def _whole_number(random_state: Any, varies: bool) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    if varies and random_state is not None:
        return int(copy.deepcopy(random_state).randint(1 << 31))
    return 0


def _seed_of_repeat(seed: int, repeat: int) -> int:
    """Unlike seed + repeat, no two seeds share a repeat."""
    return int(np.random.SeedSequence([seed, repeat]).generate_state(1)[0]) if repeat else seed


class Design(NamedTuple):
    n_rows: int
    n_features: int
    #: Each row's class number, if it has one.
    codes: Host | None

    def rows(self, draw: Draw, split: Split | None) -> Host | None:
        """The rows to train on. Subsets are nested, and one row of each class comes first."""
        if draw.n_samples is None:
            return split and split.train
        order = np.random.default_rng(draw.seed).permutation(self.n_rows)
        if split:
            order = np.repeat(order, np.bincount(split.train, minlength=self.n_rows)[order])
        if self.codes is not None:
            firsts = np.unique(self.codes[order], return_index=True)[1]
            order = np.concatenate([order[firsts], np.delete(order, firsts)])
        return np.sort(order[: draw.n_samples])

    def columns(self, draw: Draw) -> Host | None:
        if draw.n_features is None:
            return None
        order = np.random.default_rng([draw.seed or 0, 1]).permutation(self.n_features)
        return np.sort(order[: draw.n_features])

    def n_train(self, split: Split | None) -> int:
        return split.n_train if split else self.n_rows

    def draw(self, point: Point, split: Split | None, seed: int) -> Draw:
        sizes = point.values.get("n_samples"), point.values.get("n_features")
        n_samples = None if sizes[0] == self.n_train(split) else sizes[0]
        n_features = None if sizes[1] == self.n_features else sizes[1]
        return Draw(n_samples, n_features, seed if n_samples or n_features else None)

    def runs(
        self, points: Sequence[Point], splits: Sequence[Sequence[Split] | None], repeated: bool
    ) -> list[Run]:
        """`splits` has the folds of each repeat. The first repeat is the study without repeats."""
        runs: list[Run] = []
        for point in points:
            state = point.model.random_state
            first_seed = _whole_number(state, "random_state" in point.values)
            for repeat, folds in enumerate(splits):
                seed = _seed_of_repeat(first_seed, repeat)
                for fold, split in enumerate(folds) if folds else [(None, None)]:
                    draw, own = self.draw(point, split, seed), seed if repeat else state
                    label = repeat if repeated else None
                    runs.append(Run(len(runs), point, label, fold, split, draw, own))
        return runs


def splits_of_repeats(
    folds: Folds | None, n_repeats: int, random_state: Any
) -> list[list[Split] | None]:
    if folds is None:
        return [None] * n_repeats
    first, seed = folds.splits(), _whole_number(random_state, False)
    return [
        folds.splits(_seed_of_repeat(seed, repeat)) if repeat and folds.reshuffles else first
        for repeat in range(n_repeats)
    ]

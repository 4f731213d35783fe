"""Finds the runs of a study in a sweep file of version 1, which has one hash for its whole grid."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from adaline_xp.estimators.base import Adaline
from adaline_xp.rule.losses import LEAST_SQUARES, PERCEPTRON
from adaline_xp.studies import grid as grids
from adaline_xp.studies.design import Run
from adaline_xp.studies.grid import Grid, Point
from adaline_xp.studies.identity import digest, fingerprint
from adaline_xp.studies.rows import Row, cell

#: The defaults of release 0.1. Its files leave them out of their hash, as they do today's.
_FIRST_DEFAULTS = {"penalty": None, "alpha": 1e-4}


def _changed(estimator: Adaline) -> dict[str, Any]:
    defaults = type(estimator)(verbose=estimator.verbose).get_params()  # type: ignore[call-arg]
    first = (
        defaults | _FIRST_DEFAULTS | ({"activation": "sigmoid"} if is_classifier(estimator) else {})
    )
    return {
        name: value
        for name, value in estimator.get_params().items()
        if repr(value) not in (repr(defaults[name]), repr(first[name]))
    }


def _new_meaning(point: Point) -> tuple[Any, ...] | None:
    """What a run does, if that is not what release 0.1 did with the same hash."""
    run = point.settings
    implied = point.model.penalty == "auto" and run.l2 > 0
    # Least squares and ridge were solved to the end then too.
    solved = run.loss is LEAST_SQUARES and not run.l1 and run.default_tol and run.n_iter >= 30
    if implied or (
        run.eta is None and run.loss is not PERCEPTRON and not (solved and run.batch_size is None)
    ):
        return run.activation_name, run.l1, run.l2, run.chooses_strength
    return None


def _digest(estimator: Adaline, grid: Grid) -> str:
    def stable(name: str, value: Any) -> Any:
        opaque = callable(value) or isinstance(value, np.random.RandomState)
        return fingerprint(name, value) if opaque else repr(value)

    fixed = {name: [value] for name, value in _changed(estimator).items() if name not in grid}
    meanings = list(map(_new_meaning, grids.expand([grid], estimator)))
    settings = fixed | grid | ({"meanings": meanings} if any(meanings) else {})
    described = [[name, [stable(name, v) for v in values]] for name, values in settings.items()]
    return digest([type(estimator).__name__, described])


def _earlier_grid(grid: Grid, rows: Sequence[Row]) -> Grid:
    """The grid of a finished study, as far as its rows show it."""
    earlier, rows = {}, sorted(rows, key=lambda row: row["run"])
    for key in (key for key in rows[0] if key in grid):
        present = {cell(value): value for value in grid[key]}
        earlier[key] = [present.get(v, v) for v in dict.fromkeys(row[key] for row in rows)]
    return earlier


def grid_of(stamp: str, rows: Sequence[Row], estimator: Adaline, grid: Grid) -> Grid | None:
    """The grid that the rows were made with, if the rest of their settings are the present ones."""
    for candidate in (grid, _earlier_grid(grid, rows)):
        with contextlib.suppress(ValueError):  # A name in a row is not the function it stood for.
            if _digest(estimator, candidate) == stamp:
                return candidate
    return None


def matches(
    rows: Sequence[Row], grid: Grid, runs: Sequence[Run], same_grid: bool
) -> Iterator[tuple[Run, Row]]:
    """The runs that the rows stand for. Rows of another grid are known by their values."""

    def label(values: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(cell(values[key]) for key in grid)

    firsts = [run for run in runs if not run.repeat and run.split is None]
    if same_grid:
        by_number = {row["run"]: row for row in rows}
        shape = [*map(len, grid.values()), 1]
        numbers = (np.ravel_multi_index([*run.point.places.values(), 0], shape) for run in firsts)
        found = [by_number.get(int(number)) for number in numbers]
    else:
        columns = list(rows[0])
        keys = set(columns[1 : columns.index("status")])
        named = all(len(set(map(cell, values))) == len(values) for values in grid.values())
        usable = named and keys == {*grid, "n_samples"}
        by_label = {label(row): row for row in rows if usable}
        found = [by_label.get(label(run.point.labels)) for run in firsts]
    for run, row in zip(firsts, found, strict=True):
        # In version 1 the seeds of a grid shared one subset, so those runs are not these.
        if row and not ("random_state" in grid and run.draw.n_samples):
            # Its rows weighed 1 each, or 1 on average.
            known = row["final_cost"] is not None and not isinstance(
                getattr(run.point.model, "class_weight", None), Mapping
            )
            loss = row["final_cost"] / row["n_samples"] if known else None
            yield run, row | {"train_loss": loss, "eval_loss": None}

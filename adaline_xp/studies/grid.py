"""Expands a grid into its points, each checked before any is trained."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from adaline_xp import checks, settings
from adaline_xp.data.placement import BACKENDS, load
from adaline_xp.estimators.base import Adaline
from adaline_xp.settings import Settings

type Grid = dict[str, list[Any]]
EXTRA_KEYS = ("n_samples", "n_features", "eta_rel")
MOST_RUNS = 1_000_000


class Point(NamedTuple):
    """One combination of a grid's values."""

    values: dict[str, Any]
    #: The same with the estimator's own, for the keys that only other grids have.
    labels: dict[str, Any]
    #: Where each label stands in its list. Two functions may have one name, but not one place.
    places: dict[str, int]
    #: Unfitted. With `eta_rel`, its `eta` is that multiple.
    model: Adaline
    #: As far as they are known without the data.
    settings: Settings


def require_few_runs(n_runs: int) -> None:
    if n_runs > MOST_RUNS:
        raise ValueError(
            f"The grid, folds and repeats make {n_runs:,} runs or more, and a sweep takes at most "
            f"{MOST_RUNS:,}. Use fewer values, or several sweeps."
        )


def listed(grids: Any, estimator: Adaline) -> list[Grid]:
    """One grid, or several."""
    several = isinstance(grids, list | tuple) and len(grids)
    return [_listed(grid, estimator) for grid in (grids if several else [grids])]


def _listed(grid: Any, estimator: Adaline) -> Grid:
    if not isinstance(grid, Mapping):
        wanted = "map each parameter to a list, or be a list of such grids"
        raise ValueError(f"grid must {wanted}; got {grid!r}.")
    known, lists = [*estimator.get_params(), *EXTRA_KEYS], {}
    for key, values in grid.items():
        checks.choice("A key of grid", key, known)
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        first = itertools.islice(values if is_list else (), MOST_RUNS + 1)
        lists[key] = [v.item() if isinstance(v, np.generic) else checks.scalar(v) for v in first]
        if not lists[key]:
            raise ValueError(f"grid[{key!r}] must be a list of at least one value; got {values!r}.")
        require_few_runs(len(lists[key]))
    if "eta" in grid and "eta_rel" in grid:
        raise ValueError("grid sets the step twice. Give eta or eta_rel, not both.")
    return lists


def _filled(grids: Sequence[Grid], estimator: Adaline) -> list[Grid]:
    """Each with every key. Where it had none, that has the estimator's value."""
    keys = dict.fromkeys(key for grid in grids for key in grid)
    return [{key: grid.get(key, [vars(estimator).get(key)]) for key in keys} for grid in grids]


def _signature(value: Any) -> Hashable:
    return (value,) if isinstance(value, str | int | float | None) else id(value)


def merged(grids: Sequence[Grid], estimator: Adaline) -> Grid:
    """Every value that each key takes."""
    if len(grids) == 1:
        return grids[0]
    filled = _filled(grids, estimator)
    return {
        key: list({_signature(v): v for grid in filled for v in grid[key]}.values())
        for key in filled[0]
    }


def _point(
    values: dict[str, Any], labels: dict[str, Any], places: dict[str, int], estimator: Adaline
) -> Point:
    model = copy.copy(estimator)
    model.__dict__.update({key: value for key, value in values.items() if key not in EXTRA_KEYS})
    if "eta_rel" in values:
        model.eta = checks.number(
            "eta_rel", values["eta_rel"], "a positive number", lambda x: x > 0
        )
    run = settings.resolve(settings.parameters_of(model), is_classifier(model), False)
    if not run.loss.curvature and "eta_rel" in values:
        raise ValueError(f"eta_rel needs a safe step, and loss={model.loss!r} has none. Use eta.")
    return Point(values, labels, places, model, run)


def expand(grids: Sequence[Grid], estimator: Adaline) -> list[Point]:
    """`estimator` is unfitted."""
    axes = {
        key: {_signature(value): at for at, value in enumerate(values)}
        for key, values in merged(grids, estimator).items()
    }
    points = []
    for grid, filled in zip(grids, _filled(grids, estimator), strict=True):
        for combination in itertools.product(*map(enumerate, filled.values())):
            places, labels = (
                {key: own[part] for key, own in zip(filled, combination, strict=True)}
                for part in (0, 1)
            )
            if len(grids) > 1:
                places = {key: axes[key][_signature(value)] for key, value in labels.items()}
            points.append(_point({key: labels[key] for key in grid}, labels, places, estimator))
    return points


def check(grid: Grid, estimator: Adaline, most_rows: int, n_features: int, folds: bool) -> None:
    """What the grid asks of the data and the machine."""
    rows = "rows that every fold trains on" if folds else "rows of X"
    for key, most, what in (
        ("n_samples", most_rows, rows),
        ("n_features", n_features, "columns of X"),
    ):
        for value in grid.get(key, ()):
            if checks.count(key, value) > most:
                raise ValueError(f"{key}={value} is more than the {most} {what}.")
    for factors in grid.get("penalty_factor", [estimator.penalty_factor]):
        if factors is not None:
            settings.penalty_factors(factors, n_features)
    for backend in grid.get("backend", [estimator.backend]):
        if checks.choice("backend", backend, ("auto", *BACKENDS)) != "auto":
            load(backend).devices()

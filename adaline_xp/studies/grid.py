"""Expands a grid into runs, and draws the subsets of rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from adaline_xp import checks, settings
from adaline_xp._types import Host
from adaline_xp.data.libraries import to_host
from adaline_xp.data.placement import BACKENDS, load
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs import labels

_EXTRA_KEYS = ("n_samples", "eta_rel")


class Run(NamedTuple):
    number: int
    #: The run's value of each key of the grid.
    point: dict[str, Any]
    model: Adaline


def listed(grid: Mapping[str, Any], estimator: Adaline) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must map each parameter to a list; got {grid!r}.")
    known, lists = [*estimator.get_params(), *_EXTRA_KEYS], {}
    for key, values in grid.items():
        checks.choice("A key of grid", key, known)
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        lists[key] = (
            [v.item() if isinstance(v, np.generic) else v for v in values] if is_list else []
        )
        if not lists[key]:
            raise ValueError(f"grid[{key!r}] must be a list of at least one value; got {values!r}.")
    if "eta" in grid and "eta_rel" in grid:
        raise ValueError("grid sets the step twice. Give eta or eta_rel, not both.")
    return lists


def _run(number: int, point: dict[str, Any], estimator: Adaline, n_rows: int) -> Run:
    model = clone(estimator).set_params(**{k: v for k, v in point.items() if k not in _EXTRA_KEYS})
    if "eta_rel" in point:
        model.eta = checks.number("eta_rel", point["eta_rel"], "a positive number", lambda x: x > 0)
    if checks.count("n_samples", point.get("n_samples", 1)) > n_rows:
        raise ValueError(f"n_samples={point['n_samples']} is more than the {n_rows} rows of X.")
    if checks.choice("backend", model.backend, ("auto", *BACKENDS)) != "auto":
        load(model.backend).devices()
    curvature = settings.resolve(vars(model), is_classifier(model), False).loss.curvature
    if "eta_rel" in point and not curvature:
        raise ValueError(f"eta_rel needs a safe step, and loss={model.loss!r} has none. Use eta.")
    return Run(number, point, model)


def expand(grid: Mapping[str, list[Any]], estimator: Adaline, n_rows: int) -> list[Run]:
    """Every combination, checked before any is trained."""
    points = (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))
    return [_run(number, point, estimator, n_rows) for number, point in enumerate(points)]


def draw_order(estimator: Adaline, y: Any) -> Host:
    """The order in which rows join the subsets. One row of each class comes first."""
    seed = estimator.random_state if isinstance(estimator.random_state, Integral) else 0
    order = np.random.default_rng(seed).permutation(y.shape[0])
    if not is_classifier(estimator) or y.ndim == 2:
        return order
    firsts = np.unique(to_host(labels.encode(y, labels.find_classes(y)))[order], return_index=True)[
        1
    ]
    return np.concatenate([order[firsts], np.delete(order, firsts)])

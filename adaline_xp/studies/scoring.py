"""Scores the models of a stack, from one pass over X for all of them."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import to_host
from adaline_xp.estimators.base import Adaline
from adaline_xp.rule import losses
from adaline_xp.rule.gradient import targets
from adaline_xp.rule.losses import Loss
from adaline_xp.studies.tables import Table

#: The most elements of Z at a time.
_MOST_SCORES = 1 << 24
#: These depend on the rows only through their Gram matrix.
_QUADRATIC = (None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error")


def _own_score(model: Adaline, X: Array, y: Host, **weight: Host) -> float:
    return float(model.score(X, y, **weight))


def _with_weights(model: Adaline, W: Host) -> Adaline:
    twin = copy.copy(model)
    twin.coef_, twin.intercept_ = model._shaped(W[:, 1:], W[:, 0])
    twin.n_features_in_ = W.shape[1] - 1
    return twin


def scores_of(models: Sequence[Adaline], X: Array) -> Iterator[Host]:
    """Each model's Z."""
    m, width = models[0]._weights().shape
    for at in spans(0, len(models), max(1, _MOST_SCORES // (m * max(X.shape[0], width)))):
        stack, W = copy.copy(models[0]), np.concatenate([model._weights() for model in models[at]])
        stack.coef_, stack.intercept_ = W[:, 1:], W[:, 0]
        # With so many outputs, BLAS is as fast as a loop that would have to be compiled.
        stack.algorithm = "plain"
        yield from np.split(to_host(stack._apply(X, losses.linear)), len(W) // m, axis=1)


def mean_loss(model: Adaline, loss: Loss, z: Host, table: Table) -> float | None:
    """For a unit of sample weight. None if some row has a class that the model has not."""
    twin = copy.copy(model)
    twin.class_weight = None
    try:
        (_, y, _), coding = twin._encode(z, table.y, None, True, False, None)
    except ValueError:
        return None
    with np.errstate(all="ignore"):
        z = z.astype(float, order="F")  # Sums along a row are then quick.
        Y = np.asarray(targets(np, y, coding, float), float, order="F")
        cost = to_host(loss.function(np, z, Y)[1]).sum(axis=1)
    weighs = table.weight is None or table.weight.any()
    return float(np.average(cost, weights=table.weight)) if weighs else None


class Scoring:
    """`scoring`, as `GridSearchCV` reads it. Of several, the first is also "score"."""

    def __init__(self, scoring: Any) -> None:
        if isinstance(scoring, list | tuple | set):
            if not all(isinstance(name, str) for name in scoring):
                raise ValueError("A list in scoring must hold names. Put functions in a dict.")
            names = sorted(scoring) if isinstance(scoring, set) else scoring
            scoring = {name: name for name in names}
        named = dict(scoring) if isinstance(scoring, Mapping) else {"score": scoring}
        if not named or "loss" in named or "score" in list(named)[1:]:
            raise ValueError('scoring must name at least one score, and none "loss" or "score".')
        self._worked: set[str] = set()
        self._told: set[str] = set()
        self.default = all(own is None for own in named.values())
        self.quadratic = all(own in _QUADRATIC for own in named.values())
        self.scorers: dict[str, Callable[..., Any]] = {
            name: _own_score if own is None else get_scorer(own) for name, own in named.items()
        }

    def columns(self, part: str, found: Mapping[str, float | None]) -> dict[str, float | None]:
        named = {f"{part}_{name}": found.get(name) for name in self.scorers}
        return {f"{part}_score": next(iter(named.values()))} | named

    def _call(self, name: str, model: Adaline, z: Host, table: Table) -> float:
        scorer = self.scorers[name]
        if scorer is _own_score or type(scorer).__module__.startswith("sklearn."):
            # These only ask for predictions, which a model with identity weights makes from Z.
            m = z.shape[1]
            model, X = _with_weights(model, np.eye(m, 1 + m, 1, z.dtype)), z
            model.algorithm = "plain"
        else:
            X = table.gathered().X
        if table.weight is not None:
            try:
                return float(scorer(model, X, table.y, sample_weight=table.weight))
            except TypeError as error:
                if "sample_weight" not in str(error):
                    raise
                message = f"The scorer for {name!r} takes no sample_weight, so it weighs no rows."
                warnings.warn(message, stacklevel=2)
        return float(scorer(model, X, table.y))

    def of(self, model: Adaline, z: Host, table: Table) -> tuple[dict[str, float | None], str]:
        """The scores on the rows of `table`, whose Z is given, and why any is missing."""
        found: dict[str, float | None] = {}
        failure = ""
        for name, scorer in self.scorers.items():
            try:
                found[name] = value = self._call(name, model, z, table)
            except (ValueError, AttributeError) as error:
                # Once it has worked, the fault is a fold's, such as a class that it lacks.
                if isinstance(error, ValueError) and (
                    scorer is _own_score or name not in self._worked
                ):
                    raise
                value, why = math.nan, str(error)
            else:
                self._worked.add(name)
                why = f"{name} is {value}."
            if not math.isfinite(value):
                found[name], failure = None, f"Scoring failed: {why}"
                if failure not in self._told:
                    self._told.add(failure)
                    warnings.warn(failure, stacklevel=2)
        return found, failure

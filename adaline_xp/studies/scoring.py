"""Scores the models of a stack, from one pass over X for all of them."""

from __future__ import annotations

import copy
import functools
import math
import operator
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.validation import validate_data

from adaline_xp import checks
from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import library_of, to_host
from adaline_xp.estimators import access
from adaline_xp.estimators.base import Adaline
from adaline_xp.rule.gradient import targets
from adaline_xp.rule.losses import Loss
from adaline_xp.studies import routing
from adaline_xp.studies.identity import FUNCTION, described_scoring
from adaline_xp.studies.tables import Table

#: The most elements of Z at a time.
_MOST_SCORES = 1 << 24
#: Copying a column takes about as long as multiplying it by so many models' weights.
_FEW_COLUMNS = 8
#: These depend on the rows only through their Gram matrix.
_QUADRATIC = (None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error")
#: These are means over rows, so they exist for rows that lack a class, which scikit-learn refuses.
_MEANS = (
    "neg_log_loss",
    "neg_brier_score",
    "top_k_accuracy",
    "d2_log_loss_score",
    "d2_brier_score",
)
#: What `make_scorer` gives. It only asks a model for predictions.
_OF_PREDICTIONS = type(get_scorer("r2"))
#: How the message of a run begins its part on scoring.
FAILED = "Scoring failed:"

type Scores = dict[str, float | None]


def _among_nonzeros(models: Sequence[Adaline], X: Array) -> tuple[Sequence[Adaline], Array]:
    """Without the columns that no model uses, if those are nearly all."""
    coefs = [np.atleast_2d(model.coef_) for model in models]
    (used,) = np.nonzero(
        functools.reduce(operator.or_, ((coef != 0).any(axis=0) for coef in coefs))
    )
    if not 0 < _FEW_COLUMNS * len(used) < X.shape[1]:
        return models, X
    narrow = [
        access.with_weights(
            model, np.column_stack([np.atleast_1d(model.intercept_), coef[:, used]])
        )
        for model, coef in zip(models, coefs, strict=True)
    ]
    return narrow, X[:, used]


def scores_of(models: Sequence[Adaline], X: Array, finite: bool = False) -> Iterator[Host]:
    """Each model's Z. All of X is checked on the way, unless it is known to be `finite`."""
    if finite and len(models) > _FEW_COLUMNS and library_of(X) == "numpy":
        models, X = _among_nonzeros(models, X)
    m, width = access.weights(models[0]).shape
    for at in spans(0, len(models), max(1, _MOST_SCORES // (m * max(X.shape[0], width)))):
        stack, W = copy.copy(models[0]), np.concatenate(list(map(access.weights, models[at])))
        stack.coef_, stack.intercept_ = W[:, 1:], W[:, 0]
        # With so many outputs, BLAS is as fast as a loop that would have to be compiled.
        stack.algorithm = "plain"
        yield from np.split(to_host(access.scores(stack, X)), len(W) // m, axis=1)


def mean_loss(model: Adaline, loss: Loss, z: Host, table: Table) -> float | None:
    """For a unit of sample weight. None if some row has a class that the model has not."""
    try:
        y, coding = access.encoded(model, z, table.y)
    except ValueError:
        return None
    with np.errstate(all="ignore"):
        z = z.astype(float, order="F")  # Sums along a row are then quick.
        Y: Host = np.asarray(targets(np, y, coding, float), float, order="F")
        cost = to_host(loss.function(np, z, Y)[1]).sum(axis=1)
    weighs = table.weight is None or table.weight.any()
    return float(np.average(cost, weights=table.weight)) if weighs else None


def _require_names(names: Sequence[Any]) -> None:
    if not names or "loss" in names or "score" in names[1:]:
        raise ValueError('scoring must name at least one score, and none "loss" or "score".')


def _number(name: str, value: Any) -> float:
    if not isinstance(value := checks.scalar(value), Real):
        raise ValueError(f"scoring must give a number for {name!r}; got {value!r}.")
    return float(value)


def _with_every_class(z: Host, y: Host, classes: Host, weight: Any) -> tuple[Host, Host, Host]:
    """The same rows, and one of no weight for each class."""
    weight = np.ones(len(y)) if weight is None else to_host(weight)
    spare = 0, len(classes)
    return np.pad(z, (spare, (0, 0))), np.concatenate([y, classes]), np.pad(weight, spare)


class Scoring:
    """`scoring`, as `GridSearchCV` reads it. Of several, the first is also "score".

    `metadata` names what the scorers can be given.
    """

    def __init__(self, scoring: Any, estimator: Adaline, metadata: Collection[str]) -> None:
        self._subclassed = not type(estimator).__module__.startswith("adaline_xp.")
        #: Whether the scores depend on more than the names of the scorers and the weights.
        self.opaque = (
            described_scoring(scoring) == FUNCTION
            or self._subclassed
            or bool(metadata and routing.is_enabled())
        )
        if isinstance(scoring, list | tuple | set):
            if not all(isinstance(name, str) for name in scoring):
                raise ValueError("A list in scoring must hold names. Put functions in a dict.")
            names = sorted(scoring) if isinstance(scoring, set) else scoring
            scoring = {name: name for name in names}
        self._named = dict(scoring) if isinstance(scoring, Mapping) else {"score": scoring}
        _require_names(list(self._named))
        self.default = not self.opaque and all(own is None for own in self._named.values())
        self.quadratic = not self.opaque and all(own in _QUADRATIC for own in self._named.values())
        self.scorers = {name: check_scoring(estimator, own) for name, own in self._named.items()}
        self._requests = {
            name: routing.requests(scorer, "score", {"sample_weight", *metadata})
            for name, scorer in self.scorers.items()
        }
        for name, wanted in self._requests.items():
            if "sample_weight" in metadata and not (wanted or routing.is_enabled()):
                message = f"The scorer for {name!r} takes no sample_weight, so it weighs no rows."
                warnings.warn(message, stacklevel=3)
        #: Each scorer's first error, until it has worked.
        self.errors: dict[str, Exception | None] = {}
        #: The failures so far, and whether to warn of each.
        self.told: set[str] = set()
        self.warns = True

    def quiet(self) -> Scoring:
        """A copy for a worker, from which this one will `learn_from`."""
        twin = copy.copy(self)
        twin.errors, twin.told, twin.warns = {}, set(), False
        return twin

    def learn_from(self, other: Scoring) -> None:
        for name, error in other.errors.items():
            self.errors[name] = error and self.errors.get(name, error)
        for failure in sorted(other.told):
            self._tell(failure)

    def _tell(self, failure: str) -> None:
        if failure not in self.told and self.warns:
            warnings.warn(failure, stacklevel=3)
        self.told.add(failure)

    def columns(self, part: str, found: Scores) -> Scores:
        named = {f"{part}_{name}": value for name, value in found.items()}
        return {f"{part}_score": next(iter(named.values()))} | named

    def blank(self) -> Scores:
        """The columns that are known before any scorer has run."""
        none: Scores = dict.fromkeys(self.scorers)
        return {"eval_loss": None} | self.columns("train", none) | self.columns("eval", none)

    def error(self) -> Exception | None:
        """That of a scorer which has been tried, and has never worked."""
        return next(filter(None, self.errors.values()), None)

    def _metadata(self, name: str, table: Table) -> dict[str, Any]:
        given, wanted = table.given, self._requests[name].items()
        if given is None:
            return {"sample_weight": table.weight}
        return {k: given.rows_of(given.metadata[own]) for k, own in wanted if own in given.metadata}

    def _call(self, name: str, model: Adaline, z: Host, table: Table) -> Any:
        own, scorer, given = self._named[name], self.scorers[name], table.given
        y = given.rows_of(given.y) if given and callable(own) else table.y
        metadata = self._metadata(name, table)
        if self._subclassed or not (own is None or isinstance(scorer, _OF_PREDICTIONS)):
            if given is None or given.X is None:
                return scorer(model, table.gathered().X, y, **metadata)
            model, X = copy.copy(model), given.frame()
            validate_data(model, X, skip_check_array=True)  # It takes the columns' names.
            return scorer(model, X, y, **metadata)
        # A model with identity weights makes the same predictions from Z.
        model = access.with_weights(model, np.eye(z.shape[1], 1 + z.shape[1], 1, z.dtype))
        model.algorithm = "plain"
        if (
            own in _MEANS
            and y.ndim == 1
            and not np.isin(classes := getattr(model, "classes_", ()), y).all()
        ):
            z, y, metadata["sample_weight"] = _with_every_class(
                z, y, np.asarray(classes), metadata.get("sample_weight")
            )
        return scorer(model, z, y, **metadata)

    def _tried(self, name: str, model: Adaline, z: Host, table: Table) -> tuple[Scores, str]:
        try:
            result = self._call(name, model, z, table)
        except Exception as error:  # As in `GridSearchCV`: the fault may be this run's or fold's.
            if self._named[name] is None:
                raise
            self.errors.setdefault(name, error)
            return {name: None}, str(error)
        self.errors[name] = None
        several = isinstance(result, Mapping) and list(self.scorers) == ["score"]
        values = {k: _number(k, v) for k, v in (result if several else {name: result}).items()}
        _require_names(list(values))
        why = next((f"{k} is {v}." for k, v in values.items() if not math.isfinite(v)), "")
        return {k: v if math.isfinite(v) else None for k, v in values.items()}, why

    def of(self, model: Adaline, z: Host, table: Table) -> tuple[Scores, str]:
        """The scores on the rows of `table`, whose Z is given, and why any is missing."""
        found: Scores = {}
        failure = ""
        for name in self.scorers:
            own, why = self._tried(name, model, z, table)
            found |= own
            if None in own.values():
                failure = f"{FAILED} {why}"
                self._tell(failure)
        return found, failure

"""What studies and plots need of a model beyond its public interface.

No other module outside `estimators` names a model's private attributes.
"""

from __future__ import annotations

import copy

from adaline_xp._types import Array, Host
from adaline_xp.estimators.base import Adaline
from adaline_xp.rule import losses
from adaline_xp.rule.gradient import Coding

# Each is the method itself, and takes the model first. Neither estimator overrides any.
activation = Adaline._activation
adopt = Adaline._adopt
features = Adaline._features
held_out = Adaline._held_out
problem = Adaline._problem
settings = Adaline._settings
weights = Adaline._weights


def scores(model: Adaline, X: Array) -> Array:
    """Z, with a column for each output, where X is."""
    return model._apply(X, losses.linear)


def encoded(model: Adaline, X: Array, y: Host) -> tuple[Array, Coding]:
    """y as class numbers or as a matrix. A `ValueError` says that the model lacks a class."""
    data, coding = unweighted(model)._encode(X, y, None, True, False, None)
    return data.y, coding


def unweighted(model: Adaline) -> Adaline:
    """A copy with no class weights."""
    twin = copy.copy(model)
    vars(twin)["class_weight"] = None
    return twin


def with_weights(model: Adaline, W: Host) -> Adaline:
    """A copy that predicts with W, whose column 0 is the bias."""
    twin = copy.copy(model)
    twin.coef_, twin.intercept_ = model._shaped(W[:, 1:], W[:, 0])
    twin.n_features_in_ = W.shape[1] - 1
    return twin


def forget_velocity(model: Adaline) -> None:
    model._carry = model._carry | {"velocity": None}


def total_weights(model: Adaline) -> tuple[float, float]:
    """The sample weight of the training rows and of the `eval_set`, or ones if that is unknown."""
    return getattr(model, "_total_weights", (1, 1))

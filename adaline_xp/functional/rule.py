"""The start, the scores, the gradient and one step."""

from __future__ import annotations

from typing import Any

import numpy as np
from array_api_compat import device
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from adaline_xp import checks, settings
from adaline_xp._types import Array, Host
from adaline_xp.functional.arrays import (
    as_features,
    checked,
    full_precision,
    is_jax,
    namespace_of,
    require_real,
    spoilt,
    summed_over_shards,
)
from adaline_xp.rule import delta_rule
from adaline_xp.rule.delta_rule import Params, gradient_step
from adaline_xp.rule.gradient import column_sums
from adaline_xp.rule.losses import LossFunction


def _placed(W: Host, b: Host, like: Array) -> Params:
    xp = namespace_of(like)
    require_real(like=like)
    dtype = like.dtype if xp.isdtype(like.dtype, "real floating") else xp.asarray(0.0).dtype
    where = device(like)
    if is_jax(xp) and not hasattr(where, "platform"):
        where = None  # A tracer has no device, and the weights are not sharded as the rows are.
    return Params(*(xp.asarray(part.copy(), dtype=dtype, device=where) for part in (W, b)))


def init(n_features: int, n_outputs: int, *, like: Array, random_state: Any = 1) -> Params:
    """The small random weights from which an estimator with a numeric `eta` starts.

    Parameters
    ----------
    n_features, n_outputs : int
        The shape of W is `(n_outputs, n_features)`. Two classes need one output.
    like : array
        Gives the library, the device and the dtype. If that is no float, the library's default is.
    random_state : int, RandomState or None, default=1
        The seed. It is read on the host, so to `vmap` over seeds, stack the `Params` of each.
    """
    shape = checks.count("n_outputs", n_outputs), 1 + checks.count("n_features", n_features)
    drawn = settings.random_weights(check_random_state(checks.scalar(random_state)), shape)
    return _placed(drawn[:, 1:], drawn[:, 0], like)


def from_model(model: Any, *, like: Array | None = None) -> Params:
    """A copy of a fitted estimator's weights, in NumPy or as `init` would place them."""
    check_is_fitted(model)
    W = np.atleast_2d(model.coef_)
    return _placed(W, np.atleast_1d(model.intercept_), W if like is None else like)


def scores(params: Params, X: Array) -> Array:
    """Z = X Wᵀ + b, of shape `(rows, outputs)`."""
    xp = namespace_of(X, params.W)
    with full_precision(xp):
        return delta_rule.scores(params, as_features(xp, params, X))


def activations(params: Params, X: Array, activation: str = "sigmoid") -> Array:
    """A = f(Z). `activation` is one of the estimators', and a lone softmax output is a sigmoid."""
    function = settings.activation_of(activation, params.W.shape[0] == 1).function
    z = scores(params, X)
    return function(namespace_of(z), z)


def value_and_grad(
    params: Params,
    X: Array,
    Y: Array,
    *,
    activation: str = "sigmoid",
    loss: str | LossFunction = "auto",
    epsilon: float | None = None,
    sample_weight: Array | None = None,
) -> tuple[Array, Params]:
    """The cost, summed over the rows, and its gradient `Params(ΔᵀX, Δᵀ1)`.

    Parameters
    ----------
    params : Params
    X : array of shape (rows, features)
    Y : array
        Targets of shape `(rows, outputs)`, or integer class numbers from 0, of shape `(rows,)`.
    activation : {"sigmoid", "linear", "tanh", "relu", "exp", "softmax"}, default="sigmoid"
    loss : str or function, default="auto"
        As for the estimators.
    epsilon : float, optional
        That of `loss="huber"`, which needs it.
    sample_weight : array of shape (rows,), optional
    """
    xp, m = namespace_of(X, *params, Y, sample_weight), params.W.shape[0]
    X = as_features(xp, params, X)
    function = settings.loss_of(
        activation, loss, settings.activation_of(activation, m == 1), epsilon
    ).function
    Y, sample_weight, stray = checked(xp, X, Y, sample_weight, m, activation)

    def sum_rows(a: Array) -> Array:
        in_a_tree = is_jax(xp) or xp.__name__.endswith("torch")
        return xp.sum(a, axis=0) if in_a_tree else column_sums(xp, a, a.dtype)

    def of_rows(params: Params, X: Array, Y: Array, weight: Array | None) -> tuple[Array, Params]:
        return delta_rule.value_and_grad(xp, params, X, Y, function, weight, sum_rows)

    with full_precision(xp):
        costs, gradient = summed_over_shards(xp, of_rows, params, X, Y, sample_weight)
    gradient, cost = spoilt(xp, stray, gradient, xp.sum(costs))
    return cost, gradient


def step(params: Params, X: Array, Y: Array, eta: Any, **options: Any) -> tuple[Params, Array]:
    """W ← W − η ΔᵀX and b ← b − η Δᵀ1. Gives the new `Params`, and the cost before the step.

    `eta` is a number or a 0-d array, which is taken in the dtype of the gradient.
    `options` are those of `value_and_grad`.
    """
    require_real(eta=eta)
    cost, gradient = value_and_grad(params, X, Y, **options)
    if hasattr(eta, "dtype") and eta.dtype != gradient.W.dtype:
        own = isinstance(eta, np.generic | np.ndarray)
        eta = checks.scalar(eta) if own else namespace_of(eta).astype(eta, gradient.W.dtype)
    return Params(
        gradient_step(params.W, gradient.W, eta), gradient_step(params.b, gradient.b, eta)
    ), cost

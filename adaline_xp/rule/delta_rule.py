"""The delta rule. `adaline_xp.functional` and the reference kernel both call these functions."""

from collections.abc import Callable
from typing import NamedTuple

from adaline_xp._types import Array, Namespace
from adaline_xp.rule.losses import LossFunction


class Params(NamedTuple):
    """The weights `W`, `(outputs, features)`, and the bias `b`, `(outputs,)`."""

    W: Array
    b: Array


def weighted(a: Array, weight: Array | None) -> Array:
    return a if weight is None else a * weight[:, None]


def scores(params: Params, X: Array) -> Array:
    """Z = X Wᵀ + b."""
    return X @ params.W.T + params.b[None, :]


def value_and_grad(
    xp: Namespace,
    params: Params,
    X: Array,
    Y: Array,
    loss: LossFunction,
    weight: Array | None,
    sum_rows: Callable[[Array], Array],
) -> tuple[Array, Params]:
    """Each output's cost, and (ΔᵀX, Δᵀ1)."""
    delta, cost = loss(xp, scores(params, X), Y)
    delta, cost = weighted(delta, weight), weighted(cost, weight)
    return sum_rows(cost), Params(delta.T @ X, sum_rows(delta))


def gradient_step(W: Array, gradient: Array, eta: Array) -> Array:
    """W ← W − η ΔᵀX, and likewise b ← b − η Δᵀ1."""
    return W - eta * gradient

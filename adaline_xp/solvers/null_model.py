"""The model with no slopes: where a fit starts, and the scale of its objective."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import LEAST_SQUARES, Loss
from adaline_xp.settings import Settings

_LADDER, _BISECTIONS = (-64.0, -16.0, -4.0, 0.0, 4.0, 16.0, 64.0), 8


class NullModel(NamedTuple):
    bias: Host
    #: For a unit of sample weight: about what a perfect model would gain on it.
    cost: float


def weighted_median(values: Host, weight: Host | None) -> Host:
    return np.asarray(np.quantile(values, 0.5, axis=0, weights=weight, method="inverted_cdf"))


def _of_classes(settings: Settings, bias: Host, target_means: Host) -> float:
    off, z = settings.activation.off, bias[None, :]
    share = (target_means - off) / (1 - off)
    yes, no = (settings.loss.function(np, z, np.full_like(z, y))[1][0] for y in (1, off))
    return float(share @ yes + (1 - share) @ no)


def _searched(loss: Loss, guesses: list[Host], Y: Host, weight: Host) -> Host:
    """Each output's best bias, for a loss whose scores may be in y's units or in their logarithm's.

    The best of some guesses and of a ladder is improved by bisection, between its neighbours.
    """

    def sums(bias: Host, part: int) -> Host:
        return np.asarray(weight @ loss.function(np, bias + np.zeros_like(Y), Y)[part])

    ladder = np.sort([*guesses, *(np.full(Y.shape[1], rung) for rung in _LADDER)], axis=0)
    best = np.argmin(np.nan_to_num([sums(bias, 1) for bias in ladder], nan=np.inf), axis=0)
    low, found, high = (
        np.choose(np.clip(best + side, 0, len(ladder) - 1), ladder) for side in (-1, 0, 1)
    )
    middle = found
    for _ in range(_BISECTIONS):
        rises = sums(middle, 0) > 0
        low, high = np.where(rises, low, middle), np.where(rises, middle, high)
        middle = (low + high) / 2
    return np.where(sums(middle, 1) < sums(found, 1), middle, found)


def _of_sample(settings: Settings, bias: Host, rows: Block) -> NullModel:
    """The cost is Newton's decrement, E Δ² / 2 E ℓ″.

    Unlike the loss, that ignores a constant, and how far off an outlier is.
    """
    loss, (_, Y, weight) = settings.loss, rows
    assert loss.hessian is not None and weight is not None
    if loss.bend_width is not None:
        median = settings.activation.link(np, weighted_median(Y, weight))
        bias = median if loss.built_in else _searched(loss, [bias, median], Y, weight)
    z = bias + np.zeros_like(Y)
    delta, bend = loss.function(np, z, Y)[0], loss.hessian(np, z, Y).variances()
    decrement = float(np.sum(weight @ (delta * delta) / (2 * weight @ bend)))
    return NullModel(bias, decrement if 0 < decrement < np.inf else 1.0)


def null_model(
    settings: Settings, target_means: Host, half_variance: float, sample: Callable[[], Block]
) -> NullModel:
    """`half_variance` is that of the targets, which is the cost of least squares."""
    bias = settings.activation.link(np, target_means)
    if settings.loss is LEAST_SQUARES or (settings.loss.saturates and not settings.loss.bounded):
        return NullModel(bias, half_variance)
    if settings.loss.dispersion is None:
        return _of_sample(settings, bias, sample())
    return NullModel(bias, _of_classes(settings, bias, target_means))

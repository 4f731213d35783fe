"""Recognises a fit that has gone wrong, and says why."""

from __future__ import annotations

import decimal
from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.device import Device
from adaline_xp.errors import DivergenceError
from adaline_xp.rule import statistics
from adaline_xp.rule.losses import Loss
from adaline_xp.settings import Settings
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.sgd import safe_step

#: How far a cost may rise above both its first value and the cost of saying nothing.
_GROWTH = 1e4
_PROBES = 64


def _check_slope(loss: Loss, algebra: Device, Y: Host) -> None:
    """By central differences, at scores near zero and near the targets, along random directions."""
    random, Y = np.random.default_rng(0), Y[:: max(1, len(Y) // _PROBES)]
    Y = np.resize(Y, (2 * _PROBES, Y.shape[1]))
    z, direction = random.normal(size=(2, *Y.shape))
    z[_PROBES:] = Y[_PROBES:] + z[_PROBES:] * (Y.std(axis=0) + 0.1)
    step = 1e-6 * (1 + np.abs(z)) * direction
    (delta, _), (_, above), (_, below) = (
        algebra.get_all(*loss.function(algebra.xp, algebra.put(at), algebra.put(Y)))
        for at in (z, z + step, z - step)
    )
    claimed, found = np.sum(2 * step * delta, axis=1), np.sum(above - below, axis=1)
    slack = np.sum(1e-3 * np.abs(step * delta) + 1e-13 * (1 + np.abs(above)), axis=1)
    if not np.isfinite(found).any():
        raise ValueError("The loss function gives NaN or infinity on these targets.")
    if np.count_nonzero(wrong := np.abs(claimed - found) > slack) > _PROBES / 8:
        ratio = np.median(claimed[wrong] / found[wrong])
        raise ValueError(
            f"The loss function's delta is not the slope of its cost by z: where they differ, it "
            f'is typically {ratio:.3g} times that. eta="auto" needs the two to agree. Correct '
            "them, or give eta as a number."
        )


def check_loss(settings: Settings, problem: Problem) -> None:
    """A user's loss that returns other shapes would broadcast, and train on nonsense."""
    loss, data = settings.loss, problem.data
    if loss.built_in:
        return
    shape = (data.coding.n_outputs + 2, data.coding.n_outputs)
    z = data.device.xp.asarray(data.device.put(np.full(shape, 0.5, data.dtype)))
    result: Any = loss.function(data.device.xp, z, z)
    shapes = [
        getattr(part, "shape", None)
        for part in (result if isinstance(result, tuple | list) else [result])
    ]
    if shapes != [shape, shape]:
        raise ValueError(
            f"loss must return (delta, cost), both shaped like z. For {shape} it gave {shapes}."
        )
    if settings.eta is None:
        _check_slope(loss, data.algebra, problem.some_rows().Y)


def diverged_at(
    costs: Host,
    overflowed: bool,
    settings: Settings,
    problem: Problem,
    first_cost: Callable[[], float],
) -> int | None:
    """The position in `costs` of the epoch at which one model diverged, if it did."""
    bad = ~np.isfinite(costs)
    if settings.eta is not None and not settings.loss.bounded:
        high = costs > _GROWTH * problem.null_cost
        if high.any():
            bad |= high & (costs > _GROWTH * first_cost())
    if bad.any():
        return int(bad.argmax())
    return len(costs) - 1 if overflowed or _decay_explodes(settings, problem) else None


def filter_is_stable(
    before: Host, after: Host, error: float, desired: float, signal: float
) -> bool:
    """Holds the energy of a filter's error against the most that its first taps could have left."""
    unadapted = desired + np.abs(before).sum() ** 2 * signal
    return bool(error <= _GROWTH * unadapted < np.inf and np.isfinite(after).all())


def filter_divergence(eta: float, normalized: bool, largest_norm: float) -> DivergenceError:
    """A bound from the mean of ‖u‖² fails in bursts. Below 1 / max ‖u‖², no update overshoots."""
    if normalized and eta >= 2:
        advice = "A normalised step must stay below 2, and adapts fastest at 1. Lower eta."
    elif not normalized and 1 < eta * largest_norm < np.inf:
        limit = decimal.Context(2, decimal.ROUND_DOWN).create_decimal(1 / largest_norm)
        advice = (
            f"To be safe where these samples are loudest, the step must stay below {limit:.2g}. "
            "Lower eta, or use normalized=True with an eta such as 0.5, which suits any level."
        )
    else:
        advice = 'Use normalized=True with eps="auto", and keep x² and d² in their dtype\'s range.'
    return DivergenceError(f"the error grew without bound with eta={eta:g}. {advice}")


def _decay_explodes(settings: Settings, problem: Problem) -> bool:
    """An L2 step this large makes the weights grow, which a bounded cost would never show."""
    if not settings.l2 or settings.eta is None or settings.schedule or settings.power_t:
        return False
    n_rows = problem.data.shape.n_rows
    batch_weight = (
        1 if settings.mean else problem.total_weight * settings.rows_per_batch(n_rows) / n_rows
    )
    return settings.eta * batch_weight * settings.largest_l2 > 2 * (1 + settings.momentum)


def divergence(epoch: int, settings: Settings, problem: Problem, explain: bool) -> DivergenceError:
    """`explain` adds the largest stable step, which takes some passes over X to find."""
    data, advice = problem.data, 'Lower eta, scale the features, or use eta="auto".'
    if settings.eta is None:
        return DivergenceError(
            f"the weights overflowed {data.dtype} at epoch {epoch}. Rescale X.", epoch
        )
    if not settings.loss.built_in:
        advice = "Lower eta, scale the features, or check the loss function."
    if explain and settings.loss.curvature:
        eigenvalue = safe_step.batch_eigenvalue(
            data, settings, None, safe_step.unscaled(data, settings)
        )
        limit = safe_step.step_limit(data, settings, problem.total_weight, eigenvalue)
        if 0 < limit < settings.eta:
            shown = np.format_float_scientific(limit, precision=1, exp_digits=1, trim="0")
            advice = f"For this data the step must stay below {shown}. {advice}"
    message = f"the cost grew without bound at epoch {epoch} with eta={settings.eta:g}. {advice}"
    return DivergenceError(message, epoch)


def saturation(W: Host, last_cost: float, settings: Settings, problem: Problem) -> str | None:
    """A warning, if many rows have an output that is wrong and yet has no slope to learn from."""
    if (
        settings.eta is None
        or not settings.loss.saturates
        or last_cost < 0.08 * problem.total_weight
    ):
        return None
    stuck, total = problem.data.reduce(
        statistics.stuck_weight, W, sample=256, loss=settings.loss.function
    )
    if not stuck > 0.2 * total:
        return None
    return (
        f"Saturation stopped the learning: about {stuck / total:.0%} of the rows have a saturated "
        f"output, wrong but with no slope, at eta={settings.eta:g}. Lower eta, scale the features, "
        'or use eta="auto".'
    )

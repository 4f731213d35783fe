"""How far to go along a direction. Each trial is a pass over X."""

from __future__ import annotations

import math
from typing import NamedTuple

from adaline_xp._types import Array
from adaline_xp.solvers.newton.objective import Objective, Point, dot

_MOST_TRIALS, _LONGEST = 30, 64


class Step(NamedTuple):
    """A direction to subtract from the weights."""

    direction: Array
    #: The rate at which the objective falls along it, and the decrease that the model predicts.
    slope: float
    predicted: float


class _Trial(NamedTuple):
    length: float
    #: The change of the objective, and its derivative by the length.
    change: float
    slope: float


def _between(low: _Trial, high: _Trial) -> float:
    width = high.length - low.length
    if not (math.isfinite(high.change) and low.slope < high.slope < math.inf):
        return low.length + width / 16
    spread = high.slope - low.slope
    # Where the tangents meet: half way for a parabola. A saturated outlier that turns wrong makes
    # a corner instead, and they meet in it.
    corner = (high.slope - (high.change - low.change) / width) / spread
    share = corner if abs(corner - 0.5) > 0.15 or high.slope < 0 else -low.slope / spread
    return low.length + width * min(max(share, 1e-3), 0.95)


def search(
    objective: Objective, start: Point, step: Step, noise: float, flatness: float
) -> Point | None:
    """A lower point, at which the slope is at most `flatness` times the first (Wolfe's conditions).

    Gives None if there is none that the `noise` of rounding does not hide.
    """
    xp, l1, direction = objective.xp, objective.l1, step.direction
    low, high, length, best = _Trial(0.0, 0.0, -step.slope), None, 1.0, None
    for number in range(_MOST_TRIALS if step.slope > 0 else 0):
        point = objective.at(start.theta - (direction if length == 1 else length * direction))
        change, expected = point.value - start.value, length * step.slope
        if expected <= noise:
            return best or (point if change <= noise and length == 1 else None)
        lower = change <= -1e-4 * expected and (best is None or point.value < best.value)
        best = point if lower else best
        whole_step = lower and l1 is not None and length == 1
        if whole_step and xp.any((point.theta == 0) & (start.theta != 0)):
            break  # Any other length would miss those zeros.
        gradient = point.gradient if l1 is None else point.gradient + l1 * xp.sign(point.theta)
        trial = _Trial(length, change, -dot(xp, gradient, direction))
        if lower and (abs(trial.slope) <= flatness * step.slope or length >= _LONGEST):
            break
        if best and number >= 8:
            break
        low, high = (trial, high) if lower and trial.slope < 0 else (low, trial)
        length = 2.5 * length if high is None else _between(low, high)
    return best

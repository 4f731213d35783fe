"""How far to go along a direction: Wolfe's conditions, in the form that rounding cannot hide.

Where the change of the objective is below its rounding error, the slope alone decides (Hager and
Zhang, 2005).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_SUFFICIENT_DECREASE, _GROWTH = 1e-4, 2.5
#: The most trials in all, and once a lower point is known.
_MOST_TRIALS, _ENOUGH_TRIALS = 30, 8


class Trial[Result](NamedTuple):
    length: float
    #: The change of the objective, and its derivative by the length.
    change: float
    slope: float
    result: Result


def _between(low: Trial[Any], high: Trial[Any], noise: float) -> float:
    width, spread = high.length - low.length, high.slope - low.slope
    if not (math.isfinite(high.change) and 0 < spread < math.inf):
        return low.length + width / 16
    # Where the tangents meet: half way for a parabola. A saturated outlier that turns wrong makes
    # a corner instead, and they meet in it.
    corner = (high.slope - (high.change - low.change) / width) / spread
    cornered = abs(corner - 0.5) > 0.15 + noise / (spread * width) or high.slope < 0
    return low.length + width * min(max(corner if cornered else -low.slope / spread, 1e-3), 0.95)


def search[Result](
    probe: Callable[[float], Trial[Result]],
    slope: float,
    noise: float,
    flatness: float = 0.9,
    longest: float = math.inf,
) -> Trial[Result] | None:
    """A lower point at which the slope is at most `flatness` times the first, or None.

    The objective falls at the rate `slope` at length 0, and is known to within `noise`.
    """
    low: Trial[Any] = Trial(0.0, 0.0, -slope, None)
    high, length, best = None, 1.0, None
    for number in range(_MOST_TRIALS if slope > 0 else 0):
        trial = probe(length)
        if length * slope > noise:
            lower = trial.change <= -_SUFFICIENT_DECREASE * length * slope
        else:
            lower = trial.change <= noise and trial.slope < slope
        lower &= best is None or trial.change <= best.change + noise
        best, falls = trial if lower else best, lower and trial.slope < 0
        if lower and (abs(trial.slope) <= flatness * slope or (falls and length >= longest)):
            break
        if number >= _ENOUGH_TRIALS and (best or length * slope <= noise):
            break
        low, high = (trial, high) if falls else (low, trial)
        length = min(_GROWTH * length, longest) if high is None else _between(low, high, noise)
    return best

"""The trade of steps against examples, and the batch size at which it turns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from adaline_xp._types import Host
from adaline_xp.plot.studies import trade_off
from adaline_xp.studies.learning_curves import Setting, crossing
from adaline_xp.studies.power_law import MOST_STRAY, Interval

#: It is looked for within this ratio of the batch sizes that were tried.
_REACH = 1e3


class CriticalBatchSize(NamedTuple):
    """(S/S₀ − 1)(E/E₀ − 1) = 1, for the steps S and the examples E that reach a target.

    At `batch_size`, E₀/S₀, a run takes twice the fewest steps and twice the fewest examples.
    """

    batch_size: float
    #: NaN if the law does not hold.
    interval: Interval
    #: S₀ and E₀.
    fewest_updates: float
    fewest_examples: float
    #: Whether the points lie within 25% of the curve, and show where it turns.
    holds: bool
    #: The points: each batch size, and the updates of its best setting.
    batch_sizes: Host
    updates: Host

    def __str__(self) -> str:
        if not self.holds:
            return "no critical batch size shows"
        low, high = self.interval
        return f"critical batch size {self.batch_size:,.4g} ({low:,.4g} to {high:,.4g})"

    def plot(self, ax: Any = None) -> Any:
        """Examples against steps, with the fitted curve. Gives the axes."""
        limits = (self.fewest_updates, self.fewest_examples) if self.holds else None
        return trade_off(self.batch_sizes, self.updates, limits, str(self), ax)


def fit(sizes: Host, updates: Sequence[Host], confidence: float) -> CriticalBatchSize:
    """From the updates of each run at each size. With E = B·S, the law is S = S₀·(1 + B_crit/B).

    It is fitted to the mean of log S. A point's variance is that of its runs' mean, or that of all
    points around the curve if that is more, since a grid of steps adds an error of its own.
    """
    logs, count = [np.log(own) for own in updates], len(sizes)
    y = np.array([own.mean() for own in logs])
    noise = np.array([own.var(ddof=1) / len(own) if len(own) > 1 else 0.0 for own in logs])

    def rest(log_critical: float) -> Host:
        return np.asarray(y - np.log1p(math.exp(log_critical) / sizes))

    ends = math.log(sizes.min() / _REACH), math.log(sizes.max() * _REACH)
    found = scipy.optimize.minimize_scalar(lambda at: rest(at).var(), bounds=ends).x
    critical, fewest = math.exp(found), math.exp(rest(found).mean())
    scatter = rest(found).var() * count / (count - 2)
    influence = np.linalg.pinv(np.column_stack([critical / (critical + sizes), np.ones(count)]))[0]
    error = math.sqrt(influence**2 @ np.maximum(noise, scatter))
    width = scipy.special.stdtrit(count - 2, (1 + confidence) / 2) * error
    holds = bool(scatter <= MOST_STRAY**2 and ends[0] < found - width < found + width < ends[1])
    holds &= bool(ends[0] + 1 < found < ends[1] - 1)
    low, high = np.exp([found - width, found + width]).tolist() if holds else [math.nan] * 2
    return CriticalBatchSize(
        critical, (low, high), fewest, fewest * critical, holds, sizes, np.exp(y)
    )


def of_settings(
    settings: Sequence[Setting], y: str, target: float, confidence: float
) -> CriticalBatchSize:
    if "batch_size" not in settings[0].values:
        raise ValueError("A critical batch size needs batch_size in the grid.")
    best: dict[int, Host] = {}
    too_soon = set()
    for setting in settings:
        size = min(int(setting.values["batch_size"] or setting.n_samples), setting.n_samples)
        usage, at_once = zip(*(crossing(own, y, target) for own in setting.curves), strict=True)
        updates = np.array(usage)[:, 0]
        too_soon |= {size} if any(at_once) else set()
        if np.log(updates).mean() < np.log(best.get(size, math.inf)).mean():
            best[size] = updates
    if len(sizes := sorted(best.keys() - too_soon)) < 3:
        raise ValueError(
            f"A critical batch size needs three batch sizes that reach {y}={target:g} between two "
            f"evaluations. {sizes} do, and {sorted(too_soon)} had reached it by their first. "
            "Change the target, or evaluate sooner and for longer."
        )
    return fit(np.array(sizes), [best[size] for size in sizes], confidence)

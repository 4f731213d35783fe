"""What a fit needs to know about its data: finiteness, and each feature's moments."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.blocks import Sums
from adaline_xp.data.dataset import Dataset
from adaline_xp.dispatch import set_up
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block

_QUARTILE_ROWS, _MOST_CANCELLED = 16, 1e4


def require_finite(data: Dataset) -> None:
    """Called only once some result is not finite: a NaN or infinity in X spreads to every one."""
    for count, what in zip(data.reduce(statistics.non_finite), ("NaN", "infinity"), strict=True):
        if count:
            raise ValueError(f"X contains {what}, in {count} of its entries. Drop or impute them.")


def require_in_range(data: Dataset, *sums: Host | float) -> None:
    if not all(np.isfinite(part).all() for part in sums):
        require_finite(data)
        raise ValueError(f"X or y is too large: its squares overflow {data.dtype}. Rescale it.")


def rough_mean(data: Dataset, moments: Callable[..., Sums], size: int) -> Host:
    """A mean of a few rows, for shifting values towards zero before they are squared."""
    total, first, _ = data.reduce(moments, np.zeros(size), sample=256)
    if not total > 0:
        total, first, _ = data.reduce(moments, np.zeros(size))
    return np.asarray(first / total)


class Columns(NamedTuple):
    """Weighted statistics of the features."""

    mean: Host
    variance: Host
    #: Those of a few rows, where they are known.
    median: Host | None = None
    spread: Host | None = None

    def second_moment(self, centred: bool) -> Host:
        return self.variance if centred else self.variance + self.mean**2


def describe(data: Dataset, algorithm: str) -> Columns:
    count = np.zeros(())
    if data.shape.sparse:  # Only a column that has hardly any zeros needs a shift.
        shift = np.zeros(data.shape.n_features)
        columns = _columns(data, shift, *_moments(data, shift, algorithm))
        if (columns.mean**2 <= _MOST_CANCELLED * columns.variance).all():
            return columns
    else:
        count, *quartiles = data.reduce(statistics.quartiles, sample=_QUARTILE_ROWS)
    if not count:
        shift = rough_mean(data, statistics.feature_moments, data.shape.n_features)
        return _columns(data, shift, *_moments(data, shift, algorithm))
    median, spread = (part / count for part in quartiles)
    median = median.astype(data.dtype)
    columns = _columns(data, median, *_moments(data, median, algorithm))
    return columns._replace(median=median, spread=spread)


def _moments(data: Dataset, shift: Host, algorithm: str) -> Sums:
    if shift.dtype == np.float32 and data.shape.platform == "cpu" and algorithm != "fused":
        # A CPU takes half the time in float32, which will do unless the squares leave its range.
        total, first, second = data.reduce(statistics.feature_moments, shift)
        if np.isfinite(second).all() and (second > 1e-25 * np.maximum(total, 1))[first != 0].all():
            return total, first, second
    return set_up.reduce(data, statistics.feature_moments, shift.astype(float), algorithm)


def _columns(data: Dataset, shift: Host, total: Host, first: Host, second: Host) -> Columns:
    require_in_range(data, second)
    return Columns(shift + first / total, np.maximum(second / total - (first / total) ** 2, 0))


def describe_block(data: Dataset, block: Block) -> Columns:
    """`describe`, for dense rows that have been brought to the host."""
    rows = block.X if block.weight is None else block.X[block.weight > 0]
    few = rows[:: max(1, len(rows) // _QUARTILE_ROWS)].astype(float)
    median, spread = statistics.median_and_spread(np, few)
    columns = _columns(data, median, *statistics.feature_moments(np, block, median))
    return columns._replace(median=median, spread=spread)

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


def require_finite(data: Dataset) -> None:
    """Called only once some result is not finite: a NaN or infinity in X spreads to every one."""
    for count, what in zip(data.reduce(statistics.non_finite), ("NaN", "infinity"), strict=True):
        if count:
            raise ValueError(f"X contains {what}, in {count} of its entries. Drop or impute them.")


def require_in_range(data: Dataset, *sums: Host) -> None:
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


def describe(data: Dataset, algorithm: str) -> Columns:
    shift = rough_mean(data, statistics.feature_moments, data.shape.n_features)
    if data.dtype == np.float32 and data.shape.platform == "cpu" and not data.shape.sparse:
        # A CPU takes half the time in float32, which will do unless the squares leave its range.
        rounded = shift.astype(np.float32)
        total, first, second = data.reduce(statistics.feature_moments, rounded)
        if np.isfinite(second).all() and (second > 1e-25 * np.maximum(total, 1))[first != 0].all():
            return _columns(data, rounded, total, first, second)
    return _columns(data, shift, *set_up.reduce(data, statistics.feature_moments, shift, algorithm))


def _columns(data: Dataset, shift: Host, total: Host, first: Host, second: Host) -> Columns:
    require_in_range(data, second)
    return Columns(shift + first / total, np.maximum(second / total - (first / total) ** 2, 0))


def describe_block(data: Dataset, block: Block) -> Columns:
    """`describe`, for rows that have been brought to the host."""
    shift = np.average(block.X.astype(float), 0, block.weight)
    return _columns(data, shift, *statistics.feature_moments(np, block, shift))

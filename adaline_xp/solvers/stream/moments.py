"""The running statistics of a stream's features and targets."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block
from adaline_xp.settings import Settings
from adaline_xp.solvers import feature_statistics
from adaline_xp.solvers.feature_statistics import Columns
from adaline_xp.solvers.problem import Problem, count_observations
from adaline_xp.solvers.stream import window
from adaline_xp.solvers.stream.state import Stream

_FORGOTTEN = 1e-150


class Moments(NamedTuple):
    mean: Host
    variance: Host
    #: E|x − mean|, or E|x| in a model with no intercept.
    deviation: Host

    def variance_for_scaling(self, centre: Host) -> Host:
        """Under a `half_life`, the variance of a column that has gone quiet fades below rounding.

        Away from the `centre` it is then a copy of the bias, and gets none. At the centre it keeps
        the rounding of its size E x²/E|x|, or its ridge would outgrow any that the solver can hold.
        """
        (mean, variance, deviation), eps = self, np.finfo(float).eps
        size = np.divide(variance, deviation, np.zeros_like(variance), where=deviation > 0)
        varies = variance > eps * (mean - centre) ** 2
        return np.asarray(varies * np.maximum(variance, eps * size * size))


def remembered(columns: Columns, settings: Settings) -> Columns:
    """Under a `half_life`, the moments of a column that has gone quiet would underflow."""
    if settings.half_life is None:
        return columns
    mean, variance = columns[:2]
    least = _FORGOTTEN + (np.finfo(float).eps * mean) ** 2
    return columns._replace(
        mean=mean * (mean * mean > _FORGOTTEN), variance=variance * (variance > least)
    )


def _with(
    known: Moments | None, data: Dataset, weight: float, share: float, settings: Settings
) -> tuple[Moments, Columns]:
    """`data` has this sample `weight`, which is that `share` of all."""
    columns = feature_statistics.describe(data, settings.algorithm)
    if known is not None:
        gap = columns.mean - known.mean
        variance = share * columns.variance + (1 - share) * (known.variance + share * gap * gap)
        columns = columns._replace(mean=known.mean + share * gap, variance=variance)
    columns = remembered(columns, settings)
    origin = (columns.mean * settings.fit_intercept).astype(data.dtype)
    (total,) = data.reduce(statistics.absolute_deviations, origin)
    before = 0 if known is None else (1 - share) * known.deviation
    return Moments(columns.mean, columns.variance, before + share * total / weight), columns


def described(
    stream: Stream, rows: Block | None, settings: Settings, large: Problem | None
) -> tuple[Stream, Columns]:
    """The stream with the statistics of its pending rows and of a `large` chunk."""
    moments = means = columns = None
    count = 0.0
    if stream.moments is not None and (stream.anchor is not None or stream.factor is not None):
        moments, means, count = Moments(*stream.moments), stream.target_means, stream.n_observations
        rows = rows and window.select(rows, slice(len(rows.Y) - stream.n_pending, None))
        columns = Columns(moments.mean, moments.variance)
    parts: list[tuple[Dataset, float, Host]] = []
    if rows and rows.weight is not None and (weight := float(rows.weight.sum())) > 0:
        parts.append((window.as_dataset(rows), weight, rows.weight @ rows.Y / weight))
    if large:
        parts.append((large.data, large.total_weight, large.target_means()))
    total = max(0.0, stream.total_weight - sum(weight for _, weight, _ in parts))
    for data, weight, own in parts:
        total = weight if moments is None else total + weight
        moments, columns = _with(moments, data, weight, weight / total, settings)
        means = own if means is None else means + weight / total * (own - means)
        count += count_observations(data.arrays.weight, weight)
    assert moments is not None and columns is not None
    found = stream._replace(moments=np.array(moments), target_means=means, n_observations=count)
    return found, columns

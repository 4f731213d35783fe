"""The coordinates in which `eta="auto"` steps. They change the path, never the objective."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.solvers.feature_statistics import Columns

#: With a wild cell, the squares of the other values must not underflow float32.
_MOST_UNIT = 1e8
#: A centre of so many standard deviations takes three bits from a product.
MILD = 8


class Coordinates(NamedTuple):
    """The solver's features are `scale ⊙ [1, x − centre]`. A scale of 0 holds a weight at zero.

    Its weights, theta, are `(1 + n, m)`, with the bias in row 0.
    """

    centre: Host | None
    scale: Host

    def weights(self, theta: Host) -> Host:
        """The `(m, 1 + n)` weights of X − centre."""
        return np.asarray(theta.T * self.scale)

    def theta(self, W: Host) -> Host:
        return np.asarray(W.T * np.where(self.scale > 0, 1 / self.scale, 0)[:, None], order="C")


def standardised(
    columns: Columns, dtype: np.dtype[Any], fit_intercept: bool, least_mean: float = 0.0
) -> Coordinates:
    """A mean of under `least_mean` standard deviations is left in, so that rows stay sparse.

    The centre is the mean, but no further from the median than the `spread`. So no wild cell can
    move it so far that subtracting it would round the other values away.
    """
    mean, deviation = columns.mean, np.sqrt(columns.variance)
    centre = mean
    if columns.median is not None and columns.spread is not None:
        median, reach = columns.median, columns.spread
        centre = np.minimum(np.maximum(mean, median - reach), median + reach)
        # A median lies this near the mean, though that of a few rows may not.
        centre = np.minimum(np.maximum(centre, mean - deviation), mean + deviation)
    centre = np.where((np.abs(mean) >= least_mean * deviation) & fit_intercept, centre, 0)
    return around(centre.astype(dtype), columns, dtype, fit_intercept)


def around(
    centre: Host, columns: Columns, dtype: np.dtype[Any], fit_intercept: bool
) -> Coordinates:
    """Those in which each feature has a root mean square of 1 about `centre`."""
    mean, variance = columns.mean, columns.variance
    constant = (variance <= (np.finfo(dtype).eps * mean) ** 2) & fit_intercept
    unit = np.sqrt(variance + (mean - centre) ** 2)
    if columns.spread is not None:
        most = np.where(columns.spread > 0, _MOST_UNIT * columns.spread, np.inf)
        unit = np.minimum(unit, np.maximum(most, unit / _MOST_UNIT**2))
    # Below this, a column's weight would overflow. Some embeddings have such dead dimensions.
    moves = ~constant & (unit > 1e4 * float(np.finfo(dtype).tiny)) & (unit * unit > 0)
    scale = np.concatenate([[fit_intercept], np.divide(1, unit, np.zeros_like(unit), where=moves)])
    if not np.isfinite(scale * scale).all():
        raise ValueError("X has a column too small for its variance to fit in float64. Rescale it.")
    return Coordinates(centre if centre.any() else None, scale)


def is_mild(coordinates: Coordinates, columns: Columns, dtype: np.dtype[Any]) -> bool:
    """Whether products with X itself lose only a few bits to its centre, and stay in range."""
    centre, scale = coordinates.centre, coordinates.scale[1:]
    spread = np.divide(1, scale, np.full(len(scale), np.inf), where=scale > 0)
    if columns.spread is not None:  # That of the usual values, if a wild cell inflates the other.
        spread = np.minimum(spread, np.where(columns.spread > 0, 16 * columns.spread, np.inf))
    offset, most = np.abs(0 if centre is None else centre), float(np.finfo(dtype).max) ** 0.2
    in_range = (scale == 0) | ((1 / most < scale) & (scale < most))
    return bool((in_range & (offset <= np.minimum(MILD * spread, most))).all())


def longest(coordinates: Coordinates, columns: Columns) -> float:
    """The largest root mean square of a feature in them. It is 1 unless a cell is wild."""
    centre, scale = coordinates
    offset = columns.mean if centre is None else columns.mean - centre
    return float(np.max(np.hypot(offset, np.sqrt(columns.variance)) * scale[1:], initial=1))


def rounding_ridge(columns: Columns, coordinates: Coordinates) -> Host:
    """What a weight costs by magnifying the float32 rounding errors of its column's usual values.

    Without it, a fit with no penalty would learn those errors where columns cancel.
    """
    size = np.hypot(columns.mean, np.sqrt(columns.variance))
    if columns.median is not None and columns.spread is not None:
        size = np.minimum(size, np.abs(columns.median) + columns.spread)
    return np.asarray((float(np.finfo(np.float32).eps) * np.r_[0, size] * coordinates.scale) ** 2)


def at_most_unit(scale: Host, columns: Columns) -> Host:
    """The scale, lowered where a wild cell would give its column a variance above 1."""
    return np.asarray(np.minimum(scale, np.r_[1, columns.variance] ** -0.5))

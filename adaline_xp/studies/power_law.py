"""Fits y = a·x^(−b) + c to the means of repeats, with intervals from their spread."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from adaline_xp._types import Host

#: The exponents that are tried before the best is refined. At 0 the law is a logarithm.
_EXPONENTS = np.linspace(-3.99, 6.01, 501)
#: How often noise alone may make a true law seem not to hold.
_FALSE_ALARMS = 1e-3
#: With no repeats to measure the noise by: how far, as a share, the points may lie from a law.
_MOST_STRAY = 0.25


class PowerLaw(NamedTuple):
    """y = a·x^(−b) + c. Call it for its values. Without repeats, the intervals are NaN.

    So are those of a law that does not hold, since they would assume that it does.
    """

    a: float
    b: float
    c: float
    a_interval: tuple[float, float]
    b_interval: tuple[float, float]
    c_interval: tuple[float, float]
    #: The means' typical distance from the curve, in standard errors. Far above 1, it is no law.
    misfit: float
    #: Whether the means lie as near the curve as their noise allows. None with no point to spare.
    holds: bool | None

    def __call__(self, x: Any) -> Any:
        return self.a * np.asarray(x, float) ** -self.b + self.c

    def __str__(self) -> str:
        if self.holds is False:
            by = "" if math.isnan(self.misfit) else f" (misfit {self.misfit:.3g})"
            return f"no power law holds{by}"
        low, high = self.b_interval
        interval = "" if math.isnan(low) else f" ({low:.2f} to {high:.2f})"
        return f"exponent {self.b:.2f}{interval}" + (f", towards {self.c:.3g}" if self.c else "")


def _spreads(log_x: Host, Y: Host, repeated: Host) -> Host | None:
    """The deviation of one run, as a power of x. A few repeats' own would make noisy weights."""
    spreads = np.zeros(len(log_x)) if len(Y) < 2 else Y.std(axis=0, ddof=1)
    known = repeated & (spreads > 0)
    if not known.any():
        return None
    line = np.polyfit(log_x[known], np.log(spreads[known]), min(1, known.sum() - 1))
    return np.asarray(np.exp(np.polyval(line, log_x)))


def _least_squares(log_x: Host, y: Host, errors: Host, floor: float | None) -> tuple[float, ...]:
    """For each b, the best a and c are a linear fit."""

    def linear(b: float) -> tuple[float, Host]:
        A = np.column_stack([np.exp(-b * log_x), np.ones(len(y))][: 1 + (floor is None)])
        A, target = A / errors[:, None], (y - (floor or 0)) / errors
        norms = np.linalg.norm(A, axis=0)
        terms = np.linalg.lstsq(A / norms, target)[0] / norms
        return float(np.sum((A @ terms - target) ** 2)), terms

    at = int(np.argmin([linear(b)[0] for b in _EXPONENTS]))
    if at in (0, len(_EXPONENTS) - 1):
        raise ValueError(
            "The means follow no power law with an exponent from -4 to 6. Add values of x or "
            "repeats, or give the floor."
        )
    b = scipy.optimize.minimize_scalar(
        lambda b: linear(b)[0], bounds=_EXPONENTS[[at - 1, at + 1]], options={"xatol": 1e-10}
    ).x
    squares, terms = linear(b)
    return float(terms[0]), float(b), float(terms[1] if floor is None else floor), squares


def fit(x: Host, Y: Host, repeated: Host, floor: float | None, confidence: float) -> PowerLaw:
    """Y is `(repeats, len(x))`. Where `repeated` is false, its column is one run over again.

    The subsets of a repeat are nested, so its errors go together. Each repeat therefore moves the
    fit as a whole, and the intervals are Student's, from those moves.
    """
    n_terms, n_repeats, y = 2 + (floor is None), len(Y), Y.mean(axis=0)
    if len(np.unique(x)) < n_terms:
        raise ValueError(f"A power law needs {n_terms} values of x; there are {len(np.unique(x))}.")
    middle = float(np.log(x).mean())
    log_x = np.log(x) - middle
    spreads = _spreads(log_x, Y, repeated)
    if spreads is None:  # Then errors are taken to be relative.
        errors = np.maximum(np.abs(y - (floor or 0)), 1e-12 * np.abs(y).max() + 1e-100)
    else:
        errors = spreads / np.sqrt(np.where(repeated, n_repeats, 1))
    size, b, c, squares = _least_squares(log_x, y, errors, floor)
    a, widths, misfit = size * math.exp(b * middle), np.full(3, math.nan), math.nan
    spare = len(x) - n_terms
    distance, limit = math.sqrt(squares / max(spare, 1)), _MOST_STRAY
    if spreads is not None:
        term = size * np.exp(-b * log_x)
        # The curve's slopes by log |a|, b and c, and so how each mean moves those three.
        J = np.column_stack([term, -term * np.log(x), np.ones(len(x))][:n_terms]) / errors[:, None]
        norms = np.linalg.norm(J, axis=0)
        influence = np.linalg.pinv(J / norms) / norms[:, None] / errors
        variance = np.var(Y @ influence.T, axis=0, ddof=1) / n_repeats
        variance += np.sum((influence * errors)[:, ~repeated] ** 2, axis=1)
        t = scipy.special.stdtrit(n_repeats - 1, (1 + confidence) / 2)
        widths = np.append(t * np.sqrt(variance), 0.0)[:3]
        # The F test for lack of fit.
        freedom = (n_repeats - 1) * np.count_nonzero(repeated)
        limit = math.sqrt(scipy.special.fdtri(spare, freedom, 1 - _FALSE_ALARMS))
        misfit = distance if spare else math.nan
    holds = distance <= limit if spare else None
    ends = np.outer(widths, [-1, 1]) * (math.nan if holds is False else 1)
    with np.errstate(over="ignore"):
        intervals = np.sort([a * np.exp(ends[0]), b + ends[1], c + ends[2]]).tolist()
    return PowerLaw(a, b, c, *((low, high) for low, high in intervals), misfit, holds)  # type: ignore[arg-type, call-arg]

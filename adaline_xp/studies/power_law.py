"""Fits y = Σ aᵢ·xᵢ^(−bᵢ) + c to the means of repeats, with intervals from their spread."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special

from adaline_xp._types import Host

type Interval = tuple[float, float]
#: The range of an exponent, which avoids 0, where the law is a logarithm. And for a law in one
#: variable and in two, how many are tried before the best is refined.
_EXPONENTS, _TRIED = (-3.99, 6.01), (501, 51)
#: How often noise alone may make a true law seem not to hold.
_FALSE_ALARMS = 1e-3
#: With no repeats to measure the noise by: how far, as a share, the points may lie from a law.
MOST_STRAY = 0.25


class PowerLaw(NamedTuple):
    """y = a·x^(−b) + c. Call it for its values. Without repeats, the intervals are NaN.

    So are those of a law that does not hold, since they would assume that it does.
    """

    a: float
    b: float
    c: float
    a_interval: Interval
    b_interval: Interval
    c_interval: Interval
    #: The means' typical distance from the curve, in standard errors. Far above 1, it is no law.
    misfit: float
    #: Whether the means lie as near the curve as their noise allows. None with no point to spare.
    holds: bool | None

    def __call__(self, x: Any) -> Any:
        return self.a * np.asarray(x, float) ** -self.b + self.c

    def __str__(self) -> str:
        return _described(self, f"exponent {_exponent(self.b, self.b_interval)}")


def _exponent(b: float, interval: Interval) -> str:
    return f"{b:.2f}" + ("" if math.isnan(interval[0]) else " ({:.2f} to {:.2f})".format(*interval))


def _described(law: PowerLaw | JointPowerLaw, exponents: str) -> str:
    if law.holds is False:
        return "no power law holds" + (
            "" if math.isnan(law.misfit) else f" (misfit {law.misfit:.3g})"
        )
    return exponents + (f", towards {law.c:.3g}" if law.c else "")


class _Section(PowerLaw):
    """A law in two variables, with one of them fixed. It has no name of its own."""

    def __str__(self) -> str:
        return ""


class JointPowerLaw(NamedTuple):
    """y = Σ aᵢ·xᵢ^(−bᵢ) + c, for the columns `x`. The other fields are as in `PowerLaw`."""

    x: tuple[str, ...]
    a: tuple[float, ...]
    b: tuple[float, ...]
    c: float
    a_interval: tuple[Interval, ...]
    b_interval: tuple[Interval, ...]
    c_interval: Interval
    misfit: float
    holds: bool | None

    def __call__(self, *x: Any) -> Any:
        terms = zip(self.a, x, self.b, strict=True)
        return sum(a * np.asarray(own, float) ** -b for a, own, b in terms) + self.c

    def __str__(self) -> str:
        exponents = zip(self.b, self.b_interval, self.x, strict=True)
        return _described(
            self, "exponents " + " and ".join(f"{_exponent(b, i)} in {x}" for b, i, x in exponents)
        )

    def alone(self, i: int = 0) -> PowerLaw:
        """One variable's term, with c."""
        intervals = self.a_interval[i], self.b_interval[i], self.c_interval
        return PowerLaw(self.a[i], self.b[i], self.c, *intervals, self.misfit, self.holds)

    def at(self, name: str, value: float) -> PowerLaw:
        """The law in the other of two variables."""
        fixed = self.x.index(name)
        return _Section(*self.alone(1 - fixed)._replace(c=float(self.alone(fixed)(value))))


def _spreads(log_x: Host, Y: Host, repeated: Host) -> Host | None:
    """The deviation of one run, as a power of x. A few repeats' own would make noisy weights."""
    spreads = np.zeros(len(log_x)) if len(Y) < 2 else Y.std(axis=0, ddof=1)
    known = repeated & (spreads > 0)
    if not known.any():
        return None
    A, logs = log_x - log_x[known].mean(axis=0), np.log(spreads[known])
    return np.asarray(np.exp(logs.mean() + A @ np.linalg.lstsq(A[known], logs - logs.mean())[0]))


def _least_squares(log_x: Host, y: Host, errors: Host, with_floor: bool) -> tuple[Host, Host, Host]:
    """The exponents, each a and any c, and the residuals. For given exponents, it is linear."""

    def linear(b: Host) -> tuple[Host, Host]:
        A = np.exp(-b[..., None, :] * log_x)
        A = np.concatenate([A, np.ones_like(A[..., : int(with_floor)])], axis=-1) / errors[:, None]
        norms = np.linalg.norm(A, axis=-2, keepdims=True)
        terms = np.linalg.pinv(A / norms) @ (y / errors) / norms[..., 0, :]
        return terms, np.matvec(A, terms) - y / errors

    k = log_x.shape[1]
    tried = np.array(list(itertools.product(np.linspace(*_EXPONENTS, _TRIED[k - 1]), repeat=k)))
    b = tried[np.argmin(np.sum(linear(tried)[1] ** 2, axis=1))]
    if np.isin(b, _EXPONENTS).any():
        raise ValueError(
            "The means follow no power law with an exponent from -4 to 6. Add values of x or "
            "repeats, or give the floor."
        )
    exact = {"xtol": 1e-12, "ftol": 1e-14, "gtol": None}
    b = scipy.optimize.least_squares(lambda b: linear(b)[1], b, bounds=_EXPONENTS, **exact).x
    return b, *linear(b)


def fit(
    x: Mapping[str, Sequence[float]],
    Y: Host,
    repeated: Host,
    floor: float | None,
    confidence: float,
) -> JointPowerLaw:
    """Y is `(repeats, points)`. Where `repeated` is false, its column is one run over again.

    The subsets of a repeat are nested, so its errors go together. Each repeat therefore moves the
    fit as a whole, and the intervals are Student's, from those moves.
    """
    logs, k, n_repeats, y = np.log(np.array([*x.values()], float)).T, len(x), len(Y), Y.mean(axis=0)
    n_terms, least = 2 * k + (floor is None), 2 + (floor is None or k > 1)
    for count in map(len, map(np.unique, logs.T)):
        if count < least:
            raise ValueError(f"A power law needs {least} values of x; there are {count}.")
    if (spare := len(y) - n_terms) < 0:
        raise ValueError(f"This law needs {n_terms} settings; there are {len(y)}.")
    log_x = logs - logs.mean(axis=0)
    spreads = _spreads(log_x, Y, repeated)
    if spreads is None:  # Then errors are taken to be relative.
        errors = np.maximum(np.abs(y - (floor or 0)), 1e-12 * np.abs(y).max() + 1e-100)
    else:
        errors = spreads / np.sqrt(np.where(repeated, n_repeats, 1))
    b, terms, residuals = _least_squares(log_x, y - (floor or 0), errors, floor is None)
    a, c = terms[:k] * np.exp(b * logs.mean(axis=0)), float(terms[-1]) if floor is None else floor
    widths, misfit = np.full(2 * k + 1, math.nan), math.nan
    distance, limit = math.sqrt(residuals @ residuals / max(spare, 1)), MOST_STRAY
    if spreads is not None:
        parts = terms[:k] * np.exp(-b * log_x)
        # The curve's slopes by log |a|, b and c, and so how each mean moves those.
        J = np.column_stack([parts, -parts * logs, np.ones(len(y))])[:, :n_terms] / errors[:, None]
        norms = np.linalg.norm(J, axis=0)
        influence = np.linalg.pinv(J / norms) / norms[:, None] / errors
        variance = np.var(Y @ influence.T, axis=0, ddof=1) / n_repeats
        variance += np.sum((influence * errors)[:, ~repeated] ** 2, axis=1)
        t = scipy.special.stdtrit(n_repeats - 1, (1 + confidence) / 2)
        widths = np.append(t * np.sqrt(variance), 0.0)[: 2 * k + 1]
        # The F test for lack of fit.
        freedom = (n_repeats - 1) * np.count_nonzero(repeated)
        limit = math.sqrt(scipy.special.fdtri(spare, freedom, 1 - _FALSE_ALARMS))
        misfit = distance if spare else math.nan
    holds = distance <= limit if spare else None
    ends = np.outer(widths, [-1, 1]) * (math.nan if holds is False else 1)
    with np.errstate(over="ignore"):
        found = np.vstack([a[:, None] * np.exp(ends[:k]), np.r_[b, c][:, None] + ends[k:]])
    intervals = tuple((low, high) for low, high in np.sort(found).tolist())
    values = tuple(a.tolist()), tuple(b.tolist()), c
    return JointPowerLaw(
        tuple(x), *values, intervals[:k], intervals[k:-1], intervals[-1], misfit, holds
    )

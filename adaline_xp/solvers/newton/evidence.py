"""Chooses the strength of the default penalty: the one under which the data are most probable.

The penalty is a normal prior on the weights, and the loss is taken to be quadratic around the
present ones. At its maximum, this evidence meets MacKay's (1992) condition λ‖w‖² = γ, where
γ = Σ h/(h + λ) counts the directions that the data determine.
"""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Array, Namespace
from adaline_xp.data.libraries import to_host
from adaline_xp.solvers.newton.kronecker import Diagonal
from adaline_xp.solvers.newton.objective import dot

#: The strengths that are tried, and the curvatures that are told apart, are powers of this.
_BASE = 2**0.5
_LOWEST, _HIGHEST = -100, 20
_GRID = _BASE ** np.arange(_LOWEST, _HIGHEST + 1.0)
_INVERSES = 1 / (_GRID + _GRID[:, None])
_LOGS = np.log1p(_GRID / _GRID[:, None])
#: Found by held-out log loss, on real and synthetic data. From 0.3 to 0.5 matters little.
_DISCOUNT = 0.4


def first_strength(
    diagonal: Diagonal, theta: Array, G: Array, n_observations: float, eps: float
) -> float:
    """The highest evidence over all strengths. G is the mean loss's gradient, and `eps` the data's.

    A search over all of them finds a signal that only large weights can reach, such as the
    difference of two columns that are nearly equal. It needs the true spectrum. Without that, this
    is the strength under which a score has a prior variance of 1.
    """
    h, basis = diagonal.spectrum, diagonal.basis
    if basis is None or not basis.spans_rows:
        variances = diagonal.xp.sum(h, axis=0)
        variances = variances if basis is None else variances + basis.n_outside * diagonal.outside
        return _clipped(float(diagonal.xp.mean(variances / diagonal.totals)) / n_observations)
    weights, gradient = diagonal.along_directions(theta, G)
    # Where columns cancel, as one-hot ones do, both the curvature and the pull are only rounding.
    real = h > (8 * max(eps, float(diagonal.xp.finfo(h.dtype).eps))) ** 2 * diagonal.totals
    h, pull = (to_host(part)[to_host(real)] for part in (h, h * weights - gradient))
    levels = np.log2(np.maximum(h, _GRID[0])) * 2 + (0.5 - _LOWEST)
    levels = np.minimum(levels.astype(np.intp), len(_GRID) - 1)
    counts, pulls = (np.bincount(levels, part, len(_GRID)) for part in (None, pull * pull))
    counts[0] = pulls[0] = 0  # These are off the grid.
    evidence = n_observations * (_INVERSES @ pulls) - _LOGS @ counts
    return float(_GRID[len(_GRID) - 1 - evidence[::-1].argmax()])


def discounted(determined: float, cost: float, null_cost: float) -> float:
    """γ, less a share that grows with the cost that the model explains.

    Where classes nearly separate, the posterior leans towards larger weights than its mode, which
    the quadratic does not see. It would choose a penalty about twice as strong as predicts best.
    """
    return determined * (1 - _DISCOUNT * max(0.0, 1 - cost / (null_cost + 1e-300)))


def next_strength(
    xp: Namespace, strength: float, determined: float, theta: Array, n_observations: float
) -> float:
    """MacKay's update, λ ← γ/‖w‖². It closes only half the distance, so this goes further."""
    size = strength * n_observations * dot(xp, theta[1:, :], theta[1:, :])
    ratio = determined / size if size > 0 and determined > 0 else 1.0
    return _clipped(strength * min(max(min(ratio, 10) ** 1.4, 0.1), 10))


def _clipped(strength: float) -> float:
    return float(min(max(strength, _GRID[0]), _GRID[-1]))

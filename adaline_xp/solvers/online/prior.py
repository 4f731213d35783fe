"""The running size of each feature, and the penalties that a stream trains under."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.rule import statistics
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.rule.update import l1_subgradient, penalty
from adaline_xp.settings import Settings
from adaline_xp.solvers import conditioning, feature_sizes, feature_statistics
from adaline_xp.solvers.feature_statistics import Columns
from adaline_xp.solvers.newton import evidence
from adaline_xp.solvers.online import curvature
from adaline_xp.solvers.online.state import Stream

#: The precision of a bias, in nats. It keeps a class that is yet to come from becoming impossible.
_BIAS = 0.03
#: The precision of a scaled weight where the data choose none. It fades as the rows add up, but
#: until then it keeps classes that happen to separate from leaving no curvature to remember.
_WEAK, _WEAK_LEAST_SQUARES = 0.03, 1e-12
#: The least prior variance of a score. Early rows may show no signal that later ones do.
_LEAST_VARIANCE = 0.25
_FORGOTTEN = 1e-150


class Moments(NamedTuple):
    mean: Host
    variance: Host
    #: E|x − mean|, or E|x| in a model with no intercept.
    deviation: Host
    #: As in the default penalty of `fit`.
    size: Host


def remembered(columns: Columns, settings: Settings) -> Columns:
    """Under a `half_life`, the moments of a column that has gone quiet would underflow."""
    if settings.half_life is None:
        return columns
    mean, variance = columns
    least = _FORGOTTEN + (np.finfo(float).eps * mean) ** 2
    return Columns(mean * (mean * mean > _FORGOTTEN), variance * (variance > least))


def with_moments_of(
    known: Moments | None, data: Dataset, weight: float, total_weight: float, settings: Settings
) -> Moments:
    """The moments of all rows, of whose `total_weight` `data` has `weight`."""
    share = min(weight / total_weight, 1.0)
    mean, variance = feature_statistics.describe(data, settings.algorithm)
    if known is not None:
        gap = mean - known.mean
        mean = known.mean + share * gap
        variance = share * variance + (1 - share) * (known.variance + share * gap * gap)
    origin = (mean * settings.fit_intercept).astype(data.dtype)
    (total,) = data.reduce(statistics.absolute_deviations, origin)
    before = 0 if known is None else (1 - share) * known.deviation
    deviation, columns = (
        before + share * total / weight,
        remembered(Columns(mean, variance), settings),
    )
    sizes = feature_sizes.measure(data, _second_moments(columns, settings), deviation)
    return Moments(*columns, deviation, sizes.values)


class Penalty(NamedTuple):
    """½ Σ l2·W² + Σ l1·|W| + ½ Σ precision·(W − mean)², with strengths for each column."""

    l2: Host
    l1: Host | None
    precision: Host
    mean: Host | float
    #: The columns whose weights may move.
    moves: Host

    def value_and_grad(self, W: Host) -> tuple[float, Host]:
        """The gradient leaves out L1, which has none at zero."""
        offset = W - self.mean
        pull = self.precision * offset
        value = np.vdot(pull, offset) / 2
        if self.l1 is not None or self.l2.any():
            value += np.sum(penalty(np, W, self.l2, 0.0 if self.l1 is None else self.l1))
            pull += self.l2 * W
        return float(value), pull

    def steepest(self, W: Host, gradient: Host) -> Host:
        """The shortest subgradient, from the gradient of all but L1."""
        if self.l1 is not None:
            gradient = l1_subgradient(np, W, gradient, self.l1)
        return np.asarray(gradient * self.moves)


def coordinates(
    moments: Moments, dtype: np.dtype[np.floating], settings: Settings, sparse: bool
) -> tuple[Host, Host]:
    """The centre to take off X, and the columns whose weights may move."""
    columns = Columns(moments.mean, moments.variance)
    centre, scale = conditioning.standardise(columns, dtype, settings.fit_intercept, float(sparse))
    return np.zeros(len(moments.mean)) if centre is None else centre.astype(float), scale > 0


def _second_moments(moments: Moments | Columns, settings: Settings) -> Host:
    return moments.variance + (0 if settings.fit_intercept else moments.mean**2)


def _nat(stream: Stream, settings: Settings) -> float:
    """The cost that stands for a nat. Weights count as repeats, unless they are small."""
    return (settings.loss.dispersion or 1.0) * min(1.0, stream.total_weight / stream.n_rows)


def _strongest(stream: Stream, moments: Moments, settings: Settings) -> float:
    """The strength at which the prior leaves a score just enough room."""
    sizes = moments.size
    length = np.sum(np.where(sizes > 0, _second_moments(moments, settings) / sizes / sizes, 0.0))
    nat = _nat(stream, settings)
    return float(nat * max(length, 1.0) / _LEAST_VARIANCE)


def revised(stream: Stream, moments: Moments, moves: Host, settings: Settings) -> float:
    """The strength after one of MacKay's updates."""
    most = _strongest(stream, moments, settings)
    strength = min(stream.strength, most)
    if not strength or stream.inverse is None:
        return strength
    sizes = np.where(moves, np.concatenate([[0], moments.size]), 0.0)
    left = strength * sizes**2 * curvature.diagonal(stream.inverse)
    determined = np.sum(np.where(left > 0, np.maximum(1 - left, 0), 0)) * len(stream.W) / len(left)
    nat = _nat(stream, settings)
    found = evidence.next_strength(np, 1.0, nat * determined, (stream.W * sizes).T, strength)
    # A diagonal counts features that say the same as if each determined a direction of its own.
    return min(strength * found, strength if stream.form == "diagonal" else most)


def searched(stream: Stream, moments: Moments, moves: Host, settings: Settings) -> float | None:
    """A far weaker strength, if the summarised rows give it the highest evidence.

    `revised` climbs only the nearest peak, and misses a signal that needs large weights.
    """
    whole, (used,) = stream.hessian, np.nonzero(moves[1:])
    if whole is None or whole.ndim == 2 or stream.linear is None or not stream.strength * len(used):
        return None
    sizes = moments.size[used]
    H, pull = whole[:, 1 + used][:, :, 1 + used], stream.linear[:, 1 + used]
    if moves[0]:  # The bias is free to make up for any slope.
        first = whole[:, 0]
        means = first[:, 1 + used] / (first[:, :1] + 1e-300)
        H = H - means[:, :, None] * first[:, None, 1 + used]
        pull = pull - means * stream.linear[:, :1]
    H = H * (stream.decay / sizes / sizes[:, None])
    basis = np.linalg.eigh(H.mean(axis=0))[1]
    h, pull = np.sum(basis * (H @ basis), axis=1), (pull * (stream.decay / sizes)) @ basis
    h, real = np.maximum(h, 0), h > 1e-13 * h.max()
    nat = _nat(stream, settings)
    strengths = stream.strength * 4.0 ** -np.arange(20)
    found = [np.sum((pull * pull / (nat * (h + s)) - np.log1p(h / s)) * real) for s in strengths]
    best = int(np.argmax(found))
    return float(strengths[best]) if best > 1 else None


def penalty_of(stream: Stream, moments: Moments, moves: Host, settings: Settings) -> Penalty:
    slopes, nat = np.arange(len(moves)) > 0, _nat(stream, settings)
    # With a diagonal, rows that were fitted exactly would be remembered badly.
    exact = settings.loss is LEAST_SQUARES and stream.form != "diagonal"
    # E|x| is the size that a wild cell inflates least.
    precision = nat * (_WEAK_LEAST_SQUARES if exact else _WEAK) * moments.deviation**2
    if stream.inherited is not None:
        kept = stream.inherited_weight / (stream.inherited_weight + stream.total_weight)
        precision = precision + nat * (kept * moments.size) ** 2
    elif settings.chooses_strength:
        precision = stream.strength * moments.size**2
    bias = nat * _BIAS if settings.loss.dispersion else 0.0
    return Penalty(
        l2=settings.l2 * stream.total_weight * slopes,
        l1=settings.l1 * stream.total_weight * slopes if settings.l1 else None,
        precision=np.where(moves, np.concatenate([[bias], precision]), 0.0),
        mean=0.0 if stream.inherited is None else stream.inherited,
        moves=moves,
    )

"""Where a fit starts: what the last call left, the user's weights, or the cold start."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from adaline_xp._types import Host
from adaline_xp.rule.gradient import uncentred
from adaline_xp.settings import Settings, random_weights


class Carry(NamedTuple):
    """What a call hands on to the next, besides the weights."""

    #: The updates made so far.
    t: int = 0
    velocity: Host | None = None
    #: The key and position of the Mersenne Twister that shuffles.
    shuffle_key: Host | None = None
    shuffle_position: int = 0
    #: The sample weight of the rows that the weights were trained on. 0 if it was not recorded.
    total_weight: float = 0.0
    #: The first epoch's cost for a unit of sample weight, against which divergence is judged.
    first_cost: float | None = None
    #: The fields of the `Stream` that `partial_fit` keeps under `eta="auto"`.
    stream: dict[str, Any] | None = None


class Start(NamedTuple):
    coef: Host | None = None  # (m, n)
    intercept: Host | None = None  # (m,)
    carry: Carry = Carry()


def cold_start(
    settings: Settings, start: Start, shape: tuple[int, int], shuffles: bool, needed: bool
) -> tuple[Host, Any]:
    """The weights of a fit from nothing, if `needed`, and its generator, if it shuffles."""
    at_random = settings.eta is not None or not settings.activation.starts_at_zero
    resumes = shuffles and start.carry.shuffle_key is not None
    W, generator = np.zeros(shape), None
    if (at_random and needed) or (shuffles and not resumes):
        generator = check_random_state(settings.random_state)
        drawn = random_weights(generator, shape)
        W = drawn if at_random else W
    if resumes:
        generator = np.random.RandomState(np.random.MT19937(0))
        generator.set_state(("MT19937", start.carry.shuffle_key, start.carry.shuffle_position))  # type: ignore[arg-type]
    return W, generator if shuffles else None


def given_weights(cold: Host, start: Start, centre: Host | None) -> Host:
    """The weights of X − centre to begin with: those of `start`, or else the cold ones."""
    if start.coef is None and start.intercept is None:
        return cold
    W = cold.copy()
    W[:, 0] = 0 if start.intercept is None else start.intercept
    if start.coef is not None:
        W[:, 1:] = start.coef
    return W if centre is None else np.asarray(uncentred(np, W, -centre))


def raw_weights(W: Host, centre: Host | None, dtype: np.dtype[Any]) -> Host:
    """The weights of X, from those of X − centre."""
    raw = W.astype(dtype)
    if centre is not None:  # With the rounded slopes, which are the ones that predict.
        raw[:, 0] = W[:, 0] - raw[:, 1:].astype(float) @ centre.astype(float)
    return raw

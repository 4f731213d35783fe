"""Importance sampling without replacement, and with no random state.

Rows lie along the last axis. Any axis before it holds separate samples.
"""

from collections.abc import Sequence

from adaline_xp._types import Array, Namespace

_GOLDEN = 0.6180339887498949


def inclusion(xp: Namespace, importance: Array, rate: Array) -> Array:
    """Each row's chance: in proportion to its importance, but at most 1."""
    return xp.minimum(xp.astype(importance, xp.float64, copy=False) * rate, 1.0)


def rate_for(xp: Namespace, blocks: Sequence[Array], size: int) -> Array:
    """The rate at which about `size` rows are drawn, from the importance of each block of rows."""
    total = sum(xp.sum(block, axis=-1, keepdims=True, dtype=xp.float64) for block in blocks)
    rate = size / (total + 1e-300)
    for _ in range(2):  # What the certain rows cannot use goes to the others.
        total = sum(xp.sum(inclusion(xp, block, rate), axis=-1, keepdims=True) for block in blocks)
        rate = rate * (size / (total + 1e-300))
    return rate


def is_drawn(xp: Namespace, chance: Array, first_row: int = 0) -> Array:
    """Multiples of the golden ratio stand in for dice."""
    numbers = first_row + 1, first_row + 1 + chance.shape[-1]
    turns = _GOLDEN * xp.arange(*numbers, dtype=xp.float64, device=chance.device)
    return turns - xp.floor(turns) < chance

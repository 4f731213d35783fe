"""Importance sampling without replacement, and with no random state."""

from adaline_xp._types import Array, Namespace

_GOLDEN = 0.6180339887498949


def inclusion(xp: Namespace, importance: Array, size: int) -> Array:
    """Each row's chance, in proportion to its importance but at most 1, for about `size` rows."""
    chance = xp.astype(importance, xp.float64)
    for _ in range(3):  # What the certain rows cannot use goes to the others.
        chance = xp.minimum(chance * (size / (xp.sum(chance) + 1e-300)), 1.0)
    return chance


def drawn(xp: Namespace, chance: Array) -> Array:
    """The positions of the rows that are kept. Multiples of the golden ratio stand in for dice."""
    turns = _GOLDEN * xp.arange(1, chance.shape[0] + 1, dtype=xp.float64, device=chance.device)
    return xp.nonzero(turns - xp.floor(turns) < chance)[0]

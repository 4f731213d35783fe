"""The preconditioners, and the choice of the best that a fit can afford."""

from __future__ import annotations

import functools

from adaline_xp.solvers.cost import Size
from adaline_xp.solvers.preconditioners import blocks, kronecker, whole
from adaline_xp.solvers.preconditioners.protocol import Recipe

#: A better one is not worth this many times the cost of one that sees every direction, unless it
#: leaves as large a part of the budget over.
_MOST_RATIO = 2.5


@functools.lru_cache(256)
def recipes(size: Size) -> tuple[Recipe, ...]:
    """Those that fit in memory, from the roughest to the best."""
    return (*kronecker.recipes(size), *blocks.recipes(size), *whole.recipes(size))


def best(size: Size, flop_budget: float) -> Recipe:
    diagonal, *others = recipes(size)
    *worse, found = [diagonal, *(recipe for recipe in others if recipe.cost <= flop_budget)]
    if found.name == "whole" and worse[-1].name == "blocks":
        expensive = found.cost > max(_MOST_RATIO * worse[-1].cost, flop_budget / _MOST_RATIO)
        return worse[-1] if expensive else found
    return found

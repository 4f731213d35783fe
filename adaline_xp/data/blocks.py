"""Cuts rows into blocks, and puts the blocks' results together in a fixed order."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from adaline_xp._types import Array

#: Arrays that add up from block to block.
type Sums = tuple[Array, ...]


def combined(parts: Iterable[Sums]) -> Sums:
    return functools.reduce(lambda a, b: tuple(map(operator.add, a, b)), parts)


def spans(start: int, stop: int, size: int) -> list[slice]:
    return [slice(at, min(at + size, stop)) for at in range(start, stop, size)]


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit

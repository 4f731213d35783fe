"""Checks of single parameters, with errors that name them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any


def scalar(value: Any) -> Any:
    """Python's own number for a scalar or a 0-d array of any library. Anything else is kept."""
    if hasattr(value, "as_py"):  # Arrow's.
        return value.as_py()
    if getattr(value, "ndim", None) == 0:
        for kind in (bool, int, float):
            if kind.__name__ in str(value.dtype):
                # The Array API has no `item`, but PyTorch warns of `float` on a parameter.
                return kind(value.item() if hasattr(value, "item") else value)
    return value


def choice(name: str, value: Any, options: Collection[str | None], also: str = "") -> Any:
    if not (isinstance(value, str | None) and value in options):
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}{also}; got {value!r}.")
    return value


def number(name: str, value: Any, wanted: str, holds: Callable[[float], bool]) -> float:
    plain = scalar(value)
    real = isinstance(plain, Real) and not isinstance(plain, bool)
    if not (real and math.isfinite(plain) and holds(float(plain))):
        raise ValueError(f"{name} must be {wanted}; got {value!r}.")
    return float(plain)


def count(name: str, value: Any, also: str = "") -> int:
    wanted = f"a whole number of at least 1{also}"
    whole = isinstance(scalar(value), Integral)
    return int(number(name, value, wanted, lambda x: whole and x >= 1))


def flag(name: str, value: Any) -> bool:
    plain = scalar(value)
    if not (isinstance(plain, Integral) and plain in (0, 1)):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(plain)

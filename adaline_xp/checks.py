"""Checks of single parameters, with errors that name them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def choice(name: str, value: Any, options: Collection[str | None], also: str = "") -> Any:
    if not (isinstance(value, str | None) and value in options):
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}{also}; got {value!r}.")
    return value


def number(name: str, value: Any, wanted: str, holds: Callable[[float], bool]) -> float:
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not (real and math.isfinite(value) and holds(float(value))):
        raise ValueError(f"{name} must be {wanted}; got {value!r}.")
    return float(value)


def count(name: str, value: Any, also: str = "") -> int:
    wanted = f"a whole number of at least 1{also}"
    return int(number(name, value, wanted, lambda x: isinstance(value, Integral) and x >= 1))


def flag(name: str, value: Any) -> bool:
    if not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)

"""Applies a function to a Dask array chunk by chunk, or to any other array whole."""

from collections.abc import Callable
from typing import Any, TypeVar

from adaline_xp._types import Array
from adaline_xp.data.libraries import library_of
from adaline_xp.data.placement import load

Result = TypeVar("Result")


def summaries(function: Callable[..., Result], *arrays: Array | None) -> list[Result]:
    """The small result of `function` on each chunk."""
    if library_of(arrays[0]) == "dask":
        return list(load("dask").summaries(function, *arrays))
    return [function(*arrays)]


def mapped(function: Callable[..., Array], dtype: Any, *arrays: Array | None) -> Array:
    """An array shaped like the first, made by `function` from each chunk."""
    if library_of(arrays[0]) == "dask":
        return load("dask").mapped(function, dtype, *arrays)
    return function(*arrays)


def by_rows(function: Callable[[Array], Array], X: Array) -> Array:
    """`function` of a matrix, where each row of the result comes from one row of X."""
    return load("dask").by_rows(function, X) if library_of(X) == "dask" else function(X)

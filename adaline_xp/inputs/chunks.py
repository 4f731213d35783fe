"""Applies a function to a Dask array chunk by chunk, or to any other array whole."""

from collections.abc import Callable
from typing import Any

from adaline_xp._types import Array, MaybeNone
from adaline_xp.data.libraries import library_of
from adaline_xp.data.placement import load


def is_lazy(value: Any) -> bool:
    """Whether it is a Dask array, frame or series."""
    return library_of(value) == "dask" or hasattr(value, "to_dask_array")


def checked(check: Callable[..., Array], lazy: Any, *arguments: Any) -> Array:
    """A Dask array whose chunks have passed `check`. Their types do so now, and the rest later."""
    from adaline_xp.data import dask_graphs

    def function(chunk: Any) -> Array:
        return check(chunk, *arguments)

    if library_of(lazy) == "dask":
        return dask_graphs.checked(function, lazy, function(lazy._meta))
    return dask_graphs.from_frame(function, lazy, function(lazy._meta))


def together(**arrays: Array | None) -> list[Array | MaybeNone]:
    """Arrays with an entry for each row of the first, such that Dask's keep to the same rows."""
    given = {name: array for name, array in arrays.items() if array is not None and array.ndim}
    if "dask" in map(library_of, given.values()):
        from adaline_xp.data import dask_graphs

        arrays |= dask_graphs.together(given)
    return list(arrays.values())


def summaries[Result](function: Callable[..., Result], *arrays: Array | None) -> list[Result]:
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

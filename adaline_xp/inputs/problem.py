"""Checks that X, y and the weights belong together, and places them on a backend."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.host import memory_limit
from adaline_xp.data.libraries import library_of, to_host
from adaline_xp.data.placement import load, place
from adaline_xp.inputs import chunks, weights
from adaline_xp.inputs.arrays import as_dtype, beside, numeric, require_finite
from adaline_xp.rule.delta_rule import weighted
from adaline_xp.rule.gradient import Coding, column_sums
from adaline_xp.solvers import drawing, huber_epsilon
from adaline_xp.solvers.problem import Problem

#: One float64 copy of so many takes 16 GiB.
_MOST_WEIGHTS = 1 << 31
#: Every solver holds the start, the weights, a gradient and the result.
_FEWEST_COPIES = 4


def as_targets(y: Any) -> Array:
    y = numeric(y, "y")
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y must have shape (rows,) or (rows, targets); got {tuple(y.shape)}.")
    return y


def matched(X: Array, y: Array, sample_weight: Any) -> Arrays:
    """The three with equal lengths and, if X is a Dask array, equal chunks."""
    weight = None
    if sample_weight is not None:
        weight = numeric(sample_weight, "sample_weight")
        if weight.ndim > 1:
            raise ValueError(f"sample_weight must be 1D; got shape {tuple(weight.shape)}.")
    X, y, weight = chunks.together(X=X, y=y, sample_weight=weight)
    if weight is not None and weight.ndim == 0:
        weight = np.full(X.shape[0], float(weight))
    for name, array in (("y", y), ("sample_weight", weight)):
        if array is not None and array.shape[0] != X.shape[0]:
            raise ValueError(
                f"X and {name} have inconsistent numbers of samples: {X.shape[0]} and "
                f"{array.shape[0]}."
            )
    data = Arrays(X, y, weight)
    if library_of(X) == "dask":
        return Arrays(*load("dask").chunked_alike(data))
    return data.map(lambda array: to_host(array) if library_of(array) == "dask" else array)


def _ranges(Y: Array) -> Host:
    xp = array_namespace(Y)
    return np.array([to_host(xp.min(Y, axis=0)), to_host(xp.max(Y, axis=0))], float)


def mean_swamps_spread(Y: Array) -> bool:
    """Whether some target lies so far from zero that float32 would blur its variation."""
    ends = np.concatenate(chunks.summaries(_ranges, as_dtype(Y, np.float64)))
    with np.errstate(invalid="ignore"):
        spread = np.ptp(ends, axis=0)  # A single row has none to go by.
        return bool((np.abs(ends).min(axis=0) > 16 * np.where(spread > 0, spread, 256)).any())


def require_at_least(least: float, Y: Array, why: str) -> None:
    if (found := min(ends.min() for ends in chunks.summaries(_ranges, Y))) < least:
        raise ValueError(f"{why} needs targets of at least {least:g}, but y has {found:g}.")


def _half_square(Y: Array, weight: Array | None) -> float:
    require_finite(Y, "y")
    xp = array_namespace(Y)
    total = 0.0
    for start in range(0, Y.shape[0], size := max(1, (1 << 22) // Y.shape[1])):
        at = slice(start, min(start + size, Y.shape[0]))
        squares = as_dtype(Y if size >= Y.shape[0] else Y[at, :], np.float64) ** 2
        total += float(xp.sum(weighted(squares, None if weight is None else beside(weight[at], Y))))
    return total / 2


def _target_sums(Y: Array, weight: Array | None) -> Host:
    xp = array_namespace(Y)
    return to_host(
        column_sums(xp, weighted(Y, None if weight is None else beside(weight, Y)), xp.float64)
    )


def _require_room(n_outputs: int, n_features: int, dtype: np.dtype[Any]) -> None:
    """Memory is granted lazily, so without this the process would be killed in mid-fit."""
    n_weights = n_outputs * n_features
    size = f"{n_outputs:,} classes or targets × {n_features:,} features make {n_weights:,} weights"
    if n_weights > _MOST_WEIGHTS:
        raise ValueError(f"{size}, and the limit is {_MOST_WEIGHTS:,}. Use fewer of either.")
    if (needed := _FEWEST_COPIES * n_weights * dtype.itemsize) > memory_limit():
        raise MemoryError(
            f"{size}. A fit needs at least {needed / 2**30:.1f} GiB for them, and this process may "
            f"use {memory_limit() / 2**30:.1f} GiB. Use fewer of either."
        )


def make_problem(backend: str, data: Arrays, coding: Coding, dtype: np.dtype[Any]) -> Problem:
    """`data.y` holds class numbers, or a matrix of targets."""
    X, y, weight = data
    assert y is not None
    _require_room(coding.n_outputs, int(X.shape[1]), dtype)
    weight = None if weight is None else as_dtype(weight, dtype)
    total_weight = weights.total(weight, X.shape[0])
    if y.ndim == 2:
        y = as_dtype(y, dtype)
        with np.errstate(over="ignore"):
            null_cost = sum(chunks.summaries(_half_square, y, weight))
    else:
        null_cost = total_weight * (1 + coding.off**2 * (coding.n_outputs - 1)) / 2
    rows = place(backend, Arrays(X, y, weight), coding, dtype)

    def target_means() -> Host:
        if y.ndim == 2:
            return np.asarray(sum(chunks.summaries(_target_sums, y, weight)) / total_weight)
        shares = weights.class_totals(y, weight, max(2, coding.n_outputs)) / total_weight
        return coding.off + (1 - coding.off) * shares[coding.first_class :]

    some_rows = functools.cache(functools.partial(drawing.some_rows, rows))
    epsilon = functools.cache(lambda: huber_epsilon.automatic(some_rows()))
    return Problem(rows, total_weight, null_cost, target_means, some_rows, epsilon)

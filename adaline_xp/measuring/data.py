"""The rows of a case. They are made on the device, since a host takes seconds over gigabytes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.stats
from array_api_compat import array_namespace

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import is_sparse, library_of
from adaline_xp.data.placement import load
from adaline_xp.data.threads import in_parallel

_BLOCK_ELEMENTS = 1 << 22


class Shape(NamedTuple):
    rows: int
    features: int
    classes: int
    dtype: str = "float32"

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Shape:
        return cls(*(row[name] for name in cls._fields))

    @property
    def working_dtype(self) -> str:
        """The peers get a copy of X in it."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes

    @property
    def eta(self) -> float:
        """A step inside the stable range, where a fit does not magnify rounding."""
        return float(1 / (self.rows * self.features**0.5))

    def __str__(self) -> str:
        size = f"{self.rows:,} × {self.features:,}, {self.classes:,} classes"
        return size if self.dtype == "float32" else f"{size}, {self.dtype}"


def _labels(shape: Shape, random: np.random.Generator) -> Host:
    """Every class is present."""
    y = random.integers(shape.classes, size=shape.rows, dtype=np.int32)
    y[: shape.classes] = np.arange(min(shape.rows, shape.classes))
    return y


@functools.lru_cache(1)
def _mixing(n: int) -> Host:
    rotation: Host = scipy.stats.ortho_group.rvs(n, random_state=0)
    return rotation / np.sqrt(np.arange(1, n + 1))[:, None]


def clouds(shape: Shape, backend: str = "numpy", correlated: bool = False) -> tuple[Array, Array]:
    """A normal cloud for each class, on NumPy or CuPy. Blocks share their noise, but for signs.

    If `correlated`, the k-th eigenvalue of the covariance is 1/k, as in natural images.
    """
    random, (N, n, m, _), move = np.random.default_rng(0), shape, load(backend).moved
    X = array_namespace(move(np.ones(1))).empty((N, n), dtype=shape.dtype)
    blocks = spans(0, N, max(1, _BLOCK_ELEMENTS // n))
    tables = (
        random.normal(0, 3 / n**0.5, (m, n)),
        random.standard_normal((blocks[0].stop, n), np.float32),
        random.choice([-1, 1], (len(blocks), n)),
        _mixing(n) if correlated else np.ones(1),
    )
    centres, noise, signs, mixing = (move(table.astype(shape.working_dtype)) for table in tables)
    y = move(_labels(shape, random))

    def fill(number: int) -> None:
        at = blocks[number]
        block = centres[y[at]]
        block += noise[: len(block)] * signs[number]
        block = block @ mixing if correlated else block
        X[at] = abs(block) if shape.dtype == "uint8" else block

    list((in_parallel if backend == "numpy" else map)(fill, range(len(blocks))))
    return X, y


def sparse_rows(shape: Shape, entries: int) -> tuple[Array, Host]:
    """CSR on the host, with so many entries in each row."""
    random, (N, n, _, dtype) = np.random.default_rng(0), shape
    columns = np.sort(random.integers(n - entries, size=(N, entries), dtype=np.int32))
    columns += np.arange(entries, dtype=np.int32)
    values = random.random(N * entries, np.float32).astype(dtype, copy=False)
    starts = np.arange(0, N * entries + 1, entries, dtype=np.int32)
    X = scipy.sparse.csr_array((values, columns.ravel(), starts), (N, n))
    return X, _labels(shape, random)


def in_float64(X: Array, y: Array, n_outputs: int) -> Iterator[tuple[Array, Array]]:
    """The rows in blocks, since a whole copy may not fit."""
    width = n_outputs + (X.nnz // X.shape[0] if is_sparse(X) else X.shape[1])
    elements = _BLOCK_ELEMENTS * (8 if library_of(X) == "cupy" else 1)
    for at in spans(0, X.shape[0], max(1, elements // width)):
        yield X[at].astype(np.float64), y[at]


def waited(array: Array) -> Array:
    """The array, once its device has finished it."""
    if library_of(array) == "cupy":
        sys.modules["cupy"].cuda.get_current_stream().synchronize()
    return array.block_until_ready() if library_of(array) == "jax" else array

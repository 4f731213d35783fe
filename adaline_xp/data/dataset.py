"""`Dataset`: rows that have been placed on a backend, in memory or in parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from adaline_xp._types import Array, Host, MaybeNone
from adaline_xp.data.blocks import Sums
from adaline_xp.data.device import Device, Platform
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.rule.gradient import Block, Coding, targets


class Arrays(NamedTuple):
    X: Array | MaybeNone  # (N, n), in any real dtype
    y: Array | MaybeNone = None  # int32 class numbers (N,), or targets (N, m) in the working dtype
    weight: Array | None = None  # (N,), in the working dtype

    def map(self, function: Callable[[Array], Array]) -> Arrays:
        return Arrays(*[None if part is None else function(part) for part in self])


class Shape(NamedTuple):
    """All that the choice of a solver and a kernel knows of the data."""

    n_rows: int
    n_features: int
    n_outputs: int
    dtype: str
    platform: Platform
    #: The elements of X that a pass reads.
    n_stored: int
    sparse: bool = False
    #: Why the rows cannot be visited in one order, if they cannot.
    scattered: str | None = None
    #: Whether the plain rule runs under JAX's `jit`, and whether a pass is a round of Dask tasks.
    jitted: bool = False
    remote: bool = False
    #: The time that an element of a streamed X takes to reach the device.
    travel_seconds: float = 0.0


class Dataset(Protocol):
    """Arguments and results are NumPy arrays, wherever the rows lie."""

    arrays: Arrays
    coding: Coding
    dtype: np.dtype[Any]
    shape: Shape
    backend: str

    @property
    def device(self) -> Device:
        """Where the weights go for a kernel."""

    @property
    def algebra(self) -> Device:
        """Where a solver keeps its own weights, samples and curvature."""

    def active(self) -> AbstractContextManager[Any]:
        """The context in which every other method must be called."""

    def reduce(
        self,
        function: Callable[..., Sums],
        *arrays: Host,
        sample: int | None = None,
        **options: Any,
    ) -> tuple[Host, ...]:
        """Σ of `function(xp, block, *arrays, **options)` over blocks of the rows.

        With `sample`, only about that many evenly spaced rows are read.
        """

    def map_parts[Result](self, task: Callable[[InMemory], Result]) -> Sequence[Result]:
        """What `task` gives for each part, in their order. Rows in memory are one part."""

    def like(self, arrays: Arrays) -> InMemory:
        """A few float64 rows from the host, placed beside these."""


class InMemory(Dataset, Protocol):
    """Rows that can be read in any order."""

    def read(self, at: slice | Array, targets: bool = True) -> Block:
        """The rows at a slice or at an array of positions, on the `device`."""

    def take(self, at: slice | Array) -> Block:
        """The same, with positions and rows in the `algebra`."""

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        """How many rows to read at once."""

    def row_norms(self, centre: Host | None, scale: Host) -> Array:
        """`statistics.row_norms` of every row, in the `algebra`."""


def on_host(data: Dataset) -> Block:
    """Every row, as dense NumPy arrays. Only for a few rows."""
    X, y, weight = data.arrays.map(to_host)
    X = (X.toarray() if is_sparse(X) else X).astype(data.dtype, copy=False)
    return Block(X, targets(np, y, data.coding, data.dtype), weight)

"""Rows in the chunks of a Dask array. Each chunk runs on the backend of its own library."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import dask
import dask.array as da
import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data import host
from adaline_xp.data.blocks import Sums, combined
from adaline_xp.data.dask_graphs import chunks_of, client, whole_rows
from adaline_xp.data.dataset import Arrays, Dataset, InMemory, Shape
from adaline_xp.data.device import HOST, Platform
from adaline_xp.data.libraries import is_sparse, library_of, to_host
from adaline_xp.rule.gradient import Coding

_PLATFORMS: dict[str, Platform] = {"numpy": "cpu", "cupy": "cuda", "jax": "xla"}


def chunked_alike(data: Arrays) -> Arrays:
    """The rest of the data in X's chunks, and held by the workers if there is a cluster."""

    def matched(array: Array) -> Array:
        chunks = (data.X.chunks[0], *array.shape[1:])
        if library_of(array) != "dask":
            array = da.from_array(to_host(array), chunks, name=False)
        return array.rechunk(chunks).persist() if client() else array.rechunk(chunks)

    return data._replace(X=None).map(matched)._replace(X=data.X)


def _columns(arrays: Sequence[Array | None]) -> list[list[Any]]:
    """The chunks of each array. One that is absent has a None for each."""
    chunks = chunks_of([array for array in arrays if array is not None])
    absent = [None] * len(chunks[0])
    return [absent if array is None else chunks.pop(0) for array in arrays]


def _compute(function: Callable[..., Any], columns: Sequence[Any]) -> Sequence[Any]:
    return dask.compute(*map(dask.delayed(function), *columns))


def summaries(function: Callable[..., Any], *arrays: Array | None) -> Sequence[Any]:
    return _compute(function, _columns(arrays))


def mapped(function: Callable[..., Array], dtype: Any, *arrays: Array) -> Array:
    return da.map_blocks(function, *arrays, meta=np.empty((0,) * arrays[0].ndim, dtype))


def by_rows(function: Callable[[Array], Array], X: Array) -> Array:
    X, none = whole_rows(X), function(np.zeros((1, X.shape[1]), X.dtype))[:0]
    shape = {"drop_axis": 1} if none.ndim == 1 else {"chunks": (X.chunks[0], none.shape[1:])}
    return X.map_blocks(
        lambda chunk: function(chunk) if chunk.shape[0] else none, meta=none, **shape
    )


def _on_chunk[Result](
    place: Callable[[Arrays], Dataset], task: Callable[[InMemory], Result], *chunks: Array
) -> Sequence[Result]:
    data = place(Arrays(*chunks))
    with data.active():
        return data.map_parts(task)


def _on_gpu(chunk: Array) -> Array:
    from adaline_xp.data import cuda

    return cuda.moved(chunk)


class DaskDataset:
    """The weights stay on the client. An epoch sends them out, and adds up what comes back."""

    def __init__(
        self,
        arrays: Arrays,
        coding: Coding,
        dtype: np.dtype[Any],
        backend: str,
        place_chunk: Callable[[Arrays], Dataset],
    ) -> None:
        self.arrays, self.coding, self.dtype, self.backend = arrays, coding, dtype, backend
        self.device = self.algebra = HOST
        (N, n), sparse = map(int, arrays.X.shape), is_sparse(arrays.X._meta)
        self.shape = Shape(
            N,
            n,
            coding.n_outputs,
            dtype.name,
            _PLATFORMS[backend],
            N * n,
            sparse,
            "X is a Dask array",
            jitted=backend == "jax",
            remote=True,
        )
        self._place, self.client, self.columns = place_chunk, client(), _columns(arrays)
        if self.client:
            if backend == "cupy":
                self.columns[0] = list(map(dask.delayed(_on_gpu), self.columns[0]))
            self.columns = [
                chunks if a is None else self.client.compute(chunks)
                for a, chunks in zip(arrays, self.columns, strict=True)
            ]

    def active(self) -> AbstractContextManager[Any]:
        return HOST.active()

    def like(self, arrays: Arrays) -> InMemory:
        return host.place(arrays, self.coding, np.dtype(float))

    def map_parts[Result](self, task: Callable[[InMemory], Result]) -> Sequence[Result]:
        function = functools.partial(_on_chunk, self._place, task)
        if self.client:  # Futures cost a fifth of what a graph does.
            results = self.client.gather(self.client.map(function, *self.columns, pure=False))
        else:
            results = _compute(function, self.columns)
        return list(itertools.chain.from_iterable(results))

    def reduce(
        self,
        function: Callable[..., Sums],
        *arrays: Host,
        sample: int | None = None,
        **options: Any,
    ) -> tuple[Host, ...]:
        task = operator.methodcaller("reduce", function, *arrays, sample=sample, **options)
        return combined(self.map_parts(task))

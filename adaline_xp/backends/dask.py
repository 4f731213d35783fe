"""Rows in the chunks of a Dask array. Each chunk runs on the backend of its own library."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from adaline_xp import backends
from adaline_xp._types import Array, Host
from adaline_xp.backends.cpu.rows import NumpyRows
from adaline_xp.backends.libraries import is_sparse, library_of, to_host
from adaline_xp.backends.rows import Data, Importance, Job, Rows, Speed, Sums, combined, joined
from adaline_xp.rule.gradient import Block, Coding
from adaline_xp.rule.losses import Loss


def _client() -> Any:
    """The client of the cluster that Dask would compute on, if that is what it would do."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "gather") else None


def _whole_rows(array: Array) -> Array:
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def resident(array: Array) -> Array:
    """The array with known chunk sizes, held by the workers if there is a cluster."""
    array = _whole_rows(array)
    array = array.persist() if _client() else array
    return array.copy().compute_chunk_sizes() if math.isnan(array.shape[0]) else array


def chunked_alike(data: Data) -> list[Array | None]:
    def matched(array: Array) -> Array:
        chunks = (data.X.chunks[0], *array.shape[1:])
        if library_of(array) == "dask":
            return resident(array.rechunk(chunks))
        return resident(da.from_array(to_host(array), chunks, name=False))

    return [data.X, *(None if array is None else matched(array) for array in data[1:])]


def _chunks(array: Array | None) -> Any:
    if array is None:
        return itertools.repeat(None)
    return list(itertools.compress(array.to_delayed().ravel(), array.chunks[0]))


def _compute(function: Callable[..., Any], columns: Sequence[Any]) -> Sequence[Any]:
    return dask.compute(*map(dask.delayed(function), *columns))  # type: ignore[no-any-return]


def summaries(function: Callable[..., Any], *arrays: Array | None) -> Sequence[Any]:
    return _compute(function, list(map(_chunks, arrays)))


def mapped(function: Callable[..., Array], dtype: Any, *arrays: Array) -> Array:
    return da.map_blocks(function, *arrays, meta=np.empty((0,) * arrays[0].ndim, dtype))


def _matrix(chunk: Array) -> Array:
    return chunk.tocsr() if is_sparse(chunk) else chunk


def by_rows(function: Callable[[Array], Array], X: Array) -> Array:
    X, none = _whole_rows(X), function(np.zeros((1, X.shape[1]), X.dtype))[:0]
    shape = {"drop_axis": 1} if none.ndim == 1 else {"chunks": (X.chunks[0], none.shape[1:])}
    return X.map_blocks(
        lambda chunk: function(_matrix(chunk)) if chunk.shape[0] else none, meta=none, **shape
    )


def _on_chunk(
    setup: tuple[Any, ...], task: Callable[[Rows], Sums], X: Array, *rest: Array
) -> tuple[Sums, str]:
    backend, coding, dtype, job = setup
    rows = backends.place(backend, Data(_matrix(X), *rest), coding, dtype)
    with rows.active():
        rows = rows if job is None else rows.tuned(job._replace(batch_size=rows.n_rows))
        return task(rows), rows.algorithm


def _gradient(loss: Loss, W: Host, centre: Host | None, rows: Rows) -> Sums:
    return tuple(map(rows.get, rows.gradient(loss, *rows.put_all([W, centre]))))


def _draw(importance: Importance | None, share: float, rows: Rows) -> Block:
    return Block(*map(to_host, rows.draw(importance, math.ceil(share * rows.n_rows))))


class DaskRows(NumpyRows):
    """The weights stay on the client. An epoch sends them out, and adds up what comes back."""

    speed = Speed(0.02, 3e-10, 3e-11)
    scattered = "X is a Dask array"
    device = "dask"

    def __init__(self, data: Data, coding: Coding, dtype: np.dtype[Any], backend: str) -> None:
        super().__init__(data, coding, dtype)
        self.backend = library_of(data.X._meta) if backend == "auto" else backend
        self.job: Job | None = None
        self.client, self.columns = _client(), list(map(_chunks, data))
        if self.client:
            if self.backend == "cupy":
                self.columns[0] = list(
                    map(dask.delayed(backends.load("cupy").moved), self.columns[0])
                )
            count = len(self.columns[0])
            self.columns = [
                [None] * count if a is None else self.client.compute(chunks)
                for a, chunks in zip(data, self.columns, strict=True)
            ]

    def tuned(self, job: Job) -> Rows:
        rows = self.recast(DaskRows)
        rows.job = job
        return rows

    def _each(self, task: Callable[[Rows], Any]) -> Sequence[Any]:
        function = functools.partial(
            _on_chunk, (self.backend, self.coding, self.dtype, self.job), task
        )
        if self.client:  # Futures cost a fifth of what a graph does.
            results = self.client.gather(self.client.map(function, *self.columns, pure=False))
        else:
            results = _compute(function, self.columns)
        self.algorithm = results[0][1]
        return [sums for sums, _ in results]

    def reduce(self, function: Callable[..., Sums], *arrays: Host, **options: Any) -> Sums:
        return combined(self._each(operator.methodcaller("reduce", function, *arrays, **options)))

    @property
    def algebra(self) -> Any:
        return np, "cpu"

    def largest_norm(self, centre: Host | None, scale: Host) -> float:
        return float(max(self._each(operator.methodcaller("largest_norm", centre, scale))))

    def draw(self, importance: Importance | None, size: int) -> Block:
        return joined(np, self._each(functools.partial(_draw, importance, size / self.n_rows)))

    def gradient(
        self, loss: Loss, W: Array, centre: Array | None, batch: slice | Array | None = None
    ) -> Sums:
        return combined(self._each(functools.partial(_gradient, loss, W, centre)))


place = DaskRows

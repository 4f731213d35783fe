"""`Rows`: data placed on a backend, and the ways to sum and to train over it.

This class runs the plain rule eagerly on any Array API library. Each backend overrides how it
places, loops and sums. Arguments and results are NumPy arrays, except in `gradient` and `run`,
whose state stays on the device.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse
from array_api_compat import array_namespace, device

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.backends.libraries import is_sparse, to_host
from adaline_xp.rule import gradient as rule
from adaline_xp.rule import sampling, statistics
from adaline_xp.rule.gradient import Block, Coding
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.update import State, Steps, update

Sums = tuple[Array, ...]
RowsType = TypeVar("RowsType", bound="Rows")


class Data(NamedTuple):
    X: Array  # (N, n), in any real dtype
    y: Array | None = None  # int32 class numbers (N,), or targets (N, m) in the working dtype
    weight: Array | None = None  # (N,), in the working dtype


class Job(NamedTuple):
    """What is about to be run, so that a backend can choose how."""

    loss: Loss
    batch_size: int
    n_epochs: int = 1
    n_models: int = 1
    nesterov: bool = False
    #: Whether a per-sample `run` also gives each row's scores, from before its update.
    records: bool = False
    #: Whether only the scores are wanted.
    predicts: bool = False


class Stretch(NamedTuple):
    """Some consecutive epochs."""

    n_epochs: int
    #: Each update's speed and load: `(epochs, batches, 2)`. An axis of length 1 repeats.
    pace: Host
    #: The rows in the order of each epoch, `(epochs, N)`, or None for the order they stand in.
    order: Host | None = None


class Ran(NamedTuple):
    state: State
    costs: Host  # (epochs, K)
    scores: Array | None = None  # (N, K·m), of the last epoch


class Importance(NamedTuple):
    """A row counts by its `statistics.row_norms`, times `curvature(xp, z, **options)` under W."""

    centre: Host | None
    scale: Host
    W: Host | None
    curvature: Callable[..., Array]
    options: dict[str, Any]


class Speed(NamedTuple):
    """Rough seconds, to size stretches and to choose between algorithms."""

    update: float
    element: float  # to read an element of X
    product: float  # and for each output that it meets


def combined(parts: Iterable[Sums]) -> Sums:
    return functools.reduce(lambda a, b: tuple(map(operator.add, a, b)), parts)


def joined(xp: Namespace, blocks: Iterable[Block]) -> Block:
    X, *rest = zip(*blocks, strict=True)
    stacked = scipy.sparse.vstack(X, "csr") if is_sparse(X[0]) else xp.concat(X)
    return Block(stacked, *map(xp.concat, rest))


def spans(start: int, stop: int, size: int) -> list[slice]:
    return [slice(at, min(at + size, stop)) for at in range(start, stop, size)]


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def wait_until(ready: Callable[[], bool]) -> None:
    """Wait for a device. Unlike a blocking read, this hears Ctrl-C."""
    while not ready():
        time.sleep(1e-3)


class Rows:
    algorithm = "plain"
    speed = Speed(2e-4, 1e-9, 5e-11)
    #: The most elements in a temporary made from one block.
    block_elements = 1 << 22
    #: Why the rows cannot be visited in one order, if they cannot.
    scattered: str | None = None

    _norms: tuple[Host, Array] | None = None

    def __init__(self, data: Data, coding: Coding, dtype: np.dtype[Any]) -> None:
        self.data, self.coding, self.dtype = data, coding, dtype
        self.n_rows, self.n_features = (int(size) for size in data.X.shape)

    @functools.cached_property
    def xp(self) -> Namespace:
        return array_namespace(self.data.X)

    @property
    def backend(self) -> str:
        return str(self.xp.__name__.rpartition(".")[2])

    @property
    def device(self) -> Any:
        return device(self.data.X)

    @property
    def n_stored(self) -> int:
        """The elements of X that a pass reads."""
        return self.n_rows * self.n_features

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """The context in which every other method must be called."""
        with np.errstate(all="ignore"):  # Overflow is normal in a sigmoid, and checked elsewhere.
            yield

    def put(self, array: Host) -> Array:
        return self.xp.asarray(array, device=self.device)

    def get(self, array: Array) -> Host:
        return to_host(array)

    def put_all(self, arrays: Iterable[Any]) -> list[Array]:
        return [None if array is None else self.put(array) for array in arrays]

    def like(self, data: Data, dtype: np.dtype[Any]) -> Rows:
        """A small set of host rows, placed beside these."""
        return Rows(Data(*self.put_all(data)), self.coding, dtype)

    def recast(self, kind: type[RowsType]) -> RowsType:
        """The same rows, to be run by a subclass."""
        rows = kind.__new__(kind)
        vars(rows).update(vars(self))
        return rows

    def tuned(self, job: Job) -> Rows:
        """The fastest way to run `job` on these rows."""
        return self

    def epoch_seconds(self, job: Job) -> float:
        each = self.speed.element + self.speed.product * job.n_models * self.coding.n_outputs
        return self.speed.update * -(-self.n_rows // job.batch_size) + self.n_stored * each

    def select(self, array: Array, at: slice | Array) -> Array:
        return array[at, ...] if isinstance(at, slice) else self.xp.take(array, at, axis=0)

    def features(self, at: slice | Array) -> Array:
        dtype = getattr(self.xp, self.dtype.name)
        return self.xp.astype(self.select(self.data.X, at), dtype, copy=False)

    def read(self, at: slice | Array, targets: bool = True) -> Block:
        """The rows at a slice or at an array of positions."""
        X = self.features(at)
        y, weight = (None if part is None else self.select(part, at) for part in self.data[1:])
        if y is None or not targets:
            return Block(X, None, weight)
        return Block(X, rule.targets(self.xp, y, self.coding, X.dtype), weight)

    def on_host(self) -> Block:
        """Every row, as dense NumPy arrays. Only for a few rows."""
        X, y, weight = (None if part is None else to_host(part) for part in self.data)
        X = (X.toarray() if is_sparse(X) else X).astype(self.dtype)  # type: ignore[union-attr]
        return Block(X, rule.targets(np, y, self.coding, self.dtype), weight)

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        return max(1, self.block_elements // (n_outputs + self.n_features * copies_features))

    def over_blocks(self, function: Callable[[slice], Sums], n_rows: int, size: int) -> Sums:
        return combined(map(function, spans(0, n_rows, size)))

    def reduce(
        self,
        function: Callable[..., Sums],
        *arrays: Host,
        sample: int | None = None,
        **options: Any,
    ) -> tuple[Host, ...]:
        """Σ of `function(xp, block, *arrays, **options)` over the blocks.

        With `sample`, only about that many evenly spaced rows are read.
        """
        placed = self.put_all(arrays)
        size = self.block_rows(self.coding.n_outputs, True)
        stride = 1 if sample is None else max(1, self.n_rows // sample)

        def part(at: slice) -> Sums:
            at = slice(at.start * stride, min(at.stop * stride, self.n_rows), stride)
            return function(self.xp, self.read(at), *placed, **options)

        return tuple(map(self.get, self.over_blocks(part, -(-self.n_rows // stride), size)))

    def row_norms(self, centre: Host | None, scale: Host) -> Array:
        """`statistics.row_norms` of every row, in the `algebra`."""
        centre, factors = self.put_all(self._norm_terms(centre, scale))

        def part(at: slice) -> Sums:
            return (self.block_norms(self.read(at, False), centre, factors),)

        parts = self.map_blocks(part, self.block_rows(1, True))
        return self.to_algebra(self.xp.concat([norms for (norms,) in parts]))

    def _norm_terms(self, centre: Host | None, scale: Host) -> tuple[Host, Host]:
        centre = np.zeros(self.n_features, self.dtype) if centre is None else centre
        return centre, scale.astype(self.dtype_for(scale))

    def block_norms(self, block: Block, centre: Array, scale: Array) -> Array:
        return statistics.row_norms(self.xp, block, centre, scale)

    def largest_norm(self, centre: Host | None, scale: Host) -> float:
        return float(self.algebra[0].max(self.row_norms(centre, scale)))

    def dtype_for(self, scale: Host) -> np.dtype[Any]:
        """The working dtype, if it can hold these factors."""
        return self.dtype if scale.max() < 1e30 else np.dtype(float)

    @property
    def algebra(self) -> tuple[Namespace, Any]:
        """The library and device in which a solver keeps its weights, samples and curvature."""
        return self.xp, self.device

    def to_algebra(self, array: Array) -> Array:
        return array

    def draw(self, importance: Importance | None, size: int) -> Block:
        """About `size` rows in the `algebra`, weighted to stand for all. None takes all."""
        xp, device = self.algebra
        if importance is None:
            X, Y, weight = self.take(slice(0, self.n_rows))
            return Block(X, Y, xp.ones(self.n_rows, device=device) if weight is None else weight)
        centre, scale, W, curvature, options = importance
        if self._norms is None or self._norms[0] is not scale:
            self._norms = scale, self.row_norms(centre, scale)
        values = self._norms[1]
        if W is not None:
            found = self.to_algebra(self.predict(W.astype(self.dtype), curvature, **options)[0])
            values = values * (found + (1e-3 * xp.mean(found) + 1e-30))
        chance = sampling.inclusion(xp, values, size)
        kept = sampling.drawn(xp, chance)
        X, Y, weight = self.take(kept)
        return Block(X, Y, (1.0 if weight is None else weight) / xp.take(chance, kept))

    def take(self, at: slice | Array) -> Block:
        """`read`, for positions and rows in the `algebra`."""
        return self.read(at)

    def block_gradient(self, loss: Loss, block: Block, W: Array, centre: Array | None) -> Sums:
        return rule.gradient(self.xp, block, W, centre, loss=loss.function)

    def gradient(self, loss: Loss, W: Array, centre: Array | None, batch: Any = None) -> Sums:
        """The gradient and cost of a slice or an array of positions, by default of all rows."""
        batch = slice(0, self.n_rows) if batch is None else batch
        run = isinstance(batch, slice)
        copies = (
            not run or centre is not None or self.data.X.dtype != getattr(self.xp, self.dtype.name)
        )

        def part(at: slice) -> Sums:
            where = slice(batch.start + at.start, batch.start + at.stop) if run else batch[at]
            return self.block_gradient(loss, self.read(where), W, centre)

        size = self.block_rows(W.shape[0] * W.shape[1], copies)
        count = batch.stop - batch.start if run else batch.shape[0]
        return combined(map(part, spans(0, count, size))) if count > size else part(slice(0, count))

    def run(
        self, job: Job, state: State, steps: Steps, centre: Array | None, stretch: Stretch
    ) -> Ran:
        """Train for a stretch."""
        xp = self.xp
        pace, order = self.put_all(stretch[1:])
        batches = spans(0, self.n_rows, job.batch_size)
        costs, scores = [], []
        for epoch in range(stretch.n_epochs):
            total = 0.0
            for number, span in enumerate(batches):
                batch = span if order is None else order[epoch, span]
                if job.records:
                    scores.append(rule.scores(xp, self.features(batch), state.W[0, ...]))
                G, cost = self.gradient(job.loss, state.W, centre, batch)
                this = pace[epoch % pace.shape[0], number % pace.shape[1], :]
                state = update(xp, state, G, steps, this, job.nesterov)
                total = total + cost if number else cost
            costs.append(total)
        return Ran(state, self.get(xp.stack(costs)), xp.concat(scores) if scores else None)

    def block_scores(self, at: slice, W: Array) -> Array:
        return rule.scores(self.xp, self.features(at), W)

    def map_blocks(self, function: Callable[[slice], Sums], size: int) -> list[Sums]:
        return [function(at) for at in spans(0, self.n_rows, size)]

    def predict(self, W: Host, finish: Callable[..., Array], **options: Any) -> tuple[Array, bool]:
        """`finish(xp, Z, **options)` of every row, and whether the scores were finite."""
        xp, weights = self.xp, self.put(W)

        def part(at: slice) -> Sums:
            z = self.block_scores(at, weights)
            return finish(xp, z, **options), xp.all(xp.isfinite(z[:, 0]))

        copies = self.data.X.dtype != getattr(xp, self.dtype.name)
        results, finite = zip(*self.map_blocks(part, self.block_rows(len(W), copies)), strict=True)
        return results[0] if len(results) == 1 else xp.concat(results), all(finite)

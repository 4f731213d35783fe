"""Rows held by JAX."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.backends import load
from adaline_xp.backends.cpu.rows import NumpyRows, ScipyRows
from adaline_xp.backends.libraries import to_host
from adaline_xp.backends.rows import (
    Data,
    Importance,
    Job,
    Ran,
    Rows,
    Speed,
    Stretch,
    Sums,
    round_up,
    wait_until,
)
from adaline_xp.backends.xla import programs
from adaline_xp.backends.xla.programs import Csr, Layout
from adaline_xp.errors import BackendError, KernelWarning
from adaline_xp.rule.gradient import Block, Coding
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.prediction import class_numbers
from adaline_xp.rule.update import State, Steps


@contextlib.contextmanager
def jax_context() -> Iterator[None]:
    """True float64 on this thread alone, and a plain error when the device is full."""
    try:
        with jax.enable_x64(True), np.errstate(all="ignore"):
            yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(
            f"JAX's device has too little free memory ({error}). Free some, or pass X as a NumPy "
            "array, which is streamed through."
        ) from error


def whole_on(array: Array) -> Any:
    """The sharding that gives each device of an array a whole copy."""
    sharding = array.sharding
    return (
        NamedSharding(sharding.mesh, PartitionSpec()) if len(sharding.device_set) > 1 else sharding
    )


def _revision(loss: Loss, n_outputs: int, dtype: np.dtype[Any]) -> object:
    """JAX knows a function by its identity, and would miss a change to what it refers to."""
    if loss.built_in:
        return None
    z = jax.ShapeDtypeStruct((2, n_outputs), dtype)
    traced = jax.make_jaxpr(lambda z, y: loss.function(jnp, z, y))(z, z)
    return str(traced), tuple(np.asarray(value).tobytes() for value in traced.consts)


class JaxRows(Rows):
    xp = jnp
    backend = "jax"
    #: Whether a GPU may run the Triton kernels on these buffers.
    fuses = False

    def __init__(self, data: Data, coding: Coding, dtype: np.dtype[Any]) -> None:
        super().__init__(data, coding, dtype)
        sharding = self._anchor.sharding
        self.mesh, self.axes, self.where = None, None, whole_on(self._anchor)
        if len(sharding.device_set) > 1:
            self.mesh, self.axes = sharding.mesh, sharding.spec[0]
            self.scattered = f"X is sharded over {len(sharding.device_set)} devices"
        self.on_cpu = self.device.platform == "cpu"
        self.speed = Speed(5e-6, 4e-10, 5e-11) if self.on_cpu else Speed(2e-5, 3e-12, 1e-13)

    @property
    def _anchor(self) -> Array:
        return self.data.X

    @property
    def device(self) -> Any:
        return self._anchor.addressable_shards[0].device

    @functools.cached_property
    def _twin(self) -> Rows | None:
        """The same buffers as CuPy sees them, if the Triton kernels can be launched on them."""
        if not (
            self.fuses
            and self.mesh is None
            and "cuda" in self.device.client.platform_version.lower()
        ):
            return None
        if not all(map(importlib.util.find_spec, ("cupy", "triton"))):
            return None
        try:
            return load("cupy").place(self.data, self.coding, self.dtype)  # type: ignore[no-any-return]
        except BackendError as error:
            warnings.warn(
                f"CuPy cannot launch the fused kernels, so XLA runs: {error}",
                KernelWarning,
                stacklevel=2,
            )
            return None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with jax_context(), self._twin.active() if self._twin else contextlib.nullcontext():
            yield

    def tuned(self, job: Job) -> Rows:
        fused = self._twin and self._twin.tuned(job)
        return fused if fused and fused.algorithm == "fused" else self

    def put(self, array: Host) -> Array:
        # One device takes NumPy arguments directly, which is quicker than a transfer of its own.
        return array if self.mesh is None else jax.device_put(array, self.where)

    def like(self, data: Data, dtype: np.dtype[Any]) -> Rows:
        return JaxRows(jax.device_put(data, self.device), self.coding, dtype)

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        # A slice is a copy of X, so there are as few as the bound on scratch allows.
        most = max(
            1,
            (1 << (25 if self.on_cpu else 27))
            // (n_outputs + 2 * self.n_features * copies_features),
        )
        if not (self.on_cpu and copies_features):
            return most
        # Unless the copy stays in a CPU's cache for a second product, and X as a whole would not.
        fitting = 1 << ((1 << 19) // (n_outputs + self.n_features)).bit_length()
        if self.n_rows <= min(6 * fitting, 1 << 17):
            return min(most, self.n_rows)
        # Short blocks multiply badly, so they may outgrow that cache, up to the one behind it.
        return min(most, max(fitting, min(2048, max(2 * fitting, 4 * n_outputs, 128))))

    def _layout(
        self, n_models: int, copies: bool, loss: Loss | None = None, batch: int = 0
    ) -> Layout:
        copies = copies or self._anchor.dtype != self.dtype or (self.on_cpu and loss is not None)
        size = self.block_rows(n_models * self.coding.n_outputs, copies)
        if not copies and size < self.n_rows:
            size = self.block_rows(n_models * self.coding.n_outputs, True)
        return Layout(
            self.coding,
            self.dtype.name,
            size,
            self.on_cpu,
            self.mesh,
            self.axes,
            None,
            loss and _revision(loss, self.coding.n_outputs, self.dtype),
        )

    @property
    def _operands(self) -> Data:
        return self.data

    def reduce(
        self,
        function: Callable[..., Sums],
        *arrays: Host,
        sample: int | None = None,
        **options: Any,
    ) -> tuple[Host, ...]:
        static = function, tuple(options.items()), sample
        return tuple(
            map(
                self.get,
                programs.reduce(self._layout(1, True), static, self.data, *self.put_all(arrays)),
            )
        )

    @property
    def algebra(self) -> tuple[Namespace, Any]:
        return np, "cpu"  # Outside `jit`, JAX would compile each operation for each new shape.

    def to_algebra(self, array: Array) -> Array:
        return to_host(array)

    def row_norms(self, centre: Host | None, scale: Host) -> Array:
        terms = self.put_all(self._norm_terms(centre, scale))
        return to_host(programs.row_norms(self._layout(1, True), None, self.data, *terms)[0])

    def take(self, at: slice | Array) -> Block:
        if self.on_cpu and self.mesh is None:
            data = Data(*(None if part is None else np.asarray(part) for part in self.data))
        else:
            at = np.arange(self.n_rows)[at] if isinstance(at, slice) else at
            # A few lengths serve all samples, so that few are compiled for.
            padded = np.resize(at, round_up(len(at), 1 << max(len(at).bit_length() - 3, 0)))
            taken = programs.take(self._layout(1, True), None, self.data, self.put(padded))
            data = Data(*(None if part is None else to_host(part)[: len(at)] for part in taken))
            at = slice(None)
        return NumpyRows(data, self.coding, self.dtype).read(at)

    def gradient(
        self, loss: Loss, W: Array, centre: Array | None, batch: slice | Array | None = None
    ) -> Sums:
        assert batch is None, "`run` makes its own batches"
        layout = self._layout(len(W), centre is not None, loss)
        sums = tuple(programs.gradient(layout, Job(loss, self.n_rows), self._operands, W, centre))
        # A CPU copies faster than it computes, so streamed pieces would pile up in the queue.
        return jax.block_until_ready(sums) if self.on_cpu else sums

    def run(
        self, job: Job, state: State, steps: Steps, centre: Array | None, stretch: Stretch
    ) -> Ran:
        copies = centre is not None or job.batch_size < self.n_rows
        layout = self._layout(job.n_models, copies, job.loss, job.batch_size)
        static = job._replace(n_epochs=0), stretch.n_epochs
        # As NumPy arrays, a stretch's first state has the type of every later one.
        state = jax.device_get(state) if self.mesh is None else state
        state, costs, scores = programs.run(
            layout, static, self._operands, state, steps, centre, *self.put_all(stretch[1:])
        )
        if self.epoch_seconds(job) > 0.25:
            wait_until(costs.is_ready)
        return Ran(state, self.get(costs), scores)

    def predict(self, W: Host, finish: Callable[..., Array], **options: Any) -> tuple[Array, bool]:
        # Scores that shrink to a class at once need never leave a CPU's cache. If they are many,
        # that pays for copying X block by block.
        cached = self.on_cpu and finish is class_numbers and len(W) > max(1, self.n_features // 32)
        result, bad = programs.predict(
            self._layout(1, cached), (finish, tuple(options.items())), self.data, self.put(W)
        )
        return result, not bad


class JaxSparseRows(JaxRows):
    """A SciPy matrix, trained on as three JAX arrays. Its statistics are taken on the host."""

    def __init__(self, data: Data, coding: Coding, dtype: np.dtype[Any]) -> None:
        X = data.X
        # One spare entry, so that a matrix of zeros has something to index.
        csr = Csr(
            np.append(X.data, X.dtype.type(0)),
            np.append(X.indices, X.indices.dtype.type(0)),
            X.indptr,
        )
        self.placed: Data = jax.device_put(data._replace(X=csr))
        super().__init__(data, coding, dtype)
        self.speed = Speed(2e-5, 2e-8, 4e-9)

    @property
    def _anchor(self) -> Array:
        return self.placed.X.values

    @property
    def _operands(self) -> Data:
        return self.placed

    @property
    def n_stored(self) -> int:
        return int(self.data.X.nnz)

    @functools.cached_property
    def _longest(self) -> Host:
        """At [k], the entries in the k + 1 longest rows."""
        return np.cumsum(np.sort(np.diff(self.data.X.indptr))[::-1])

    def _layout(
        self, n_models: int, copies: bool, loss: Loss | None = None, batch: int = 0
    ) -> Layout:
        each = n_models * self.coding.n_outputs * (1 + self.n_stored // self.n_rows)
        size = min(max(1, (1 << 24) // each), batch or self.n_rows)
        sparse = self.n_features, max(1, int(self._longest[size - 1]))
        return super()._layout(n_models, copies, loss)._replace(block_rows=size, sparse=sparse)

    @functools.cached_property
    def _host(self) -> Rows:
        return ScipyRows(self.data, self.coding, self.dtype)

    def reduce(self, function: Callable[..., Sums], *arrays: Host, **options: Any) -> Sums:
        return self._host.reduce(function, *arrays, **options)

    def row_norms(self, centre: Host | None, scale: Host) -> Array:
        return self._host.row_norms(centre, scale)

    def draw(self, importance: Importance | None, size: int) -> Block:
        return self._host.draw(importance, size)

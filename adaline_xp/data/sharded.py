"""Rows held by JAX, on one device or sharded over many."""

from __future__ import annotations

import contextlib
import importlib.util
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from adaline_xp._types import Array, Host
from adaline_xp.data import host, xla_programs
from adaline_xp.data.blocks import Sums, round_up
from adaline_xp.data.dataset import Arrays, InMemory
from adaline_xp.data.dense import DenseDataset
from adaline_xp.data.device import HOST, Device
from adaline_xp.data.jax_settings import our_settings
from adaline_xp.data.libraries import on_one_gpu, to_host
from adaline_xp.data.xla_programs import Layout
from adaline_xp.errors import BackendError, KernelWarning
from adaline_xp.rule.gradient import Block, Coding


@contextlib.contextmanager
def jax_context() -> Iterator[None]:
    """Our settings on this thread alone, and a plain error when the device is full."""
    try:
        with our_settings(jax), np.errstate(all="ignore"):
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


class XlaDevice(Device):
    """The devices that hold an array."""

    def __init__(self, X: Array) -> None:
        super().__init__(jnp, X.addressable_shards[0].device, "jax")
        self.on_cpu = self.handle.platform == "cpu"
        self.platform = "xla" if self.on_cpu else "xla on a gpu"
        self.replicas = whole_on(X) if len(X.sharding.device_set) > 1 else None

    def put(self, array: Host) -> Array:
        # One device takes NumPy arguments directly, which is quicker than a transfer of its own.
        return array if self.replicas is None else jax.device_put(array, self.replicas)


class ShardedDataset(DenseDataset):
    device: XlaDevice

    def __init__(
        self, arrays: Arrays, coding: Coding, dtype: np.dtype[Any], lends: bool = False
    ) -> None:
        """With `lends`, one NVIDIA GPU lends its buffers to CuPy, for the Triton kernels."""
        super().__init__(arrays, coding, dtype, XlaDevice(arrays.X))
        self.algebra = HOST  # Outside `jit`, JAX would compile each operation for each new shape.
        self.shape = self.shape._replace(jitted=True)
        self.mesh = self.axes = None
        sharding = arrays.X.sharding
        if len(sharding.device_set) > 1:
            self.mesh, self.axes = sharding.mesh, sharding.spec[0]
            why = f"X is sharded over {len(sharding.device_set)} devices"
            self.shape = self.shape._replace(scattered=why)
        self.in_cupy = self._lent() if lends else None
        if self.in_cupy:
            self.shape = self.shape._replace(platform="cuda")

    def _lent(self) -> InMemory | None:
        if not on_one_gpu(self.arrays.X):
            return None
        if not all(map(importlib.util.find_spec, ("cupy", "triton"))):
            return None
        try:
            from adaline_xp.data import cuda

            lent = cuda.in_memory(self.arrays, self.coding, self.dtype)
        except (BackendError, ImportError) as error:
            message = f"CuPy cannot launch the fused kernels, so XLA runs: {error}"
            warnings.warn(message, KernelWarning, stacklevel=2)
            return None
        return lent if lent.shape.platform == "cuda" else None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with jax_context(), self.in_cupy.active() if self.in_cupy else contextlib.nullcontext():
            yield

    def like(self, arrays: Arrays) -> InMemory:
        placed = jax.device_put(arrays, self.device.handle)
        return ShardedDataset(placed, self.coding, np.dtype(float), self.in_cupy is not None)

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        (n_rows, n), on_cpu = self.shape[:2], self.device.on_cpu
        # A slice is a copy of X, so there are as few as the bound on scratch allows.
        most = max(1, (1 << (25 if on_cpu else 27)) // (n_outputs + 2 * n * copies_features))
        if not copies_features and most < n_rows:
            return self.block_rows(n_outputs, True)
        if not (on_cpu and copies_features):
            return most
        # Unless the copy stays in a CPU's cache for a second product, and X as a whole would not.
        fitting = 1 << ((1 << 19) // (n_outputs + n)).bit_length()
        if n_rows <= min(6 * fitting, 1 << 17):
            return min(most, n_rows)
        # Short blocks multiply badly, so they may outgrow that cache, up to the one behind it.
        return min(most, max(fitting, min(2048, max(2 * fitting, 4 * n_outputs, 128))))

    def layout(self, n_models: int = 1, copies_features: bool = True) -> Layout:
        copies = copies_features or self.arrays.X.dtype != self.dtype
        size = self.block_rows(n_models * self.coding.n_outputs, copies)
        return Layout(self.coding, self.shape.dtype, size, self.device.on_cpu, self.mesh, self.axes)

    def reduce(
        self,
        function: Callable[..., Sums],
        *arrays: Host,
        sample: int | None = None,
        **options: Any,
    ) -> tuple[Host, ...]:
        static, placed = (function, tuple(options.items()), sample), self.device.put_all(arrays)
        return tuple(map(to_host, xla_programs.reduce(self.layout(), static, self.arrays, *placed)))

    def row_norms(self, centre: Host | None, scale: Host) -> Array:
        terms = self._norm_terms(centre, scale)
        return to_host(xla_programs.row_norms(self.layout(), None, self.arrays, *terms)[0])

    def take(self, at: slice | Array) -> Block:
        arrays = self.arrays  # The host can read those on one CPU device in place.
        if not self.device.on_cpu or self.mesh is not None:
            at = np.arange(self.shape.n_rows)[at] if isinstance(at, slice) else at
            # A few lengths serve all samples, so that few are compiled for.
            padded: Host = np.resize(at, round_up(len(at), 1 << max(len(at).bit_length() - 3, 0)))
            arrays = xla_programs.take(self.layout(), None, arrays, self.device.put(padded))
            at = slice(len(at))
        return host.place(arrays, self.coding, self.dtype).read(at)

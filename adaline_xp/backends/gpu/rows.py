"""The plain rule on CuPy arrays, through cuBLAS and cuSPARSE."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.backends.libraries import is_sparse
from adaline_xp.backends.rows import Data, Job, Rows, Speed
from adaline_xp.backends.sparse import Sparse
from adaline_xp.errors import KernelWarning


def free_bytes() -> int:
    """What CuPy can still allocate on the current device."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


@contextlib.contextmanager
def on_device(device: Any) -> Iterator[None]:
    try:
        with device, np.errstate(all="ignore"):
            yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"GPU {device.id} has too little free memory ({error}). Free some, or pass X "
            "as a NumPy "
            'array with backend="cupy", which streams it through.'
        ) from error


class CupyRows(Rows):
    xp = array_api_compat.cupy
    backend = "cupy"
    speed = Speed(5e-4, 5e-12, 1e-13)

    @property
    def device(self) -> Any:
        return self.data.X.device

    @functools.cached_property
    def block_elements(self) -> int:  # type: ignore[override]
        if self.n_rows * (self.n_features + self.coding.n_outputs) < 1 << 20:
            return 1 << 22
        return min(1 << 26, free_bytes() // 128)

    def active(self) -> Any:
        return on_device(self.device)

    def put(self, array: Host) -> Array:
        return cupy.asarray(array)

    def get(self, array: Array) -> Host:
        return cupy.asnumpy(array)  # type: ignore[no-any-return]

    def select(self, array: Array, at: slice | Array) -> Array:
        return array[at]

    def like(self, data: Data, dtype: np.dtype[Any]) -> Rows:
        return CupyRows(Data(*self.put_all(data)), self.coding, dtype)

    def tuned(self, job: Job) -> Rows:
        # Tensor cores for TF32 and float64 came with compute capability 8.0.
        if job.predicts or is_sparse(self.data.X) or int(self.device.compute_capability) < 80:
            return self
        try:
            from adaline_xp.backends.gpu.device import FusedCupyRows
        except ImportError as error:
            message = f"The fused kernels need Triton ({error}), so cuBLAS runs instead."
            warnings.warn(message, KernelWarning, stacklevel=2)
            return self
        fused = self.recast(FusedCupyRows)
        return fused.tuned(job) if fused.suits(job) else self


class CupySparseRows(Sparse, CupyRows):
    speed = Speed(2e-3, 1e-10, 2e-11)

    @property
    def device(self) -> Any:
        return self.data.X.data.device

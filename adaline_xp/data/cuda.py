"""The CuPy backend's data."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import array_api_compat.cupy
import cupy
import cupyx.scipy.sparse
import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.cuda_transfer import Streamer, upload
from adaline_xp.data.dataset import Arrays, Dataset, InMemory
from adaline_xp.data.dense import DenseDataset
from adaline_xp.data.device import Device
from adaline_xp.data.libraries import is_sparse, library_of, on_one_gpu, to_host
from adaline_xp.data.sparse import SparseDataset
from adaline_xp.data.streamed import StreamedDataset, fits
from adaline_xp.errors import BackendError
from adaline_xp.rule.gradient import Coding


def fetch(*arrays: Array) -> tuple[Host, ...]:
    """The arrays on the host, by one copy: each copy makes the host wait for the device."""
    parts = [cupy.asarray(array) for array in arrays]
    joined = cupy.concatenate([cupy.ascontiguousarray(a).ravel().view(np.uint8) for a in parts])
    pieces = np.split(joined.get(), np.cumsum([part.nbytes for part in parts[:-1]], dtype=int))
    return tuple(
        piece.copy().view(part.dtype).reshape(part.shape)
        for piece, part in zip(pieces, parts, strict=True)
    )


def free_bytes() -> int:
    """What CuPy can still allocate on the current device."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)


@contextlib.contextmanager
def _on_device(device: Any) -> Iterator[None]:
    try:
        with device, np.errstate(all="ignore"):
            yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise MemoryError(
            f"GPU {device.id} has too little free memory ({error}). Free some, or pass X as a "
            'NumPy array with backend="cupy", which streams it through.'
        ) from error


class CudaDevice(Device):
    """A GPU, for work on about `n_elements`."""

    def __init__(self, handle: Any, n_elements: int) -> None:
        super().__init__(array_api_compat.cupy, handle, "cupy")
        # Tensor cores for TF32 and float64 came with compute capability 8.0.
        self.platform = "cuda" if int(handle.compute_capability) >= 80 else "other"
        self._n_elements = n_elements

    @functools.cached_property
    def block_elements(self) -> int:  # type: ignore[override]
        # Asking for the free memory takes longer than a small job, and a kernel needs no blocks.
        small = self._n_elements < 1 << 20
        return Device.block_elements if small else min(1 << 26, free_bytes() // 128)

    def active(self) -> contextlib.AbstractContextManager[Any]:
        return _on_device(self.handle)

    def free_bytes(self) -> int:
        return free_bytes()

    def put(self, array: Host) -> Array:
        return cupy.asarray(array)

    def get(self, array: Array) -> Host:
        return cupy.asnumpy(array)

    def get_all(self, *arrays: Array) -> tuple[Host, ...]:
        return fetch(*arrays)

    def select(self, array: Array, at: slice | Array) -> Array:
        return array[at]


def _current_device() -> Any:
    try:
        cupy.cuda.runtime.getDeviceCount()
        return cupy.cuda.Device()
    except RuntimeError as error:
        raise BackendError(f'backend="cupy" found no usable GPU: {error}') from error


def devices() -> list[str]:
    _current_device()
    numbers = range(cupy.cuda.runtime.getDeviceCount())
    return [cupy.cuda.runtime.getDeviceProperties(number)["name"].decode() for number in numbers]


def device_of(array: Array) -> Any:
    """The device of a CuPy array or a CUDA tensor."""
    if library_of(array) == "torch":
        return cupy.cuda.Device(array.device.index)
    return (array.data if is_sparse(array) else array).device


def from_dlpack(array: Any) -> Array:
    _current_device()  # Another library may use a driver that is too old for this CuPy.
    return cupy.from_dlpack(array)


def _shared(array: Array) -> Array:
    """The array as CuPy's if it is on one GPU already, and otherwise as NumPy's."""
    if library_of(array) == "jax" and on_one_gpu(array):
        return from_dlpack(array)
    return array if library_of(array) == "cupy" else to_host(array)


def moved(array: Array) -> Array:
    """The array on the current device."""
    array = _shared(array)
    if is_sparse(array) and library_of(array) == "numpy":
        # CuPy has sparse products only for float32 and float64.
        narrow = array.dtype.itemsize == 1
        values = array if array.dtype.char in "fd" else array.astype("f" if narrow else "d")
        return cupyx.scipy.sparse.csr_matrix(values)
    return (
        array
        if is_sparse(array)
        else upload(array)
        if library_of(array) == "numpy"
        else cupy.asarray(array)
    )


def in_memory(arrays: Arrays, coding: Coding, dtype: np.dtype[Any]) -> InMemory:
    """On the GPU that holds X, or else on the current one."""
    X = _shared(arrays.X)
    handle = device_of(X) if library_of(X) == "cupy" else _current_device()
    arrays = arrays._replace(X=X)
    if library_of(X) != "cupy" or arrays.y is not None or arrays.weight is not None:
        with _on_device(handle):
            arrays = arrays.map(moved)
    device = CudaDevice(handle, X.shape[0] * (X.shape[1] + coding.n_outputs))
    return (SparseDataset if is_sparse(X) else DenseDataset)(arrays, coding, dtype, device)


def place(arrays: Arrays, coding: Coding, dtype: np.dtype[Any]) -> Dataset:
    if library_of(arrays.X) == "cupy":
        return in_memory(arrays, coding, dtype)
    with _on_device(_current_device()):
        arrays = arrays._replace(X=_shared(arrays.X))
        if not isinstance(arrays.X, np.ndarray) or fits(arrays, free_bytes):
            return in_memory(arrays, coding, dtype)
        return StreamedDataset(
            arrays, free_bytes(), lambda piece: in_memory(piece, coding, dtype), Streamer()
        )

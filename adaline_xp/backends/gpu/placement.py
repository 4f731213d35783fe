"""Brings data to CuPy."""

from __future__ import annotations

from typing import Any

import cupy
import cupyx.scipy.sparse
import numpy as np

from adaline_xp._types import Array
from adaline_xp.backends.gpu.rows import CupyRows, CupySparseRows, free_bytes, on_device
from adaline_xp.backends.gpu.transfer import stream_through, upload
from adaline_xp.backends.libraries import is_sparse, library_of, to_host
from adaline_xp.backends.rows import Data, Rows
from adaline_xp.backends.streaming import Streamed, fits
from adaline_xp.errors import BackendError
from adaline_xp.rule.gradient import Coding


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
    return cupy.from_dlpack(array)


def _shared(array: Array) -> Array:
    """The array as CuPy's if it is on one GPU already, and otherwise as NumPy's."""
    if library_of(array) == "jax" and [device.platform for device in array.devices()] == ["gpu"]:
        return from_dlpack(array)
    return array if library_of(array) == "cupy" else to_host(array)


def moved(array: Array) -> Array:
    """The array on the current device."""
    array = _shared(array)
    if is_sparse(array) and library_of(array) == "numpy":
        if array.nnz >= 1 << 31:
            raise ValueError(
                f"X has {array.nnz} entries, and a CuPy sparse matrix holds fewer than 2³¹."
            )
        return cupyx.scipy.sparse.csr_matrix(
            array if array.dtype.char in "fd" else array.astype(float)
        )
    return (
        array
        if is_sparse(array)
        else upload(array)
        if library_of(array) == "numpy"
        else cupy.asarray(array)
    )


def place(data: Data, coding: Coding, dtype: np.dtype[Any]) -> Rows:
    _current_device()
    X = _shared(data.X)

    def rows_of(data: Data) -> Rows:
        parts = (None if part is None else moved(part) for part in data)
        return (CupySparseRows if is_sparse(X) else CupyRows)(Data(*parts), coding, dtype)

    with on_device(device_of(X) if library_of(X) == "cupy" else _current_device()):
        data = data._replace(X=X)
        if isinstance(X, np.ndarray) and not fits(data, free_bytes):
            return Streamed(data, free_bytes(), rows_of, stream_through)
        return rows_of(data)

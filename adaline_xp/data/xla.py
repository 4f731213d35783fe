"""The JAX backend's data, and its results on the way back."""

from __future__ import annotations

import mmap
import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays, Dataset, InMemory
from adaline_xp.data.libraries import library_of, to_host
from adaline_xp.data.sharded import ShardedDataset, jax_context, whole_on
from adaline_xp.data.streamed import StreamedDataset, fits
from adaline_xp.errors import BackendError
from adaline_xp.rule.gradient import Coding

_FILE_ALLOWANCE = 1 << 27
#: XLA finishes a prediction on fewer elements before they could be lent to CuPy and back.
_LEAST_LENT = 1 << 26


def _default_sharding() -> Any:
    try:
        return jax.device_put(0).sharding
    except RuntimeError as error:
        raise BackendError(f'backend="jax" has no device to run on: {error}') from error


def default_device() -> Any:
    return next(iter(_default_sharding().device_set))


def devices() -> list[str]:
    default_device()
    return [device.device_kind for device in jax.devices()]


def _in_device_memory(array: Array) -> Array:
    """A program takes no operand from the host's memory, pinned or not."""
    sharding = array.sharding
    own = next(iter(sharding.addressable_devices)).default_memory().kind
    if sharding.memory_kind == own:
        return array
    with jax_context():
        return jax.device_put(array, sharding.with_memory_kind(own))


def workable(array: Array) -> Array:
    """The array on its devices, and on automatic axes: explicit ones refuse a sum over rows."""
    array = _in_device_memory(array)
    sharding = array.sharding
    if not isinstance(sharding, NamedSharding) or not sharding.mesh.explicit_axes:
        return array
    automatic = NamedSharding(Mesh(sharding.mesh.devices, sharding.mesh.axis_names), sharding.spec)
    return jax.make_array_from_single_device_arrays(
        array.shape, automatic, [shard.data for shard in array.addressable_shards]
    )


def on_mesh_of(result: Array, X: Array) -> Array:
    """A result for each row, sharded as X's rows are. Under `set_mesh`, no other can be used."""
    if not isinstance(X.sharding, NamedSharding):
        return result
    where = NamedSharding(X.sharding.mesh, PartitionSpec(*X.sharding.spec[:1]))
    if not X.is_fully_addressable and result.is_fully_addressable:
        return result  # Each process has scored its own copy of X.
    with jax_context():
        return jax.device_put(result, where)


def usable(result: Array) -> Array:
    """A result in a type that the user's JAX settings keep, or as NumPy if labels would change."""
    narrow = jax.dtypes.canonicalize_dtype(result.dtype)
    if narrow == result.dtype:
        return result
    with jax_context():
        narrowed = result.astype(narrow)
        whole = result.dtype.kind != "f" or bool((result == result.round()).all())
        return to_host(result) if whole and not (narrowed == result).all() else narrowed


def _on_rows(X: Array) -> Any:
    """The sharding of a vector with an entry for each row of X."""
    sharding = X.sharding
    if len(sharding.device_set) == 1:
        return sharding
    if sharding.shard_shape(X.shape)[1] != X.shape[1] or not isinstance(sharding, NamedSharding):
        raise ValueError(
            f"X must be sharded by rows alone, but has {sharding}. Use "
            "jax.device_put(X, NamedSharding(mesh, PartitionSpec(axis)))."
        )
    return NamedSharding(sharding.mesh, PartitionSpec(sharding.spec[0]))


def moved(array: Array, where: Any = None) -> Array:
    """The array with the sharding `where`, by default on the default device."""
    where = where or _default_sharding()
    if library_of(array) == "jax" and array.sharding.is_equivalent_to(where, array.ndim):
        return array
    with jax_context():
        if library_of(array) == "cupy" and default_device().platform == "gpu":
            array = jax.numpy.from_dlpack(array if array.flags.c_contiguous else array.copy())
        return jax.device_put(array if library_of(array) == "jax" else to_host(array), where)


def beside(array: Array, other: Array) -> Array:
    return moved(array, whole_on(other))


def _free_bytes(X: Host) -> int:
    if usage := default_device().memory_stats():
        return int(usage["bytes_limit"] - usage["bytes_in_use"])
    # JAX's CPU device takes a copy, and a mapped file may be larger than memory.
    return _FILE_ALLOWANCE if isinstance(X.base, np.memmap | mmap.mmap) else sys.maxsize


def _send(arrays: Arrays, selections: Iterable[Any], size: int) -> Iterator[Arrays]:
    return (arrays.map(operator.itemgetter(at)) for at in selections)


def place(arrays: Arrays, coding: Coding, dtype: np.dtype[Any]) -> Dataset:
    def in_memory(arrays: Arrays, lends: bool = False) -> InMemory:
        X = arrays.X if library_of(arrays.X) == "jax" else moved(arrays.X)
        if X.is_fully_replicated and len(X.sharding.device_set) > 1:
            X = X.addressable_data(0)
        where = _on_rows(X)
        beside = arrays._replace(X=None).map(lambda part: moved(part, where))
        return ShardedDataset(beside._replace(X=X), coding, dtype, lends)

    with jax_context():
        X = arrays.X
        if isinstance(X, np.ndarray) and not fits(arrays, lambda: _free_bytes(X)):
            return StreamedDataset(arrays, _free_bytes(X), in_memory, _send)
        return in_memory(arrays, lends=arrays.y is not None or X.size >= _LEAST_LENT)

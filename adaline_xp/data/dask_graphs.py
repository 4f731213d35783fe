"""Evaluates Dask collections so that row i of each is one record, in every pass.

Dask optimises each collection alone, so two columns of a shuffled frame come from two shuffles.
And a shuffle leaves its rows in whatever order they arrived.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
from dask.base import tokenize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from adaline_xp._types import Array
from adaline_xp.data.digests import digest_arrays
from adaline_xp.data.libraries import library_of

#: The tasks that end each kind of shuffle of a frame. An array's own keep a known order.
_SHUFFLE = re.compile(r"(disk|p2p|task|simple)shuffle|hashjoinp2p")


def client() -> Any:
    """The client of the cluster that Dask would compute on, if that is what it would do."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "gather") else None


def _shuffles(keys: Collection[Any]) -> set[str]:
    names = {str(key[0]) for key in keys if isinstance(key, tuple)}
    return set(filter(_SHUFFLE.match, names))


def from_frame(function: Callable[[Any], Array], frame: Any, example: Array) -> Array:
    """The array of `function` of each partition, whose results are like `example`."""
    parts = frame.to_delayed(optimize_graph=False)
    if not _shuffles(parts[0].dask):  # Only then may it leave out the columns that it does not use.
        parts = frame.simplify().to_delayed(optimize_graph=False)
    name, width = f"rows-{tokenize(function, parts[0].key)}", example.shape[1:]
    layer = {(name, at, *[0] * len(width)): (function, part.key) for at, part in enumerate(parts)}
    graph = HighLevelGraph.from_collections(name, layer, parts[:1])
    return da.Array(graph, name, ((math.nan,) * len(parts), *zip(width)), meta=example[:0])


def whole_rows(array: Array) -> Array:
    if any(map(math.isnan, array.shape[1:])):
        array = array.copy().compute_chunk_sizes()
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def chunks_of(arrays: Sequence[Array]) -> list[list[Delayed]]:
    """Those that may have rows, in one graph: a task that two arrays need runs once."""
    keys = [list(dask.core.flatten(array.__dask_keys__())) for array in arrays]
    tasks = da.optimize(HighLevelGraph.merge(*(array.dask for array in arrays)), keys)
    name = f"chunks-{tokenize(keys)}"
    graph = HighLevelGraph.from_collections(name, tasks)
    return [
        [Delayed(key, graph, layer=name) for key in itertools.compress(own, array.chunks[0])]
        for own, array in zip(keys, arrays, strict=True)
    ]


def _each_chunk(function: Callable[[Array], Any], arrays: Sequence[Array]) -> list[list[Any]]:
    return list(
        dask.compute(*(list(map(dask.delayed(function), own)) for own in chunks_of(arrays)))
    )


def checked(function: Callable[[Array], Array], array: Array, example: Array) -> Array:
    """`function` of each chunk, which checks it and may convert it to the kind of `example`."""
    array = whole_rows(array)
    if client() and len(array.dask.layers) == 1:
        from distributed import futures_of

        # Workers would count what they already hold a second time, and spill it to disk.
        if futures_of(array) and all(*_each_chunk(lambda part: function(part) is part, [array])):
            return array
    return array.map_blocks(function, meta=example)


def _digest(chunk: Array) -> str:
    return digest_arrays([chunk])


def _unchanged(chunk: Array, digests: Collection[str]) -> Array:
    if chunk.shape[0] and _digest(chunk) not in digests:
        raise RuntimeError(
            "A worker was lost with part of a shuffled frame, whose rows came back in another "
            "order. Try again, or write the frame to storage and train on that."
        )
    return chunk


def _pinned(arrays: Sequence[Array]) -> Sequence[Array]:
    """Arrays on a cluster, which refuse to be computed again with another result."""
    digests = map(frozenset, _each_chunk(_digest, arrays))
    guarded = (
        array.map_blocks(_unchanged, own, meta=array._meta)
        for array, own in zip(arrays, digests, strict=True)
    )
    return dask.persist(*guarded)


def _sized(arrays: Sequence[Array]) -> list[Array]:
    unknown = [array for array in arrays if math.isnan(array.shape[0])]
    sizes = iter(_each_chunk(lambda chunk: chunk.shape[0], unknown) if unknown else ())
    return [
        da.Array(array.dask, array.name, (tuple(next(sizes)), *array.chunks[1:]), meta=array._meta)
        if math.isnan(array.shape[0])
        else array
        for array in arrays
    ]


def _varies(arrays: Sequence[Array], keys: Sequence[set[Any]]) -> bool:
    """Whether a task that the first shares with another is random, as a permutation may be."""
    sharing = [array for array, own in zip(arrays[1:], keys[1:], strict=True) if own & keys[0]]
    return bool(sharing) and _each_chunk(_digest, sharing) != _each_chunk(_digest, sharing)


def together(named: Mapping[str, Array]) -> dict[str, Array]:
    """The Dask arrays among these, with known sizes, and with their rows in an order that lasts.

    They are computed once, as one graph, if there is a cluster or if their order could change.
    """
    lazy = {name: whole_rows(a) for name, a in named.items() if library_of(a) == "dask"}
    keys = {name: set(array.dask) for name, array in lazy.items()}
    (first, shuffles), *others = ((name, _shuffles(keys.get(name, ()))) for name in named)
    for name, own in others:
        if own != shuffles:
            raise ValueError(
                f"The rows of {first} and {name} cannot be matched, since they do not come from "
                "the same Dask shuffle (merge, set_index, sort_values and the like), which leaves "
                "rows in no fixed order. Pass columns of one frame, or call persist() on that "
                "frame before you take them from it."
            )
    arrays: Sequence[Array] = list(lazy.values())
    if client() or shuffles or _varies(arrays, list(keys.values())):
        arrays = dask.persist(*arrays)
    arrays = _pinned(arrays) if client() and shuffles else arrays
    return dict(zip(lazy, _sized(arrays), strict=True))

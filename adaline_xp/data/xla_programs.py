"""Sums over the blocks and shards of JAX's rows, under `jit`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec

from adaline_xp._types import Array
from adaline_xp.data.blocks import Sums
from adaline_xp.data.dataset import Arrays
from adaline_xp.rule import gradient as rule
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block, Coding


class Layout(NamedTuple):
    """What a program is specialised to, besides the shapes of its arrays."""

    coding: Coding
    dtype: str
    block_rows: int
    on_cpu: bool
    #: For rows sharded over devices: their mesh, and its axes that divide them.
    mesh: Any = None
    axes: Any = None


def full_precision(on_cpu: bool) -> str:
    """A GPU's default is TF32. A CPU's is exact, and "highest" only slows its vector products."""
    return "default" if on_cpu else "highest"


def read(layout: Layout, data: Arrays, order: Array | None, start: Any, size: int) -> Block:
    """The rows at places `start` to `start + size` of `order`."""
    positions = (
        start + jnp.arange(size) if order is None else lax.dynamic_slice_in_dim(order, start, size)
    )

    def select(array: Array) -> Array:
        if order is None or size == 1:
            return lax.dynamic_slice_in_dim(array, start if order is None else positions[0], size)
        return array.at[positions].get(mode="promise_in_bounds")

    X = select(data.X).astype(layout.dtype)
    Y = None if data.y is None else rule.targets(jnp, select(data.y), layout.coding, layout.dtype)
    return Block(X, Y, None if data.weight is None else select(data.weight))


def over_blocks(part: Callable[[Any, int], Sums], n_rows: int, size: int) -> Sums:
    """Add up `part(start, size)` over blocks that cover the rows."""
    first = n_rows % size or size
    total = part(0, first)
    if n_rows == first:
        return total

    def add(total: Sums, start: Array) -> tuple[Sums, None]:
        return tuple(map(operator.add, total, part(start, size))), None

    return tuple(lax.scan(add, total, jnp.arange(first, n_rows, size))[0])


def program(rows_out: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile `function(layout, static, data, *arrays)`, to run on each shard of the rows."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.partial(jax.jit, static_argnums=(0, 1))
        @functools.wraps(function)
        def compiled(layout: Layout, static: Any, data: Arrays, *arrays: Any) -> Any:
            local = functools.partial(function, layout, static)
            if layout.mesh is not None:
                rows, whole = PartitionSpec(layout.axes), PartitionSpec()
                local = jax.shard_map(
                    local,
                    mesh=layout.mesh,
                    in_specs=(rows, *[whole] * len(arrays)),
                    out_specs=(rows, whole) if rows_out else whole,
                    check_vma=False,
                )
            with jax.default_matmul_precision(full_precision(layout.on_cpu)):
                return local(data, *arrays)

        return compiled

    return decorate


def across_shards(layout: Layout, sums: Any) -> Any:
    return sums if layout.mesh is None else lax.psum(sums, layout.axes)


@program()
def reduce(layout: Layout, static: Any, data: Arrays, *arrays: Array) -> Any:
    function, options, sample = static
    n_rows = len(data.X)
    order = None if sample is None else jnp.arange(0, n_rows, max(1, n_rows // sample))

    def part(start: Any, size: int) -> Sums:
        return tuple(
            function(jnp, read(layout, data, order, start, size), *arrays, **dict(options))
        )

    count = n_rows if order is None else len(order)
    return across_shards(layout, over_blocks(part, count, layout.block_rows))


def by_rows(layout: Layout, data: Arrays, function: Callable[[Block], Sums]) -> Sums:
    """Results with an entry for each row, made block by block."""
    n_rows, size = len(data.X), layout.block_rows
    first = n_rows % size or size
    results = function(read(layout, data, None, 0, first))
    if first == n_rows:
        return results
    starts = jnp.arange(first, n_rows, size)
    rest = lax.map(lambda start: function(read(layout, data, None, start, size)), starts)
    return tuple(
        jnp.concatenate([head, tail.reshape(-1, *tail.shape[2:])])
        for head, tail in zip(results, rest, strict=True)
    )


@program(rows_out=True)
def row_norms(layout: Layout, static: None, data: Arrays, centre: Array, scale: Array) -> Any:
    def part(block: Block) -> Sums:
        return (statistics.row_norms(jnp, block, centre, scale),)

    return *by_rows(layout, data, part), None


@program()
def take(layout: Layout, static: None, data: Arrays, positions: Array) -> Any:
    """Some rows, whole on every device. Each shard gives its own, and zeros for the others."""
    n_rows = len(data.X)
    local = positions - (0 if layout.mesh is None else lax.axis_index(layout.axes) * n_rows)
    local = jnp.where(local < 0, n_rows, local)
    taken = jax.tree.map(lambda a: a.at[local].get(mode="fill", fill_value=0), data)
    return across_shards(layout, taken._replace(X=taken.X.astype(layout.dtype)))

"""The functions that JAX compiles. Steps, weights and data are arguments, so none recompiles."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.sparse import BCOO
from jax.sharding import PartitionSpec

from adaline_xp._types import Array
from adaline_xp.backends.rows import Data, Job, Sums
from adaline_xp.rule import gradient as rule
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block, Coding
from adaline_xp.rule.update import State, Steps, update


class Csr(NamedTuple):
    values: Array
    columns: Array
    starts: Array


class Layout(NamedTuple):
    """What a program is specialised to, besides the shapes of its arrays."""

    coding: Coding
    dtype: str
    block_rows: int
    on_cpu: bool
    #: For rows sharded over devices: their mesh, and its axes that divide them.
    mesh: Any = None
    axes: Any = None
    #: For a `Csr` X: its columns, and the most entries in a block.
    sparse: tuple[int, int] | None = None
    #: Tells the versions of a user's loss apart.
    revision: object = None


def full_precision(on_cpu: bool) -> str:
    """A GPU's default is TF32. A CPU's is exact, and "highest" only slows its vector products."""
    return "default" if on_cpu else "highest"


def _n_rows(data: Data) -> int:
    return len(data.X.starts) - 1 if isinstance(data.X, Csr) else len(data.X)


def _sparse_rows(X: Csr, positions: Array, layout: Layout) -> Array:
    n_features, most = layout.sparse or (0, 0)
    lengths = X.starts[positions + 1] - X.starts[positions]
    row = jnp.repeat(jnp.arange(len(positions)), lengths, total_repeat_length=most)
    number = jnp.arange(most)
    at = number + (X.starts[positions] - (jnp.cumsum(lengths) - lengths))[row]
    values = jnp.where(number < lengths.sum(), X.values[at], 0).astype(layout.dtype)
    return BCOO(
        (values, jnp.stack([row, X.columns[at]], axis=1)), shape=(len(positions), n_features)
    )


def _read(layout: Layout, data: Data, order: Array | None, start: Any, size: int) -> Block:
    """The rows at places `start` to `start + size` of `order`."""
    positions = (
        start + jnp.arange(size) if order is None else lax.dynamic_slice_in_dim(order, start, size)
    )

    def select(array: Array) -> Array:
        if order is None or size == 1:
            return lax.dynamic_slice_in_dim(array, start if order is None else positions[0], size)
        return array.at[positions].get(mode="promise_in_bounds")

    X = (
        _sparse_rows(data.X, positions, layout)
        if layout.sparse
        else select(data.X).astype(layout.dtype)
    )
    Y = None if data.y is None else rule.targets(jnp, select(data.y), layout.coding, layout.dtype)
    return Block(X, Y, None if data.weight is None else select(data.weight))


def _over_blocks(part: Callable[[Any, int], Sums], n_rows: int, size: int) -> Sums:
    """Add up `part(start, size)` over blocks that cover the rows."""
    first = n_rows % size or size
    total = part(0, first)
    if n_rows == first:
        return total

    def add(total: Sums, start: Array) -> tuple[Sums, None]:
        return tuple(map(operator.add, total, part(start, size))), None

    return tuple(lax.scan(add, total, jnp.arange(first, n_rows, size))[0])


def _program(rows_out: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile `function(layout, static, data, *arrays)`, to run on each shard of the rows."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.partial(jax.jit, static_argnums=(0, 1))
        @functools.wraps(function)
        def compiled(layout: Layout, static: Any, data: Data, *arrays: Any) -> Any:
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


def _across_shards(layout: Layout, sums: Any) -> Any:
    return sums if layout.mesh is None else lax.psum(sums, layout.axes)


@_program()
def reduce(layout: Layout, static: Any, data: Data, *arrays: Array) -> Any:
    function, options, sample = static
    n_rows = _n_rows(data)
    order = None if sample is None else jnp.arange(0, n_rows, max(1, n_rows // sample))

    def part(start: Any, size: int) -> Sums:
        return tuple(
            function(jnp, _read(layout, data, order, start, size), *arrays, **dict(options))
        )

    count = n_rows if order is None else len(order)
    return _across_shards(layout, _over_blocks(part, count, layout.block_rows))


def _gradient(
    layout: Layout,
    job: Job,
    data: Data,
    W: Array,
    centre: Array | None,
    order: Array | None,
    first: Any,
    n_rows: int,
) -> Any:
    def part(start: Any, size: int) -> Sums:
        block = _read(layout, data, order, first + start, size)
        if layout.sparse and centre is not None:
            block = block._replace(X=block.X.astype(jnp.float64))
            return rule.folded_gradient(jnp, block, W, centre, loss=job.loss.function)
        return rule.gradient(jnp, block, W, centre, loss=job.loss.function)

    return _across_shards(layout, _over_blocks(part, n_rows, layout.block_rows))


@_program()
def gradient(layout: Layout, job: Job, data: Data, W: Array, centre: Array | None) -> Any:
    return _gradient(layout, job, data, W, centre, None, 0, _n_rows(data))


@_program()
def run(
    layout: Layout,
    static: tuple[Job, int],
    data: Data,
    state: State,
    steps: Steps,
    centre: Array | None,
    pace: Array,
    orders: Array | None,
) -> Any:
    """A stretch of epochs, in one scan. Gives the state, the costs and the recorded scores."""
    job, n_epochs = static
    n_rows = _n_rows(data)
    size = min(job.batch_size, n_rows)
    whole, rest = divmod(n_rows, size)

    def epoch(state: State, number: Array) -> tuple[State, Any]:
        order = None if orders is None else orders[number]

        def batch(
            carry: tuple[State, Array], at: Any, count: int = size
        ) -> tuple[Any, Array | None]:
            state, total = carry
            G, cost = _gradient(layout, job, data, state.W, centre, order, at * size, count)
            this = pace[number if len(pace) > 1 else 0, at if pace.shape[1] > 1 else 0]
            z = (
                rule.scores(jnp, _read(layout, data, order, at, 1).X, state.W[0])[0]
                if job.records
                else None
            )
            return (update(jnp, state, G, steps, this, job.nesterov), total + cost), z

        carry = state, jnp.zeros(job.n_models)
        if whole > 1 or job.records:
            carry, scores = lax.scan(batch, carry, jnp.arange(whole))
        else:
            carry, scores = batch(carry, 0)
        state, cost = batch(carry, whole, rest)[0] if rest else carry
        return state, (cost, scores)

    state, (costs, scores) = lax.scan(epoch, state, jnp.arange(n_epochs))
    return state, costs, None if scores is None else scores[-1]


def _by_rows(layout: Layout, data: Data, function: Callable[[Block], Sums]) -> Sums:
    """Results with an entry for each row, made block by block."""
    n_rows, size = _n_rows(data), layout.block_rows
    first = n_rows % size or size
    results = function(_read(layout, data, None, 0, first))
    if first == n_rows:
        return results
    starts = jnp.arange(first, n_rows, size)
    rest = lax.map(lambda start: function(_read(layout, data, None, start, size)), starts)
    return tuple(
        jnp.concatenate([head, tail.reshape(-1, *tail.shape[2:])])
        for head, tail in zip(results, rest, strict=True)
    )


@_program(rows_out=True)
def predict(layout: Layout, static: Any, data: Data, W: Array) -> Any:
    """Each row's result, and how many rows have scores that are not finite."""
    finish, options = static

    def part(block: Block) -> Sums:
        z = rule.scores(jnp, block.X, W)
        return finish(jnp, z, **dict(options)), jnp.sum(~jnp.isfinite(z[:, 0]), keepdims=True)

    result, bad = _by_rows(layout, data, part)
    return result, _across_shards(layout, bad.sum())


@_program(rows_out=True)
def row_norms(layout: Layout, static: None, data: Data, centre: Array, scale: Array) -> Any:
    def part(block: Block) -> Sums:
        return (statistics.row_norms(jnp, block, centre, scale),)

    return *_by_rows(layout, data, part), None


@_program()
def take(layout: Layout, static: None, data: Data, positions: Array) -> Any:
    """Some rows, whole on every device. Each shard gives its own, and zeros for the others."""
    n_rows = _n_rows(data)
    local = positions - (0 if layout.mesh is None else lax.axis_index(layout.axes) * n_rows)
    local = jnp.where(local < 0, n_rows, local)
    taken = jax.tree.map(lambda a: a.at[local].get(mode="fill", fill_value=0), data)
    return _across_shards(layout, taken._replace(X=taken.X.astype(layout.dtype)))

"""The rule under `jit` and `lax.scan`. A new step, or new data of one shape, compiles nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.device import wait_until
from adaline_xp.data.sharded import ShardedDataset
from adaline_xp.data.xla_programs import Layout, across_shards, by_rows, over_blocks, program, read
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job
from adaline_xp.rule import gradient as rule
from adaline_xp.rule.delta_rule import gradient_step
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import LEAST_SQUARES, Loss, LossFunction
from adaline_xp.rule.prediction import class_numbers
from adaline_xp.rule.update import Hyperparameters, State, update


class _Traced(NamedTuple):
    """What a program is specialised to, besides the data's layout."""

    loss: LossFunction
    #: JAX knows a function by its identity, and would miss a change to what a user's refers to.
    revision: object
    batch_size: int = 0
    n_epochs: int = 0
    nesterov: bool = False
    records: bool = False
    only_bias: bool = False


def _revision(loss: Loss, n_outputs: int, dtype: np.dtype[Any]) -> object:
    if loss.built_in:
        return None
    z = jax.ShapeDtypeStruct((2, n_outputs), dtype)
    traced = jax.make_jaxpr(lambda z, y: loss.function(jnp, z, y))(z, z)
    return str(traced), tuple(np.asarray(value).tobytes() for value in traced.consts)


def _of_batch(
    layout: Layout,
    static: _Traced,
    data: Arrays,
    W: Array,
    centre: Array | None,
    order: Array | None = None,
    first: Any = 0,
    n_rows: int = 0,
) -> Any:
    def part(start: Any, size: int) -> Sums:
        block = read(layout, data, order, first + start, size)
        cost, G = rule.stacked_value_and_grad(jnp, block, W, centre, loss=static.loss)
        return cost, G[..., :1] if static.only_bias else G  # XLA drops a product that is not used.

    return across_shards(layout, over_blocks(part, n_rows or len(data.X), layout.block_rows))


_value_and_grad = program()(_of_batch)


@program()
def run_epochs(
    layout: Layout,
    static: _Traced,
    data: Arrays,
    state: State,
    hyper: Hyperparameters,
    centre: Array | None,
    factors: Array,
    orders: Array | None,
    only: Array | None,
) -> Any:
    """Gives the state, the costs and the recorded scores. `only` has the ends of a chunk's."""
    size = min(static.batch_size, len(data.X))
    whole, rest = divmod(len(data.X), size)

    def epoch(state: State, number: Array) -> tuple[State, Any]:
        order = None if orders is None else orders[number]

        def batch(carry: tuple[State, Array], at: Any, count: int = size) -> tuple[Any, Any]:
            (state, total), z = carry, None
            cost, G = _of_batch(layout, static, data, state.W, centre, order, at * size, count)
            own = factors[number if len(factors) > 1 else 0, at if factors.shape[1] > 1 else 0]
            if static.records:
                z = rule.scores(jnp, read(layout, data, order, at, 1).X, state.W[0])[0]
            return (update(jnp, state, G, hyper, own, static.nesterov), total + cost), z

        carry = state, jnp.zeros(len(state.W))
        if only is not None:  # Its ends are arguments, so that one program serves all.
            first, stop = (only[end] - number * (whole + bool(rest)) for end in (0, 1))
            ends = jnp.maximum(first, 0), jnp.minimum(stop, whole)
            carry = lax.fori_loop(*ends, lambda at, carry: batch(carry, at)[0], carry)
            if rest:
                last = functools.partial(batch, at=whole, count=rest)
                due = (first <= whole) & (whole < stop)
                carry = lax.cond(due, lambda carry: last(carry)[0], lambda carry: carry, carry)
            return carry[0], (carry[1], None)
        if whole > 1 or static.records:
            carry, scores = lax.scan(batch, carry, jnp.arange(whole))
        else:
            carry, scores = batch(carry, 0)
        state, cost = batch(carry, whole, rest)[0] if rest else carry
        return state, (cost, scores)

    state, (costs, scores) = lax.scan(epoch, state, jnp.arange(static.n_epochs))
    return state, costs, None if scores is None else scores[-1]


@program(rows_out=True)
def _scores(layout: Layout, static: Any, data: Arrays, W: Array) -> Any:
    """Each row's result, and how many blocks have scores that are not finite."""
    finish, options = static

    def part(block: Block) -> Sums:
        z = rule.scores(jnp, block.X, W)
        return finish(jnp, z, **dict(options)), ~jnp.isfinite(z[:, 0]).all(keepdims=True)

    result, bad = by_rows(layout, data, part)
    return result, across_shards(layout, bad.sum())


@jax.jit
def filter_samples(
    signal: Array, desired: Array, weight: Array | None, taps: Array, eta: Array, count: Array
) -> tuple[Array, Array]:
    """The outputs of LMS for the first `count` samples, and its final taps.

    A sample's features are a slice of `signal`, so no matrix of them is made.
    """

    def sample(at: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (outputs, w), u = carry, lax.dynamic_slice_in_dim(signal, at, len(taps))
        z = jnp.sum(w * u)
        delta, _ = LEAST_SQUARES.function(jnp, z, desired[at])
        step = eta if weight is None else eta * weight[at]
        return outputs.at[at].set(z), gradient_step(w, u, step * delta)

    return lax.fori_loop(0, count, sample, (jnp.zeros_like(desired), taps))


class XlaKernel:
    algorithm = "plain"

    def __init__(self, data: ShardedDataset, job: Job, centre: Host | None) -> None:
        self.data, self.job, self.on_cpu = data, job, data.device.on_cpu
        self.centre = None if centre is None else data.device.put(centre)
        revision = _revision(job.loss, data.shape.n_outputs, data.dtype)
        self.static = _Traced(job.loss.function, revision, only_bias=job.only_bias)

    def value_and_grad(self, W: Array) -> tuple[Array, Array]:
        layout = self.data.layout(len(W), self.on_cpu or self.centre is not None)
        cost, gradient = _value_and_grad(layout, self.static, self.data.arrays, W, self.centre)
        # A CPU copies faster than it computes, so streamed pieces would pile up in the queue.
        return cost, gradient.block_until_ready() if self.on_cpu else gradient

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        data, job = self.data, self.job
        size = job.rows_per_batch(data.shape.n_rows)
        copies = self.on_cpu or self.centre is not None or size < data.shape.n_rows
        nesterov = job.update is not None and job.update.nesterov
        static = self.static._replace(
            batch_size=size, n_epochs=chunk.n_epochs, nesterov=nesterov, records=job.records
        )
        # As NumPy arrays, a chunk's first state has the type of every later one.
        state = jax.device_get(state) if data.mesh is None else state
        only = None if chunk.only is None else np.array([chunk.only.start, chunk.only.stop])
        factors, order, only = data.device.put_all([chunk.factors, chunk.order, only])
        state, costs, scores = run_epochs(
            data.layout(job.n_models, copies),
            static,
            data.arrays,
            state,
            hyper,
            self.centre,
            factors,
            order,
            only,
        )
        if data.shape.n_stored > 1 << 27 or data.shape.n_rows > size << 14:  # A long epoch.
            wait_until(costs.is_ready)
        return EpochResult(state, data.device.get(costs), scores)

    def scores(self, W: Host, finish: Callable[..., Array], **options: Any) -> tuple[Array, bool]:
        # Scores that shrink to a class at once need never leave a CPU's cache. If they are many,
        # that pays for copying X block by block.
        data, static = self.data, (finish, tuple(options.items()))
        many = len(W) > max(1, data.shape.n_features // 8)
        layout = data.layout(1, self.on_cpu and finish is class_numbers and many)
        result, bad = _scores(layout, static, data.arrays, data.device.put(W))
        return result, not bad

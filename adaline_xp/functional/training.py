"""A whole run of the textbook rule, with the estimators' options and their own update."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import device
from sklearn.utils import check_random_state

from adaline_xp import checks, settings
from adaline_xp._types import Array, Host, Namespace
from adaline_xp.functional.arrays import (
    as_features,
    checked,
    is_jax,
    namespace_of,
    require_real,
    spoilt,
    summed_over_shards,
)
from adaline_xp.functional.rule import value_and_grad
from adaline_xp.rule.delta_rule import Params
from adaline_xp.rule.update import Hyperparameters, descend, non_negative


class _Rows(NamedTuple):
    X: Array
    Y: Array
    weight: Array | None

    def map(self, function: Callable[[Array], Array]) -> _Rows:
        return _Rows(*(None if part is None else function(part) for part in self))  # type: ignore[arg-type]


class _Carry(NamedTuple):
    params: Params
    #: None without momentum.
    velocity: tuple[Array | None, Array | None]
    #: Of this epoch so far.
    cost: Array


class _Rule(NamedTuple):
    """What is fixed in a run."""

    xp: Namespace
    #: Gives the step of an update, from its number.
    eta: Callable[[Any], Array]
    of_slopes: Hyperparameters
    of_bias: Hyperparameters
    nesterov: bool
    #: What a row weighs on average, if a batch's gradient is a mean.
    mean_weight: Any
    options: dict[str, Any]

    def update(self, carry: _Carry, rows: _Rows, number: Any) -> _Carry:
        xp, (X, Y, weight), step = self.xp, rows, self.eta(number)
        cost, gradient = value_and_grad(carry.params, X, Y, sample_weight=weight, **self.options)
        step = step if self.mean_weight is None else step / (X.shape[0] * self.mean_weight)
        total = X.shape[0] if weight is None else xp.sum(weight)
        parts = zip(carry.params, carry.velocity, gradient, self[2:4], strict=True)
        (W, of_W), (b, of_b) = (descend(xp, *own, step, total, self.nesterov) for own in parts)
        return _Carry(Params(W, b), (of_W, of_b), carry.cost + cost)


def _number(xp: Namespace, like: Array, value: Any) -> Array:
    """In the dtype of the weights. An array keeps its derivative."""
    if isinstance(value, np.generic | np.ndarray | Real):
        where = None if is_jax(xp) else device(like)
        return xp.asarray(np.asarray(value, float).tolist(), dtype=like.dtype, device=where)
    return xp.astype(value, like.dtype)


def _checked_number(name: str, value: Any, wanted: str, holds: Callable[[float], bool]) -> Any:
    """An array's value is not read."""
    require_real(**{name: value})
    return value if hasattr(value, "dtype") else checks.number(name, value, wanted, holds)


def _orders(random_state: Any, params: Params, n_rows: int) -> Callable[[], Host]:
    """A seed gives the estimators' orders, which follow their start in its stream."""
    generator = check_random_state(checks.scalar(random_state))
    if generator is not random_state:
        settings.random_weights(generator, (params.W.shape[0], 1 + params.W.shape[1]))
    return functools.partial(generator.permutation, n_rows)


def _in_python(
    rule: _Rule, carry: _Carry, rows: _Rows, n_iter: int, size: int, draw: Callable[[], Host] | None
) -> tuple[Params, Array]:
    xp, n_rows, zero, costs, number = rule.xp, rows.X.shape[0], carry.cost, [], 0
    for _ in range(n_iter):
        order = draw and xp.asarray(draw(), device=device(rows.X))
        for start in range(0, n_rows, size):
            at, number = slice(start, min(start + size, n_rows)), number + 1
            batch = (part if part is None else _select(xp, part, order, at) for part in rows)
            carry = rule.update(carry, _Rows(*batch), number)  # type: ignore[arg-type]
        costs.append(carry.cost)
        carry = carry._replace(cost=zero)
    return carry.params, xp.stack(costs)


def _select(xp: Namespace, array: Array, order: Any, at: slice) -> Array:
    return array[at, ...] if order is None else xp.take(array, order[at], axis=0)


def _scanned(
    rule: _Rule, carry: _Carry, rows: _Rows, n_iter: int, size: int, draws: Array | None
) -> tuple[Params, Array]:
    """`draws` has an order or a key for each epoch."""
    import jax
    from jax import lax

    n_rows, zero = rows.X.shape[0], carry.cost
    whole, rest = divmod(n_rows, size)

    def epoch(carry: _Carry, own: tuple[Array, Array | None]) -> tuple[_Carry, Array]:
        done, order = own
        if order is not None and _is_key(order):
            order = jax.random.permutation(order, n_rows)

        def batch(carry: _Carry, at: Any, count: int = size) -> tuple[_Carry, None]:
            cut = functools.partial(
                lax.dynamic_slice_in_dim, start_index=at * size, slice_size=count
            )
            if order is None:
                taken = rows if count == n_rows else rows.map(cut)
            else:
                taken = rows.map(lambda part: part.at[cut(order)].get(mode="promise_in_bounds"))
            return rule.update(carry, taken, done + at + 1), None

        carry = (lax.scan(batch, carry, rule.xp.arange(whole)) if whole > 1 else batch(carry, 0))[0]
        carry = batch(carry, whole, rest)[0] if rest else carry
        return carry._replace(cost=zero), carry.cost

    carry, costs = lax.scan(epoch, carry, (rule.xp.arange(n_iter) * (whole + bool(rest)), draws))
    return carry.params, costs


def _is_key(value: Any) -> bool:
    jax: Any = sys.modules.get("jax")
    if jax is None or not isinstance(value, jax.Array):
        return False
    raw = value.shape == (2,) and value.dtype == np.uint32
    return bool(raw or jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def train(
    params: Params,
    X: Array,
    Y: Array,
    eta: Any,
    n_iter: int,
    *,
    sample_weight: Array | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    momentum: Any = 0.0,
    nesterov: bool = False,
    penalty: str | None = "auto",
    alpha: Any = None,
    l1_ratio: float = 0.15,
    penalty_factor: Any = None,
    positive: bool = False,
    fit_intercept: bool = True,
    reduction: str = "sum",
    random_state: Any = 1,
    **options: Any,
) -> tuple[Params, Array]:
    """`n_iter` epochs. Gives the last `Params`, and each epoch's cost as `cost_` has it.

    The keywords mean what the estimators' parameters do, and `options` are those of
    `value_and_grad`. On JAX it is one `lax.scan`. Under `jit`, only `eta`, `momentum`, `alpha`,
    `penalty_factor`, `sample_weight` and a key may be traced, and all else is static.

    Parameters
    ----------
    eta : number, 0-d array or function
        A function gives the step from the update's number, which counts from 1 and is traced.
    fit_intercept : bool, default=True
        If false, b stays as it is.
    random_state : int, RandomState, None or a JAX key, default=1
        For the order of the rows. After `init` with the same seed or generator, it is the
        estimators'. On JAX those orders are all drawn beforehand, and a key's one at a time.
    """
    xp = namespace_of(X, *params, Y, eta, sample_weight, momentum, alpha, random_state)
    n_iter, X = checks.count("n_iter", n_iter), as_features(xp, params, X)
    (m, n), n_rows = params.W.shape, X.shape[0]
    Y, weight, stray = checked(xp, X, Y, sample_weight, m, options.get("activation", "sigmoid"))
    size = n_rows if batch_size is None else min(checks.count("batch_size", batch_size), n_rows)
    shuffles = checks.flag("shuffle", shuffle) and size < n_rows
    means = checks.choice("reduction", reduction, ("sum", "mean")) == "mean"
    l1, l2 = settings.penalty_shares(penalty, alpha is not None, l1_ratio)
    alpha = settings.NAMED_ALPHA if alpha is None else alpha
    alpha = _checked_number("alpha", alpha, "at least 0, or None", lambda x: x >= 0)
    momentum = _checked_number("momentum", momentum, "from 0 to below 1", lambda x: 0 <= x < 1)
    coasts = not (isinstance(momentum, float) and momentum == 0)
    if penalty_factor is not None and getattr(penalty_factor, "shape", None) != (n,):
        penalty_factor = settings.penalty_factors(penalty_factor, n)
    require_real(eta=eta)
    # A scan's carry keeps its type, so it starts with the one that a step would give it.
    dtype = xp.result_type(params.W.dtype, params.b.dtype, X.dtype)
    params = Params(*(xp.astype(xp.asarray(p) if is_jax(xp) else p, dtype) for p in params))

    def run(params: Params, rows: _Rows, draws: Any) -> tuple[Params, Array]:
        number = functools.partial(_number, xp, params.W)
        strength = number(alpha) * number(1 if penalty_factor is None else penalty_factor)
        kink = non_negative(xp, l1 * strength) if checks.flag("positive", positive) else None
        of_bias = Hyperparameters(
            rate=number(checks.flag("fit_intercept", fit_intercept)),
            momentum=number(momentum) if coasts else None,
        )
        of_slopes = of_bias._replace(
            rate=number(1),
            l2=l2 * strength if l2 else None,
            l1=l1 * strength if l1 and kink is None else kink,
        )
        fixed = None if callable(eta) else number(eta)
        rule = _Rule(
            xp,
            lambda update: number(eta(update)) if fixed is None else fixed,
            of_slopes,
            of_bias,
            checks.flag("nesterov", nesterov) and coasts,
            (1 if rows.weight is None else xp.mean(rows.weight)) if means else None,
            options,
        )
        velocity = (xp.zeros_like(params.W), xp.zeros_like(params.b)) if coasts else (None, None)
        loop = _scanned if is_jax(xp) else _in_python
        return loop(rule, _Carry(params, velocity, number(0)), rows, n_iter, size, draws)

    draws: Any = None
    if shuffles and _is_key(random_state):
        draws = sys.modules["jax"].random.split(random_state, n_iter)
    elif shuffles:
        draws = _orders(random_state, params, n_rows)
        draws = np.array([draws() for _ in range(n_iter)], np.int32) if is_jax(xp) else draws
    return spoilt(xp, stray, *summed_over_shards(xp, run, params, _Rows(X, Y, weight), draws))

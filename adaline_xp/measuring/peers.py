"""The textbook rule as a user would write it without this library, each with its best settings.

A peer takes X in the working dtype, integer labels and the start weights, on its device. It gives a
function from each epoch's step to the weights and the costs, on the host.
"""

from __future__ import annotations

import functools
import importlib.util
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from adaline_xp._types import Array, Host, MaybeNone, Namespace
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.data.placement import load
from adaline_xp.machine import on_gpu

Fit = Callable[[Host], tuple[Host, Host]]
Peer = Callable[..., Fit]
TORCH, JAX = "torch.compile", "JAX scan"


def eager_name(backend: str) -> str:
    return "plain CuPy" if backend == "cupy" else "plain NumPy"


def has_torch(backend: str) -> bool:
    return backend != "jax" and importlib.util.find_spec("torch") is not None


def step(
    xp: Namespace, X: Array, Y: Array, W: Array, b: Array, eta: Any, sparse: bool = False
) -> tuple[Array, Array, Array]:
    a = 1 / (1 + xp.exp(-(X @ W.T + b)))
    error = a - Y
    delta, cost = error * a * (1 - a), error * error * 0.5
    gradient = (X.T @ delta).T if sparse else delta.T @ X
    return W - eta * gradient, b - eta * delta.sum(0), cost.sum()


def one_hot(xp: Namespace, y: Array, W: Array) -> Array:
    """A compiler folds this into the loss, so that it reads only the labels."""
    classes = xp.arange(len(W), device=getattr(y, "device", None)) + int(len(W) == 1)
    return xp.asarray(y[:, None] == classes, dtype=W.dtype)


def _result(W: Array, b: Array, costs: Array) -> tuple[Host, Host]:
    return np.column_stack([to_host(b), to_host(W)]), to_host(costs)


def _loop(
    xp: Namespace, update: Callable[..., Any], batches: Callable[[int], Iterable[Any]], start: Array
) -> Fit:
    def fit(steps: Host) -> tuple[Host, Host]:
        W, b, costs = start[:, 1:] * 1, start[:, 0] * 1, []
        for epoch, eta in enumerate(xp.asarray(steps, dtype=W.dtype, device=W.device)):
            parts = []
            for X, Y in batches(epoch):
                W, b, cost = update(X, Y, W, b, eta)
                parts.append(cost)
            costs.append(xp.stack(parts).sum() if len(parts) > 1 else cost)
        return _result(W, b, xp.stack(costs))

    return fit


def eager(
    X: Array, y: Array, start: Array, size: int | None = None, orders: Array | MaybeNone = None
) -> Fit:
    """In batches of `size`, if there is one. `orders` has each epoch's shuffled row numbers."""
    xp = array_namespace(start)
    Y = one_hot(xp, y, start)

    def batches(epoch: int) -> Iterable[tuple[Array, Array]]:
        if size is None:
            return [(X, Y)]
        rows = (at if orders is None else orders[epoch, at] for at in spans(0, len(y), size))
        return ((X[at], Y[at]) for at in rows)

    return _loop(xp, functools.partial(step, xp, sparse=is_sparse(X)), batches, start)


@functools.cache
def _torch_update(_: Hashable) -> Any:
    import torch

    def update(X: Array, y: Array, W: Array, b: Array, eta: Array) -> Any:
        return step(torch, X, one_hot(torch, y, W), W, b, eta)

    # PyTorch compiles one code object for at most eight shapes, and then runs it uncompiled.
    own = types.FunctionType(update.__code__.replace(), globals(), closure=update.__closure__)
    compiled = torch.compile(own, dynamic=False)
    # The steps are views at different offsets, and only an aligned one would suit the kernel.
    return lambda X, y, W, b, eta: compiled(X, y, W, b, eta.clone())


def torch_compile(X: Array, y: Array, start: Array) -> Fit:
    import torch

    X, y, start = map(torch.from_dlpack, (X, y, start))
    update = _torch_update((X.shape, X.stride(), X.dtype, X.device, start.shape))
    return _loop(torch, update, lambda _: [(X, y)], start)


@functools.cache
def _jitted_scan(precision: str, size: int | None) -> Any:
    import jax
    import jax.numpy as jnp

    def scan(X: Array, y: Array, start: Array, orders: Array, steps: Array) -> Any:
        def epoch(weights: Any, given: tuple[Array, Array]) -> Any:
            eta, order = given

            def update(weights: Any, rows: Any) -> Any:
                W, b = weights
                features, labels = rows if order is None else (X[rows[0]], y[rows[0]])
                W, b, cost = step(jnp, features, one_hot(jnp, labels, start), W, b, eta)
                return (W, b), cost

            rows = (X, y) if order is None else (order,)
            if size is None:
                return update(weights, rows)
            end = len(X) // size * size
            whole = [part[:end].reshape(-1, size, *part.shape[1:]) for part in rows]
            weights, costs = jax.lax.scan(update, weights, whole)
            weights, last = update(weights, [part[end:] for part in rows])
            return weights, costs.sum() + last

        with jax.default_matmul_precision(precision):
            weights, costs = jax.lax.scan(epoch, (start[:, 1:], start[:, 0]), (steps, orders))
        return *weights, costs

    return jax.jit(scan)


def jax_scan(
    precision: str,
    X: Array,
    y: Array,
    start: Array,
    size: int | None = None,
    orders: Array | MaybeNone = None,
) -> Fit:
    scan = _jitted_scan(precision, size)
    return lambda steps: _result(*scan(X, y, start, orders, steps.astype(start.dtype)))


def jax_precisions(dtype: str) -> dict[str, str]:
    """The exact one, and a GPU's quicker ways to multiply float32, which may prove accurate."""
    load("jax")
    from adaline_xp.data.xla_programs import full_precision

    exact = {"": full_precision(not on_gpu("jax"))}
    quicker = {
        ", 3×TF32": "TF32_TF32_F32_X3",
        ", 6×bfloat16": "BF16_BF16_F32_X6",
        ", 3×bfloat16": "BF16_BF16_F32_X3",
        ", TF32": "default",
    }
    return exact | quicker if on_gpu("jax") and dtype == "float32" else exact


def peers_for(backend: str, dtype: str) -> dict[str, Peer]:
    """The peers that run on a backend's arrays, by name."""
    if backend == "jax":
        modes = jax_precisions(dtype).items()
        return {JAX + name: functools.partial(jax_scan, mode) for name, mode in modes}
    found: dict[str, Peer] = {eager_name(backend): eager}
    return found | ({TORCH: torch_compile} if has_torch(backend) else {})

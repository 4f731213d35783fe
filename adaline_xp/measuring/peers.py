"""What a user would write without this library, each with its best settings.

A peer takes X in the working dtype, integer labels and the start weights, on its device. It gives a
function from the step and the number of epochs to the weights and the costs, on the host.
"""

from __future__ import annotations

import functools
import importlib.util
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.libraries import library_of, to_host
from adaline_xp.machine import on_gpu

Fit = Callable[[float, int], tuple[Host, Host]]
Peer = Callable[[Array, Array, Array], Fit]


def step(
    xp: Namespace, X: Array, Y: Array, W: Array, b: Array, eta: Any, product: Any = operator.matmul
) -> tuple[Array, Array, Array]:
    a = 1 / (1 + xp.exp(-(product(X, W.T) + b)))
    error = a - Y
    delta, cost = error * a * (1 - a), error * error * 0.5
    return W - eta * product(delta.T, X), b - eta * delta.sum(0), cost.sum()


def one_hot(xp: Namespace, y: Array, W: Array) -> Array:
    """A compiler folds this into the loss, so that it reads only the labels."""
    classes = xp.arange(len(W), device=getattr(y, "device", None)) + int(len(W) == 1)
    return xp.asarray(y[:, None] == classes, dtype=W.dtype)


def _result(W: Array, b: Array, costs: Array) -> tuple[Host, Host]:
    return np.column_stack([to_host(b), to_host(W)]), to_host(costs)


def _loop(xp: Namespace, epoch: Callable[..., Any], X: Array, Y: Array, start: Array) -> Fit:
    def fit(eta: float, n_epochs: int) -> tuple[Host, Host]:
        W, b, costs = start[:, 1:] * 1, start[:, 0] * 1, []
        rate = xp.asarray(eta, dtype=W.dtype, device=W.device)
        for _ in range(n_epochs):
            W, b, cost = epoch(X, Y, W, b, rate)
            costs.append(cost)
        return _result(W, b, xp.stack(costs))

    return fit


def eager(X: Array, y: Array, start: Array) -> Fit:
    xp = array_namespace(X)
    return _loop(xp, functools.partial(step, xp), X, one_hot(xp, y, start), start)


def torch_compile(X: Array, y: Array, start: Array) -> Fit:
    import torch

    def epoch(X: Array, y: Array, W: Array, b: Array, eta: Array) -> Any:
        return step(torch, X, one_hot(torch, y, W), W, b, eta)

    torch.compiler.reset()
    return _loop(torch, torch.compile(epoch, dynamic=False), *map(torch.from_dlpack, (X, y, start)))


def jax_scan(X: Array, y: Array, start: Array, precision: str) -> Fit:
    import jax
    import jax.numpy as jnp

    product = functools.partial(jnp.matmul, precision=precision)

    @functools.partial(jax.jit, static_argnums=4)
    def scan(X: Array, y: Array, start: Array, eta: Array, n_epochs: int) -> Any:
        def body(weights: tuple[Array, Array], _: None) -> Any:
            W, b, cost = step(jnp, X, one_hot(jnp, y, start), *weights, eta, product)
            return (W, b), cost

        weights, costs = jax.lax.scan(body, (start[:, 1:], start[:, 0]), length=n_epochs)
        return *weights, costs

    return lambda eta, n_epochs: _result(*scan(X, y, start, start.dtype.type(eta), n_epochs))


def peers_for(X: Array) -> dict[str, Peer]:
    """The peers that run on X's library, by name."""
    library = library_of(X)
    if library != "jax":
        found: dict[str, Peer] = {f"plain {'CuPy' if library == 'cupy' else 'NumPy'}": eager}
        return found | (
            {"torch.compile": torch_compile} if importlib.util.find_spec("torch") else {}
        )
    from adaline_xp.data.xla_programs import full_precision

    modes = {"": full_precision(not on_gpu("jax"))}
    if on_gpu("jax") and X.dtype != np.float64:
        modes |= {
            ", 3×TF32": "TF32_TF32_F32_X3",
            ", 6×bfloat16": "BF16_BF16_F32_X6",
            ", 3×bfloat16": "BF16_BF16_F32_X3",
            ", TF32": "default",
        }
    return {
        f"JAX scan{name}": functools.partial(jax_scan, precision=mode)
        for name, mode in modes.items()
    }

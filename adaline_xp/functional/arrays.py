"""What the pure functions need to know of their arrays' library, shapes and labels."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from adaline_xp import settings
from adaline_xp._types import Array, Namespace
from adaline_xp.rule.delta_rule import Params
from adaline_xp.rule.gradient import Coding, targets


def namespace_of(*arrays: Any) -> Namespace:
    """NumPy's arrays give way to JAX's, as they do in JAX's own functions."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if torch is not None and isinstance(arrays[0], torch.Tensor):
        import array_api_compat.torch  # `torch.compile` warns of the cache in `array_namespace`.

        return array_api_compat.torch
    if jax is not None and any(isinstance(array, jax.Array) for array in arrays):
        return jax.numpy
    return array_namespace(arrays[0])


def is_jax(xp: Namespace) -> bool:
    return bool(xp.__name__ == "jax.numpy")


def full_precision(xp: Namespace) -> contextlib.AbstractContextManager[Any]:
    """Off a CPU, JAX multiplies float32 with fewer bits. Only the user's own setting may."""
    jax: Any = sys.modules.get("jax")
    if not is_jax(xp) or jax.default_backend() == "cpu" or jax.config.jax_default_matmul_precision:
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")


def summed_over_shards(xp: Namespace, function: Callable[..., Any], *arguments: Any) -> Any:
    """A mesh with explicit axes must be told that a sum over its rows is whole on each device."""
    jax: Any = sys.modules.get("jax")
    for array in jax.tree.leaves(arguments) if is_jax(xp) else ():
        if isinstance(array, jax.Array) and (own := jax.typeof(array).sharding).mesh.explicit_axes:
            mesh = own.mesh if isinstance(array, jax.core.Tracer) else array.sharding.mesh
            whole = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
            return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=whole)(
                *arguments
            )
    return function(*arguments)


def require_real(**arrays: Any) -> None:
    for name, array in arrays.items():
        if isinstance(array, complex) or "complex" in str(getattr(array, "dtype", "")):
            raise ValueError(f"Complex data not supported: {name} is complex.")


def as_features(xp: Namespace, params: Params, X: Array) -> Array:
    require_real(X=X, W=params.W, b=params.b)
    if X.ndim != 2 or X.shape[1] != params.W.shape[1]:
        raise ValueError(f"X must have shape (rows, {params.W.shape[1]}); got {tuple(X.shape)}.")
    X = xp.asarray(X) if is_jax(xp) else X
    return X if xp.isdtype(X.dtype, "real floating") else xp.astype(X, params.W.dtype)


def _any_stray_label(xp: Namespace, labels: Array, weight: Array | None, m: int) -> Array | None:
    """Whether a row that counts has a class with no output. For NumPy, that is an error."""
    on_host = isinstance(labels, np.ndarray) and isinstance(weight, np.ndarray | None)
    last = max(m - 1, 1)
    own = np if on_host else xp
    numbers = own.astype(labels, own.float32)  # A narrow integer could not be compared with `last`.
    stray = (numbers < 0) | (numbers > last)
    stray = stray if weight is None else stray & (weight != 0)
    if on_host and stray.any():
        raise ValueError(
            f"Y has the class number {labels[stray][0]}, but with {m} output(s) they run from 0 to "
            f"{last}. Number the classes from 0, or give numeric targets as a matrix."
        )
    return None if on_host else xp.any(stray)


def checked(
    xp: Namespace, X: Array, Y: Array, weight: Array | None, m: int, activation: str
) -> tuple[Array, Array | None, Array | None]:
    """The targets and the weights in X's dtype, and whether some label was out of range."""
    require_real(Y=Y, sample_weight=weight)
    if weight is not None and weight.shape != X.shape[:1]:
        raise ValueError(
            f"sample_weight must have shape ({X.shape[0]},); got {tuple(weight.shape)}."
        )
    given, Y = (Y, weight), xp.asarray(Y) if is_jax(xp) else Y
    weight = None if weight is None else xp.astype(weight, X.dtype, copy=False)
    if Y.shape == X.shape[:1] and xp.isdtype(Y.dtype, ("integral", "bool")):
        coding = Coding(m, settings.activation_of(activation, False).off)
        # Outside `jit`, JAX would tie the result to the devices of the labels.
        code = sys.modules["jax"].jit(targets, static_argnums=(0, 2, 3)) if is_jax(xp) else targets
        Y = code(xp, xp.astype(Y, xp.int32, copy=False), coding, X.dtype)
        return Y, weight, _any_stray_label(xp, *given, m)
    if Y.shape != (X.shape[0], m):
        raise ValueError(
            f"Y must be a matrix of shape {(X.shape[0], m)}, or an integer class number for each "
            f"row; got {Y.dtype} of shape {tuple(Y.shape)}."
        )
    return xp.astype(Y, X.dtype, copy=False), weight, None


def spoilt(xp: Namespace, spoil: Array | None, params: Params, cost: Array) -> tuple[Params, Array]:
    """NaN throughout, if `spoil` holds. As a factor, it reaches their derivatives too."""
    if spoil is None:
        return params, cost
    W, b, cost = (
        a * xp.where(spoil, math.nan, xp.ones_like(spoil, dtype=a.dtype)) for a in (*params, cost)
    )
    return Params(W, b), cost

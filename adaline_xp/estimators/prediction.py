"""Runs fitted weights over some rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.placement import place
from adaline_xp.dispatch.build import scorer_for
from adaline_xp.rule.gradient import Coding, scores
from adaline_xp.solvers.feature_statistics import require_finite

#: The share of a score that rounding to float32 may take from it.
_MOST_ROUNDING = 0.01


def predict(
    X: Array, W: Host, algorithm: str, finish: Callable[..., Array], **options: Any
) -> Array:
    """`finish(xp, Z, **options)` for all rows, in their library and on their device."""
    data = place("auto", Arrays(X), Coding(len(W)), W.dtype)
    with data.active():
        result, finite = scorer_for(data, algorithm).scores(W, finish, **options)
        if not finite:
            require_finite(data)
    return result


def _refuse_if(lost: Host) -> Host:
    if np.any(lost):
        raise ValueError(
            "This model's scores cancel in float32, as they do for large columns such as "
            "timestamps, and JAX has rounded X to that. Set jax_enable_x64, predict outside jit, "
            "or subtract an origin from those columns before the fit."
        )
    return np.zeros(np.shape(lost), bool)


def predict_traced(
    X: Array, W: Host, typical_score: float, finish: Callable[..., Array], **options: Any
) -> Array:
    """The same inside a JAX transformation, where X has no values to check.

    If JAX narrows the model's dtype, a row whose scores are lost to rounding gives NaN. A class
    cannot be NaN, so there it raises when the program runs.
    """
    import jax
    import jax.numpy as jnp

    dtype = jax.dtypes.canonicalize_dtype(W.dtype)
    X, narrowed, W = X.astype(dtype), dtype != W.dtype, W.astype(dtype)
    with jax.default_matmul_precision("highest"):
        z = scores(jnp, X, W)
    result = finish(jnp, z, **options)
    if not narrowed:
        return result
    largest = np.abs(W).max(axis=0, keepdims=True)
    # Unlike a product of matrices, this makes no copy of X.
    terms = jnp.sum(jnp.abs(X) * largest[:, 1:], axis=1, keepdims=True) + largest[0, 0]
    size = jnp.maximum(jnp.abs(z).max(axis=1, keepdims=True), typical_score)
    lost = terms * np.finfo(dtype).eps > _MOST_ROUNDING * size
    if jnp.issubdtype(result.dtype, jnp.floating):
        return result * jnp.where(lost, jnp.nan, 1)

    def refuse(lost: Array) -> Array:
        like = jax.ShapeDtypeStruct((), bool)
        # On several devices, XLA refuses a branch that ends in a callback.
        return lost ^ jax.pure_callback(_refuse_if, like, lost, vmap_method="expand_dims")

    refused = jax.lax.cond(lost.any(), refuse, lambda lost: lost, lost.any())
    return jnp.where(refused, jnp.zeros_like(result), result)  # So that the check is not dropped.

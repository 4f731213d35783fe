"""Runs fitted weights over some rows."""

from collections.abc import Callable
from typing import Any

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.placement import place
from adaline_xp.dispatch.build import scorer_for
from adaline_xp.rule.gradient import Coding, scores
from adaline_xp.solvers.feature_statistics import require_finite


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


def predict_traced(X: Array, W: Host, finish: Callable[..., Array], **options: Any) -> Array:
    """The same inside a JAX transformation, where X has no values to check."""
    import jax

    dtype = jax.dtypes.canonicalize_dtype(W.dtype)
    with jax.default_matmul_precision("highest"):
        return finish(jax.numpy, scores(jax.numpy, X.astype(dtype), W.astype(dtype)), **options)

"""Cholesky factors, with one behaviour on every library."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from adaline_xp._types import Array, Host, Namespace

#: Below this size, a library's own inverse is as quick as products.
_LEAST_HALF = 32
#: What is added in turn to a unit diagonal, until the matrix is definite.
SHIFTS = 0.0, 1e-10, 1e-5, 1.0


def identity(xp: Namespace, like: Array) -> Array:
    return xp.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def root(xp: Namespace, H: Array) -> Array:
    return xp.linalg.cholesky(H)


def inverse_root(xp: Namespace, H: Array) -> Array:
    """The inverse of each matrix's factor, by halves: nearly all of it is products."""
    half = H.shape[-1] // 2
    if half < _LEAST_HALF:
        return xp.linalg.inv(root(xp, H))
    first = inverse_root(xp, H[..., :half, :half])
    below = H[..., half:, :half] @ xp.matrix_transpose(first)
    second = inverse_root(xp, H[..., half:, half:] - below @ xp.matrix_transpose(below))
    found = xp.zeros_like(H)
    found[..., :half, :half], found[..., half:, half:] = first, second
    found[..., half:, :half] = -(second @ (below @ first))
    return found


def lower_inverse(L: Host) -> Host:
    """By halves too. SciPy's has a BLAS of its own, whose threads would spin against NumPy's."""
    if (half := len(L) // 2) < _LEAST_HALF:
        return np.linalg.inv(L)
    found = np.zeros_like(L)
    found[:half, :half], found[half:, half:] = map(
        lower_inverse, (L[:half, :half], L[half:, half:])
    )
    found[half:, :half] = -found[half:, half:] @ (L[half:, :half] @ found[:half, :half])
    return found


def if_definite(
    function: Callable[[Namespace, Array], Array], xp: Namespace, H: Array, most: float = math.inf
) -> Array | None:
    """None if a matrix is not positive definite, or the result's diagonal would reach `most`."""
    try:
        found = function(xp, H)
    except np.linalg.LinAlgError:
        return None
    diagonal = xp.linalg.diagonal(found)  # CuPy raises nothing, and leaves its failure here.
    return found if xp.all((diagonal > 0) & (diagonal < most)) else None


def with_shift(function: Callable[[Namespace, Array], Array], xp: Namespace, H: Array) -> Array:
    """For matrices of unit diagonal that rounding may have left just short of definite.

    A multiple of the identity is added until they are (Nocedal and Wright, Algorithm 3.3).
    """
    for shift in SHIFTS:
        found = if_definite(function, xp, H + shift * identity(xp, H) if shift else H)
        if found is not None:
            return found
    return xp.zeros_like(H) + identity(xp, H)

"""The limited-memory BFGS correction of a preconditioner, as a few matrix products."""

from __future__ import annotations

import math

from adaline_xp._types import Array, Namespace
from adaline_xp.solvers.newton.curvature import Preconditioner
from adaline_xp.solvers.newton.objective import dot

_MOST_PAIRS, _LEAST_PAIRS, _MOST_ELEMENTS = 30, 4, 1 << 23
#: Longer vectors are kept in float32.
_MOST_FLOAT64 = 1 << 17


class History:
    """The latest steps s and changes y of the gradient, in a ring."""

    def __init__(self, xp: Namespace, like: Array) -> None:
        self.xp, size = xp, math.prod(like.shape)
        self.capacity = max(_LEAST_PAIRS, min(_MOST_PAIRS, _MOST_ELEMENTS // size))
        self.dtype = xp.float64 if size <= _MOST_FLOAT64 else xp.float32
        self.steps, self.changes = (
            xp.empty((self.capacity, size), dtype=self.dtype, device=like.device) for _ in range(2)
        )
        #: sᵢ·yⱼ where pair i is no newer than pair j, and otherwise 0.
        self.products = xp.zeros((self.capacity,) * 2, dtype=self.dtype, device=like.device)
        self.count = 0

    def clear(self) -> None:
        self.count = 0

    def _flat(self, array: Array) -> Array:
        return self.xp.reshape(self.xp.astype(array, self.dtype, copy=False), (-1,))

    def add(self, step: Array, change: Array) -> None:
        step, change = self._flat(step), self._flat(change)
        if not 0 < float(step @ change) < math.inf:
            return
        slot = self.count % self.capacity
        self.count += 1
        used = min(self.count, self.capacity)
        self.steps[slot, :], self.changes[slot, :] = step, change
        self.products[slot, :] = 0.0
        self.products[:used, slot] = self.steps[:used, :] @ change

    def apply(self, precondition: Preconditioner, G: Array) -> Array:
        """The two-loop recursion, in which each loop is a triangular system."""
        if not self.count:
            return precondition(G)
        xp, used = self.xp, min(self.count, self.capacity)
        S, Y, R = self.steps[:used, :], self.changes[:used, :], self.products[:used, :used]
        newest = (self.count - 1) % self.capacity
        change = xp.reshape(Y[newest, :], G.shape)
        size = float(R[newest, newest]) / (dot(xp, change, precondition(change)) or math.inf)
        g = self._flat(G)
        alpha = xp.linalg.solve(R, S @ g)
        step = self._flat(precondition(xp.reshape(g - alpha @ Y, G.shape))) * size
        step += xp.linalg.solve(R.T, xp.linalg.diagonal(R) * alpha - Y @ step) @ S
        return xp.reshape(step, G.shape)

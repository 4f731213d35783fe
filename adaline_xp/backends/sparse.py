"""The sums of the rule on CSR blocks, which lie outside the Array API. For SciPy and CuPy alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.backends.libraries import to_host
from adaline_xp.backends.rows import Rows, Sums
from adaline_xp.rule import gradient as rule
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import Loss


def _with_values(X: Array, values: Array) -> Array:
    return type(X)((values, X.indices, X.indptr), shape=X.shape)


def _feature_moments(xp: Namespace, block: Block, shift: Array) -> Sums:
    X = block.X
    ones = xp.ones(X.shape[0])
    weight = ones if block.weight is None else xp.astype(block.weight, xp.float64)
    total, stored = xp.sum(weight), _with_values(X, xp.ones(X.data.shape)).T
    absent = xp.where(stored @ ones == X.shape[0], 0.0, total - stored @ weight)
    deviation = X.data - shift[X.indices]
    first = _with_values(X, deviation).T @ weight - absent * shift
    return total, first, _with_values(X, deviation**2).T @ weight + absent * shift**2


def _absolute_deviations(xp: Namespace, block: Block, centre: Array) -> Sums:
    X = block.X
    weight = xp.ones(X.shape[0]) if block.weight is None else xp.astype(block.weight, xp.float64)
    absent = xp.abs(centre)
    extra = xp.abs(X.data - centre[X.indices]) - absent[X.indices]
    return (_with_values(X, extra).T @ weight + xp.sum(weight) * absent,)


def _non_finite(xp: Namespace, block: Block) -> Sums:
    return statistics.non_finite(xp, block._replace(X=block.X.data))


def _on_dense(function: Callable[..., Sums]) -> Callable[..., Sums]:
    return lambda xp, block, *arrays: function(xp, block._replace(X=block.X.toarray()), *arrays)


_REPLACEMENTS: dict[Callable[..., Sums], Callable[..., Sums]] = {
    statistics.feature_moments: _feature_moments,
    statistics.absolute_deviations: _absolute_deviations,
    statistics.non_finite: _non_finite,
}


class Sparse(Rows):
    """Mixed into a backend's rows when X is a CSR matrix."""

    _densifies = False

    @property
    def n_stored(self) -> int:
        return int(self.data.X.nnz)

    def features(self, at: slice | Array) -> Array:
        X = self.data.X
        if isinstance(at, slice) and at.step in (None, 1):
            # Views of the three arrays: slicing the matrix would copy them.
            first, last = int(X.indptr[at.start]), int(X.indptr[at.stop])
            starts = X.indptr[at.start : at.stop + 1] - first
            values = X.data[first:last].astype(self.dtype, copy=False)
            shape = (at.stop - at.start, self.n_features)
            return type(X)((values, X.indices[first:last], starts), shape=shape)
        return X[at].astype(self.dtype, copy=False)

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        if self._densifies:
            return super().block_rows(n_outputs, True)
        # Each block makes a dense gradient, so it must hold enough entries to pay for one.
        each = n_outputs + self.n_stored // self.n_rows
        return max(1, max(4 * self.block_elements, 8 * self.n_features) // each)

    def reduce(self, function: Callable[..., Sums], *arrays: Host, **options: Any) -> Sums:
        if function not in (statistics.gram, statistics.gram_along):
            return super().reduce(_REPLACEMENTS.get(function, function), *arrays, **options)
        rows = self.recast(type(self))
        rows._densifies = True
        return super(Sparse, rows).reduce(_on_dense(function), *arrays, **options)

    def block_norms(self, block: Block, centre: Array, scale: Array) -> Array:
        X, centre, squares = block.X, centre.astype(float), scale.astype(float) ** 2
        extra = (X.data - centre[X.indices]) ** 2 - centre[X.indices] ** 2
        norms = _with_values(X, extra) @ squares[1:] + (squares[0] + centre**2 @ squares[1:])
        return norms if block.weight is None else norms * block.weight

    @property
    def algebra(self) -> tuple[Namespace, Any]:
        return np, "cpu"

    def to_algebra(self, array: Array) -> Array:
        return to_host(array)

    def take(self, at: slice | Array) -> Block:
        block = self.read(at if isinstance(at, slice) else self.put(at))
        return Block(*(None if part is None else to_host(part) for part in block))

    def block_gradient(self, loss: Loss, block: Block, W: Array, centre: Array | None) -> Sums:
        if centre is None:
            return super().block_gradient(loss, block, W, None)
        X = _with_values(block.X, block.X.data.astype(float, copy=False))
        return rule.folded_gradient(self.xp, block._replace(X=X), W, centre, loss=loss.function)

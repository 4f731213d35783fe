"""The sums of the rule on CSR blocks, which lie outside the Array API. For SciPy and CuPy alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.blocks import Sums
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.dense import DenseDataset
from adaline_xp.data.device import HOST, Device
from adaline_xp.data.libraries import to_host
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block, Coding


def _with_values(X: Array, values: Array) -> Array:
    return type(X)((values, X.indices, X.indptr), shape=X.shape)


def centred(X: Any, centre: Host) -> Any:
    """A SciPy matrix less a centre. Only the columns that have one fill up."""
    ones = scipy.sparse.csr_array(np.ones((X.shape[0], 1)))
    return X - ones @ scipy.sparse.csr_array(centre[None, :]) if centre.any() else X


def _feature_moments(xp: Namespace, block: Block, shift: Array) -> Sums:
    X = block.X
    ones = xp.ones(X.shape[0])
    weight = ones if block.weight is None else xp.astype(block.weight, xp.float64)
    if xp is np and not shift.any():
        return (
            weight.sum(),
            X.T @ weight,
            _with_values(X, np.square(X.data, dtype=float)).T @ weight,
        )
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


def _row_norms(xp: Namespace, block: Block, centre: Array, scale: Array) -> Array:
    X, centre, squares = block.X, centre.astype(float), scale.astype(float) ** 2
    extra = (X.data - centre[X.indices]) ** 2 - centre[X.indices] ** 2
    norms = _with_values(X, extra) @ squares[1:] + (squares[0] + centre**2 @ squares[1:])
    return norms if block.weight is None else norms * block.weight


def _on_dense(function: Callable[..., Sums]) -> Callable[..., Sums]:
    return lambda xp, block, *arrays: function(xp, block._replace(X=block.X.toarray()), *arrays)


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    statistics.feature_moments: _feature_moments,
    statistics.absolute_deviations: _absolute_deviations,
    statistics.non_finite: _non_finite,
    statistics.row_norms: _row_norms,
}


class SparseDataset(DenseDataset):
    """X is a CSR matrix."""

    def __init__(
        self, arrays: Arrays, coding: Coding, dtype: np.dtype[Any], device: Device
    ) -> None:
        super().__init__(arrays, coding, dtype, device)
        self.shape = self.shape._replace(n_stored=int(arrays.X.nnz), sparse=True)
        self.algebra = HOST

    def features(self, at: slice | Array) -> Array:
        X = self.arrays.X
        if isinstance(at, slice) and at.step in (None, 1):
            # Views of the three arrays: slicing the matrix would copy them.
            first, last = int(X.indptr[at.start]), int(X.indptr[at.stop])
            starts = X.indptr[at.start : at.stop + 1] - first
            values = X.data[first:last].astype(self.dtype, copy=False)
            shape = (at.stop - at.start, X.shape[1])
            return type(X)((values, X.indices[first:last], starts), shape=shape)
        return X[at].astype(self.dtype, copy=False)

    def take(self, at: slice | Array) -> Block:
        block = self.read(at if isinstance(at, slice) else self.device.put(at))
        parts: list[Any] = [None if part is None else to_host(part) for part in block]
        return Block(*parts)

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        # Each block makes a dense gradient, so it must hold enough entries to pay for one.
        each = n_outputs + self.shape.n_stored // self.shape.n_rows
        return max(1, max(4 * self.device.block_elements, 8 * self.shape.n_features) // each)

    def _adapted(self, function: Callable[..., Any]) -> tuple[Callable[..., Any], int]:
        if function in (statistics.gram, statistics.gram_along):
            return _on_dense(function), super().block_rows(self.shape.n_outputs, True)
        return super()._adapted(_REPLACEMENTS.get(function, function))

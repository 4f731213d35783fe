"""Rows to train on or to score: X on its device, and the little that goes with it on the host."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.libraries import is_sparse, library_of, to_host
from adaline_xp.data.placement import place
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs import arrays, labels, weights
from adaline_xp.inputs.problem import as_targets, matched
from adaline_xp.rule.gradient import Coding


def take(X: Array, at: Host, axis: int = 0) -> Array:
    """A copy of some rows or columns, made where X is."""
    if library_of(X) == "other":
        return X.__array_namespace__().take(X, arrays.beside(at, X), axis=axis)
    where = arrays.beside(at, X) if library_of(X) == "cupy" else at
    if isinstance(X, np.ndarray) and axis:  # Indexing would lay it out by columns.
        return X.take(at, axis=1)
    return X[:, where] if axis else X[where]


class Table(NamedTuple):
    X: Array
    y: Host
    weight: Host | None = None
    #: If only some rows of X count: their positions. `y` and `weight` are of those rows.
    at: Host | None = None

    def among(self, at: Host) -> Table:
        """Some rows, with no copy of X."""
        return Table(self.X, self.y[at], None if self.weight is None else self.weight[at], at)

    def gathered(self, columns: Host | None = None) -> Table:
        X = self.X if self.at is None else take(self.X, self.at)
        return Table(X if columns is None else take(X, columns, 1), self.y, self.weight)

    def as_weights(self) -> tuple[Array, Host, Host | None]:
        """X, y and weights for all rows. Those that do not count weigh 0, and lose their y."""
        if self.at is None:
            return self.X, self.y, self.weight
        n_rows = self.X.shape[0]
        source = np.zeros(n_rows, np.intp)
        source[self.at] = np.arange(len(self.at))
        return self.X, self.y[source], np.bincount(self.at, self.weight, n_rows).astype(float)

    def placed(self, backend: str) -> Table:
        """A Dask array, sparse X on JAX, and rows too many for the device stay where they are."""
        if library_of(self.X) == "dask":
            return self
        X = place(backend, Arrays(self.X), Coding(1), arrays.working_dtype(self.X)).arrays.X
        if not is_sparse(X):
            to_host(X[-1:, -1:])  # Wait for it, so that the transfer is timed.
        return self._replace(X=X)


def checked(model: Adaline, X: Any, y: Any, sample_weight: Any, reset: bool) -> Table:
    y = labels.as_labels(y) if is_classifier(model) else as_targets(y)
    X, y, weight = matched(model._features(X, reset), y, sample_weight)
    weights.total(weight, X.shape[0])
    if not is_classifier(model):
        arrays.require_finite(to_host(y), "y")
    return Table(X, to_host(y), None if weight is None else to_host(weight))

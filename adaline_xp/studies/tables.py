"""Rows to train on or to score: X on its device, and the little that goes with it on the host."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing  # Public, despite its name.

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.libraries import is_sparse, library_of, to_host
from adaline_xp.data.placement import place
from adaline_xp.estimators import access
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs import arrays, chunks, columns, labels, weights
from adaline_xp.inputs.problem import as_targets, matched
from adaline_xp.rule.gradient import Coding
from adaline_xp.studies import routing


def take(X: Array, at: Host, axis: int = 0) -> Array:
    """A copy of some rows or columns, made where X is."""
    if library_of(X) == "other":
        return X.__array_namespace__().take(X, arrays.beside(at, X), axis=axis)
    where = arrays.beside(at, X) if library_of(X) == "cupy" else at
    if isinstance(X, np.ndarray) and axis:  # Indexing would lay it out by columns.
        return X.take(at, axis=1)
    return X[:, where] if axis else X[where]


class Given(NamedTuple):
    """The data as a user's own splitter or scorer expects them, with their names and index."""

    #: None unless it is a frame.
    X: Any
    y: Any
    #: `sample_weight` and `groups`, if there are any.
    metadata: dict[str, Any]
    #: The positions of those that count, if not all do.
    rows: Host | None = None
    columns: Host | None = None

    def rows_of(self, value: Any) -> Any:
        return value if self.rows is None else _safe_indexing(value, self.rows)

    def frame(self) -> Any:
        X = self.rows_of(self.X)
        return X if self.columns is None else _safe_indexing(X, self.columns, axis=1)


class Table(NamedTuple):
    X: Array
    y: Host
    weight: Host | None = None
    #: If only some rows of X count: their positions. `y` and `weight` are of those rows.
    at: Host | None = None
    #: None for rows that only stand for others, as a factor's do.
    given: Given | None = None

    def among(self, at: Host) -> Table:
        """Some rows, with no copy of X."""
        weight = None if self.weight is None else self.weight[at]
        return Table(self.X, self.y[at], weight, at, self.given and self.given._replace(rows=at))

    def gathered(self, columns: Host | None = None) -> Table:
        X = self.X if self.at is None else take(self.X, self.at)
        if columns is None:
            return self._replace(X=X, at=None)
        given = self.given and self.given._replace(columns=columns)
        return Table(take(X, columns, 1), self.y, self.weight, None, given)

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


def checked(
    model: Adaline, X: Any, y: Any, sample_weight: Any, groups: Any = None, held_out: bool = False
) -> Table:
    """The model takes the names of X's columns, unless the rows are `held_out`."""
    X, y, sample_weight, groups = columns.collected(X, y, sample_weight, groups)
    matrix, targets, weight, own_groups = chunks.together(
        X=access.features(model, X, reset=not held_out),
        y=labels.as_labels(y) if is_classifier(model) else as_targets(y),
        sample_weight=None
        if sample_weight is None
        else arrays.numeric(sample_weight, "sample_weight"),
        groups=arrays.unwrap(groups, "groups") if chunks.is_lazy(groups) else None,
    )
    matrix, targets, weight = matched(matrix, targets, weight)
    weights.total(weight, matrix.shape[0])
    table = Table(matrix, to_host(targets), None if weight is None else to_host(weight))
    if not is_classifier(model):
        arrays.require_finite(table.y, "y")
    metadata = {}
    if weight is not None:
        metadata["sample_weight"] = (
            sample_weight if columns.is_frame(sample_weight) else table.weight
        )
    if groups is not None:
        on_host = to_host(groups if own_groups is None else own_groups)
        if on_host.shape != table.y.shape[:1]:
            raise ValueError(
                f"groups must have one entry for each of the {len(table.y)} rows; got shape "
                f"{on_host.shape}."
            )
        metadata["groups"] = groups if columns.is_frame(groups) else on_host
    if not held_out:
        source = routing.requests(model, "fit", metadata).get("sample_weight")
        weight = to_host(arrays.numeric(metadata[source], source)) if source else None
        table = table._replace(weight=weight)
    given = Given(
        X if columns.is_frame(X) else None, y if columns.is_frame(y) else table.y, metadata
    )
    return table._replace(given=given)

"""The columns of a working set, laid out on the host for compiled products and descent."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from adaline_xp._types import Host
from adaline_xp.dispatch.loading import resolved
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.cost import MOST_ELEMENTS


class ColumnStore:
    """Each column has a slot in a CSC matrix, which has no `rows` if it is dense."""

    values: Host
    rows: Host | None
    starts: Host
    n_rows: int

    def __init__(self) -> None:
        self.loops = resolved("numba.columns")

    def slots(self, positions: Host) -> Host:
        """Of some distinct columns. They hold until the next call."""
        raise NotImplementedError

    def lines(self, slots: Host) -> tuple[Host, Host]:
        """A dense array whose lines have those columns, and which line has each."""
        raise NotImplementedError

    @property
    def matrix(self) -> tuple[Host, Host | None, Host]:
        return self.values, self.rows, self.starts

    def n_entries(self, slots: Host) -> int:
        return int((self.starts[slots + 1] - self.starts[slots]).sum())

    def scores(self, slots: Host, W: Host) -> Host:
        """A[:, slots] @ W, output by output."""
        Z = np.zeros((W.shape[1], self.n_rows), self.values.dtype)
        self.loops.combine(*self.matrix, slots, np.ascontiguousarray(W, Z.dtype), Z)
        return Z.T

    def sums(self, slots: Host, V: Host) -> Host:
        """A[:, slots]ᵀ @ V."""
        G = np.empty((len(slots), V.shape[1]))
        self.loops.dots(*self.matrix, slots, np.ascontiguousarray(V.T, self.values.dtype), G)
        return G


class SparseStore(ColumnStore):
    def __init__(self, A: Any) -> None:
        super().__init__()
        A, self.n_rows = A.tocsc(), A.shape[0]
        self.values, self.starts = A.data, A.indptr.astype(np.intp)
        self.rows = A.indices.astype(np.int32, copy=False).view(np.uint32)

    def slots(self, positions: Host) -> Host:
        return positions

    def lines(self, slots: Host) -> tuple[Host, Host]:
        used, places = np.unique(slots, return_inverse=True)
        return self.scores(used, np.eye(len(used))).T, places


class DenseStore(ColumnStore):
    """Of X, or with `coordinates` of `scale ⊙ [1, X − centre]`. Each is copied when asked for."""

    rows = None

    def __init__(self, X: Host, coordinates: Coordinates | None = None) -> None:
        super().__init__()
        self._X, self._coordinates, self.n_rows = X, coordinates, len(X)
        self._slots = np.empty(X.shape[1] + (coordinates is not None), np.intp)
        self._clear(min(MOST_ELEMENTS // len(X), len(self._slots)))

    def _clear(self, capacity: int) -> None:
        # Memory is granted as it is written to.
        self._lines = np.empty((capacity, self.n_rows), self._X.dtype)
        self.values, self.starts = self._lines.ravel(), np.arange(capacity + 1) * self.n_rows
        self._slots[:], self._n_held = -1, 0

    def _gather(self, new: Host, lines: Host) -> None:
        centre, scale = np.zeros(len(new), lines.dtype), np.ones(len(new), lines.dtype)
        if (own := self._coordinates) is None:
            self.loops.gather(self._X, new, centre, scale, lines)
            return
        scale[:], centre[:] = own.scale[new], 0 if own.centre is None else own.centre[new - 1]
        self.loops.gather(self._X, new - 1, centre, scale, lines)
        lines[new == 0] = own.scale[0]

    def slots(self, positions: Host) -> Host:
        if len(new := positions[self._slots[positions] < 0]):
            if self._n_held + len(new) > len(self._lines):
                self._clear(max(len(self._lines), len(new := positions)))
            first, self._n_held = self._n_held, self._n_held + len(new)
            self._gather(new, self._lines[first : self._n_held])
            self._slots[new] = np.arange(first, self._n_held)
        return self._slots[positions]

    def lines(self, slots: Host) -> tuple[Host, Host]:
        return self._lines, slots


def sparse_design(X: Any, scale: Host, dtype: Any) -> Any:
    """`scale ⊙ [1, X]` as a CSC matrix."""
    arrays = resolved("numba.columns:transposed")(X, scale, dtype)
    return scipy.sparse.csc_array(arrays, (X.shape[0], 1 + X.shape[1]))

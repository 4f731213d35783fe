"""Least squares for every fold from one pass: each row joins the factor of the fold it is in."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.libraries import to_host
from adaline_xp.data.placement import place
from adaline_xp.dispatch.choose import factor_shape
from adaline_xp.solvers import factor
from adaline_xp.solvers.factor import Factor
from adaline_xp.solvers.feature_statistics import require_finite
from adaline_xp.solvers.problem import Problem
from adaline_xp.studies.splits import Split
from adaline_xp.studies.tables import take

#: The elements of X that are gathered at a time.
_PIECE = 1 << 24


class FoldFactors:
    """`whole` is the problem of all rows."""

    def __init__(self, whole: Problem, splits: Sequence[Split]) -> None:
        self.whole, self.splits = whole, splits
        self._rest = whole.data.arrays._replace(X=None).map(to_host)

    def suit(self, fold: Problem) -> bool:
        """Whether the folds part the rows, and are tall enough for their factors to be small."""
        data, weight = self.whole.data, self._rest.weight
        shape, tests = data.shape, [split.test for split in self.splits]
        return (
            (fold.data.coding, fold.data.dtype) == (data.coding, data.dtype)
            and not (shape.scattered or shape.travel_seconds)
            and 2 * len(tests) * factor_shape(shape)[1] <= shape.n_rows == sum(map(len, tests))
            and all(split.listed_train is None for split in self.splits)
            and bool(np.bincount(np.concatenate(tests)).max() == 1)
            and (weight is None or all(weight[test].any() for test in tests))
        )

    def _of_rows(self, at: Host) -> Factor:
        data = self.whole.data
        rows = Arrays(take(data.arrays.X, at), *self._rest.map(lambda part: part[at])[1:])
        piece = place("auto", rows, data.coding, data.dtype)
        try:
            with piece.active():
                return factor.reduce_rows(piece)
        except ValueError:
            require_finite(data)  # So that it counts the entries of X, and not of the piece.
            raise

    @functools.cached_property
    def held_out(self) -> list[Factor]:
        shape, weight, found = self.whole.data.shape, self._rest.weight, []
        size = max(_PIECE * shape.n_rows // max(shape.n_stored, 1), 16 * factor_shape(shape)[1])
        for split in self.splits:
            at = split.test if weight is None else split.test[weight[split.test] > 0]
            found.append([self._of_rows(at[span]) for span in spans(0, len(at), size)])
        # Afterwards, since the threads of SciPy's BLAS would spin against those of NumPy's.
        return [factor.merged(pieces).triangular() for pieces in found]

    def without(self, fold: int | None) -> Factor:
        parts = [part for at, part in enumerate(self.held_out) if at != fold]
        return factor.merged(parts)

"""The size of each feature, in whose units the default penalty treats all alike."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.data.libraries import is_sparse, to_host

#: Past this E x²/(E|x|)², a few rows make up a column's size.
_PEAKED = 10
#: A size of so many median deviations is that of outliers, and not of the column's usual values.
_WILD = 20
_SAMPLED_ROWS = 128


class Sizes(NamedTuple):
    values: Host
    has_outliers: bool


def _median_deviations(columns: Host, part: InMemory) -> Host:
    """Those of some columns, on evenly spread rows that have weight."""
    weight, found = part.arrays.weight, np.zeros(len(columns))
    rows = np.arange(part.shape.n_rows) if weight is None else np.flatnonzero(to_host(weight))
    if not len(rows):
        return found
    rows = rows[:: max(1, len(rows) // _SAMPLED_ROWS)]
    X: Any = to_host(part.take(part.algebra.put(rows)).X)[:, columns]
    varies = np.asarray((X != 0).sum(axis=0)).ravel() > len(rows) / 2
    X = X[:, varies].toarray() if is_sparse(X) else X[:, varies]
    found[varies] = np.median(np.abs(X - np.median(X, axis=0)), axis=0)
    return found


def measure(data: Dataset, second: Host, absolute: Host) -> Sizes:
    """From each centred column's E x² and E|x|.

    The size is their ratio: a standard deviation would blow up rare words and rare pixels. But one
    wild cell would make it so large as to silence its column, so there the usual values count.
    """
    sizes = np.divide(second, absolute, np.zeros(len(second)), where=absolute > 0)
    (peaked,) = np.nonzero(sizes > _PEAKED * absolute)
    if not len(peaked):
        return Sizes(sizes, False)
    usual = np.max(data.map_parts(functools.partial(_median_deviations, peaked)), axis=0)
    wild = (usual > 0) & (sizes[peaked] > _WILD * usual)
    at, usual = peaked[wild], usual[wild]
    # From the plain size at the threshold, down to that of a normal column.
    sizes[at] = usual * np.maximum(_WILD**2 * usual / sizes[at], 2)
    return Sizes(sizes, bool(wild.any()))

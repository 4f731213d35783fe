"""Draws rows by how much they add to the curvature, from each part of the data in proportion."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.blocks import spans
from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.data.dense import DenseDataset
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.dispatch import gpu, set_up
from adaline_xp.dispatch.build import scorer_for
from adaline_xp.rule import sampling
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import HessianFunction
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.cost import MOST_ELEMENTS

_LEAST_ROWS, _USUAL_ROWS, _ROWS_PER_FEATURE = 64, 4096, 4
#: The temporaries of so many scores stay in a core's cache.
_CACHED_SCORES = 1 << 14


class Importance(NamedTuple):
    """A row counts by its squared length times its curvature."""

    #: The weights of X at which to take the curvature. None if all rows have the same.
    W: Host | None
    hessian: HessianFunction
    #: Weights of X along which few rows may vary. Rows count by these squared scores too.
    directions: Host | None = None


def _squared_norm(xp: Namespace, z: Array) -> Array:
    return xp.sum(z * z, axis=1, keepdims=True)


def _total_curvature(xp: Namespace, z: Array, *, hessian: HessianFunction) -> Array:
    if xp is np and len(z) > (size := 1 + _CACHED_SCORES // z.shape[1]):
        blocks = spans(0, len(z), size)
        return np.concatenate([_total_curvature(np, z[at], hessian=hessian) for at in blocks])
    z = np.asfortranarray(z) if xp is np else z  # NumPy is slow to sum along short rows.
    targets = xp.full_like(z, 1 / z.shape[1])  # Only their sum matters.
    return xp.sum(hessian(xp, z, targets).variances(), axis=1, keepdims=True)


def _of_scores(
    part: InMemory, algorithm: str, W: Host, finish: Callable[..., Array], **options: Any
) -> Array:
    """A number for each row, in the `algebra`."""
    # On a CPU, compiled scores would make the sample depend on what ran before.
    fused = gpu.repays_a_kernel(part.shape, algorithm) and not part.shape.jitted
    scorer = scorer_for(part, algorithm if fused else "plain")
    found, _ = scorer.scores(W.astype(part.dtype), finish, **options)
    return (found if part.algebra is part.device else to_host(found))[:, 0]


def _draw(
    importance: Importance | None,
    share: float,
    algorithm: str,
    units: Coordinates,
    part: InMemory,
    norms: Array | None = None,
) -> Block:
    algebra, n_rows, xp = part.algebra, part.shape.n_rows, part.algebra.xp
    if importance is None:
        X, Y, weight = part.take(slice(0, n_rows))
        return Block(X, Y, algebra.put(np.ones(n_rows)) if weight is None else weight)
    values = set_up.row_norms(part, *units, algorithm) if norms is None else norms
    if importance.W is not None:
        found = _of_scores(
            part, algorithm, importance.W, _total_curvature, hessian=importance.hessian
        )
        found = found + (1e-3 * xp.mean(found) + 1e-30)
        values = values * found
    if importance.directions is not None:
        found = _of_scores(part, algorithm, importance.directions, _squared_norm)
        if (weight := part.arrays.weight) is not None:
            found = found * (weight if algebra is part.device else to_host(weight))
        found = found * (xp.sum(values) / (xp.sum(found) + 1e-30))
        values = values + found
    blocks = spans(0, n_rows, algebra.block_elements)
    rate = sampling.rate_for(xp, [values[at] for at in blocks], math.ceil(share * n_rows))

    def drawn(at: slice) -> Array:
        chance = sampling.inclusion(xp, values[at], rate)
        return at.start + xp.nonzero(sampling.is_drawn(xp, chance, at.start))[0]

    kept = xp.concat(list(map(drawn, blocks)))
    X, Y, weight = part.take(kept)
    chance = sampling.inclusion(xp, xp.take(values, kept), rate)
    return Block(X, Y, (1.0 if weight is None else weight) / chance)


def _draw_to_host(
    importance: Importance | None, share: float, algorithm: str, units: Coordinates, part: InMemory
) -> Block:
    return Block(*map(to_host, _draw(importance, share, algorithm, units, part)))  # type: ignore[arg-type]


def _stacked(parts: Sequence[Block]) -> Block:
    X, *rest = zip(*parts, strict=True)
    stacked = scipy.sparse.vstack(X, "csr") if is_sparse(X[0]) else np.concatenate(X)
    return Block(stacked, *map(np.concatenate, rest))


def _evenly(share: float, part: InMemory) -> Block:
    n_rows, weight = part.shape.n_rows, part.arrays.weight
    counts = np.ones(n_rows, bool) if weight is None else to_host(weight) > 0
    chance = min(1.0, math.ceil(share * n_rows) / max(int(counts.sum()), 1))
    at = np.flatnonzero(counts)
    at = at[sampling.is_drawn(np, np.full(len(at), chance))]
    X, Y, weight = part.take(part.algebra.put(at))
    weight = np.ones(len(at)) if weight is None else to_host(weight)
    return Block(to_host(X).astype(float), to_host(Y).astype(float), weight.astype(float) / chance)


def some_rows(data: Dataset) -> Block:
    """A few for each feature, with equal chances if they have weight. In float64, on the host."""
    shape = data.shape
    fitting = MOST_ELEMENTS // 4 // (shape.n_outputs + shape.n_stored // shape.n_rows)
    n_rows = min(max(_USUAL_ROWS, _ROWS_PER_FEATURE * shape.n_features), max(fitting, _LEAST_ROWS))
    with data.active():
        return _stacked(data.map_parts(functools.partial(_evenly, n_rows / shape.n_rows)))


class RowSampler:
    """`units` should standardise the features, so that a rare one is met as often as any other."""

    def __init__(self, data: Dataset, algorithm: str, units: Coordinates) -> None:
        self.data, self.algorithm, self.units = data, algorithm, units
        #: Those of rows in memory, once they are known.
        self.norms: Array | None = None

    def draw(self, importance: Importance | None, share: float) -> Block:
        """About that share of the rows, in the `algebra`, weighted to stand for all of them."""
        data, algorithm = self.data, self.algorithm
        if isinstance(data, DenseDataset):
            if importance and self.norms is None:
                self.norms = set_up.row_norms(data, *self.units, algorithm)
            return _draw(importance, share, algorithm, self.units, data, self.norms)
        draw = functools.partial(_draw_to_host, importance, share, algorithm, self.units)
        return _stacked(data.map_parts(draw))

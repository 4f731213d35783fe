"""Draws rows by how much they add to the curvature, from each part of the data in proportion."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
import scipy.sparse

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.data.dense import DenseDataset
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.dispatch.build import scorer_for
from adaline_xp.rule import sampling
from adaline_xp.rule.gradient import Block
from adaline_xp.rule.losses import HessianFunction
from adaline_xp.solvers.newton.objective import Scaling


class Importance(NamedTuple):
    """A row counts by its squared length, so that a rare feature is met, times its curvature."""

    scaling: Scaling
    #: The weights of X at which to take the curvature. None if all rows have the same.
    W: Host | None
    hessian: HessianFunction


def _total_curvature(xp: Namespace, z: Array, *, hessian: HessianFunction) -> Array:
    return xp.sum(hessian(xp, z, xp.ones_like(z[:, :1])).variances(), axis=1)


def _draw(
    importance: Importance | None, share: float, part: InMemory, norms: Array = None
) -> Block:
    algebra, n_rows, xp = part.algebra, part.shape.n_rows, part.algebra.xp
    if importance is None:
        X, Y, weight = part.take(slice(0, n_rows))
        return Block(X, Y, algebra.put(np.ones(n_rows)) if weight is None else weight)
    values = part.row_norms(*importance.scaling) if norms is None else norms
    if importance.W is not None:
        found, _ = scorer_for(part, "plain").scores(
            importance.W.astype(part.dtype), _total_curvature, hessian=importance.hessian
        )
        found = found if algebra is part.device else to_host(found)
        values = values * (found + (1e-3 * xp.mean(found) + 1e-30))
    chance = sampling.inclusion(xp, values, math.ceil(share * n_rows))
    kept = sampling.drawn(xp, chance)
    X, Y, weight = part.take(kept)
    return Block(X, Y, (1.0 if weight is None else weight) / xp.take(chance, kept))


def _draw_to_host(importance: Importance | None, share: float, part: InMemory) -> Block:
    return Block(*map(to_host, _draw(importance, share, part)))


class RowSampler:
    def __init__(self, data: Dataset) -> None:
        self.data = data
        self._norms: Array = None

    def draw(self, importance: Importance | None, share: float) -> Block:
        """About that share of the rows, in the `algebra`, weighted to stand for all of them."""
        data = self.data
        if isinstance(data, DenseDataset):
            if importance and self._norms is None:
                self._norms = data.row_norms(*importance.scaling)
            return _draw(importance, share, data, self._norms)
        X, *rest = zip(
            *data.map_parts(functools.partial(_draw_to_host, importance, share)), strict=True
        )
        stacked = scipy.sparse.vstack(X, "csr") if is_sparse(X[0]) else np.concatenate(X)
        return Block(stacked, *map(np.concatenate, rest))

"""Whether scaled steps can learn what the data hold, and whitened rows for when they cannot."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.blocks import Sums, spans
from adaline_xp.data.dataset import Dataset
from adaline_xp.data.dense import DenseDataset
from adaline_xp.data.libraries import is_sparse
from adaline_xp.data.placement import place
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block
from adaline_xp.solvers import conditioning, factor
from adaline_xp.solvers.feature_statistics import Columns
from adaline_xp.solvers.problem import Problem

#: The most features that are decomposed together, and those that stand for a wider X.
_MOST_FEATURES, _PROBED_OF_WIDE = 1024, 256
_LEAST_SAMPLE, _ROWS_PER_FEATURE = 4096, 4
#: The most elements in a whitened copy of dense and of sparse rows.
_MOST_COPIED, _MOST_FILLED = 1 << 28, 1 << 25
#: The share of the targets' variance that may be left unlearnt.
_NEGLIGIBLE = 0.002


class Spectrum(NamedTuple):
    """The second moments of `[1, X − centre]`, from a sample, in the metric of the steps."""

    #: The columns that were measured, and the directions among them, `(columns, directions)`.
    columns: Host
    directions: Host
    values: Host
    #: The targets' variance, the part of it that each direction explains, and what chance would.
    variance: float
    explained: Host
    chance: float

    def hides_signal(self, reach: float, n_rows: int) -> bool:
        """Whether steps that add up to `reach` leave much of what can be explained."""
        left = np.exp(-2 * reach * self.values)
        noise = self.chance * (left.sum() + 3 * np.sqrt(2 * left @ left))
        # Whitened steps would also fit the noise along all those directions.
        overfit = 2 * left.sum() * self.variance / n_rows
        return bool(left @ self.explained - noise - overfit > _NEGLIGIBLE * self.variance)

    def newton_step(self, gradient: Host, curvature: float, l2: float) -> Host:
        """For a mean gradient, `(m, 1 + n)`, if the loss had this curvature everywhere."""
        V, step = self.directions, np.zeros_like(gradient)
        bend = curvature * self.values + l2 * np.sum((V * V)[self.columns > 0], axis=0)
        step[:, self.columns] = (gradient[:, self.columns] @ V / bend) @ V.T
        return step


def _gram_among(xp: Namespace, block: Block, shift: Array, features: Array) -> Sums:
    X = block.X[:, features].toarray() if is_sparse(block.X) else xp.take(block.X, features, axis=1)
    return statistics.gram(xp, block._replace(X=X), shift)


def measure(problem: Problem, columns: Columns, centre: Host | None, scale: Host) -> Spectrum:
    data, (features,) = problem.data, np.nonzero(scale[1:])
    if len(features) > _MOST_FEATURES:  # Columns far from zero are those that tend to cancel.
        offsets = (columns.mean**2 * scale[1:])[features]
        features = np.sort(features[np.argsort(-offsets, kind="stable")[:_PROBED_OF_WIDE]])
    origin = np.zeros(len(features)) if centre is None else centre[features]
    shift = np.concatenate([[0], origin, problem.target_means()])
    size = max(_LEAST_SAMPLE, _ROWS_PER_FEATURE * len(features))
    (gram,) = data.reduce(_gram_among, shift, features, sample=size)
    if not gram[0, 0] > 0:
        (gram,) = data.reduce(_gram_among, shift, features)
    gram, used = gram / gram[0, 0], np.concatenate([[0], 1 + features])
    width, root = len(used), np.sqrt(scale[used])
    values, vectors = np.linalg.eigh(gram[:width, :width] * root * root[:, None])
    directions = vectors * root[:, None]
    rounding = np.finfo(data.dtype).eps * conditioning.magnitudes(columns)[used, None] * directions
    real = values > np.maximum(np.sum(rounding**2, axis=0), 1e-14 * values[-1])
    values, directions = values[real], directions[:, real]
    explained = np.sum((directions.T @ gram[:width, width:]) ** 2, axis=1) / values
    variance = float(np.trace(gram[width:, width:]))
    chance = variance / min(size, data.shape.n_rows)
    return Spectrum(used, directions, values, variance, explained, chance)


class Whitened(NamedTuple):
    """The rows (X − centre)·T, which are uncorrelated. T's columns are orthogonal too."""

    data: Dataset
    centre: Host
    T: Host
    #: Takes the slopes of X to those of these rows.
    inverse: Host

    @property
    def l2_scale(self) -> Host:
        """The squared length of the slopes of X, for a unit of each new slope."""
        return np.asarray(np.sum(self.T * self.T, axis=0))


def whitened(data: Dataset, fit_intercept: bool) -> Whitened | None:
    """None if the copy would be too large, or the rows are streamed."""
    n_rows, n = data.shape[:2]
    fits = n_rows * n <= (_MOST_FILLED if data.shape.sparse else _MOST_COPIED)
    fits &= 4 * n_rows * n * data.dtype.itemsize <= data.device.free_bytes()
    if not (isinstance(data, DenseDataset) and fits and n <= _MOST_FEATURES):
        return None
    table = factor.reduce_rows(data)
    columns = table.columns()
    scale = conditioning.standardise(columns, data.dtype, fit_intercept, 0.0)[1]
    centre, scale[0] = columns.mean * fit_intercept, 0
    T = conditioning.whitener(table, centre, scale, 0.0, data.dtype)[1:]
    if not T.size:
        return None
    T = T @ np.linalg.svd(T, full_matrices=False)[2].T  # So that L2 stays a sum over the weights.
    xp, (shift, basis) = data.device.xp, data.device.put_all([centre, T])

    def part(at: slice) -> Array:
        X = data.features(at)
        X = xp.astype(X.toarray() if is_sparse(X) else X, xp.float64)
        return xp.astype((X - shift) @ basis, getattr(xp, data.shape.dtype))

    blocks = spans(0, n_rows, max(256, data.device.block_elements // n))
    arrays = data.arrays._replace(X=xp.concat(data.device.map_blocks(part, blocks)))
    A = table.data(centre).X
    inverse = (A @ T).T @ A / len(A)
    return Whitened(place("auto", arrays, data.coding, data.dtype), centre, T, inverse)

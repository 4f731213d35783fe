"""Weighted statistics of a block of rows. Unless one says otherwise, those of blocks add up."""

from adaline_xp._types import Array, Namespace
from adaline_xp.rule.delta_rule import weighted
from adaline_xp.rule.gradient import Block, scores
from adaline_xp.rule.losses import LossFunction


def _ones(xp: Namespace, block: Block) -> Array:
    return xp.ones_like(block.Y[:, :1], dtype=xp.float64)


def _weighted_sums(xp: Namespace, a: Array, block: Block) -> Array:
    """Σs·a in the dtype of a, given as float64."""
    weight = xp.ones_like(a[:, 0]) if block.weight is None else xp.astype(block.weight, a.dtype)
    return xp.astype(weight @ a, xp.float64)


def _moments(xp: Namespace, deviation: Array, block: Block) -> tuple[Array, Array, Array]:
    total = xp.sum(weighted(_ones(xp, block), block.weight))
    return (
        total,
        _weighted_sums(xp, deviation, block),
        _weighted_sums(xp, deviation * deviation, block),
    )


def feature_moments(xp: Namespace, block: Block, shift: Array) -> tuple[Array, Array, Array]:
    """Σs, Σs·d and Σs·d² of d = X − shift. A `shift` near the mean keeps them accurate."""
    return _moments(xp, block.X - shift, block)


def target_moments(xp: Namespace, block: Block, shift: Array) -> tuple[Array, Array, Array]:
    """The same of Y."""
    return _moments(xp, block.Y - shift, block)


def median_and_spread(xp: Namespace, X: Array) -> tuple[Array, Array]:
    """Each column's. The spread is twice the way to the nearer quartile, which few values move."""
    X, n_rows = xp.sort(X, axis=0, stable=False), X.shape[0]
    low, median, high = (X[at * n_rows // 4, :] for at in (1, 2, 3))
    return median, 2 * xp.minimum(high - median, median - low)


def quartiles(xp: Namespace, block: Block) -> tuple[Array, Array, Array]:
    """1, and the `median_and_spread`. Weights count only if zero."""
    X = xp.astype(block.X, xp.float64)
    total = xp.sum(weighted(_ones(xp, block), block.weight))
    if block.weight is not None:
        mean = _weighted_sums(xp, X, block) / xp.where(total > 0, total, 1.0)
        X = xp.where(block.weight[:, None] > 0, X, mean)
    return xp.astype(total > 0, xp.float64), *median_and_spread(xp, X)


def absolute_deviations(xp: Namespace, block: Block, centre: Array) -> tuple[Array]:
    """Σs·|X − centre|."""
    return (_weighted_sums(xp, xp.abs(block.X - centre), block),)


def row_norms(xp: Namespace, block: Block, centre: Array, scale: Array) -> Array:
    """Each row's s·‖scale ⊙ [1, x − centre]‖²."""
    scaled = (block.X - centre) * scale[1:]
    norms = xp.vecdot(scaled, scaled) + scale[0] * scale[0]
    return norms if block.weight is None else norms * block.weight


def squared_scores(xp: Namespace, block: Block, W: Array) -> tuple[Array]:
    """Σs·Z² of each output."""
    z = scores(xp, block.X, W)
    return (_weighted_sums(xp, z * z, block),)


def non_finite(xp: Namespace, block: Block) -> tuple[Array, Array]:
    """How many entries of X are NaN, and how many infinite."""
    return xp.count_nonzero(xp.isnan(block.X)), xp.count_nonzero(xp.isinf(block.X))


def stuck_weight(
    xp: Namespace, block: Block, W: Array, *, loss: LossFunction
) -> tuple[Array, Array]:
    """Σs of the rows with an output that is far from its target but has no slope, and of all."""
    delta, cost = loss(xp, scores(xp, block.X, xp.astype(W, block.X.dtype)), block.Y)
    stuck = xp.any((cost > 0.4) & (xp.abs(delta) < 1e-4), axis=1, keepdims=True)
    weight = weighted(_ones(xp, block), block.weight)
    return xp.sum(xp.where(stuck, weight, 0.0)), xp.sum(weight)


def table(xp: Namespace, block: Block, shift: Array) -> Array:
    """A = √s·([1 X Y] − shift), in the dtype of `shift`, which is at least that of the block."""
    A = xp.concat([xp.ones_like(block.Y[:, :1]), block.X, block.Y], axis=1)
    A = xp.astype(A, shift.dtype, copy=False)
    A -= shift
    if block.weight is not None:
        A *= xp.sqrt(xp.astype(block.weight, A.dtype))[:, None]
    return A


def gram(xp: Namespace, block: Block, shift: Array) -> tuple[Array]:
    """AᵀA of the `table`, given as float64."""
    A = table(xp, block, shift)
    return (xp.astype(A.T @ A, xp.float64, copy=False),)


def gram_along(xp: Namespace, block: Block, shift: Array, T: Array) -> tuple[Array, Array]:
    """AᵀB and BᵀB of B = A T: the Gram matrix along directions in which A nearly cancels."""
    A = table(xp, block, shift)
    B = A @ T
    return A.T @ B, B.T @ B

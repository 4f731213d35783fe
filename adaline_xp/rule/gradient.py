"""The gradient and cost of a block of rows. Those of several blocks add up.

Weights are always a stack of K models, `(K, m, 1 + n)`, with the bias in column 0. One pass over X
serves them all, and an ordinary fit has K = 1.
"""

from typing import Any, NamedTuple

from adaline_xp._types import Array, Namespace
from adaline_xp.rule.losses import LossFunction

_FAN_IN = 32


class Block(NamedTuple):
    """Some rows, in the working dtype."""

    X: Array  # (rows, n)
    Y: Array  # (rows, m)
    weight: Array | None  # (rows,)


class Coding(NamedTuple):
    """How class numbers become targets: 1 at the class's output and `off` at the others."""

    n_outputs: int
    off: float = 0.0

    @property
    def first_class(self) -> int:
        """The class of output 0. A lone output stands for the second of two classes."""
        return int(self.n_outputs == 1)


def targets(xp: Namespace, y: Array, coding: Coding, dtype: Any) -> Array:
    """Y, from a vector of class numbers. A matrix is Y already."""
    if y.ndim == 2:
        return y
    first = coding.first_class
    classes = xp.arange(first, first + coding.n_outputs, device=getattr(y, "device", None))
    hot = xp.astype(y[:, None] == xp.astype(classes, y.dtype)[None, :], dtype)
    return hot * (1 - coding.off) + coding.off if coding.off else hot


def scores(xp: Namespace, X: Array, W: Array) -> Array:
    """Z = X Wᵀ + b, for weights of shape `(outputs, 1 + n)`."""
    return X @ W[:, 1:].T + W[:, 0]


def column_sums(xp: Namespace, a: Array) -> Array:
    """Σ over rows, as float64.

    A running float32 sum of a million rows is off by 1%; a tree is not.
    """
    rows, columns = a.shape
    share = rows // _FAN_IN
    if share < _FAN_IN:
        return xp.sum(a, axis=0, dtype=xp.float64)
    level = xp.sum(xp.reshape(a[: share * _FAN_IN, :], (_FAN_IN, share * columns)), axis=0)
    total = column_sums(xp, xp.reshape(level, (share, columns)))
    return total + column_sums(xp, a[share * _FAN_IN :, :]) if rows % _FAN_IN else total


def weighted(a: Array, weight: Array | None) -> Array:
    return a if weight is None else a * weight[:, None]


def stacked_loss(xp: Namespace, loss: LossFunction, z: Array, Y: Array) -> tuple[Array, Array]:
    """The loss of several models, whose scores stand side by side in `z`."""
    rows, m = Y.shape
    n_models = z.shape[1] // m
    if n_models == 1:
        return loss(xp, z, Y)
    repeated = xp.broadcast_to(Y[:, None, :], (rows, n_models, m))
    delta, cost = loss(xp, xp.reshape(z, (-1, m)), xp.reshape(repeated, (-1, m)))
    return xp.reshape(delta, z.shape), xp.reshape(cost, z.shape)


def gradient(
    xp: Namespace, block: Block, W: Array, centre: Array | None, *, loss: LossFunction
) -> tuple[Array, Array]:
    """`[Δᵀ1 | ΔᵀX]` in the shape of W, and each model's cost. Both are float64."""
    n_models, m, width = W.shape
    X = block.X if centre is None else block.X - centre
    z = scores(xp, X, xp.astype(xp.reshape(W, (-1, width)), X.dtype, copy=False))
    delta, cost = stacked_loss(xp, loss, z, block.Y)
    delta, cost = weighted(delta, block.weight), weighted(cost, block.weight)
    G = xp.concat([column_sums(xp, delta)[:, None], xp.astype(delta.T @ X, xp.float64)], axis=1)
    return xp.reshape(G, W.shape), xp.sum(xp.reshape(column_sums(xp, cost), (n_models, m)), axis=1)


def uncentred(xp: Namespace, W: Array, centre: Array) -> Array:
    """The weights that score X as W scores X − centre."""
    slopes = W[..., 1:]
    return xp.concat(
        [W[..., :1] - xp.sum(slopes * centre, axis=-1, keepdims=True), slopes], axis=-1
    )


def recentred(xp: Namespace, G: Array, centre: Array) -> Array:
    """The gradient for X − centre, from that for X."""
    return xp.concat([G[..., :1], G[..., 1:] - G[..., :1] * centre], axis=-1)


def folded_gradient(
    xp: Namespace, block: Block, W: Array, centre: Array, *, loss: LossFunction
) -> tuple[Array, Array]:
    """`gradient` with the centre folded into the weights, so that a sparse X stays sparse.

    The terms then cancel, so X must be float64.
    """
    G, cost = gradient(xp, block, uncentred(xp, xp.astype(W, xp.float64), centre), None, loss=loss)
    return recentred(xp, G, centre), cost

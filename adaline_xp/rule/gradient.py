"""The gradient and cost of a block of rows. Those of several blocks add up.

Weights are always a stack of K models, `(K, m, 1 + n)`, with the bias in column 0. One pass over X
serves them all, and an ordinary fit has K = 1.
"""

from typing import Any, NamedTuple

from adaline_xp._types import Array, MaybeNone, Namespace
from adaline_xp.rule import delta_rule
from adaline_xp.rule.delta_rule import Params
from adaline_xp.rule.losses import LossFunction

_FAN_IN = 32


class Block(NamedTuple):
    """Some rows, in the working dtype."""

    X: Array  # (rows, n)
    Y: Array | MaybeNone  # (rows, m)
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
    """Z, for weights of shape `(outputs, 1 + n)`."""
    return delta_rule.scores(Params(W[:, 1:], W[:, 0]), X)


def column_sums(xp: Namespace, a: Array, dtype: Any) -> Array:
    """Σ over rows, in `dtype`.

    A running float32 sum of a million rows is off by 1%; a tree is not.
    """
    rows, columns = a.shape
    share = rows // _FAN_IN
    if share < (2 if dtype == xp.float32 else _FAN_IN):
        return xp.sum(a, axis=0, dtype=dtype)
    level = xp.sum(xp.reshape(a[: share * _FAN_IN, :], (_FAN_IN, share * columns)), axis=0)
    total = column_sums(xp, xp.reshape(level, (share, columns)), dtype)
    return total + column_sums(xp, a[share * _FAN_IN :, :], dtype) if rows % _FAN_IN else total


def _side_by_side(loss: LossFunction, n_models: int) -> LossFunction:
    """The loss of several models, whose scores stand side by side in z."""

    def stacked(xp: Namespace, z: Array, Y: Array) -> tuple[Array, Array]:
        rows, m = Y.shape
        repeated = xp.broadcast_to(Y[:, None, :], (rows, n_models, m))
        delta, cost = loss(xp, xp.reshape(z, (-1, m)), xp.reshape(repeated, (-1, m)))
        return xp.reshape(delta, z.shape), xp.reshape(cost, z.shape)

    return loss if n_models == 1 else stacked


def stacked_value_and_grad(
    xp: Namespace, block: Block, W: Array, centre: Array | None, *, loss: LossFunction
) -> tuple[Array, Array]:
    """Each model's cost, and `[Δᵀ1 | ΔᵀX]` in the shape of W. Both are float64."""
    n_models, m, width = W.shape
    X = block.X if centre is None else block.X - centre
    lines = xp.astype(
        W[0, ...] if n_models == 1 else xp.reshape(W, (-1, width)), X.dtype, copy=False
    )
    costs, gradient = delta_rule.value_and_grad(
        xp,
        Params(lines[:, 1:], lines[:, 0]),
        X,
        block.Y,
        _side_by_side(loss, n_models),
        block.weight,
        lambda a: column_sums(xp, a, xp.float64),
    )
    G = xp.concat([gradient.b[:, None], gradient.W], axis=1)
    if n_models == 1:
        return xp.sum(costs, keepdims=True), G[None, ...]
    return xp.sum(xp.reshape(costs, (n_models, m)), axis=1), xp.reshape(G, W.shape)


def uncentred(xp: Namespace, W: Array, centre: Array) -> Array:
    """The weights that score X as W scores X − centre."""
    slopes = W[..., 1:]
    return xp.concat(
        [W[..., :1] - xp.sum(slopes * centre, axis=-1, keepdims=True), slopes], axis=-1
    )


def recentred(xp: Namespace, G: Array, centre: Array) -> Array:
    """The gradient for X − centre, from that for X."""
    return xp.concat([G[..., :1], G[..., 1:] - G[..., :1] * centre], axis=-1)


def folded_value_and_grad(
    xp: Namespace, block: Block, W: Array, centre: Array, *, loss: LossFunction
) -> tuple[Array, Array]:
    """The same with the centre folded into the weights, so that a sparse X stays sparse.

    The terms then cancel, so this works in float64.
    """
    block, W = block._replace(X=block.X.astype(xp.float64, copy=False)), xp.astype(W, xp.float64)
    cost, G = stacked_value_and_grad(xp, block, uncentred(xp, W, centre), None, loss=loss)
    return cost, recentred(xp, G, centre)

"""The delta rule as pure functions, for people who write their own loop.

They take the arrays of any Array API library, PyTorch's tensors and JAX's tracers, and work in the
arrays' own dtype and on their device. So they run under `jit`, `vmap`, `grad` and `torch.compile`.
No value is ever read on the host, so none is checked: a step that is too large gives NaN.

>>> import numpy as np
>>> X, y = np.array([[0.0], [1.0], [2.0]]), np.array([[1.0], [3.0], [5.0]])
>>> params, costs = train(init(1, 1, like=X), X, y, 0.1, 500, activation="linear")
>>> print(f"{params.W[0, 0]:.3f} x + {params.b[0]:.3f}")
2.000 x + 1.000
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from array_api_compat import array_namespace, device
from sklearn.utils import check_random_state

from adaline_xp import checks, settings
from adaline_xp._types import Array, Namespace
from adaline_xp.rule import delta_rule
from adaline_xp.rule.delta_rule import Params, gradient_step
from adaline_xp.rule.gradient import Coding, column_sums, targets
from adaline_xp.rule.losses import LossFunction

__all__ = ["Params", "activations", "init", "scores", "step", "train", "value_and_grad"]


def _namespace(*arrays: Any) -> Namespace:
    """NumPy's arrays give way to JAX's, as they do in JAX's own functions."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if torch is not None and isinstance(arrays[0], torch.Tensor):
        import array_api_compat.torch  # `torch.compile` warns of the cache in `array_namespace`.

        return array_api_compat.torch
    if jax is not None and any(isinstance(array, jax.Array) for array in arrays):
        return jax.numpy
    return array_namespace(arrays[0])


def _is_jax(xp: Namespace) -> bool:
    return bool(xp.__name__ == "jax.numpy")


def _full_precision(xp: Namespace) -> contextlib.AbstractContextManager[Any]:
    """Off a CPU, JAX multiplies float32 with fewer bits. Only the user's own setting may."""
    jax: Any = sys.modules.get("jax")
    if not _is_jax(xp) or jax.default_backend() == "cpu" or jax.config.jax_default_matmul_precision:
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")  # type: ignore[no-any-return]


def init(n_features: int, n_outputs: int, *, like: Array, random_state: Any = 1) -> Params:
    """The small random weights from which an estimator with a numeric `eta` starts.

    Parameters
    ----------
    n_features, n_outputs : int
        The shape of W is `(n_outputs, n_features)`. Two classes need one output.
    like : array
        Gives the library, the device and the dtype. If that is no float, the library's default is.
    random_state : int, RandomState or None, default=1
        The seed. It is read on the host, so to `vmap` over seeds, stack the `Params` of each.
    """
    xp = _namespace(like)
    shape = checks.count("n_outputs", n_outputs), 1 + checks.count("n_features", n_features)
    drawn = settings.random_weights(check_random_state(checks.scalar(random_state)), shape)
    dtype = like.dtype if xp.isdtype(like.dtype, "real floating") else xp.asarray(0.0).dtype
    where = device(like)
    if _is_jax(xp) and not hasattr(where, "platform"):
        where = None  # A tracer has no device, and the weights are not sharded as the rows are.
    W, b = drawn[:, 1:].copy(), drawn[:, 0].copy()
    return Params(*(xp.asarray(part, dtype=dtype, device=where) for part in (W, b)))


def _features(xp: Namespace, params: Params, X: Array) -> Array:
    if X.ndim != 2 or X.shape[1] != params.W.shape[1]:
        raise ValueError(f"X must have shape (rows, {params.W.shape[1]}); got {tuple(X.shape)}.")
    X = xp.asarray(X) if _is_jax(xp) else X
    return X if xp.isdtype(X.dtype, "real floating") else xp.astype(X, params.W.dtype)


def scores(params: Params, X: Array) -> Array:
    """Z = X Wᵀ + b, of shape `(rows, outputs)`."""
    xp = _namespace(X, params.W)
    with _full_precision(xp):
        return delta_rule.scores(params, _features(xp, params, X))


def activations(params: Params, X: Array, activation: str = "sigmoid") -> Array:
    """A = f(Z). `activation` is one of the estimators', and a lone softmax output is a sigmoid."""
    function = settings.activation_of(activation, params.W.shape[0] == 1).function
    z = scores(params, X)
    return function(_namespace(z), z)


def _targets(xp: Namespace, Y: Array, X: Array, m: int, activation: str) -> Array:
    Y = xp.asarray(Y) if _is_jax(xp) else Y
    if Y.shape == X.shape[:1] and xp.isdtype(Y.dtype, ("integral", "bool")):
        coding = Coding(m, settings.activation_of(activation, False).off)
        return targets(xp, xp.astype(Y, xp.int32, copy=False), coding, X.dtype)
    if Y.shape != (X.shape[0], m):
        raise ValueError(
            f"Y must be a matrix of shape {(X.shape[0], m)}, or an integer class number for each "
            f"row; got {Y.dtype} of shape {tuple(Y.shape)}."
        )
    return xp.astype(Y, X.dtype, copy=False)


def value_and_grad(
    params: Params,
    X: Array,
    Y: Array,
    *,
    activation: str = "sigmoid",
    loss: str | LossFunction = "auto",
    sample_weight: Array | None = None,
) -> tuple[Array, Params]:
    """The cost, summed over the rows, and its gradient `Params(ΔᵀX, Δᵀ1)`.

    Parameters
    ----------
    params : Params
    X : array of shape (rows, features)
    Y : array
        Targets of shape `(rows, outputs)`, or integer class numbers from 0, of shape `(rows,)`.
    activation : {"sigmoid", "linear", "tanh", "relu", "softmax"}, default="sigmoid"
    loss : str or function, default="auto"
        As for the estimators.
    sample_weight : array of shape (rows,), optional
    """
    xp, m = _namespace(X, *params, Y, sample_weight), params.W.shape[0]
    X = _features(xp, params, X)
    function = settings.loss_of(
        activation, loss, settings.activation_of(activation, m == 1)
    ).function
    if sample_weight is not None:
        if sample_weight.shape != X.shape[:1]:
            raise ValueError(
                f"sample_weight must have shape ({X.shape[0]},); got {tuple(sample_weight.shape)}."
            )
        sample_weight = xp.astype(sample_weight, X.dtype, copy=False)

    def sum_rows(a: Array) -> Array:
        in_a_tree = _is_jax(xp) or xp.__name__.endswith("torch")
        return xp.sum(a, axis=0) if in_a_tree else column_sums(xp, a, a.dtype)

    Y = _targets(xp, Y, X, m, activation)
    with _full_precision(xp):
        costs, gradient = delta_rule.value_and_grad(
            xp, params, X, Y, function, sample_weight, sum_rows
        )
    return xp.sum(costs), gradient


def step(params: Params, X: Array, Y: Array, eta: Any, **options: Any) -> tuple[Params, Array]:
    """W ← W − η ΔᵀX and b ← b − η Δᵀ1. Gives the new `Params`, and the cost before the step.

    `eta` is a number or a 0-d array. `options` are those of `value_and_grad`.
    """
    cost, gradient = value_and_grad(params, X, Y, **options)
    return Params(
        gradient_step(params.W, gradient.W, eta), gradient_step(params.b, gradient.b, eta)
    ), cost


def train(
    params: Params, X: Array, Y: Array, eta: Any, n_iter: int, **options: Any
) -> tuple[Params, Array]:
    """`n_iter` steps. Gives the last `Params`, and the cost before each step.

    On JAX it is one `lax.scan`, so under `jit`, `n_iter` and the `options` that are not arrays are
    static.
    """
    xp, costs = _namespace(X, *params, Y, eta, options.get("sample_weight")), []
    n_iter, X = checks.count("n_iter", n_iter), _features(xp, params, X)
    Y = _targets(xp, Y, X, params.W.shape[0], options.get("activation", "sigmoid"))
    if _is_jax(xp):
        from jax import lax

        return lax.scan(lambda params, _: step(params, X, Y, eta, **options), params, length=n_iter)
    for _ in range(n_iter):
        params, cost = step(params, X, Y, eta, **options)
        costs.append(cost)
    return params, xp.stack(costs)

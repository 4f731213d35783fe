"""The delta rule as pure functions, for people who write their own loop.

They take the arrays of any Array API library, PyTorch's tensors and JAX's tracers, and work in the
arrays' own dtype and on their device. So they run under `jit`, `vmap`, `grad` and `torch.compile`.
No value is brought to the host to be checked. So a step that is too large gives NaN, and so does a
class number that has no output, unless it is NumPy's, which raises.

>>> import numpy as np
>>> X, y = np.array([[0.0], [1.0], [2.0]]), np.array([[1.0], [3.0], [5.0]])
>>> params, costs = train(init(1, 1, like=X), X, y, 0.1, 500, activation="linear")
>>> print(f"{params.W[0, 0]:.3f} x + {params.b[0]:.3f}")
2.000 x + 1.000
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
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
    return jax.default_matmul_precision("highest")


def _summed_over_shards(xp: Namespace, function: Callable[..., Any], *arguments: Any) -> Any:
    """A mesh with explicit axes must be told that a sum over its rows is whole on each device."""
    jax: Any = sys.modules.get("jax")
    for array in jax.tree.leaves(arguments) if _is_jax(xp) else ():
        if isinstance(array, jax.Array) and (own := jax.typeof(array).sharding).mesh.explicit_axes:
            mesh = own.mesh if isinstance(array, jax.core.Tracer) else array.sharding.mesh
            whole = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())
            return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=whole)(
                *arguments
            )
    return function(*arguments)


def _require_real(**arrays: Any) -> None:
    for name, array in arrays.items():
        if isinstance(array, complex) or "complex" in str(getattr(array, "dtype", "")):
            raise ValueError(f"Complex data not supported: {name} is complex.")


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
    _require_real(like=like)
    shape = checks.count("n_outputs", n_outputs), 1 + checks.count("n_features", n_features)
    drawn = settings.random_weights(check_random_state(checks.scalar(random_state)), shape)
    dtype = like.dtype if xp.isdtype(like.dtype, "real floating") else xp.asarray(0.0).dtype
    where = device(like)
    if _is_jax(xp) and not hasattr(where, "platform"):
        where = None  # A tracer has no device, and the weights are not sharded as the rows are.
    W, b = drawn[:, 1:].copy(), drawn[:, 0].copy()
    return Params(*(xp.asarray(part, dtype=dtype, device=where) for part in (W, b)))


def _features(xp: Namespace, params: Params, X: Array) -> Array:
    _require_real(X=X, W=params.W, b=params.b)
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


def _any_stray_label(xp: Namespace, labels: Array, weight: Array | None, m: int) -> Array | None:
    """Whether a row that counts has a class with no output. For NumPy, that is an error."""
    on_host = isinstance(labels, np.ndarray) and isinstance(weight, np.ndarray | None)
    last = max(m - 1, 1)
    own = np if on_host else xp
    numbers = own.astype(labels, own.float32)  # A narrow integer could not be compared with `last`.
    stray = (numbers < 0) | (numbers > last)
    stray = stray if weight is None else stray & (weight != 0)
    if on_host and stray.any():
        raise ValueError(
            f"Y has the class number {labels[stray][0]}, but with {m} output(s) they run from 0 to "
            f"{last}. Number the classes from 0, or give numeric targets as a matrix."
        )
    return None if on_host else xp.any(stray)


def _checked(
    xp: Namespace, X: Array, Y: Array, weight: Array | None, m: int, activation: str
) -> tuple[Array, Array | None, Array | None]:
    """The targets and the weights in X's dtype, and whether some label was out of range."""
    _require_real(Y=Y, sample_weight=weight)
    if weight is not None and weight.shape != X.shape[:1]:
        raise ValueError(
            f"sample_weight must have shape ({X.shape[0]},); got {tuple(weight.shape)}."
        )
    given, Y = (Y, weight), xp.asarray(Y) if _is_jax(xp) else Y
    weight = None if weight is None else xp.astype(weight, X.dtype, copy=False)
    if Y.shape == X.shape[:1] and xp.isdtype(Y.dtype, ("integral", "bool")):
        coding = Coding(m, settings.activation_of(activation, False).off)
        # Outside `jit`, JAX would tie the result to the devices of the labels.
        code = sys.modules["jax"].jit(targets, static_argnums=(0, 2, 3)) if _is_jax(xp) else targets
        Y = code(xp, xp.astype(Y, xp.int32, copy=False), coding, X.dtype)
        return Y, weight, _any_stray_label(xp, *given, m)
    if Y.shape != (X.shape[0], m):
        raise ValueError(
            f"Y must be a matrix of shape {(X.shape[0], m)}, or an integer class number for each "
            f"row; got {Y.dtype} of shape {tuple(Y.shape)}."
        )
    return xp.astype(Y, X.dtype, copy=False), weight, None


def _spoilt(
    xp: Namespace, spoil: Array | None, params: Params, cost: Array
) -> tuple[Params, Array]:
    """NaN throughout, if `spoil` holds. As a factor, it reaches their derivatives too."""
    if spoil is None:
        return params, cost
    W, b, cost = (
        a * xp.where(spoil, math.nan, xp.ones_like(spoil, dtype=a.dtype)) for a in (*params, cost)
    )
    return Params(W, b), cost


def value_and_grad(
    params: Params,
    X: Array,
    Y: Array,
    *,
    activation: str = "sigmoid",
    loss: str | LossFunction = "auto",
    epsilon: float | None = None,
    sample_weight: Array | None = None,
) -> tuple[Array, Params]:
    """The cost, summed over the rows, and its gradient `Params(ΔᵀX, Δᵀ1)`.

    Parameters
    ----------
    params : Params
    X : array of shape (rows, features)
    Y : array
        Targets of shape `(rows, outputs)`, or integer class numbers from 0, of shape `(rows,)`.
    activation : {"sigmoid", "linear", "tanh", "relu", "exp", "softmax"}, default="sigmoid"
    loss : str or function, default="auto"
        As for the estimators.
    epsilon : float, optional
        That of `loss="huber"`, which needs it.
    sample_weight : array of shape (rows,), optional
    """
    xp, m = _namespace(X, *params, Y, sample_weight), params.W.shape[0]
    X = _features(xp, params, X)
    function = settings.loss_of(
        activation, loss, settings.activation_of(activation, m == 1), epsilon
    ).function
    Y, sample_weight, stray = _checked(xp, X, Y, sample_weight, m, activation)

    def sum_rows(a: Array) -> Array:
        in_a_tree = _is_jax(xp) or xp.__name__.endswith("torch")
        return xp.sum(a, axis=0) if in_a_tree else column_sums(xp, a, a.dtype)

    def of_rows(params: Params, X: Array, Y: Array, weight: Array | None) -> tuple[Array, Params]:
        return delta_rule.value_and_grad(xp, params, X, Y, function, weight, sum_rows)

    with _full_precision(xp):
        costs, gradient = _summed_over_shards(xp, of_rows, params, X, Y, sample_weight)
    gradient, cost = _spoilt(xp, stray, gradient, xp.sum(costs))
    return cost, gradient


def step(params: Params, X: Array, Y: Array, eta: Any, **options: Any) -> tuple[Params, Array]:
    """W ← W − η ΔᵀX and b ← b − η Δᵀ1. Gives the new `Params`, and the cost before the step.

    `eta` is a number or a 0-d array, which is taken in the dtype of the gradient.
    `options` are those of `value_and_grad`.
    """
    _require_real(eta=eta)
    cost, gradient = value_and_grad(params, X, Y, **options)
    if hasattr(eta, "dtype") and eta.dtype != gradient.W.dtype:
        own = isinstance(eta, np.generic | np.ndarray)
        eta = checks.scalar(eta) if own else _namespace(eta).astype(eta, gradient.W.dtype)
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
    m, activation = params.W.shape[0], options.get("activation", "sigmoid")
    Y, weight, stray = _checked(xp, X, Y, options.pop("sample_weight", None), m, activation)
    if _is_jax(xp):
        from jax import lax

        def run(params: Params, X: Array, Y: Array, eta: Any, weight: Array | None) -> Any:
            # A scan's carry keeps its type, so it starts with the one that a step would give it.
            params = Params(*(xp.asarray(part, xp.result_type(*params, X)) for part in params))

            def one(params: Params, _: None) -> tuple[Params, Array]:
                return step(params, X, Y, eta, sample_weight=weight, **options)

            return lax.scan(one, params, length=n_iter)

        return _spoilt(xp, stray, *_summed_over_shards(xp, run, params, X, Y, eta, weight))
    for _ in range(n_iter):
        params, cost = step(params, X, Y, eta, sample_weight=weight, **options)
        costs.append(cost)
    return _spoilt(xp, stray, params, xp.stack(costs))

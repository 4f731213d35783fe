"""`AdalineRegressor`."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.libraries import library_of, to_host
from adaline_xp.estimators import streaming
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs import arrays, columns, weights
from adaline_xp.inputs.problem import as_targets, matched, mean_swamps_spread, require_at_least
from adaline_xp.rule.delta_rule import Params, weighted
from adaline_xp.rule.gradient import Coding, column_sums
from adaline_xp.solvers.held_out import r_squared


@dataclass(kw_only=True, eq=False, repr=False)
class AdalineRegressor(MultiOutputMixin, RegressorMixin, Adaline):
    """Adaline units for one or many numeric targets, trained by the delta rule.

    With Z = X Wᵀ + b, A = f(Z) and Δ = (A − Y) ⊙ f′(Z), an update is W ← W − η ΔᵀX and
    b ← b − η Δᵀ1 (Widrow and Hoff, 1960). A numeric `eta` runs exactly that; the defaults
    reach least squares.

    Parameters
    ----------
    activation : {"linear", "sigmoid", "tanh", "relu", "exp", "softmax"}, default="linear"
    loss : str or function, default="auto"
        "squared", "cross_entropy", "huber", "squared_hinge", "perceptron", "poisson", or a function
        `(xp, z, y) -> (delta, cost)`. "auto" is cross-entropy for a softmax, Poisson's deviance
        for "exp", and otherwise squared.
    epsilon : float or "auto", default="auto"
        The error, in y's units, past which Huber's loss is linear. "auto" is 1.345 times a robust
        estimate of the noise.
    backend : {"auto", "numpy", "cupy", "jax"}, default="auto"
        Where to train. "auto" is where X lies.
    eta : float or "auto", default="auto"
        A number runs the textbook rule exactly. "auto" finds the optimum of the objective.
    n_iter : int, default=1000
        The most epochs.
    max_updates : int, optional
        The most updates. They may end in mid-epoch.
    tol : float, None or "auto", default="auto"
        With `eta="auto"` and a full batch, the relative gap to the optimum: "auto" is 1e-3, and
        less for least squares. Otherwise a share of the first gradient's norm: "auto" is None.
    n_iter_no_change : int, optional
        With an `eval_set`: stop after so many epochs with no lower `eval_cost_`, and keep the
        weights of the lowest.
    batch_size : int, optional
        The rows of an update. None is all rows, and 1 is per-sample LMS.
    shuffle : bool, default=True
        Whether batches take a new order of the rows in each epoch.
    half_life : float, optional
        For `partial_fit` with `eta="auto"` on drifting data: a row counts half after so many.
    reduction : {"sum", "mean"}, default="sum"
        How the gradients of a batch's rows combine.
    schedule : "constant", "invscaling" or function, default="constant"
        Scales `eta` at update t: by `t**-power_t`, or by what the function gives for t.
    power_t : float, default=0.5
    momentum : float, default=0.0
        From 0 to below 1, with a numeric `eta`.
    nesterov : bool, default=False
    penalty : {"auto", "l2", "l1", "elasticnet", None}, default="auto"
        "auto" is L2 if `alpha` is a number. Otherwise it is none.
    alpha : float, optional
        The penalty's strength, for a unit of sample weight. None is 1e-4 under a named penalty.
    l1_ratio : float, default=0.15
        L1's share of an elastic net.
    penalty_factor : array of shape (features,), optional
        What multiplies each feature's penalty. 0 leaves it free.
    positive : bool, default=False
        Whether no weight may be negative. The intercept is free.
    algorithm : {"auto", "fused", "plain"}, default="auto"
        "fused" compiles kernels even for a small job. "plain" uses no kernel and no shortcut.
    fit_intercept : bool, default=True
    warm_start : bool, default=False
        Whether `fit` goes on from the last call.
    random_state : int, RandomState or None, default=1
        Seeds the textbook rule's start, and the shuffling.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    coef_, intercept_ : ndarray
    cost_ : ndarray
        Each epoch's cost, without the penalty.
    eval_cost_, eval_score_ : ndarray
        With an `eval_set`: its cost and score after each epoch.
    n_iter_, eta_, alpha_, epsilon_, gap_, activation_, backend_, algorithm_
        What ran. docs/reference.md describes these and the rest.

    Examples
    --------
    >>> model = AdalineRegressor().fit([[0], [1], [2]], [1, 3, 5])
    >>> print(f"{model.coef_[0]:.3f} x + {model.intercept_:.3f}")
    2.000 x + 1.000
    """

    activation: str = "linear"

    _classifies = False

    @classmethod
    def from_params(cls, params: Params, **options: Any) -> Self:
        """A fitted model with the weights of `adaline_xp.functional`. `options` are its own."""
        return cls._of_params(params, options, _flat=params[0].shape[0] == 1)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk."""
        streaming.partial_fit(self, X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """The outputs f(Z), with as many axes as y had."""
        return self._output(X, self._activation().function, self.coef_.ndim == 1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        X, y, sample_weight = columns.collected(X, y, sample_weight)
        with arrays.working_on(X):
            predicted, y, weight = matched(
                self._apply(X, self._activation().function), as_targets(y), sample_weight
            )
            total, y = weights.total(weight, y.shape[0]), y[:, None] if y.ndim == 1 else y
            if y.shape != predicted.shape:
                raise ValueError(f"y has shape {y.shape}, but the predictions {predicted.shape}.")
            # CuPy's stay where they are. JAX would compile each operation for this shape.
            predicted = predicted if library_of(predicted) == "cupy" else to_host(predicted)
            errors, spreads = _squared_errors(predicted, y, weight, total)
        if len(predicted) < 2:
            warnings.warn("R² is not defined for one row.", UndefinedMetricWarning, stacklevel=2)
            return math.nan
        return r_squared(errors, spreads)

    def _encode(
        self, X: Array, y: Any, sample_weight: Any, resumes: bool, online: bool, classes: Any
    ) -> tuple[Arrays, Coding]:
        X, y, weight = matched(X, as_targets(y), sample_weight)
        self._flat: bool = self.coef_.ndim == 1 if resumes else y.ndim == 1
        Y = y[:, None] if y.ndim == 1 else y
        if isinstance(self.activation, str) and self.activation == "exp":
            require_at_least(0, Y, 'Poisson regression (activation="exp")')
        return Arrays(X, Y, weight), Coding(Y.shape[1])

    def _working_dtype(self, data: Arrays) -> np.dtype[Any]:
        dtype = super()._working_dtype(data)
        narrows = dtype == np.float32 != arrays.working_dtype(data.y)
        return np.dtype(float) if narrows and mean_swamps_spread(data.y) else dtype

    def _typical_score(self) -> float:
        """The first cost is about half the mean square of y."""
        return math.sqrt(2 * abs(self._carry.get("first_cost") or 0.5))

    def _shaped(self, coef: Host, intercept: Host) -> tuple[Host, Any]:
        return (coef[0], intercept[0]) if self._flat else (coef, intercept)


def _squared_errors(
    predicted: Array, y: Array, weight: Array | None, total: float
) -> tuple[Host, Host]:
    """Each target's Σs·(ŷ − y)² and Σs·(y − ȳ)², in float64."""
    xp, y = array_namespace(predicted), arrays.as_dtype(arrays.beside(y, predicted), np.float64)
    weight = None if weight is None else arrays.beside(weight, predicted)
    arrays.require_finite(y, "y")

    def sums(values: Array) -> Array:
        return column_sums(xp, weighted(values, weight), xp.float64)

    shifted = y - y[0]  # So that a constant target has no spread at all.
    return to_host(sums((predicted - y) ** 2)), to_host(
        sums((shifted - sums(shifted) / total) ** 2)
    )

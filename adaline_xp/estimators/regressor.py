"""`AdalineRegressor`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from adaline_xp._types import Array, Host
from adaline_xp.backends.libraries import to_host
from adaline_xp.backends.rows import Data
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs import arrays
from adaline_xp.inputs.problem import aligned, as_targets, mean_swamps_spread
from adaline_xp.rule.gradient import Coding


@dataclass(kw_only=True, eq=False, repr=False)
class AdalineRegressor(MultiOutputMixin, RegressorMixin, Adaline):
    """Adaline units for one or many numeric targets, trained by the delta rule.

    With Z = X Wᵀ + b, A = f(Z) and Δ = (A − Y) ⊙ f′(Z), an update is W ← W − η ΔᵀX and
    b ← b − η Δᵀ1 (Widrow and Hoff, 1960). A numeric `eta` runs exactly that; the defaults
    reach least squares. docs/reference.md describes every parameter and fitted attribute.

    >>> model = AdalineRegressor().fit([[0], [1], [2]], [1, 3, 5])
    >>> print(f"{model.coef_[0]:.3f} x + {model.intercept_:.3f}")
    2.000 x + 1.000
    """

    activation: str = "linear"

    _classifies = False

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One more epoch, on these rows."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """The outputs f(Z), with as many axes as y had."""
        return self._output(X, self._activation().function, self.coef_.ndim == 1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        with arrays.working_on(X):
            parts = aligned(
                self._apply(X, self._activation().function), as_targets(y), sample_weight
            )
            predicted, y, weight = (None if part is None else to_host(part) for part in parts)
        # Given both, scikit-learn may round y to the type of the predictions.
        return float(
            r2_score(np.asarray(y, float), np.asarray(predicted, float), sample_weight=weight)
        )

    def _encode(
        self, X: Array, y: Any, sample_weight: Any, resumes: bool, online: bool, classes: Any
    ) -> tuple[Data, Coding]:
        X, y, weight = aligned(X, as_targets(y), sample_weight)
        self._flat: bool = self.coef_.ndim == 1 if resumes else y.ndim == 1
        Y = y[:, None] if y.ndim == 1 else y
        return Data(X, Y, weight), Coding(Y.shape[1])

    def _working_dtype(self, data: Data) -> np.dtype[Any]:
        dtype = super()._working_dtype(data)
        narrows = dtype == np.float32 != arrays.working_dtype(data.y)
        return np.dtype(float) if narrows and mean_swamps_spread(data.y) else dtype

    def _shaped(self, coef: Host, intercept: Host) -> tuple[Host, Any]:
        return (coef[0], intercept[0]) if self._flat else (coef, intercept)

"""`AdalineClassifier`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.libraries import is_tracer, library_of, to_host
from adaline_xp.estimators import streaming
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs import arrays, columns, labels, weights
from adaline_xp.inputs.problem import matched
from adaline_xp.rule import losses, prediction
from adaline_xp.rule.delta_rule import Params
from adaline_xp.rule.gradient import Coding
from adaline_xp.settings import activation_name, parameters_of
from adaline_xp.solvers.held_out import Targets


def _has_probabilities(model: AdalineClassifier) -> bool:
    name = getattr(model, "activation_", model.activation)
    known = losses.ACTIVATIONS.get(name) if isinstance(name, str) else None
    if name != "auto" and (known is None or known.log_probability is None):
        raise AttributeError(f"activation={name!r} gives no probabilities.")
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class AdalineClassifier(ClassifierMixin, Adaline):
    """A single layer of Adaline units, one for each class, trained by the delta rule.

    With Z = X Wᵀ + b, A = f(Z) and Δ = (A − Y) ⊙ f′(Z), an update is W ← W − η ΔᵀX and
    b ← b − η Δᵀ1 (Widrow and Hoff, 1960). A numeric `eta` runs exactly that; the default,
    "auto", is a calibrated softmax, fitted to raw data. `y` holds labels of any type, or is a
    0/1 matrix.

    Parameters
    ----------
    activation : {"auto", "softmax", "sigmoid", "linear", "tanh", "relu", "exp"}, default="auto"
        "auto" is softmax if `eta` and `loss` are both "auto". Otherwise it is sigmoid, unless the
        loss needs another.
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
        "auto" is L2 if `alpha` is a number. Otherwise it is L2 on scaled features with a strength
        from the data, in a full-batch fit of a softmax, sigmoid or tanh with `eta="auto"`.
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
    class_weight : dict or "balanced", optional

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
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = AdalineClassifier(eta=0.01, n_iter=2500).fit(X[:, 2:], y)
    >>> print(f"{model.cost_[-1]:.4f} {model.score(X[:, 2:], y):.3f}")
    17.6360 0.947
    """

    activation: str = "auto"
    class_weight: dict[Any, float] | str | None = None

    _classifies = True

    @classmethod
    def from_params(cls, params: Params, *, classes: Any = None, **options: Any) -> Self:
        """A fitted model with the weights of `adaline_xp.functional`. `options` are its parameters.

        Its `activation` is sigmoid unless one is given, as it is there. `classes` are the sorted
        labels that the class numbers stand for.
        """
        numbers = np.arange(max(2, params[0].shape[0]))
        classes = numbers if classes is None else to_host(labels.as_labels(classes, "classes"))
        options = {"activation": "sigmoid"} | options
        return cls._of_params(params, options, classes_=classes, _multilabel=False)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more chunk. The first call needs `classes`: every label to expect."""
        streaming.partial_fit(self, X, y, sample_weight, classes)
        return self

    def decision_function(self, X: Any) -> Array:
        """The scores Z, `(rows, classes)`; with two classes `(rows,)`, for the second class."""
        return self._output(X, losses.linear, self._is_binary())

    def activations(self, X: Any) -> Array:
        """The outputs A = f(Z), shaped like `decision_function`."""
        return self._output(X, self._activation().function, self._is_binary())

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`. Multilabel rows need not add up to 1."""
        activation = self._activation()
        if self._multilabel:
            return self.activations(X)
        return self._output(
            X, prediction.class_probabilities, log_probability=activation.log_probability
        )

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, which stays finite where that rounds to zero."""
        log_probability = self._activation().log_probability
        if self._multilabel:
            return self._output(X, losses.log_sigmoid)
        return self._output(X, prediction.class_log_probabilities, log_probability=log_probability)

    def predict(self, X: Any) -> Array:
        """Each row's label. Labels that X's library cannot hold come back as NumPy."""
        with arrays.working_on(X):
            result = self._predicted(X)
        return arrays.returned(result, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The weighted share of rows that are predicted exactly."""
        X, y, sample_weight = columns.collected(X, y, sample_weight)
        with arrays.working_on(X):
            predicted, y, weight = matched(self._predicted(X), labels.as_labels(y), sample_weight)
            if predicted.shape != y.shape:
                raise ValueError(f"y has shape {y.shape}, but the predictions {predicted.shape}.")
            if y.ndim == 1 and _is_text(y) != isinstance(self.classes_[0], str | bytes):
                raise ValueError(
                    f"y's labels are of another type than the classes, {self.classes_}."
                )
            if library_of(predicted) != library_of(y) or library_of(y) in ("jax", "dask"):
                predicted, y = to_host(predicted), to_host(y)
            right = predicted == y if y.ndim == 1 else (predicted == y).all(axis=1)
            hits = right.sum() if weight is None else to_host(weight).astype(float) @ to_host(right)
            return float(hits) / weights.total(weight, len(right))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _is_binary(self) -> bool:
        self._activation()
        return len(self.coef_) == 1

    def _independent(self, n_outputs: int) -> bool:
        return n_outputs == 1 or self._multilabel

    def _predicted(self, X: Any) -> Array:
        threshold = self._activation().threshold
        if self._multilabel:
            above = self._apply(X, prediction.above, threshold=threshold)
            return above.astype(int) if is_tracer(above) else arrays.as_dtype(above, np.int64)
        return labels.decode(
            self._apply(X, prediction.class_numbers, threshold=threshold), self.classes_
        )

    def _targets(self) -> Targets:
        return "multilabel" if self._multilabel else "classes"

    def _class_weights(self) -> Host:
        return np.ones(len(self.classes_)) if self.class_weight is None else self._by_class

    def _classes(self, y: Array, resumes: bool, online: bool, declared: Any) -> Host:
        found = np.arange(y.shape[1]) if y.ndim == 2 else labels.find_classes(y)
        classes = self.classes_ if resumes else found
        if declared is not None:
            declared = labels.find_classes(labels.as_labels(declared, "classes"))
            if resumes and not np.array_equal(declared, classes):
                raise ValueError(
                    f"classes={declared.tolist()} is not the same as before, {classes.tolist()}."
                )
            classes = found if y.ndim == 2 and not resumes else declared
        elif online and not resumes and y.ndim == 1:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if found is not classes and (new := set(found.tolist()) - set(classes.tolist())):
            raise ValueError(
                f"y has the labels {sorted(new)}, which are not among the classes "
                f"{classes.tolist()}."
            )
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}. A classifier needs at least 2."
            )
        return classes

    def _encode(
        self, X: Array, y: Any, sample_weight: Any, resumes: bool, online: bool, classes: Any
    ) -> tuple[Arrays, Coding]:
        X, y, weight = matched(X, labels.as_labels(y), sample_weight)
        if resumes and self._multilabel != (y.ndim == 2):
            raise ValueError("y must stay as it was in the earlier call: labels, or a 0/1 matrix.")
        self.classes_: Host = self._classes(y, resumes, online, classes)
        self._multilabel: bool = y.ndim == 2
        off = losses.ACTIVATIONS[activation_name(parameters_of(self), True)].off
        if self._multilabel:
            if self.class_weight is not None:
                raise ValueError("class_weight needs one label for each row. Use sample_weight.")
            return Arrays(
                X, labels.indicator_targets(y, off, arrays.working_dtype(X)), weight
            ), Coding(y.shape[1])
        if online and isinstance(self.class_weight, str):
            raise ValueError(
                f"class_weight={self.class_weight!r} is not supported for partial_fit, "
                "which sees only "
                "some rows. Pass a dict, such as compute_class_weight gives."
            )
        codes = labels.encode(y, self.classes_)
        if self.class_weight is not None:
            self._by_class = weights.by_class(self.class_weight, self.classes_, codes, weight)
            weight = weights.with_class_weight(self._by_class, codes, weight)
        return Arrays(X, codes, weight), Coding(
            1 if len(self.classes_) == 2 else len(self.classes_), off
        )


def _is_text(y: Array) -> bool:
    """Labels other than integers are checked on the way."""
    return "int" not in arrays.dtype_name(y) and isinstance(labels.find_classes(y)[0], str | bytes)

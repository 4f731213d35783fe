"""What the classifier and the regressor share."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from adaline_xp import checks, settings
from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.libraries import is_tracer, library_of, to_host
from adaline_xp.data.placement import BACKENDS
from adaline_xp.estimators import integrity, saving
from adaline_xp.estimators.integrity import EVALUATIONS
from adaline_xp.estimators.penalty import PenaltyName
from adaline_xp.estimators.prediction import predict, predict_traced
from adaline_xp.estimators.validation import (
    EpochInfo,
    Validation,
    checkpoints_for,
    held_out_rows,
    listener_for,
)
from adaline_xp.inputs import arrays, chunks, columns, frames
from adaline_xp.inputs.problem import make_problem
from adaline_xp.rule.delta_rule import Params
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import Activation, LossFunction
from adaline_xp.settings import Settings
from adaline_xp.solvers.driver import Outcome
from adaline_xp.solvers.held_out import HeldOut, Targets, blaming
from adaline_xp.solvers.monitor import EpochMonitor
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Carry, Start
from adaline_xp.solvers.train import train


@dataclass(kw_only=True, eq=False, repr=False)
class Adaline(BaseEstimator):
    activation: str
    loss: str | LossFunction = "auto"
    epsilon: float | Literal["auto"] = "auto"
    backend: str = "auto"
    eta: float | Literal["auto"] = "auto"
    n_iter: int = 1000
    max_updates: int | None = None
    tol: float | Literal["auto"] | None = "auto"
    n_iter_no_change: int | None = None
    batch_size: int | None = None
    shuffle: bool = True
    half_life: float | None = None
    reduction: str = "sum"
    schedule: str | Callable[[int], float] = "constant"
    power_t: float = 0.5
    momentum: float = 0.0
    nesterov: bool = False
    penalty: PenaltyName = PenaltyName()  # noqa: RUF009 (a descriptor, whose default is "auto")
    alpha: float | Literal["auto"] | None = None
    l1_ratio: float = 0.15
    penalty_factor: ArrayLike | None = None
    positive: bool = False
    algorithm: str = "auto"
    fit_intercept: bool = True
    warm_start: bool = False
    random_state: int | np.random.RandomState | None = 1
    verbose: bool = False

    _classifies: ClassVar[bool]

    if TYPE_CHECKING:  # Others set these. At run time, annotations would make them parameters.
        n_features_in_: int = field(init=False)
        feature_names_in_: Host = field(init=False)

        def predict(self, X: Any) -> Array: ...

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        coef_init: Any = None,
        intercept_init: Any = None,
        *,
        eval_set: tuple[Any, ...] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        eval_every: int | Sequence[int] | None = None,
        callback: Callable[[EpochInfo], Any] | None = None,
    ) -> Self:
        """Train for up to `n_iter` epochs. If the call fails, the estimator stays as it was.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (rows, features)
        y : labels, a 0/1 matrix, or numeric targets
        sample_weight : array of shape (rows,), optional
        coef_init, intercept_init : array, optional
            Weights to start from, shaped like `coef_` and `intercept_`. With only `coef_init`, the
            intercept starts at zero.
        eval_set : (X, y) or (X, y, sample_weight), optional
            Held-out rows, whose cost and score after each epoch go into `eval_cost_` and
            `eval_score_`. They change nothing else, unless `n_iter_no_change` is set.
        X_val, y_val, sample_weight_val : optional
            The same under scikit-learn's names, which a Pipeline's `transform_input` can reach.
        eval_every : int or list of int, optional
            Evaluate them after every so many updates, or at these counts, in place of each epoch.
            `eval_updates_` and `eval_epochs_` say when.
        callback : function, optional
            Called with an `EpochInfo` after each epoch. A true result stops the fit.
        """
        listener = None if callback is None else listener_for(callback, self._shaped)
        validation = held_out_rows(eval_set, X_val, y_val, sample_weight_val)
        with self._all_or_nothing(X):
            resumes = checks.flag("warm_start", self.warm_start) and hasattr(self, "coef_")
            problem = self._problem(X, y, sample_weight, resumes=resumes)
            start = self._start(problem, resumes, coef_init, intercept_init)
            run = self._settings(problem)
            held_out = self._held_out(validation, problem)
            checkpoints = checkpoints_for(eval_every, held_out, run)
            by_epoch = None if checkpoints else held_out
            watched = by_epoch or listener
            monitor = EpochMonitor(by_epoch, run.n_iter_no_change, listener) if watched else None
            (outcome,) = train(
                problem, [run], [start], monitor=monitor, checkpoints=checkpoints, resumable=True
            )
            self._adopt(outcome, problem, run, outcome.costs)
            if checkpoints:
                found = checkpoints.of(0, outcome.solution.carry.t - start.carry.t)
                self.eval_cost_, self.eval_score_ = np.reshape([*found.values()], (-1, 2)).T.copy()
                self.eval_updates_ = np.fromiter(found, np.int64)
                self.eval_epochs_ = self.eval_updates_ / run.per_epoch(problem.data.shape.n_rows)
            if held_out:
                self._total_weights = problem.total_weight, held_out.total_weight
            if outcome.warning:
                warnings.warn(outcome.warning, ConvergenceWarning, stacklevel=2)
        return self

    @classmethod
    def _of_params(cls, params: Params, options: dict[str, Any], **fitted: Any) -> Self:
        model = cls(**options)
        coef, intercept = (to_host(arrays.numeric(part, "params")) for part in params)
        if coef.ndim != 2 or intercept.shape != coef.shape[:1]:
            raise ValueError(
                "params must have a W of shape (outputs, features) and a b of shape (outputs,); "
                f"got {coef.shape} and {intercept.shape}."
            )
        dtype = arrays.working_dtype(coef)
        vars(model).update(fitted, n_features_in_=coef.shape[1], _carry=Carry()._asdict())
        model.coef_, model.intercept_ = model._shaped(coef.astype(dtype), intercept.astype(dtype))
        run = settings.resolve(settings.parameters_of(model), cls._classifies, False)
        vars(model).update(cost_=np.zeros(0), n_iter_=0, gap_=None, epsilon_=None)
        vars(model).update(activation_=run.activation_name, eta_=run.eta or 1.0, alpha_=run.alpha)
        vars(model).update(backend_=library_of(params[0]), algorithm_="plain")
        integrity.check(model)
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one `.npz` file, atomically. `adaline_xp.load` reads it."""
        check_is_fitted(self)
        saving.save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_carry": saving.carry_without_rows(self)} if "_carry" in state else state

    # A copy stays in the process, so unlike a pickle it keeps a stream's window.
    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = twin = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle has none of the parameters that later releases added.
        defaults = {own.name: own.default for own in fields(self)}
        super().__setstate__(defaults | saving.upgraded(state))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _encode(
        self, X: Array, y: Any, sample_weight: Any, resumes: bool, online: bool, classes: Any
    ) -> tuple[Arrays, Coding]:
        """The data with y as class numbers or as a matrix. Records what prediction needs of y."""
        raise NotImplementedError

    def _working_dtype(self, data: Arrays) -> np.dtype[Any]:
        return arrays.working_dtype(data.X)

    def _shaped(self, coef: Host, intercept: Host) -> tuple[Host, Any]:
        return coef, intercept

    def _typical_score(self) -> float:
        """The size of Z against which an error in it counts."""
        return 1.0

    def _independent(self, n_outputs: int) -> bool:
        return n_outputs == 1

    @contextlib.contextmanager
    def _all_or_nothing(self, X: Any) -> Iterator[None]:
        before = dict(vars(self))
        try:
            with arrays.working_on(X):
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _features(self, X: Any, reset: bool) -> Array:
        return frames.named_features(self, X, reset)

    def _problem(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        resumes: bool = False,
        online: bool = False,
        classes: Any = None,
    ) -> Problem:
        backend = checks.choice("backend", self.backend, ("auto", *BACKENDS))
        if any(map(is_tracer, (X, y, sample_weight))):
            raise TypeError(
                "An estimator cannot be fitted inside jit, vmap or grad, where arrays have no "
                "values. Use adaline_xp.functional there."
            )
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X, y, sample_weight = columns.collected(X, y, sample_weight)
        data, coding = self._encode(
            self._features(X, not resumes), y, sample_weight, resumes, online, classes
        )
        dtype = self._working_dtype(data)
        if resumes:  # One float32 batch must not round a float64 model.
            dtype = np.promote_types(dtype, self.coef_.dtype)
        return make_problem(backend, data, coding, dtype)

    def _settings(self, problem: Problem, epsilon: Callable[[], float] | None = None) -> Settings:
        """`epsilon` gives what "auto" stands for, if that is not to come from these rows."""
        return settings.resolve(
            settings.parameters_of(self),
            self._classifies,
            self._independent(problem.data.coding.n_outputs),
            problem.data.shape.n_features,
            epsilon or problem.automatic_epsilon,
        )

    def _targets(self) -> Targets:
        return "numbers"

    def _class_weights(self) -> Host:
        """Those of the problem that is being fitted."""
        return np.ones(0)

    def _held_out(self, validation: Validation | None, problem: Problem) -> HeldOut | None:
        """Its rows, beside those of `problem`."""
        if validation is None:
            if self.n_iter_no_change is not None:
                message = "n_iter_no_change does nothing without an eval_set, or X_val and y_val."
                warnings.warn(message, stacklevel=3)
            return None
        (*parts, name), twin, data = validation, copy.copy(self), problem.data
        twin.coef_, _ = self._shaped(*np.zeros((2, data.shape.n_outputs, 0), data.dtype))
        twin.__dict__.update(
            backend=data.backend if data.backend in BACKENDS else "auto", class_weight=None
        )
        with blaming(name):
            rows = twin._problem(*parts, resumes=True)
            if (m := rows.data.shape.n_outputs) != data.shape.n_outputs:
                raise ValueError(f"y has {m} outputs, but the model has {data.shape.n_outputs}.")
            return HeldOut(
                rows, self._settings(problem), self._targets(), self._class_weights(), name
            )

    def _start(self, problem: Problem, resumes: bool, coef: Any, intercept: Any) -> Start:
        m, n = problem.data.coding.n_outputs, problem.data.shape.n_features
        if resumes and len(W := self._weights()) != m:
            raise ValueError(
                f"y has {m} outputs, but the model that is being continued has {len(W)}."
            )
        if resumes and coef is None and intercept is None:
            return Start(W[:, 1:], W[:, 0], Carry(**self._carry))
        coef = _initial("coef_init", coef, (m, n))
        intercept = _initial("intercept_init", intercept, (m,))
        if intercept is not None and intercept.any() and not self.fit_intercept:
            raise ValueError("intercept_init must be zero when fit_intercept=False.")
        return Start(W[:, 1:] if resumes and coef is None else coef, intercept)

    def _adopt(self, outcome: Outcome, problem: Problem, run: Settings, costs: Host) -> None:
        if outcome.error:
            raise outcome.error
        W, self.eta_, self.alpha_, self.algorithm_, carry, self.gap_ = outcome.solution
        self.coef_, self.intercept_ = self._shaped(W[:, 1:].copy(), W[:, 0].copy())
        self.cost_, self.n_iter_, self.backend_ = costs, len(costs), problem.data.backend
        self.activation_, self.epsilon_ = run.activation_name, run.epsilon
        # A plain dict, so that a pickle names no private class.
        self._carry = carry._asdict()
        for name in (*EVALUATIONS, "_total_weights", "_by_class"):
            self.__dict__.pop(name, None)
        if outcome.eval_costs is not None:
            self.eval_cost_, self.eval_score_ = outcome.eval_costs, outcome.eval_scores

    def _weights(self) -> Host:
        coef = np.atleast_2d(self.coef_)
        W = np.empty((len(coef), 1 + coef.shape[1]), np.promote_types(coef.dtype, np.float32))
        W[:, 0], W[:, 1:] = self.intercept_, coef
        return W

    def _activation(self) -> Activation:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        return settings.activation_of(self.activation_, self._independent(np.size(self.intercept_)))

    def _apply(self, X: Any, finish: Callable[..., Array], **options: Any) -> Array:
        """`finish(xp, Z, **options)`, where X is. Call it inside `working_on`."""
        matrix, W = self._features(X, reset=False), self._weights()
        dtype = np.promote_types(arrays.working_dtype(matrix), W.dtype)
        W = W.astype(dtype, copy=False)
        if is_tracer(matrix):
            return predict_traced(matrix, W, self._typical_score(), finish, **options)
        own = functools.partial(predict, W=W, algorithm=self.algorithm, finish=finish, **options)
        return chunks.by_rows(own, matrix)

    def _output(
        self, X: Any, finish: Callable[..., Array], flat: bool = False, **options: Any
    ) -> Array:
        with arrays.working_on(X):
            result = self._apply(X, finish, **options)
            result = result[:, 0] if flat else result
        return arrays.returned(result, X)


def _initial(name: str, value: Any, shape: tuple[int, ...]) -> Host | None:
    if value is None:
        return None
    array = to_host(arrays.numeric(value, name))
    arrays.require_finite(array, name)
    if array.shape != shape and (1, *array.shape) != shape:
        raise ValueError(f"{name} must have shape {shape}; got {array.shape}.")
    return array.reshape(shape)

"""Cases that are timed as whole calls: automatic fits, streams and predictions."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import to_host
from adaline_xp.data.placement import load
from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.estimators.regressor import AdalineRegressor
from adaline_xp.measuring import peers
from adaline_xp.measuring.case import OURS, Case, Trial, Verdict, relative_error
from adaline_xp.measuring.data import clouds, in_float64, waited
from adaline_xp.measuring.optimum import GAP, Task, Weights, weights_of

_TORCH_PRECISIONS = {"PyTorch L-BFGS": "highest", "PyTorch L-BFGS, TF32": "high"}
#: With more weights, one Hessian of newton-cholesky takes longer than another solver's whole fit.
_MOST_HESSIAN = 1500
#: Iterations. Rounding may keep it from the goal, and it should then end before its time limit.
_MOST_LBFGS = 1000


@dataclass(frozen=True, kw_only=True)
class DefaultFit(Case):
    """To within 0.1% of the optimum, with a penalty that the peers can be given too."""

    correlated: bool = False
    #: Batches run for their epochs, and promise no gap.
    batch_size: int | None = None
    epochs: int | None = None

    def make(self) -> tuple[Array, Array]:
        return clouds(self.shape, self.home, self.correlated)

    def task(self, backend: str | None = None) -> Task:
        return Task(*self.rows(backend), "l2", 1e-4)

    def names(self, backend: str) -> list[str]:
        if backend != "numpy":
            return [OURS, *(_TORCH_PRECISIONS if peers.has_torch(backend) else ())]
        few = self.shape.features * self.shape.n_outputs <= _MOST_HESSIAN
        solvers = ["lbfgs", "newton-cg", "saga"] + ["newton-cholesky"] * few
        return [OURS, *(f"scikit-learn {solver}" for solver in solvers)]

    def trial(self, backend: str, name: str) -> Trial:
        task = self.task(backend)

        def judge(weights: Weights, bound: float = 1.1 * GAP) -> Verdict:
            """A peer stops by its own value of the objective, and is forgiven its rounding."""
            gap = self.task().objective(*weights) / _optimum(self) - 1
            return Verdict(abs(gap), gap <= bound)

        def judge_ours(model: Any) -> Verdict:
            verdict = judge(weights_of(model), np.inf if self.batch_size else GAP)
            ran = {"epochs": model.n_iter_, "algorithm": model.algorithm_}
            return verdict._replace(**ran, costs=tuple(model.cost_.tolist()))

        if name == OURS:
            batches = (
                {"batch_size": self.batch_size, "n_iter": self.epochs, "tol": None}
                if self.batch_size
                else {}
            )
            return Trial(lambda: task.ours(**batches).fit(task.X, task.y), judge_ours)
        if name in _TORCH_PRECISIONS:
            given = self.shape.classes, _optimum(self) * (1 + GAP), _TORCH_PRECISIONS[name]
            return Trial(lambda: task.torch_lbfgs(*given, _MOST_LBFGS), judge)
        solver = name.split()[-1]
        n_iter = _search(self, solver)[0]
        # The search has warmed it up.
        return Trial(lambda: weights_of(task.scikit_learn(solver, n_iter)), judge, lambda: None)


@functools.cache
def _optimum(case: DefaultFit) -> float:
    return case.task().optimum()


@functools.cache
def _search(case: DefaultFit, solver: str) -> tuple[int, float, bool]:
    """A solver is given up once it is slower than Newton-CG, which is told when it has arrived."""
    most_seconds = 0 if solver in ("lbfgs", "newton-cg") else _search(case, "newton-cg")[1]
    return case.task("numpy").fewest_iterations(solver, _optimum(case) * (1 + GAP), most_seconds)


class SetUp(Case):
    def trial(self, backend: str, name: str) -> Trial:
        rows = self.rows(backend)

        def call() -> None:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                AdalineClassifier(n_iter=1).fit(*rows)

        return Trial(call)


def _normal_equations(blocks: Iterable[tuple[Array, Array]]) -> Host:
    """The slopes of least squares with an intercept. The sums are in the blocks' dtype."""
    parts, n_rows = [], 0
    for X, Y in blocks:
        ones, n_rows = array_namespace(X).ones(len(X), dtype=X.dtype), n_rows + len(X)
        parts.append([to_host(part) for part in (X.T @ X, X.T @ Y, ones @ X, ones @ Y)])
    gram, moments, x_sum, y_sum = (np.sum(own, axis=0) for own in zip(*parts, strict=True))
    mean = x_sum / n_rows
    return np.linalg.solve(gram - np.outer(mean, x_sum), moments - np.outer(mean, y_sum)).T


class LeastSquares(Case):
    """The default regressor. Each class gives a target."""

    def make(self) -> tuple[Array, Array]:
        X, y = super().make()
        return X, load(self.home).moved(np.eye(self.shape.classes, dtype=X.dtype))[y]

    def names(self, backend: str) -> list[str]:
        return [OURS] + ["float32 normal equations"] * (backend != "jax")

    def trial(self, backend: str, name: str) -> Trial:
        rows = self.rows(backend)

        def call() -> Any:
            return (
                AdalineRegressor().fit(*rows).coef_ if name == OURS else _normal_equations([rows])
            )

        def judge(coef: Host) -> Verdict:
            true = _normal_equations(in_float64(*self.rows(), self.shape.classes))
            return Verdict(error := relative_error(coef, true), error <= GAP)

        return Trial(call, judge)


class Stream(Case):
    """Calls of `partial_fit` are uneven, so their time is the mean over a stream."""

    chunk_rows = 256

    def units(self, name: str) -> int:
        return -(-self.shape.rows // self.chunk_rows)

    def names(self, backend: str) -> list[str]:
        return [OURS] + ["SGDClassifier"] * (backend == "numpy")

    def trial(self, backend: str, name: str) -> Trial:
        (X, y), classes = self.rows(backend), np.arange(self.shape.classes)
        chunks = [(X[at], y[at]) for at in spans(0, len(y), self.chunk_rows)]

        def call() -> None:
            model = AdalineClassifier() if name == OURS else SGDClassifier("log_loss")
            for chunk in chunks:
                model.partial_fit(*chunk, classes=classes)

        return Trial(call)


def _by_hand(method: str, xp: Namespace, X: Array, y: Array, W: Array, b: Array) -> Array:
    z = X @ W.T + b
    if method == "predict_proba":
        a = xp.exp(z - z.max(axis=1, keepdims=True))
        return a / a.sum(axis=1, keepdims=True)
    return z.argmax(axis=1) if method == "predict" else (z.argmax(axis=1) == y).mean()


@functools.cache
def _jitted_by_hand(method: str) -> Any:
    jax = sys.modules["jax"]
    exact = jax.default_matmul_precision(peers.jax_precisions("float32")[""])
    return jax.jit(exact(functools.partial(_by_hand, method, jax.numpy)))


@dataclass(frozen=True, kw_only=True)
class Prediction(Case):
    method: str = "predict"

    products = 1

    def names(self, backend: str) -> list[str]:
        return [OURS, "jax.jit" if backend == "jax" else peers.eager_name(backend)]

    def trial(self, backend: str, name: str) -> Trial:
        (X, y), method = self.rows(backend), self.method
        model = AdalineClassifier(activation="softmax", eta=1e-3, n_iter=3, algorithm="plain")
        model.fit(*clouds(self.shape._replace(rows=2000)))
        # Left to itself, a process would move to the compiled loop between two rounds.
        model.set_params(algorithm="fused" if self.shape.rows > 1 else "auto")
        if name == OURS:
            call = functools.partial(getattr(model, method), X, *[y] * (method == "score"))
        else:
            eager = functools.partial(_by_hand, method, array_namespace(X))
            function = _jitted_by_hand(method) if backend == "jax" else eager
            call = functools.partial(function, X, y, *map(load(backend).moved, weights_of(model)))

        def judge(result: Array) -> Verdict:
            """Rounding may turn a near tie, so labels need only agree on all but a few rows."""
            xp, found = array_namespace(self.rows()[1]), to_host(result)
            weights = [xp.asarray(part) for part in weights_of(model)]
            blocks = in_float64(*self.rows(), self.shape.classes)
            each = method.replace("score", "predict")
            true = np.concatenate([to_host(_by_hand(each, xp, *at, *weights)) for at in blocks])
            if method == "predict_proba":
                return Verdict(error := relative_error(found, true), error <= 1e-5)
            wrong = found != true if method == "predict" else found - np.mean(true == to_host(y))
            return Verdict(error := abs(float(np.mean(wrong))), error <= 1e-4)

        return Trial(lambda: waited(call()), judge)

"""Runs other libraries' solvers just far enough to come within 0.1% of an optimum."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from time import perf_counter
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import scipy.optimize
import sklearn.utils.optimize
from array_api_compat import array_namespace
from sklearn.linear_model import Lasso, LogisticRegression

from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import to_host
from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.estimators.regressor import AdalineRegressor
from adaline_xp.measuring.data import in_float64
from adaline_xp.measuring.peers import one_hot

GAP, _MOST_ITERATIONS = 1e-3, 10_000
#: The slopes and the intercepts.
Weights = tuple[Host, Host]


def weights_of(model: Any) -> Weights:
    return model.coef_, model.intercept_


class Task(NamedTuple):
    """A penalised softmax or lasso, on NumPy's or CuPy's arrays."""

    X: Array
    y: Array
    penalty: str
    alpha: float

    @property
    def classifies(self) -> bool:
        return bool(self.y.dtype.kind != "f")

    def ours(self, **options: Any) -> Any:
        kind = AdalineClassifier if self.classifies else AdalineRegressor
        return kind(penalty=self.penalty, alpha=self.alpha, **options)

    def objective(self, coef: Host, intercept: Host) -> float:
        xp, coef, cost = array_namespace(self.y), np.atleast_2d(coef).astype(float), 0.0
        W, b = xp.asarray(coef), xp.asarray(np.atleast_1d(intercept), dtype=xp.float64)
        for X, y in in_float64(self.X, self.y, len(W)):
            z = X @ W.T + b
            if not self.classifies:
                cost += float(((z[:, 0] - y) ** 2).sum()) / 2
                continue
            cost -= float((z * one_hot(xp, y, W)).sum())
            z = xp.concat([0 * z, z], axis=1) if len(W) == 1 else z
            top = z.max(axis=1)
            cost += float((top + xp.log(xp.exp(z - top[:, None]).sum(axis=1))).sum())
        penalty = np.abs(coef).sum() if self.penalty == "l1" else np.sum(coef**2) / 2
        return cost / len(self.y) + self.alpha * float(penalty)

    def optimum(self, **options: Any) -> float:
        return self.objective(*weights_of(self.ours(tol=1e-6, **options).fit(self.X, self.y)))

    def scikit_learn(self, solver: str, n_iter: int) -> Any:
        """Its model, after so many iterations."""
        options = {"max_iter": n_iter, "tol": 1e-12}
        if self.classifies:
            if solver == "liblinear":  # It penalises the intercept.
                options["intercept_scaling"] = 10
            model = LogisticRegression(
                C=1 / (self.alpha * len(self.y)),  # scikit-learn 1.9 has no `alpha`.
                l1_ratio=int(self.penalty == "l1"),
                solver=solver,
                random_state=0,
                **options,
            )
        else:
            model = Lasso(self.alpha, precompute=solver == "precompute", **options)
        with warnings.catch_warnings(action="ignore"):
            return model.fit(self.X, self.y)

    def fewest_iterations(
        self, solver: str, goal: float, most_seconds: float
    ) -> tuple[int, float, bool]:
        """Those in which a solver of scikit-learn reaches `goal`, their time, and whether it does.

        They are tried in steps of a fifth. A try that takes `most_seconds` ends the search.
        """
        n_iter = _MOST_ITERATIONS if solver in ("lbfgs", "newton-cg") else 1
        while True:
            with _stopped_at(goal):
                start = perf_counter()
                model = self.scikit_learn(solver, n_iter)
                time = perf_counter() - start
            arrived = self.objective(*weights_of(model)) <= goal * (1 + 1e-6)
            if arrived or time > most_seconds or n_iter >= _MOST_ITERATIONS:
                ran = int(np.max(model.n_iter_)) + (solver == "newton-cg")
                return min(n_iter, ran), time, arrived
            n_iter += 1 + n_iter // 5

    def torch_lbfgs(
        self,
        n_classes: int,
        goal: float,
        precision: str = "highest",
        n_iter: int = _MOST_ITERATIONS,
    ) -> Weights:
        """PyTorch's L-BFGS on X's device, until it reaches `goal`. The precision "high" is TF32."""
        import torch
        from torch.nn import functional

        X, y = torch.from_dlpack(self.X), torch.from_dlpack(self.y).long()
        n_outputs = 1 if n_classes == 2 else n_classes
        W = X.new_zeros((n_outputs, X.shape[1]), requires_grad=True)
        b = X.new_zeros(n_outputs, requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [W, b], max_iter=n_iter, tolerance_change=0, line_search_fn="strong_wolfe"
        )

        def closure() -> Any:
            optimiser.zero_grad()
            z = functional.linear(X, W, b)
            z = functional.pad(z, (1, 0)) if n_outputs == 1 else z
            # The mean inside `cross_entropy` runs on one multiprocessor.
            value = functional.cross_entropy(z, y, reduction="none").mean()
            value = value + self.alpha / 2 * W.square().sum()
            if value.item() <= goal:
                raise StopIteration
            value.backward()
            return value

        with contextlib.ExitStack() as stack, contextlib.suppress(StopIteration):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision(precision)
            optimiser.step(closure)
        return to_host(W), to_host(b)


@contextlib.contextmanager
def _stopped_at(goal: float) -> Iterator[None]:
    """L-BFGS and Newton-CG are told when they have arrived, which costs them nothing."""
    minimize, line_search = scipy.optimize.minimize, sklearn.utils.optimize._line_search_wolfe12

    def callback(intermediate_result: Any) -> None:
        if intermediate_result.fun <= goal:
            raise StopIteration

    def search(*arguments: Any, **options: Any) -> Any:
        """Newton-CG ends when its line search fails, so the step that arrives is made here."""
        found = line_search(*arguments, **options)
        if found[3] <= goal:
            weights, direction = arguments[2:4]
            weights += found[0] * direction
            raise sklearn.utils.optimize._LineSearchError
        return found

    with (
        mock.patch(
            "scipy.optimize.minimize", lambda *a, **k: minimize(*a, **k | {"callback": callback})
        ),
        mock.patch("sklearn.utils.optimize._line_search_wolfe12", search),
    ):
        yield

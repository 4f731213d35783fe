"""Runs other libraries' solvers just far enough to come within 0.1% of an optimum."""

import contextlib
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import scipy.optimize
import sklearn.utils.optimize
from scipy.special import log_softmax
from sklearn.linear_model import Lasso, LogisticRegression

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.measuring.ceilings import seconds

GAP = 1e-3


class Task(NamedTuple):
    X: object
    y: np.ndarray
    penalty: str
    alpha: float

    @property
    def classifies(self):
        return self.y.dtype.kind != "f"

    def ours(self, **options):
        kind = AdalineClassifier if self.classifies else AdalineRegressor
        return kind(penalty=self.penalty, alpha=self.alpha, **options)

    def objective(self, coef, intercept):
        coef = np.atleast_2d(coef).astype(float)
        z = self.X @ coef.T + intercept
        if not self.classifies:
            cost = np.mean((z[:, 0] - self.y) ** 2) / 2
        else:
            z = np.column_stack([0 * z, z]) if z.shape[1] == 1 else z
            cost = -log_softmax(z, axis=1)[np.arange(len(z)), self.y].mean()
        return cost + self.alpha * (
            np.abs(coef).sum() if self.penalty == "l1" else np.sum(coef**2) / 2
        )

    def peer(self, solver, n_iter):
        if not self.classifies:
            return Lasso(self.alpha, precompute=solver == "precompute", max_iter=n_iter, tol=1e-12)
        return LogisticRegression(
            C=1 / (self.alpha * len(self.y)),
            l1_ratio=int(self.penalty == "l1"),
            solver=solver,
            max_iter=n_iter,
            tol=1e-12,
            intercept_scaling=10,  # liblinear penalises the intercept.
            random_state=0,
        )


@contextlib.contextmanager
def _stopped_at(goal):
    """L-BFGS and Newton-CG are told when they have arrived, which costs them nothing."""
    minimize, line_search = scipy.optimize.minimize, sklearn.utils.optimize._line_search_wolfe12

    def callback(intermediate_result):
        if intermediate_result.fun <= goal:
            raise StopIteration

    def search(*arguments, **options):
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


def scikit_learn(task, solver, goal, most_seconds):
    """A call that reaches `goal` in the fewest iterations, its time, and whether it does.

    Iterations are tried in steps of a fifth. One that takes `most_seconds` ends the search.
    """
    n_iter, fitted = 10_000 if solver in ("lbfgs", "newton-cg") else 1, []

    def call():
        with warnings.catch_warnings(action="ignore"):
            fitted[:] = [task.peer(solver, n_iter).fit(task.X, task.y)]

    while True:
        with _stopped_at(goal):
            time = seconds(call)
        arrived = task.objective(fitted[0].coef_, fitted[0].intercept_) <= goal * (1 + 1e-6)
        if arrived or time > most_seconds or n_iter >= 10_000:
            n_iter = min(n_iter, int(np.max(fitted[0].n_iter_)) + (solver == "newton-cg"))
            return call, time, arrived
        n_iter += 1 + n_iter // 5


def torch_lbfgs(task, goal):
    """A call that runs PyTorch's L-BFGS on a GPU until it reaches `goal`."""
    import torch

    X, y = torch.as_tensor(task.X, device="cuda"), torch.as_tensor(task.y, device="cuda").long()

    def call():
        layer = torch.nn.Linear(X.shape[1], int(y.max()) + 1, device="cuda")
        torch.nn.init.zeros_(layer.weight)
        optimiser = torch.optim.LBFGS(
            layer.parameters(), max_iter=10_000, tolerance_change=0, line_search_fn="strong_wolfe"
        )

        def closure():
            optimiser.zero_grad()
            value = torch.nn.functional.cross_entropy(layer(X), y)
            value = value + task.alpha / 2 * layer.weight.square().sum()
            if value.item() <= goal:
                raise StopIteration
            value.backward()
            return value

        with pytest.raises(StopIteration):
            optimiser.step(closure)

    return call

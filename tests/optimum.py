"""Awkward problems, and their optimum as SciPy finds it in float64."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse

from tests.reference import delta_and_cost, targets_of, weights_of


class Task(NamedTuple):
    X: np.ndarray
    Y: np.ndarray
    weight: np.ndarray
    activation: str
    loss: str
    l1: float
    l2: float
    fit_intercept: bool

    def smooth(self, Z):
        delta, cost = delta_and_cost(self.activation, self.loss, Z, self.Y)
        share = self.weight / self.weight.sum()
        return share @ cost.sum(1), delta * share[:, None]

    def value(self, W):
        penalty = self.l1 * np.abs(W[:, 1:]).sum() + self.l2 * np.sum(W[:, 1:] ** 2) / 2
        return self.smooth(self.X @ W[:, 1:].T + W[:, 0])[0] + penalty


def task_of(model, X, y, weight=None):
    """The objective that a fitted model with a named penalty, or none, was asked to minimise."""
    X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, float)
    activation, labelled = model.activation_, hasattr(model, "classes_") and np.ndim(y) == 1
    Y = targets_of(y, activation) if labelled else np.reshape(y, (len(X), -1)).astype(float)
    default = "cross_entropy" if activation == "softmax" else "squared"
    if activation == "softmax" and (
        Y.shape[1] == 1 or (hasattr(model, "classes_") and not labelled)
    ):
        activation = "sigmoid"
    share = {"l1": 1, "elasticnet": model.l1_ratio}.get(model.penalty, 0)
    return Task(
        X,
        Y,
        np.ones(len(X)) if weight is None else np.asarray(weight, float),
        activation,
        default if model.loss == "auto" else model.loss,
        model.alpha_ * share,
        model.alpha_ * (1 - share),
        model.fit_intercept,
    )


def _descend(task, W):
    """L-BFGS-B from W, on robustly scaled columns, whitened unless L1 needs their axes."""
    centre = np.median(task.X, axis=0) * task.fit_intercept
    A = np.column_stack([np.full(len(task.X), task.fit_intercept), task.X - centre])
    spread = np.sqrt(np.quantile(A**2, 0.9, axis=0) + task.l2 * (np.arange(A.shape[1]) > 0))
    T = np.diag(1 / np.where(spread > 0, spread, 1))
    slopes = np.arange(A.shape[1]) > 0
    if not task.l1:
        B = np.clip(A @ T, -30, 30)
        H = B.T @ B / len(B) + np.diag(task.l2 * slopes * np.diag(T) ** 2 + 1e-12)
        T = T @ np.linalg.inv(np.linalg.cholesky(H)).T
    start = np.linalg.solve(T, np.column_stack([W[:, 0] + W[:, 1:] @ centre, W[:, 1:]]).T).T
    cost = task.l1 * slopes * np.diag(T)

    def split(parts):
        up, down = parts.reshape(2, *W.shape)
        V = (up - down) @ T.T
        value, delta = task.smooth(A @ V.T)
        G = (delta.T @ A + task.l2 * slopes * V) @ T
        value += task.l2 * np.sum(slopes * V**2) / 2 + np.sum(cost * (up + down))
        return value, np.array([G + cost, cost - G]).ravel()

    first = np.maximum([start, -start], 0).ravel()
    return scipy.optimize.minimize(
        split,
        first,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * len(first) if task.l1 else None,
        options={"maxiter": 400, "ftol": 1e-13, "gtol": 1e-11, "maxls": 50},
    ).fun


def gap(model, X, y, weight=None):
    """How far the model's objective lies above the lowest that SciPy finds, as a share of that.

    SciPy starts from the model and, where the objective is convex, from zero too.
    """
    task, W = task_of(model, X, y, weight), weights_of(model).astype(float)
    convex = task.loss == "cross_entropy" or task.activation == "linear"
    with np.errstate(all="ignore"):
        return task.value(W) / min(_descend(task, start) for start in [W, 0 * W][: 1 + convex]) - 1


def awkward(seed, most_rows=3000, most_features=40):
    """X, y, weights and the options of a classifier, with a random choice of troubles."""
    r = np.random.default_rng(seed)
    N, n = (int(np.exp(r.uniform(*np.log(ends)))) for ends in ((40, most_rows), (2, most_features)))
    m = r.choice([2, 2, 3, 5, 12])
    y = np.append(np.arange(m), r.choice(m, N - m, p=r.dirichlet(np.full(m, r.choice([0.3, 9])))))
    X = r.normal(size=(N, n)) + r.choice([0.3, 1, 3]) * r.normal(size=(m, n))[y] / n**0.25
    if r.random() < 0.5:  # Correlated.
        X = X @ (np.geomspace(1, r.choice([0.1, 1e-3]), n)[:, None] * r.normal(size=(n, n)))
    if r.random() < 0.3:  # Mostly zero.
        X[r.random(X.shape) < np.linspace(0.3, 0.99, n)] = 0
    if r.random() < 0.3:  # Outliers.
        X[r.random(X.shape) < r.choice([1 / X.size, 3e-3])] *= r.choice([1e2, 1e4])
    if r.random() < 0.2:  # A copy of a column.
        X[:, -1] = X[:, 0]
    if r.random() < 0.5:  # Any units.
        X = (X + r.normal(0, 10, n)) * 10 ** r.uniform(-2, 3, n)
    weight = r.lognormal(0, 1.5, N) * (r.random(N) < 0.9) + (np.arange(N) < m)
    options = {
        "penalty": r.choice(["l2", "l2", "l1", "elasticnet"]).item(),
        "alpha": 10 ** r.uniform(-5, -1),
        "fit_intercept": r.random() < 0.85,
    }
    if r.random() < 0.25:
        options |= {"activation": "sigmoid", "loss": "cross_entropy"}
    return X, y, weight if r.random() < 0.4 else None, options

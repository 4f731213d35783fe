"""Awkward problems, and bounds on their optimum that owe nothing to the solver under test."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import expit, kl_div, softmax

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
    epsilon: float | None = None

    def smooth(self, Z):
        delta, cost = delta_and_cost(self.activation, self.loss, Z, self.Y, self.epsilon)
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
        model.epsilon_,
    )


def _local_minimum(task, W):
    """L-BFGS-B from W, for a loss that is not convex."""
    centre = np.median(task.X, axis=0) * task.fit_intercept
    A = np.column_stack([np.full(len(task.X), task.fit_intercept), task.X - centre])
    slopes = np.arange(A.shape[1]) > 0
    spread = np.sqrt(np.mean(A**2, axis=0) + task.l2 * slopes)
    scale = 1 / np.where(spread > 0, spread, 1)
    start, cost = np.column_stack([W[:, 0] + W[:, 1:] @ centre, W[:, 1:]]), task.l1 * slopes * scale

    def split(parts):
        up, down = parts.reshape(2, *W.shape)
        V = (up - down) * scale
        value, delta = task.smooth(A @ V.T)
        G = (delta.T @ A + task.l2 * slopes * V) * scale
        value += task.l2 * np.sum(slopes * V**2) / 2 + np.sum(cost * (up + down))
        return value, np.array([G + cost, cost - G]).ravel()

    first = np.maximum([start / scale, -start / scale], 0).ravel()
    return scipy.optimize.minimize(
        split,
        first,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * len(first) if task.l1 else None,
        options={"maxiter": 400, "ftol": 1e-13, "gtol": 1e-11, "maxls": 50},
    ).fun


class _Barrier:
    """Newton's method, with L1 smoothed by a log barrier, and the dual point of each step."""

    def __init__(self, task, W, eps):
        used, self.task = task.weight > 0, task
        self.task = task._replace(X=task.X[used], Y=task.Y[used], weight=task.weight[used])
        self.share, X = self.task.weight / task.weight.sum(), self.task.X
        centre = np.median(X, axis=0) * task.fit_intercept
        A = np.column_stack([np.ones(len(X)), X - centre])
        theta, slopes = (
            np.vstack([W[:, 0] + W[:, 1:] @ centre, W[:, 1:].T]),
            np.arange(A.shape[1]) > 0,
        )
        lengths = np.sqrt(np.mean(A * A, axis=0))
        moves = (lengths > 0) & (slopes | task.fit_intercept)
        self.A, self.theta = A[:, moves] / lengths[moves], (theta * lengths[:, None])[moves]
        self.l1, self.l2 = (
            (s * slopes / lengths**p)[moves, None] for s, p in ((task.l1, 1), (task.l2, 2))
        )
        # No model can use the directions that are only its dtype's rounding.
        self.l2 = (
            self.l2
            + (2 * eps * np.r_[0, np.quantile(abs(X), 0.75, axis=0)] / lengths)[moves, None] ** 2
        )
        self.free = (self.l1 == 0) & (self.l2 < 1e-20)

    def penalty(self, theta):
        return np.sum(self.l1 * np.abs(theta) + self.l2 * theta**2 / 2)

    def smoothed(self, theta, mu):
        r = np.hypot(mu, self.l1 * theta)
        barrier = np.sum(r - mu * np.log(mu + r) + self.l2 * theta**2 / 2)
        return self.task.smooth(self.A @ theta)[0] + barrier

    def newton(self, mu):
        """The step, its slope, the rows' outputs, and their linear change along the step."""
        A, theta, name, (d, m) = self.A, self.theta, self.task.activation, self.theta.shape
        z, r = A @ theta, np.hypot(mu, self.l1 * theta)
        P = {"softmax": lambda z: softmax(z, axis=1), "sigmoid": expit, "linear": lambda z: z}[
            name
        ](z)
        rest = P @ (1 - np.eye(m)) if name == "softmax" else expit(-z)
        delta = P - self.task.Y if name == "linear" else P * (1 - self.task.Y) - rest * self.task.Y
        G = A.T @ (delta * self.share[:, None]) + (self.l2 + self.l1**2 / (mu + r)) * theta
        own, H = np.ones_like(z) if name == "linear" else P * rest, np.zeros((d, m, d, m))
        if name == "softmax":
            B = (A[:, :, None] * (P * self.share[:, None] ** 0.5)[:, None]).reshape(len(A), d * m)
            H -= (B.T @ B).reshape(H.shape)
        for k in range(m):
            H[:, k, :, k] = A.T * (own[:, k] * self.share) @ A
        H = H.reshape(d * m, d * m)
        H += np.diag((self.l2 + self.l1**2 * mu / (r * (mu + r))).ravel())
        unit = (H.diagonal() + 1e-200) ** -0.5
        H = H * unit * unit[:, None] + 1e-13 * np.eye(d * m)
        step = (unit * np.linalg.solve(H, unit * G.ravel())).reshape(d, m)
        u = A @ step
        change = P * (u - np.vecdot(P, u)[:, None]) if name == "softmax" else own * u
        return step, np.vdot(G, step), P, rest, delta, change

    def gap(self, step, P, rest, delta, change):
        """P(θ) − D(Δ − change): the Fenchel–Young gaps of the rows and of the weights."""
        name, theta = self.task.activation, self.theta
        if name != "linear":  # The dual point must be a probability.
            room = np.where(change > 0, P, rest if name == "sigmoid" else np.inf)
            cut = np.minimum(room / (np.abs(change) + 1e-300), 1)
            change = change * (cut.min(axis=1, keepdims=True) if name == "softmax" else cut)
        V = -self.A.T @ ((delta - change) * self.share[:, None])
        ridge = (self.l2 >= 1e-20) & (V != 0)
        lasso = (self.l1 > 0) & (V != 0) & ~ridge
        t = np.min(self.l1 / np.abs(V), where=lasso, initial=1)
        change = change + (1 - t) * (delta - change)
        if name == "linear":
            rows = change**2 / 2
        else:
            rows = kl_div(np.maximum(P - change, 0), P + 1e-300)
            if name == "sigmoid":
                rows += kl_div(np.maximum(rest + change, 0), rest + 1e-300)
        conjugate = np.sum(np.maximum(t * np.abs(V) - self.l1, 0) ** 2 / self.l2, where=ridge) / 2
        # What rounding leaves of a free weight's constraint counts over a wide range around it.
        slack = np.abs(V) * 10 * (1 + np.abs(theta) + np.abs(step))
        pairing = np.sum(np.where(self.free, slack, -t * V * theta))
        return self.share @ rows.sum(axis=1) + self.penalty(theta) + conjugate + pairing

    def bounds(self, floor, tol):
        lower, upper, mu = 0.0, np.inf, None
        for _ in range(300):
            value = self.task.smooth(self.A @ self.theta)[0] + self.penalty(self.theta)
            upper, scale = min(upper, value), max(value, floor)
            mu = mu or (1e-3 * scale / self.theta.size if self.task.l1 else 1.0)
            step, slope, *outputs = self.newton(mu)
            lower = max(lower, np.nan_to_num(value - self.gap(step, *outputs), nan=0.0))
            if upper - lower <= tol * scale:
                break
            before, length = self.smoothed(self.theta, mu) + 1e-14 * scale, 1.0
            while not self.smoothed(self.theta - length * step, mu) <= before and length > 1e-30:
                length /= 3
            self.theta = self.theta - length * step
            if self.task.l1 and slope < mu * self.theta.size / 100:
                mu = max(mu / 30, tol * scale / self.theta.size / 10)
        return lower, upper


def bounds(task, W, eps=2.0**-52, tol=1e-6):
    """The optimum of a convex task lies between these. The lower is the value of a dual point."""
    with np.errstate(all="ignore"):
        return _Barrier(task, W, eps).bounds(least_scale(task), tol)


def least_scale(task):
    """With no penalty, a classifier's gap is a share of at least this."""
    return 0.0 if task.l1 or task.l2 or task.activation == "linear" else 5e-4


def gap(model, X, y, weight=None):
    """At least how far the model's objective lies above the optimum, as a share of the objective.

    Where there is no such bound, it is how much SciPy gains from there.
    """
    task, W = task_of(model, X, y, weight), weights_of(model).astype(float)
    with np.errstate(all="ignore"):
        value = task.value(W)
        if task.loss == "cross_entropy" or (task.activation, task.loss) == ("linear", "squared"):
            least = bounds(task, W, np.finfo(model.coef_.dtype).eps)[0]
        else:
            least = _local_minimum(task, W)
    return (value - least) / max(value, least_scale(task))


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


def more_awkward(seed, most_rows=3000, most_features=40):
    """The same, with further troubles and weaker penalties."""
    X, y, weight, options = awkward(seed, most_rows, most_features)
    r, (N, n) = np.random.default_rng([1, seed]), X.shape
    trouble = r.choice(
        ["low rank", "zero-inflated", "sentinel", "duplicates", "interactions", "none"]
    )
    if trouble == "low rank":
        rank = max(1, n // 3)
        X = X[:, :rank] @ r.normal(size=(rank, n))
        X += r.choice([0, 1e-3]) * X.std(axis=0) * r.normal(size=(N, n))
    elif trouble == "zero-inflated":
        X = np.abs(X) ** r.choice([1, 2]) * (r.random(X.shape) < 10 ** r.uniform(-2.3, 0, n))
    elif trouble == "sentinel":
        X[(r.random(X.shape) < r.choice([0.003, 0.1])) & (r.random(n) < 0.4)] = -999999
    elif trouble == "duplicates":
        X[N // 2 :] = X[r.integers(N // 2, size=N - N // 2)] if r.random() < 0.5 else X[N // 2 :]
        X = X[:, r.integers(n, size=n)]
    elif trouble == "interactions":
        first, second = r.integers(n, size=(2, min(n, 10)))
        X = np.column_stack([X, X[:, first] * X[:, second]])
    strength = r.choice(["as it was", "very weak", "none"])
    if strength == "very weak":
        options["alpha"] = 10 ** r.uniform(-10, -6)
    elif strength == "none":
        options["penalty"] = None
    return X, y, weight, options

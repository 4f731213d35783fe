"""The textbook rule as a plain float64 loop, written apart from the library."""

import numpy as np
from scipy import special
from scipy.special import expit, log_softmax, softmax

LOSSES = [
    ("sigmoid", "squared"),
    ("sigmoid", "cross_entropy"),
    ("linear", "squared"),
    ("linear", "perceptron"),
    ("linear", "huber"),
    ("linear", "squared_hinge"),
    ("tanh", "squared"),
    ("relu", "squared"),
    ("exp", "poisson"),
    ("softmax", "cross_entropy"),
    ("softmax", "squared"),
]


def delta_and_cost(activation, loss, z, Y, epsilon=1.0):
    if callable(loss):
        return loss(np, z, Y)
    if activation == "exp":
        return np.exp(z) - Y, special.kl_div(Y, np.exp(z))
    if loss == "huber":
        return np.clip(z - Y, -epsilon, epsilon), special.huber(epsilon, z - Y)
    if loss == "squared_hinge":
        return -Y * np.maximum(1 - Y * z, 0), np.maximum(1 - Y * z, 0) ** 2 / 2
    if loss == "perceptron":
        return -Y * (Y * z <= 0), np.maximum(0, -Y * z)
    if loss == "cross_entropy" and activation == "softmax":
        return softmax(z, axis=1) - Y, -Y * log_softmax(z, axis=1)
    if loss == "cross_entropy":
        return expit(z) - Y, Y * np.logaddexp(0, -z) + (1 - Y) * np.logaddexp(0, z)
    if activation == "softmax":
        A = softmax(z, axis=1)
        return A * (A - Y) - A * np.sum(A * (A - Y), axis=1)[:, None], (A - Y) ** 2 / 2
    A, slope = {
        "linear": (z, 1),
        "sigmoid": (expit(z), expit(z) * expit(-z)),
        "tanh": (np.tanh(z), 1 - np.tanh(z) ** 2),
        "relu": (np.maximum(z, 0), z > 0),
    }[activation]
    return (A - Y) * slope, (A - Y) ** 2 / 2


def targets_of(y, activation):
    classes = np.unique(y)
    hot = y[:, None] == (classes if len(classes) > 2 else classes[1:])
    return np.where(hot, 1.0, -1.0 if activation in ("linear", "tanh") else 0.0)


def plain_fit(model, X, y, weight=None, n_updates=None):
    """The weights (bias first) and the costs that `model`'s parameters ask for."""
    p, X = model.get_params(), np.asarray(X, float)
    N, activation = len(X), p["activation"].replace("auto", "sigmoid")
    Y = targets_of(y, activation) if hasattr(model, "class_weight") else np.reshape(y, (N, -1))
    loss = (
        p["loss"]
        if p["loss"] != "auto"
        else "cross_entropy"
        if activation == "softmax"
        else "squared"
    )
    activation = "sigmoid" if activation == "softmax" and Y.shape[1] == 1 else activation
    weight = np.ones(N) if weight is None else np.asarray(weight, float)
    random = np.random.RandomState(p["random_state"])
    W = random.normal(0, 0.01, (Y.shape[1], 1 + X.shape[1]))
    W[:, 0] *= p["fit_intercept"]
    A = np.column_stack([np.full(N, p["fit_intercept"]), X])
    l1_share = {"l1": 1, "elasticnet": p["l1_ratio"]}.get(p["penalty"], 0)
    unset = 0 if p["penalty"] == "auto" else 1e-4
    alpha = (unset if p["alpha"] is None else p["alpha"]) * (p["penalty"] is not None)
    factors = np.ones(X.shape[1]) if p["penalty_factor"] is None else p["penalty_factor"]
    alpha, floor = alpha * np.r_[0, factors], np.full(W.shape[1], 0 if p["positive"] else -np.inf)
    floor = np.r_[-np.inf, floor[1:]]
    size, velocity, t, costs = p["batch_size"] or N, 0, 0, np.zeros(p["n_iter"])
    for epoch in range(p["n_iter"]):
        order = random.permutation(N) if p["shuffle"] and size < N else np.arange(N)
        for rows in np.split(order, range(size, N, size)):
            if t == n_updates:
                break
            t, s = t + 1, weight[rows, None]
            delta, cost = delta_and_cost(
                activation, loss, A[rows] @ W.T, Y[rows], getattr(model, "epsilon_", None)
            )
            costs[epoch] += np.sum(s * cost)
            step = p["eta"] * (p["schedule"](t) if callable(p["schedule"]) else 1)
            step /= t ** p["power_t"] if p["schedule"] == "invscaling" else 1
            step /= len(rows) * weight.mean() if p["reduction"] == "mean" else 1
            gradient = (s * delta).T @ A[rows] + s.sum() * alpha * (1 - l1_share) * W
            coast = p["momentum"] * velocity
            landed = W - step * gradient + (0 if p["nesterov"] else coast)
            landed = np.sign(landed) * np.maximum(
                np.abs(landed) - step * s.sum() * alpha * l1_share, 0
            )
            landed = np.maximum(landed, floor)
            velocity = landed - W + (coast if p["nesterov"] else 0)
            W = np.maximum(landed + (p["momentum"] * velocity if p["nesterov"] else 0), floor)
    return W, costs, np.sum(weight[:, None] * Y**2) / 2


def weights_of(model):
    return np.column_stack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_)])


def assert_same_costs(costs, expected, dtype, null_cost=0.0):
    """The bound that docs/backends.md gives."""
    eps = float(np.finfo(dtype).eps)
    relative = 1e-12 if eps < 1e-10 else 1e-5 if len(expected) <= 100 else 1e-4
    bound = relative * expected + 10 * eps * (
        expected + np.sqrt(expected * null_cost) + eps * null_cost
    )
    assert costs.dtype == np.float64
    assert costs.shape == expected.shape
    np.testing.assert_array_less(np.abs(costs - expected), bound + 1e-300)


def assert_follows_the_rule(model, X, y, weight=None):
    W, costs, null_cost = plain_fit(model, X, y, weight)
    assert_same_costs(model.cost_, costs, model.coef_.dtype, null_cost)
    tolerance = 1e-10 if model.coef_.dtype == np.float64 else 3e-5
    np.testing.assert_allclose(weights_of(model), W, rtol=0, atol=tolerance * np.abs(W).max())


def clouds(n_rows, n_features, n_classes, dtype="float64", seed=0):
    """Overlapping classes, every one of them present."""
    random = np.random.default_rng(seed)
    y = random.permutation(n_rows) % n_classes
    X = (
        random.normal(size=(n_rows, n_features))
        + random.normal(size=(n_classes, n_features))[y] / n_features**0.5
    )
    return X.astype(dtype), y


def lines(n_rows, n_features, n_targets, dtype="float64", noise=0.1):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features)).astype(dtype)
    Y = (
        X @ random.normal(size=(n_features, n_targets))
        + 1
        + noise * random.normal(size=(n_rows, n_targets))
    )
    return X, Y.astype(dtype)


def huber(xp, z, y):
    """A user's loss."""
    error = z - y
    delta = xp.clip(error, -1.0, 1.0)
    return delta, delta * (error - delta / 2)

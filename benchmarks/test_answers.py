"""Whole fits, each side run to within 0.1% of the same optimum. Ours has its default `tol`."""

import functools

import numpy as np
import pytest
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from adaline_xp.machine import find_backends
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.optimum import GAP, Task
from benchmarks import data


def _table(name, standardised, penalty="l2", alpha=None):
    X, y = data.table(name)
    return Task(scale(X) if standardised else X, y, penalty, alpha or 1 / len(X))


def _text(penalty, alpha, binary=False):
    X, y = data.learning_set("tf-idf", whole=True)
    return Task(X, np.int32(y == np.bincount(y).argmax()) if binary else y, penalty, alpha)


SMOOTH = ["lbfgs", "newton-cg", "newton-cholesky", "saga"]
LARGE = ["lbfgs", "newton-cg", "saga"]
LASSO = ["coordinate descent", "precompute"]
#: Each case's data, and the solvers that can run it.
CASES = {
    "Fashion-MNIST": (lambda: Task(*data.fashion(), "l2", 1e-4), LARGE),
    "2,048 ReLU features": (lambda: Task(*data.relu_features(), "l2", 1e-4), LARGE),
    "Gaussian 200,000 × 100": (lambda: Task(*data.multiclass(200_000, 100, 7), "l2", 1e-4), SMOOTH),
    "Gaussian 20,000 × 2,000": (
        lambda: Task(*data.multiclass(20_000, 2000, 2), "l2", 1e-3),
        [*LARGE, "liblinear"],
    ),
    **{
        f"{name}, {'standardised' if standardised else 'raw'}": (
            functools.partial(_table, name, standardised),
            SMOOTH + ["liblinear"] * (name == "breast_cancer"),
        )
        for name in ("iris", "wine", "breast_cancer", "digits")
        for standardised in (False, True)
    },
    "TF-IDF, alpha 1e-4": (lambda: _text("l2", 1e-4), LARGE),
    "TF-IDF, alpha 1e-5": (lambda: _text("l2", 1e-5), LARGE),
    "TF-IDF, two classes": (lambda: _text("l2", 1e-5, True), [*LARGE, "liblinear"]),
    "L1, wine": (lambda: _table("wine", True, "l1", 3e-3), ["saga"]),
    "L1, breast_cancer": (lambda: _table("breast_cancer", True, "l1", 3e-3), ["saga", "liblinear"]),
    "L1, digits": (lambda: _table("digits", True, "l1", 3e-3), ["saga"]),
    "L1, TF-IDF": (lambda: _text("l1", 1e-4), ["saga"]),
    "L1, TF-IDF, two classes": (lambda: _text("l1", 3e-5, True), ["saga", "liblinear"]),
    "lasso, raw diabetes": (lambda: _table("diabetes", False, "l1", 1.0), LASSO),
    "lasso, 200,000 × 256": (lambda: Task(*data.regression(200_000, 256, 1), "l1", 0.03), LASSO),
    "lasso, Fashion-MNIST": (
        lambda: Task(data.fashion()[0], np.float32(data.fashion()[1]), "l1", 3e-3),
        LASSO,
    ),
}


def _goal(task, backend="numpy"):
    return task.optimum(backend=backend) * (1 + GAP)


@functools.lru_cache(1)
def _prepared(case):
    task = CASES[case][0]()
    return task, _goal(task)


def _ours(race, case, task, goal, backend):
    X = task.X if backend == "numpy" else data.on(backend, task.X)[0]
    model = race(
        case, OURS, lambda: task.ours().fit(X, task.y), lambda model: f"{model.n_iter_} iterations"
    )
    assert task.objective(model.coef_, model.intercept_) <= goal


@pytest.mark.parametrize(
    ("case", "who"), [(case, who) for case in CASES for who in (OURS, *CASES[case][1])]
)
def test_on_a_cpu(race, case, who):
    task, goal = _prepared(case)
    if who == OURS:
        _ours(race, case, task, goal, "numpy")
        return
    # One thread is the peers' best on a small table. The search ends at three times our time.
    with threadpool_limits(1 if len(task.y) < 2000 else None):
        most_seconds = max(3 * race.time_of(case, OURS), 0.05)
        n_iter, time, arrived = task.fewest_iterations(who, goal, most_seconds)
        if arrived and time < 5:
            race(case, who, lambda: task.scikit_learn(who, n_iter))
        else:
            race.record(case, who, time, remark="" if arrived else "not yet there")


@pytest.mark.parametrize("who", [OURS, "PyTorch L-BFGS"])
@pytest.mark.parametrize("case", ["fashion", "shifted_fashion", "relu_features"])
def test_on_a_gpu(race, case, who):
    if "cupy" not in find_backends()[0]:
        pytest.skip("needs a GPU")
    task = Task(*getattr(data, case)(), "l2", 1e-4)
    goal = _goal(task, "cupy")
    if who == OURS:
        _ours(race, f"{case} on a GPU", task, goal, "cupy")
    else:
        placed = Task(*data.on("cupy", task.X, task.y), *task[2:])
        weights = race(f"{case} on a GPU", who, lambda: placed.torch_lbfgs(10, goal))
        assert task.objective(*weights) <= goal * (1 + GAP / 10)

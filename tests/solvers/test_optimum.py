"""`eta="auto"` ends within 0.1% of the optimum, on awkward data and with every curvature."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.preprocessing import scale

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.solvers import preconditioners, prox_newton
from tests.optimum import awkward, gap, task_of
from tests.reference import LOSSES, clouds, weights_of

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
FASHION = Path("/usr/share/datasets/fashion-mnist")


def objective(model, X, y, weight=None):
    return task_of(model, X, y, weight).value(weights_of(model).astype(float))


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    held=st.sampled_from([np.float32, np.float64, scipy.sparse.csr_array]),
)
def test_awkward_problems(seed, held):
    X, y, weight, options = awkward(seed, 1000, 20)
    X = held(X)
    assert gap(AdalineClassifier(**options).fit(X, y, weight), X, y, weight) < 1e-3


@pytest.mark.parametrize("seed", [0, 265, 404, 502, 533, 577, 600])
def test_outliers_and_rare_classes_do_not_pass_for_the_optimum(seed):
    X, y, weight, options = awkward(seed)
    assert gap(AdalineClassifier(**options).fit(X, y, weight), X, y, weight) < 1e-3


@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize(
    ("activation", "loss"), [pair for pair in LOSSES if pair[1] != "perceptron"]
)
def test_every_smooth_loss_and_penalty(library, activation, loss, penalty):
    (X, y), weight = clouds(120, 6, 3), np.arange(120) % 3
    X = X * np.geomspace(0.1, 100, 6) + 5
    model = AdalineClassifier(activation=activation, loss=loss, penalty=penalty, alpha=3e-3)
    assert gap(model.fit(library.put(X), y, weight), X, y, weight) < 1e-3


def test_multilabel(library):
    X = clouds(200, 5, 2)[0]
    Y = (X[:, :3] + X[:, 2:] > [0, 1, 2.5]).astype(int)
    assert gap(AdalineClassifier(alpha=1e-3).fit(library.put(X), library.put(Y)), X, Y) < 1e-3


@pytest.mark.parametrize("name", ["diagonal", "low rank", "Kronecker", "blocks", "whole"])
def test_each_preconditioner_on_sampled_rows(library, monkeypatch, name):
    def named(size, flop_budget):
        used.append(next(r for r in preconditioners.recipes(size) if r.name == name))
        return used[-1]._replace(n_rows=1900, name="forced")

    monkeypatch.setattr("adaline_xp.dispatch.choose.SMALL", 0)
    monkeypatch.setattr(preconditioners, "best", named)
    (X, y), used = clouds(2500, 260 if name == "low rank" else 70, 2), []
    X = (X @ np.tril(np.ones((X.shape[1],) * 2)) * 0.1 + X + 3).astype("float32")
    y = y + 2 * (X[:, -1] > 3) * (name != "low rank")
    assert gap(AdalineClassifier(alpha=1e-3).fit(library.put(X), y), X, y) < 1e-3
    assert used


@pytest.mark.parametrize("held", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("n_classes", "limit"), [(2, "_MOST_IN_BLOCK"), (5, "_MOST_IN_BLOCK"), (5, "_MOST_COUPLED")]
)
def test_l1_without_the_whole_hessian(monkeypatch, always_compiled, held, n_classes, limit):
    monkeypatch.setattr(prox_newton, limit, 0)
    monkeypatch.setattr("adaline_xp.dispatch.choose.SMALL", 0)
    X, y = clouds(400, 60, n_classes)
    X[np.abs(X) < 1.3] = 0
    assert gap(AdalineClassifier(penalty="l1", alpha=3e-3).fit(held(X), y), X, y) < 1e-3


@pytest.mark.parametrize("held", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("warm", [False, True])
def test_more_features_than_rows(held, warm):
    X, y = clouds(60, 900, 3)
    X = X + X[:, :1] * 3
    start = np.random.default_rng(0).normal(0, 0.1, (3, 900)) if warm else None
    model = AdalineClassifier(alpha=1e-2).fit(held(X), y, coef_init=start)
    best = LogisticRegression(alpha=0.6, tol=1e-10, solver="newton-cg").fit(X, y)
    assert objective(model, X, y) < 1.001 * task_of(model, X, y).value(weights_of(best))


def test_over_a_million_weights():
    X, y = np.random.default_rng(0).normal(size=(200, 12_000)), np.arange(200) % 100
    assert AdalineClassifier().fit(X, y).predict_proba(X).shape == (200, 100)
    assert AdalineClassifier(alpha=0.1).fit(X, y).score(X, y) == 1


def test_thousands_of_classes():
    random = np.random.default_rng(0)
    y = np.arange(4000) % 2000
    X = (random.normal(size=(2000, 12))[y] + random.normal(0, 0.2, (4000, 12))).astype("float32")
    model = AdalineClassifier(alpha=1e-4).fit(X, y)
    assert model.score(X, y) > 0.9
    assert model.n_iter_ < 30


def test_rare_positives(backend):
    X = np.random.default_rng(0).normal(size=(50_000, 6))
    X[:50, 0] += 6
    model = AdalineClassifier(backend=backend.name).fit(X, np.arange(50_000) < 50)
    assert model.predict(X[:50]).sum() >= 45
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.001, rel=0.05)


@pytest.mark.parametrize("options", [{}, {"alpha": 1e-4}, {"penalty": None}], ids=str)
@pytest.mark.parametrize("n_rows", [2000, 60_000])
def test_the_difference_of_two_times(options, n_rows):
    random = np.random.default_rng(0)
    start, duration = 1.7e9 + random.uniform(0, 3e7, n_rows), random.uniform(0, 3600, n_rows)
    X, y = (
        np.column_stack([start, start + duration]),
        duration + random.normal(0, 60, n_rows) > 1800,
    )
    assert AdalineClassifier(**options).fit(X, y).score(X, y) > 0.95


def test_heavy_outliers_in_unbalanced_classes():
    r, sizes = np.random.default_rng(0), np.array([16000, 3000, 900, 80, 20])
    y = np.repeat(range(5), sizes)
    X = r.normal(size=(20_000, 8)) + 3 * r.normal(size=(5, 8))[y]
    X[r.random(X.shape) < 1e-3] *= 1000
    model = AdalineClassifier(class_weight="balanced", penalty="l2", alpha=1e-3).fit(X, y)
    assert objective(model, X, y, 1 / sizes[y]) == pytest.approx(0.076618, rel=1e-3)


@pytest.mark.parametrize("size", [1e4, 1e9])
def test_one_outlier_that_agrees_with_its_class(size):
    X, y = clouds(2000, 3, 2)
    X[:, 0] += 2 * y - 1
    X[np.flatnonzero(y)[0], 0] = size
    assert gap(AdalineClassifier(alpha=1e-4).fit(X, y), X, y) < 1e-3


def test_raw_digits(library):
    X, y = datasets.load_digits(return_X_y=True)
    model = AdalineClassifier(penalty="l2", alpha=1e-3).fit(library.put(X), y)
    assert objective(model, X, y) == pytest.approx(0.013879, rel=1e-3)
    assert model.n_iter_ < 30


def fashion():
    def read(name, header):
        packed = (FASHION / f"train-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784) / np.float32(255), read("labels-idx1", 8)


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_a_slow_fit_does_not_stop_in_a_lull():
    X, y = (part[:3000] for part in fashion())
    X = np.tanh(X @ np.random.default_rng(0).normal(size=(784, 128)))
    model = AdalineClassifier(penalty="l2", alpha=1e-6).fit(X, y)
    assert objective(model, X, y) == pytest.approx(0.284973, rel=1e-3)


@pytest.mark.skipif(not FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist():
    X, y = fashion()
    model = AdalineClassifier(penalty="l2", alpha=1e-4).fit(X, y)
    assert objective(model, X, y) == pytest.approx(0.379477, rel=1e-3)
    assert (model.algorithm_, model.n_iter_ < 30) == ("fused", True)


@pytest.mark.parametrize("name", ["wine", "breast_cancer"])
def test_l1_finds_the_zeros_of_the_optimum(library, name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = AdalineClassifier(penalty="l1", alpha=0.01).fit(library.put(scale(X)), y)
    best = LogisticRegression(alpha=len(X) / 100, l1_ratio=1, solver="newton-cd-gram", tol=1e-8)
    assert_array_equal(model.coef_ == 0, best.fit(scale(X), y).coef_ == 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_lasso_far_from_zero(library, dtype):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    model = AdalineRegressor(penalty="l1", alpha=1)
    model.fit(library.put(X.astype("float32")), (y + 1e6).astype(dtype))
    assert_allclose(model.coef_, Lasso(tol=1e-12, max_iter=10**5).fit(X, y).coef_, atol=1e-4)


def test_float64_targets_keep_their_digits_beside_float32_features(library):
    X = np.random.default_rng(0).normal(size=(1000, 3)).astype("float32")
    y = 1.7e9 + 20 * X[:, 0].astype(float)
    model = AdalineRegressor().fit(library.put(X), y)
    assert_allclose(model.coef_, [20, 0, 0], atol=1e-6)
    assert_allclose(model.predict(X), y, rtol=1e-14)
    assert model.score(library.put(X), y + 20) == pytest.approx(1 - 1 / X[:, 0].var(dtype=float))


def test_classes_that_separate_need_no_penalty():
    X, y = (part[:100] for part in datasets.load_iris(return_X_y=True))
    model = AdalineClassifier(penalty=None).fit(X, y)
    assert model.cost_[-1] < 2e-6 * model.cost_[0]
    assert model.alpha_ == 0


@pytest.mark.parametrize("penalty", ["auto", "l1", "l2", None])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_features_that_say_nothing(penalty, fit_intercept):
    model = AdalineClassifier(penalty=penalty, fit_intercept=fit_intercept)
    P = model.fit(np.zeros((8, 2)), np.arange(8) < 2).predict_proba([[5, 5]])
    assert_allclose(P, [[0.75, 0.25] if fit_intercept else [0.5, 0.5]])


def test_tol_is_the_gap():
    X, y = datasets.load_digits(return_X_y=True)
    best = objective(AdalineClassifier(alpha=0.01, tol=None).fit(X, y), X, y)
    models = [AdalineClassifier(alpha=0.01, tol=tol).fit(X, y) for tol in (1e-1, 1e-4, 1e-8)]
    assert all(0 <= objective(model, X, y) / best - 1 < model.tol for model in models)
    assert models[0].n_iter_ < models[1].n_iter_ < models[2].n_iter_
    with pytest.warns(ConvergenceWarning, match="short of tol=0.001 after n_iter=3"):
        AdalineClassifier(alpha=0.01, n_iter=3).fit(X, y)


def test_a_dead_dimension_of_an_embedding_gets_no_weight_under_l2():
    X, y = clouds(200, 4, 3, "float32")
    X[:, 0] *= 1e-33
    assert abs(AdalineClassifier(alpha=0.01).fit(X, y).coef_[:, 0]).max() < 1e-9


def _wide(n_rows=200, n_features=3000):
    random = np.random.default_rng(0)
    X = np.cumsum(random.normal(size=(n_rows, n_features)), axis=1)
    X = X[:, 3:] - X[:, :-3] + 1  # Neighbours are correlated.
    return X, X[:, ::300] @ random.normal(size=10) + random.normal(size=n_rows)


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_wide_lasso(backend, dtype, offset):
    X, y = _wide()
    X = (X + offset * (np.arange(X.shape[1]) == 300)).astype(dtype)
    model = AdalineRegressor(penalty="l1", alpha=0.1).fit(backend.put(X), y)
    peer = Lasso(0.1, tol=1e-9, max_iter=10**5).fit(X.astype(float), y)
    task = task_of(model, X, y)
    assert task.value(weights_of(model)) <= task.value(weights_of(peer)) * (1 + 1e-3)
    assert model.n_iter_ < 15


def test_a_wide_ridge_penalty_takes_few_iterations():
    X, y = _wide()
    model = AdalineClassifier(alpha=0.01).fit(X, y > np.median(y))
    assert model.gap_ < 1e-3
    assert model.n_iter_ < 16

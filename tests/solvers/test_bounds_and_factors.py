"""`positive` and `penalty_factor`."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet, LinearRegression, Ridge

import adaline_xp
from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from tests.optimum import task_of
from tests.reference import assert_follows_the_rule, clouds, lines, weights_of
from tests.solvers.test_losses import assert_close, streamed

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
FACTORS = [0, 0.5, 1, 2, 30, 0]


def mixed(n_rows=300, n_features=6, seed=0):
    """Correlated columns, with a negative intercept and weights of both signs."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_features)) + random.normal(size=(n_rows, 1)) + 3
    w = random.normal(size=n_features)
    return X, X @ w - 20 + random.normal(size=n_rows)


@given(st.integers(0, 10**6), st.sampled_from([(300, 6), (60, 40), (30, 80)]))
def test_positive_least_squares(seed, shape):
    X, y = mixed(*shape, seed)
    model, expected = (
        kind(positive=True).fit(X, y) for kind in (AdalineRegressor, LinearRegression)
    )
    assert model.coef_.min() >= 0
    assert model.score(X, y) == pytest.approx(expected.score(X, y), abs=1e-8)


@pytest.mark.parametrize("options", [{}, {"batch_size": 50, "n_iter": 5}, {"algorithm": "fused"}])
def test_positive_elastic_net(backend, options):
    X, y = mixed()
    expected = ElasticNet(0.1, positive=True, tol=1e-12).fit(X, y)
    model = AdalineRegressor(penalty="elasticnet", l1_ratio=0.5, alpha=0.1, positive=True, tol=1e-9)
    assert_close(model.set_params(**options).fit(backend.put(X), y), weights_of(expected))
    np.testing.assert_array_equal(model.coef_ == 0, expected.coef_ == 0)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("penalty", ["l2", "l1", None])
def test_a_positive_softmax(n_classes, penalty):
    X, y = clouds(400, 8, n_classes)
    model = AdalineClassifier(penalty=penalty, alpha=0.01, positive=True).fit(X, y)
    task, W = task_of(model, X, y), weights_of(model)
    bounds = ([(None, None)] + [(0, None)] * 8) * len(W)
    least = scipy.optimize.minimize(
        lambda w: task.value(w.reshape(W.shape)), W.ravel(), bounds=bounds
    )
    assert model.coef_.min() == 0
    assert task.value(W) <= least.fun * 1.001


def test_the_default_penalty_keeps_its_strength_under_bounds():
    X, y = clouds(200, 20, 2)
    model, free = AdalineClassifier(positive=True).fit(X, y), AdalineClassifier().fit(X, y)
    assert free.coef_.min() < model.coef_.min() == 0 < model.coef_.max()
    assert model.alpha_ == free.alpha_


def test_a_negative_start_is_brought_within_bounds():
    X, y = mixed()
    model = AdalineRegressor(warm_start=True).fit(X, y).set_params(positive=True)
    assert model.coef_.min() < 0
    assert model.partial_fit(X[:1], y[:1]).coef_.min() == 0
    model.fit(X, y, coef_init=-np.ones(6))
    assert_close(model, weights_of(LinearRegression(positive=True).fit(X, y)))


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_factors_are_those_of_statsmodels(library, l1_ratio):
    X, y = mixed()
    X -= 3
    expected = sm.OLS(y, sm.add_constant(X)).fit_regularized(
        alpha=0.1 * np.r_[0, FACTORS], L1_wt=l1_ratio, maxiter=1000, cnvrg_tol=1e-12
    )
    model = AdalineRegressor(
        penalty="elasticnet", l1_ratio=l1_ratio, alpha=0.1, penalty_factor=FACTORS
    )
    assert_close(model.fit(library.put(X), y), expected.params)


def test_a_factor_is_a_change_of_units():
    X, y = mixed()
    factors = np.geomspace(0.01, 100, 6)
    model = AdalineRegressor(alpha=0.1, penalty_factor=factors).fit(X, y)
    expected = Ridge(0.1 * len(y)).fit(X / factors**0.5, y)
    np.testing.assert_allclose(model.coef_, expected.coef_ / factors**0.5, rtol=1e-9)


@pytest.mark.parametrize("batch_size", [None, 20])
def test_factors_under_the_default_penalty(batch_size):
    X, y = clouds(100, 30, 2)
    X[:, :2] += y[:, None]
    model = AdalineClassifier(batch_size=batch_size, n_iter=50)
    usual = model.fit(X, y).coef_[0]
    found = model.set_params(penalty_factor=[0, 1e4] + [1] * 28).fit(X, y).coef_[0]
    assert found[0] > 1.5 * usual[0] > 0
    assert abs(found[1]) < usual[1] / 100


@pytest.mark.parametrize("held", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("algorithm", ["plain", "fused"])
@pytest.mark.parametrize(
    "options",
    [
        {"positive": True, "batch_size": 1},
        {"positive": True, "penalty": "elasticnet", "penalty_factor": FACTORS, "batch_size": 1},
        {"positive": True, "momentum": 0.5, "nesterov": True, "batch_size": 7},
    ],
)
def test_the_textbook_rule(held, algorithm, options):
    X, Y = lines(40, 6, 2)
    X *= np.abs(X) > 1
    model = AdalineRegressor(eta=0.01, n_iter=3, alpha=0.03, algorithm=algorithm, **options)
    assert_follows_the_rule(model.fit(held(X), Y - 2), X, Y - 2)
    assert model.coef_.min() == 0 > model.intercept_.max()


@pytest.mark.parametrize("batch_size", [None, 1, 16])
def test_the_textbook_rule_on_each_backend(backend, batch_size):
    X, y = clouds(40, 6, 3)
    model = AdalineClassifier(eta=0.01, n_iter=2, alpha=0.03, batch_size=batch_size)
    model.set_params(positive=True, penalty_factor=FACTORS, algorithm="fused")
    assert_follows_the_rule(model.fit(backend.put(X), y), X, y)


@pytest.mark.parametrize(
    "options",
    [
        {"positive": True},
        {"penalty_factor": FACTORS, "alpha": 0.1},
        {"penalty_factor": FACTORS, "alpha": 0.01, "penalty": "l1", "positive": True},
    ],
)
@pytest.mark.parametrize("classifies", [False, True])
def test_streams_and_files(tmp_path, classifies, options):
    X, y = mixed(10_000)
    model, more = AdalineRegressor(**options), {}
    if classifies:
        model, y, more = AdalineClassifier(**options), y > np.median(y), {"classes": [False, True]}
    streamed(model, X[:5000], y[:5000], 100, **more).save(tmp_path / "model.npz")
    loaded = adaline_xp.load(tmp_path / "model.npz")
    assert loaded.get_params() == model.get_params()
    streamed(loaded, X[5000:], y[5000:], 100)
    assert loaded.coef_.min() >= 0 or not model.positive
    np.testing.assert_allclose(loaded.coef_, model.fit(X, y).coef_, atol=0.05)


def test_sweeps_tell_long_factors_apart():
    X, y = mixed(50, 2000)
    factors = np.ones((2, 2000))
    factors[1, 500:1500] = 0.01
    result = sweep(AdalineRegressor(alpha=10), X, y, {"penalty_factor": list(factors)})
    assert [row["same_as"] for row in result.rows] == [None, None]
    assert result.rows[1]["train_loss"] < result.rows[0]["train_loss"] / 2


def test_a_subset_of_features_keeps_their_factors():
    X, y = mixed()
    model = AdalineRegressor(penalty="l1", alpha=1e3, penalty_factor=[0, 1, 0, 1, 0, 1])
    best = sweep(model, X, y, {"n_features": [4]}).best_estimator_
    assert best.coef_[::2].any()
    assert not best.coef_[1::2].any()
    assert best.penalty_factor == model.penalty_factor


@pytest.mark.parametrize(
    "factors", [[1] * 5, [-1] * 6, [np.nan] * 6, [[1] * 6], 2.0, "ab", [[1], [1, 2]], []]
)
def test_bad_factors_are_named(factors):
    with pytest.raises(ValueError, match="penalty_factor must be"):
        AdalineRegressor(alpha=1, penalty_factor=factors).fit(*mixed())

"""Poisson, Huber, the squared hinge and a user's loss, beside other libraries' fits."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import GammaRegressor, HuberRegressor, PoissonRegressor
from sklearn.svm import LinearSVC

import adaline_xp
from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.kernels.numba import compiler
from adaline_xp.rule.losses import softmax_cross_entropy
from tests.reference import clouds, lines, weights_of

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def counts(n_rows=2000, n_features=6, level=0.5, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_features))
    return X, random.poisson(np.exp(X @ random.normal(0, 0.3, n_features) + level)) * 1.0


def contaminated(n_rows=2000, far=50.0):
    """The clean targets too."""
    X, Y = lines(n_rows, 5, 1)
    return X, np.where(np.arange(n_rows) % 12 == 0, far, Y[:, 0]), Y[:, 0]


def gamma(xp, z, y):
    ratio = y * xp.exp(-z)
    return 1 - ratio, ratio + z


def cauchy(xp, z, y):
    error = z - y
    return error / (1 + error * error), xp.log1p(error * error) / 2


def assert_close(model, expected, tolerance=2e-3):
    expected = np.atleast_2d(expected)
    slopes = np.abs(expected[:, 1:]).max()
    np.testing.assert_allclose(weights_of(model), expected, rtol=0, atol=tolerance * slopes)


def streamed(model, X, y, size, **options):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], **options)
    return model


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("level", [-3, 0.5, 10])
def test_poisson_is_the_glm(library, dtype, level):
    X, y = counts(level=level)
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit()
    model = AdalineRegressor(activation="exp").fit(library.put(X.astype(dtype)), y)
    assert_close(model, expected.params, 1e-2)
    assert model.cost_[-1] == pytest.approx(expected.deviance / 2, rel=1e-3)
    means = library.get(model.predict(library.put(X.astype(dtype))))
    np.testing.assert_allclose(means, expected.mu, rtol=3e-2)


@pytest.mark.parametrize("batch_size", [None, 100])
@pytest.mark.parametrize("held", [np.asarray, scipy.sparse.csr_array])
def test_penalised_poisson(held, batch_size):
    X, y = counts()
    weight = np.arange(len(y)) % 3
    expected = PoissonRegressor(alpha=0.1, tol=1e-10).fit(X, y, weight)
    model = AdalineRegressor(
        activation="exp", alpha=0.1, tol=1e-8, batch_size=batch_size, n_iter=30
    )
    assert_close(model.fit(held(X), y, weight), weights_of(expected))


def test_poisson_refuses_negative_targets():
    with pytest.raises(ValueError, match="at least 0, but y has -1"):
        AdalineRegressor(activation="exp").fit([[0], [1]], [2, -1])


@pytest.mark.parametrize("far", [50.0, 1e9, -1e15])
def test_huber_is_the_robust_linear_model(library, far):
    X, y, _ = contaminated(far=far)
    expected = sm.RLM(np.clip(y, -50, 50), sm.add_constant(X), sm.robust.norms.HuberT()).fit()
    model = AdalineRegressor(loss="huber").fit(library.put(X), y)
    assert model.epsilon_ == pytest.approx(1.345 * expected.scale, rel=0.1)
    assert_close(model, expected.params)


def test_automatic_huber_on_data_as_they_are_held():
    X, y, _ = contaminated()
    model, weight = AdalineRegressor(loss="huber"), np.arange(len(y)) % 3
    expected = weights_of(model.fit(X.repeat(weight, axis=0), y.repeat(weight)))
    assert_close(model.fit(scipy.sparse.csr_array(X), y, weight), expected)
    assert_close(model.fit(X, np.where(weight, y, 1e9), weight), expected)
    assert_close(
        model.fit(pytest.importorskip("dask.array").from_array(X, 500), y, weight), expected
    )


def test_huber_with_a_given_epsilon():
    X, y, _ = contaminated()
    expected = HuberRegressor(alpha=0, tol=1e-9).fit(X, y)
    model = AdalineRegressor(loss="huber", epsilon=1.35 * expected.scale_, tol=1e-8).fit(X, y)
    assert_close(model, weights_of(expected), 1e-4)


@given(st.integers(-12, 12), st.floats(-1e4, 1e4))
def test_automatic_huber_follows_the_unit_of_y(exponent, offset):
    X, y, _ = contaminated(300)
    unit, first = 10.0**exponent, AdalineRegressor(loss="huber").fit(X, y)
    model = AdalineRegressor(loss="huber").fit(X, (y + offset) * unit)
    assert model.epsilon_ / unit == pytest.approx(first.epsilon_, rel=1e-3)
    np.testing.assert_allclose(model.coef_ / unit, first.coef_, atol=1e-3)


@pytest.mark.parametrize("y", [np.full(50, 3.0), np.zeros(50), np.arange(50.0), np.eye(50)[0]])
def test_automatic_huber_without_noise(y):
    X = np.arange(50.0)[:, None]
    model = AdalineRegressor(loss="huber").fit(X, y)
    assert np.median(np.abs(model.predict(X) - y)) < 1e-3


def test_huber_chooses_a_strength_whatever_the_outliers():
    X, y, clean = contaminated(far=1e6)
    assert AdalineRegressor(loss="huber", alpha="auto").fit(X, y).score(X, clean) > 0.99


def test_one_compiled_loop_serves_every_epsilon():
    X, y, _ = contaminated(100)
    model = AdalineRegressor(loss="huber", eta=1e-3, n_iter=2, algorithm="fused")
    first, compiled = model.fit(X, y).cost_, compiler._dispatcher.cache_info().misses
    np.testing.assert_allclose(model.fit(X, 1e3 * y).cost_[0], 1e6 * first[0], rtol=0.01)
    assert compiler._dispatcher.cache_info().misses == compiled


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_squared_hinge_is_the_linear_svm(library, n_classes, penalty):
    X, y = clouds(500, 10, n_classes)
    options = {"penalty": penalty, "fit_intercept": False}
    expected = LinearSVC(C=1 / (2 * 0.02 * 500), tol=1e-8, max_iter=10**5, **options).fit(X, y)
    model = AdalineClassifier(loss="squared_hinge", alpha=0.02, tol=1e-8, **options)
    assert_close(model.fit(library.put(X), y), np.c_[np.zeros(len(expected.coef_)), expected.coef_])


def test_squared_hinge_has_the_default_penalty():
    X, y = clouds(1100, 200, 2)
    X = X + y[:, None] * 0.3
    model = AdalineClassifier(loss="squared_hinge").fit(X[:100], y[:100])
    assert model.alpha_ > 0
    assert model.score(X[100:], y[100:]) > 0.9


@pytest.mark.parametrize("unit", [1e-6, 1, 1e4])
@pytest.mark.parametrize("algorithm", ["auto", "fused"])
def test_a_users_loss_whose_cost_may_be_negative(backend, algorithm, unit):
    X, y = counts(300)
    y = unit * (y + 1)
    expected = GammaRegressor(alpha=0.01, tol=1e-10).fit(X, y)
    model = AdalineRegressor(loss=gamma, alpha=0.01, algorithm=algorithm).fit(backend.put(X), y)
    assert_close(model, weights_of(expected), 1e-2)
    assert (model.cost_[-1] < 0) == (unit < 1)


@pytest.mark.parametrize("offset", [-1e6, 0, 1e6])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_users_loss_may_have_any_constant_and_unit(offset, unit):
    def squared(xp, z, y):
        return z - y, (z - y) ** 2 / 2 + offset * unit**2

    X, Y = lines(200, 5, 2)
    expected = weights_of(AdalineRegressor().fit(X, unit * Y))
    assert_close(AdalineRegressor(loss=squared).fit(X, unit * Y), expected)


@pytest.mark.parametrize("penalty", [None, "l1"])
def test_a_users_loss_need_not_be_convex(penalty):
    X, y, clean = contaminated()
    model = AdalineRegressor(loss=cauchy, penalty=penalty).fit(X, y)
    A = np.c_[np.ones(len(X)), X]
    found = scipy.optimize.least_squares(lambda w: A @ w - y, weights_of(model)[0], loss="cauchy")
    assert_close(model, found.x)
    assert model.score(X, clean) > 0.99


@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_a_users_loss_may_couple_the_outputs(penalty):
    X, y = clouds(500, 8, 4)
    options = {"activation": "softmax", "penalty": penalty, "alpha": 0.01}
    expected = AdalineClassifier(tol=1e-9, **options).fit(X, y)
    model = AdalineClassifier(loss=lambda *given: softmax_cross_entropy(*given), **options)
    np.testing.assert_allclose(
        model.fit(X, y).predict_proba(X), expected.predict_proba(X), atol=5e-3
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_delta_that_is_not_the_slope_is_refused(method):
    model = AdalineRegressor(loss=lambda xp, z, y: (z - y, (z - y) ** 2))
    with pytest.raises(ValueError, match=r"not the slope of its cost.* 0\.5 times"):
        getattr(model, method)(*lines(20, 2, 1))
    assert model.set_params(eta=0.01).fit(*lines(20, 2, 1)).score(*lines(20, 2, 1)) > 0.9


def _case(name, n_rows):
    if name == "squared_hinge":
        return AdalineClassifier(loss=name), *clouds(n_rows, 6, 3), {"classes": range(3)}
    if name == "huber":
        X, y, _ = contaminated(n_rows)
        return AdalineRegressor(loss=name), X, y + 1e4, {}
    X, y = counts(n_rows, level=5)
    options = {"activation": "exp"} if name == "poisson" else {"loss": gamma}
    return AdalineRegressor(**options), X, y, {}


@pytest.mark.parametrize(("n_rows", "size"), [(300, 1), (12_000, 200), (12_000, 6000)])
@pytest.mark.parametrize("name", ["poisson", "huber", "squared_hinge", "gamma"])
def test_a_stream_ends_near_the_fit(name, n_rows, size):
    model, X, y, options = _case(name, n_rows)
    found = weights_of(streamed(model, X, y, size, **options))
    assert_close(model.fit(X, y), found, 0.05)


@pytest.mark.parametrize("name", ["poisson", "huber", "squared_hinge"])
def test_a_saved_model_trains_on(tmp_path, name):
    model, X, y, _ = _case(name, 4000)
    model.fit(X[:2000], y[:2000]).save(tmp_path / "model.npz")
    copies = adaline_xp.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))
    for copy in copies:
        assert (copy.epsilon_, copy.get_params()) == (model.epsilon_, model.get_params())
        np.testing.assert_array_equal(copy.predict(X), model.predict(X))
    model.fit(X, y)
    for copy in copies:
        assert_close(model, weights_of(streamed(copy, X[2000:], y[2000:], 500)), 0.05)


@pytest.mark.parametrize("name", ["poisson", "huber", "squared_hinge", "gamma"])
def test_a_sweep_gives_the_single_fits(name):
    model, X, y, _ = _case(name, 400)
    train, test = np.arange(300), np.arange(300, 400)
    model.set_params(penalty="l1", tol=1e-8)
    result = sweep(model, X, y, {"alpha": [1e-2, 1e-3]}, cv=[(train, test)])
    for row in result.rows:
        model.set_params(alpha=row["alpha"]).fit(X[train], y[train], eval_set=(X[test], y[test]))
        assert row["eval_loss"] == pytest.approx(model.eval_cost_[-1] / 100, rel=1e-3)

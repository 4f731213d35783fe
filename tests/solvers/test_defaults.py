"""`eta="auto"` finds a good model on raw data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from adaline_xp import AdalineClassifier, AdalineRegressor
from tests.reference import LOSSES, clouds, lines
from tests.test_published import SEVEN_X, SEVEN_Y

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def test_the_seven_point_line(library):
    model = AdalineRegressor().fit(library.put(SEVEN_X.copy()), SEVEN_Y)
    assert_allclose([*model.coef_, model.intercept_], [0.474560, 0.325216], atol=1e-6)


@pytest.mark.parametrize("algorithm", ["auto", "plain"])
def test_diabetes(library, algorithm):
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    model = AdalineRegressor(algorithm=algorithm).fit(library.put(X), y)
    assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, rtol=1e-8)


def test_a_badly_conditioned_table(library):
    X = np.vander(np.linspace(1, 2, 400), 8)[:, :-1]
    coef = np.arange(1.0, 8)
    assert_allclose(AdalineRegressor().fit(library.put(X), X @ coef + 3).coef_, coef, rtol=1e-5)


@pytest.mark.parametrize("n_rows", [4, 200])
def test_collinear_and_constant_columns_get_the_shortest_solution(library, n_rows):
    X, y = lines(n_rows, 4, 1)
    X = np.column_stack([X, X[:, 0] + 2 * X[:, 1], np.full(n_rows, 7.0), np.zeros(n_rows)])
    model, theirs = AdalineRegressor().fit(library.put(X), y), LinearRegression().fit(X, y)
    assert_allclose(model.coef_, theirs.coef_, atol=1e-8)
    assert_allclose(model.intercept_, theirs.intercept_, atol=1e-8)


def test_features_up_to_a_thousand(library):
    X = np.random.default_rng(0).uniform(0, 1000, (100, 2))
    assert AdalineRegressor().fit(library.put(X), X @ [1, 2]).score(X, X @ [1, 2]) > 0.9999


@given(seed=st.integers(0, 10**6), n_rows=st.integers(12, 200), n=st.integers(1, 8))
def test_the_regressor_is_least_squares_at_any_scale(seed, n_rows, n):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n))
    y = random.normal(size=n_rows)
    weight = random.uniform(0.1, 3, n_rows)
    scaled = (X + random.normal(0, 100, n)) * 10 ** random.uniform(-30, 30, n)
    predicted = AdalineRegressor().fit(scaled, y, weight).predict(scaled)
    assert_allclose(predicted, LinearRegression().fit(X, y, weight).predict(X), atol=1e-8)


@pytest.mark.parametrize(
    ("activation", "loss"), [pair for pair in LOSSES if pair[1] != "perceptron"]
)
def test_every_activation_learns_raw_wine(activation, loss):
    X, y = datasets.load_wine(return_X_y=True)
    assert AdalineClassifier(activation=activation, loss=loss).fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize("n_classes", [3, 40])
@pytest.mark.parametrize("batch_size", [None, 32])
@pytest.mark.parametrize("change", ["times 100", "offset by 1e4", "from 1e-20 to 1e20"])
def test_float32_predictions_do_not_depend_on_units(backend, change, batch_size, n_classes):
    X, y = clouds(1500, 200 if n_classes > 3 else 6, n_classes)
    scale = np.geomspace(1e-20, 1e20, X.shape[1])
    changed = {"times 100": X * 100, "offset by 1e4": X + 1e4, "from 1e-20 to 1e20": X * scale}[
        change
    ]
    model = AdalineClassifier(
        activation="softmax", batch_size=batch_size, n_iter=30, tol=None, backend=backend.name
    )
    first, second = (
        model.fit(data, y).predict(data)
        for data in (X.astype("float32"), changed.astype("float32"))
    )
    assert (first == second).mean() > (0.9 if batch_size and "offset" in change else 0.985)


def test_backends_agree(library):
    X, y = datasets.load_wine(return_X_y=True)
    model = AdalineClassifier().fit(library.put(X), y)
    plain = AdalineClassifier(algorithm="plain").fit(X, y)
    assert_allclose(model.cost_[:10], plain.cost_[:10], rtol=1e-10)
    assert (library.get(model.predict(library.put(X))) == plain.predict(X)).all()
    assert model.n_iter_ == len(model.cost_) < 1000


@pytest.mark.parametrize(
    "options", [{"batch_size": 1}, {"batch_size": 32}, {"batch_size": 32, "shuffle": False}]
)
def test_batches_learn_raw_digits(backend, options):
    X, y = datasets.load_digits(return_X_y=True)
    model = AdalineClassifier(activation="softmax", n_iter=5, backend=backend.name, **options)
    model.fit(X, y)
    assert model.score(X, y) > 0.94


def test_partial_fit_never_diverges(backend):
    (X, Y), model = lines(300, 3, 1), AdalineRegressor(backend=backend.name)
    for _ in range(30):
        for rows in np.split(np.arange(300), 6):
            model.partial_fit(X[rows] * 3, Y[rows])
    assert model.score(X * 3, Y) > 0.9


def test_the_perceptron_stops_after_an_epoch_with_no_mistake(backend):
    X, y = (part[:100] for part in datasets.load_iris(return_X_y=True))
    model = AdalineClassifier(
        activation="linear", loss="perceptron", batch_size=1, backend=backend.name
    ).fit(X, y)
    assert (model.eta_, model.cost_[-1], model.score(X, y)) == (1, 0, 1)
    assert model.n_iter_ < 20


@pytest.mark.parametrize(
    "options", [{"eta": 0.003}, {"eta": 0.003, "batch_size": 10, "schedule": "invscaling"}]
)
def test_tol_stops_early_and_warns_when_it_cannot(backend, options):
    X, y = clouds(100, 3, 3)
    model = AdalineClassifier(activation="softmax", backend=backend.name, **options)
    assert (
        model.set_params(tol=0.5).fit(X, y).n_iter_
        < model.set_params(tol=0.2).fit(X, y).n_iter_
        < 1000
    )
    with pytest.warns(ConvergenceWarning, match="n_iter=3"):
        model.set_params(tol=1e-9, n_iter=3).fit(X, y)

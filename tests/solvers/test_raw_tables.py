"""Tables on which a default fit, a fit in batches or a stream could go wrong in silence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.solvers.stream import window
from tests.optimum import awkward, gap
from tests.reference import weights_of
from tests.solvers.test_streams import streamed

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def r():
    return np.random.default_rng(0)


def held_out_loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


def test_heavy_tails_are_not_wild_cells(r):
    X = np.c_[r.normal(size=(5500, 5)), r.lognormal(0, 3, (5500, 200))]
    y = X[:, :5].sum(1) > 0
    assert AdalineClassifier().fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.85


@pytest.mark.parametrize(
    "options", [{}, {"alpha": 1e-4}, {"penalty": None}, {"penalty": "l1"}], ids=str
)
@pytest.mark.parametrize(
    ("n_rows", "dtype", "n_classes"),
    [(1000, "float64", 2), (1000, "float32", 3), (200_000, "float32", 2)],
)
def test_a_cell_of_any_size_does_not_silence_its_column(r, options, n_rows, dtype, n_classes):
    X = r.normal(size=(n_rows, 2)).astype(dtype)
    z = X @ [3, 1] + r.logistic(size=n_rows)
    y = np.digitize(z, [0] if n_classes == 2 else [-2, 2])
    clean = AdalineClassifier(**options).fit(X, y).score(X, y)
    X[y.argmax(), 0] = 2.0**63
    assert AdalineClassifier(**options).fit(X, y).score(X, y) > clean - 0.005


@pytest.mark.parametrize("n_rows", [2000, 12_000])
def test_the_difference_of_two_times_beside_noise(r, n_rows):
    start, duration = 1.7e9 + r.uniform(0, 3e7, 2 * n_rows), r.uniform(0, 3600, 2 * n_rows)
    X = np.c_[start, start + duration, r.normal(size=(2 * n_rows, 100))]
    y = (duration - 1800) / 300 + r.logistic(size=2 * n_rows) > 0
    ours, free = (
        AdalineClassifier(**options).fit(X[:n_rows], y[:n_rows])
        for options in ({}, {"penalty": None})
    )
    assert ours.score(X[n_rows:], y[n_rows:]) > 0.85
    assert held_out_loss(ours, X[n_rows:], y[n_rows:]) < held_out_loss(free, X[n_rows:], y[n_rows:])


@pytest.fixture
def few_rows(r):
    X = r.normal(size=(3150, 60))
    y = X[:, 0] + r.normal(size=3150) > 0
    return X[:150], y[:150], X[150:], y[150:]


@pytest.mark.parametrize("unit", [10, 1e-3, 0.1, 1e6])
@pytest.mark.parametrize("kind", ["equal", "repeats", "any"])
def test_sample_weights_have_no_unit(r, few_rows, kind, unit):
    X, y, *_ = few_rows
    weight = {"equal": np.ones(150), "repeats": np.arange(150) % 3, "any": r.lognormal(size=150)}[
        kind
    ]
    plain, scaled = (AdalineClassifier().fit(X, y, weight * factor) for factor in (1, unit))
    assert_allclose(weights_of(scaled), weights_of(plain), atol=1e-9)


@pytest.mark.parametrize("tol", ["auto", None])
def test_batches_have_the_default_penalty(few_rows, tol):
    X, y, *test = few_rows
    whole, batched = (
        AdalineClassifier(**options).fit(X, y) for options in ({}, {"batch_size": 32, "tol": tol})
    )
    assert batched.alpha_ == whole.alpha_
    assert held_out_loss(batched, *test) == pytest.approx(held_out_loss(whole, *test), rel=0.01)


@pytest.mark.parametrize("n_rows", [2000, 20_000])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_repeated_float32_columns_with_no_penalty(backend, r, n_rows, n_classes):
    X = r.normal(size=(n_rows, 50)).astype("float32")
    y = (X @ r.normal(0, 0.3, (50, n_classes)) + r.gumbel(size=(n_rows, n_classes))).argmax(1)
    repeated, model = np.c_[X, X[:, :10]], AdalineClassifier(penalty=None, backend=backend.name)
    expected = clone(model).fit(X, y).predict_proba(X)
    assert np.abs(model.fit(repeated, y).coef_).max() < 3
    assert_allclose(model.predict_proba(repeated), expected, atol=0.01)


@pytest.mark.parametrize("seed", [479, 505])
def test_fits_that_an_estimate_stops_too_soon(seed):
    X, y, weight, options = awkward(seed)
    assert gap(AdalineClassifier(**options).fit(X, y, weight), X, y, weight) < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_l1_on_a_wide_table_takes_few_iterations(backend, seed):
    r = np.random.default_rng(seed)
    y = r.integers(0, 4, 400)
    X = (2 * r.normal(size=(400, 3000)) + 0.3 * r.normal(size=(4, 3000))[y]).astype("float32")
    assert AdalineClassifier(penalty="l1", backend=backend.name).fit(X, y).n_iter_ < 40


@pytest.mark.parametrize(("n_rows", "n"), [(60, 40), (40, 200), (30_000, 30)])
def test_the_regressor_chooses_its_strength(library, r, n_rows, n):
    units, coef = 10 ** r.uniform(-3, 3, n), r.normal(size=n) / n**0.5
    X = r.normal(size=(n_rows + 2000, n)) @ (np.eye(n) + 0.2)
    X, y = (X + 5) * units, 1e4 * (X @ coef + r.normal(size=len(X)))
    ours = AdalineRegressor(alpha="auto").fit(library.put(X[:n_rows]), y[:n_rows])
    peer = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4, 29))).fit(
        X[:n_rows], y[:n_rows]
    )
    errors = [np.mean((model.predict(X[n_rows:]) - y[n_rows:]) ** 2) for model in (ours, peer)]
    assert errors[0] < 1.1 * errors[1]
    assert ours.alpha_ > 0


@pytest.mark.parametrize("options", [{"eta": 0.1}, {"penalty": "l1"}, {"penalty": None}], ids=str)
def test_a_strength_is_chosen_only_for_automatic_l2(options):
    with pytest.raises(ValueError, match='alpha="auto" chooses'):
        AdalineRegressor(alpha="auto", **options).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("early", [0, 1e-6])
@pytest.mark.parametrize(
    "options", [{}, {"alpha": 0.1}, {"alpha": "auto"}, {"penalty": "l1"}], ids=str
)
def test_a_regressor_goes_on_from_fit_as_if_it_had_all_rows(r, early, options):
    X = r.normal(size=(10_000, 3))
    X[:5000, 2] *= early
    y, model = X @ [1, 2, 3] + r.normal(size=10_000), AdalineRegressor(**options)
    expected = weights_of(clone(model).fit(X, y))
    model.fit(X[:5000], y[:5000]).partial_fit(X[5000:], y[5000:])
    assert_allclose(weights_of(model), expected, atol=1e-3 if "auto" in str(options) else 1e-8)


@pytest.mark.parametrize("n_first", [500, 5000])
@pytest.mark.parametrize("early", [0, 1e-6])
def test_a_classifier_goes_on_from_fit(r, early, n_first):
    X = r.normal(size=(2 * n_first, 3))
    X[:n_first, 2] *= early
    y = X @ [1, 2, 3] + r.logistic(size=len(X)) > 0
    model = streamed(
        AdalineClassifier().fit(X[:n_first], y[:n_first]), X[n_first:], y[n_first:], 250
    )
    assert_allclose(model.coef_, AdalineClassifier().fit(X, y).coef_, rtol=0.07)


@pytest.mark.parametrize("order", ["class", "class, reversed", "a feature"])
@pytest.mark.parametrize(("n_rows", "n_classes"), [(10_000, 2), (60_000, 2), (30_000, 5)])
def test_sorted_rows(r, order, n_rows, n_classes):
    X = r.normal(size=(n_rows, 10))
    if n_classes == 2:
        y = 1 * (X[:, 0] + r.logistic(size=n_rows) > 1.5)
    else:
        y = (X @ r.normal(size=(10, 5)) + r.gumbel(size=(n_rows, 5))).argmax(1)
    rows = np.argsort(
        {"class": y, "class, reversed": -y, "a feature": X[:, 0]}[order], kind="stable"
    )
    model, whole = (
        streamed(AdalineClassifier(), X[rows], y[rows], n_rows // 50),
        AdalineClassifier().fit(X, y),
    )
    assert model.score(X, y) > whole.score(X, y) - 0.02
    assert held_out_loss(model, X, y) < 1.1 * held_out_loss(whole, X, y)


def sorted_clouds(r, n_rows, n_features, n_classes):
    """Rows in the order of their class, and as many again to hold out."""
    y = np.repeat(np.arange(n_classes), n_rows // n_classes)
    centres = 0.25 * r.normal(size=(n_classes, n_features))
    X, held_out = centres[y] + r.normal(size=(2, len(y), n_features))
    return X, held_out, y


def test_sorted_rows_of_a_model_with_many_weights(r):
    X, held_out, y = sorted_clouds(r, 30_000, 80, 10)
    model, whole = streamed(AdalineClassifier(), X, y, 1500), AdalineClassifier().fit(X, y)
    assert held_out_loss(model, held_out, y) < 1.02 * held_out_loss(whole, held_out, y)


def test_a_small_sample_of_sorted_rows_is_not_overfitted(r, monkeypatch):
    monkeypatch.setattr(window, "capacity", lambda *_: 800)
    X, held_out, y = sorted_clouds(r, 12_000, 60, 6)
    model, whole = streamed(AdalineClassifier(), X, y, 100), AdalineClassifier().fit(X, y)
    assert held_out_loss(model, held_out, y) < 1.4 * held_out_loss(whole, held_out, y)


@pytest.mark.parametrize("size", [37, 200])
@pytest.mark.parametrize("n_first", [2000, 3060, 12_280])
def test_a_stream_that_ends_soon_after_a_class_has_come(r, n_first, size):
    X = r.normal(size=(3 * n_first, 10))
    y = 1 * (X[:, 0] + r.logistic(size=len(X)) > 0)
    rows = np.r_[np.flatnonzero(y == 0)[:n_first], np.flatnonzero(y)[: n_first // 2]]
    X, y = X[rows], y[rows]
    model, whole = streamed(AdalineClassifier(), X, y, size), AdalineClassifier().fit(X, y)
    assert model.score(X, y) > whole.score(X, y) - 0.02


def test_a_stream_with_heavy_tails(r):
    hidden = r.normal(size=(20_000, 8))
    X = np.exp(2 * hidden)
    y = (np.log(X[:, :3]) @ r.normal(size=(3, 3)) + r.gumbel(size=(20_000, 3))).argmax(1)
    found, whole = streamed(AdalineClassifier(), X, y, 500), AdalineClassifier().fit(X, y)
    assert held_out_loss(found, X, y) < 1.05 * held_out_loss(whole, X, y)


@pytest.mark.parametrize("size", [100, 4000])
@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_a_float32_column_that_is_tiny_at_first(r, kind, size):
    X = r.normal(size=(3 * size + 2000, 3)).astype("float32")
    X[:size, 2], X[7, 2] = 0, 1e-25
    y = X @ [1, 2, 3] + r.logistic(size=len(X))
    y = y > 0 if kind is AdalineClassifier else y.astype("float32")
    assert_allclose(streamed(kind(), X, y, size).coef_, kind().fit(X, y).coef_, rtol=0.05)


def test_a_huge_constant_column_beside_rows_that_are_read_in_place():
    X = np.random.default_rng(0).normal(size=(3000, 900)).astype("float32")
    y, X[:, 5] = X[:, 0] > 0, 1e30
    assert AdalineClassifier(alpha=1e-2).fit(X, y).score(X, y) > 0.99

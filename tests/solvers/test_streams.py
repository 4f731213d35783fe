"""One pass of `partial_fit` under `eta="auto"` learns what `fit` does."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.solvers.stream import least_squares, state, window
from tests.reference import LOSSES, clouds, lines, weights_of


@pytest.fixture
def small_window(monkeypatch):
    """A few thousand rows are then a long stream."""
    monkeypatch.setattr(window, "_LEAST_ROWS", 256)
    monkeypatch.setattr(window, "_MOST_ROWS", 256)


def streamed(model, X, y, size, weight=None, put=lambda part: part):
    classes = {"classes": np.unique(y)} if is_classifier(model) and y.ndim == 1 else {}
    classes = {} if hasattr(model, "coef_") else classes
    for at in (slice(start, start + size) for start in range(0, len(y), size)):
        own = None if weight is None else weight[at]
        model.partial_fit(put(X[at]), y[at], sample_weight=own, **classes)
        classes = {}
    return model


def assert_learns_as_fit_does(model, X, y, sizes, weight=None):
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.4, random_state=0)
    weight = None if weight is None else weight[: len(y)]
    whole = clone(model).fit(X, y, weight)
    for size in sizes:
        found = streamed(clone(model), X, y, size, weight)
        assert found.score(X_test, y_test) >= whole.score(X_test, y_test) - 0.02, size
        if hasattr(found, "predict_proba") and y.ndim == 1:
            ours, theirs = (log_loss(y_test, m.predict_proba(X_test)) for m in (found, whole))
            assert ours < 1.1 * theirs + 0.06, size


def raw_classes(n_rows, n=8, m=3, seed=0):
    """Correlated columns of any size and offset, and labels from a softmax of them."""
    random = np.random.default_rng(seed)
    hidden = random.normal(size=(n_rows, n))
    y = (2 * hidden @ random.normal(size=(n, m)) + random.gumbel(size=(n_rows, m))).argmax(1)
    mixed = hidden @ random.normal(size=(n, n)) + random.normal(0, 30, n)
    return mixed * 10 ** random.uniform(-4, 4, n), y


def words(n_rows, n=4000, m=3):
    random = np.random.default_rng(0)
    y = random.integers(m, size=n_rows)
    ranks = random.zipf(1.3, (n_rows, 12)) % n
    columns = np.where(random.random(ranks.shape) < 0.3, (ranks + 7 * y[:, None]) % n, ranks)
    rows = np.repeat(np.arange(n_rows), 12)
    return scipy.sparse.csr_array((np.ones(rows.size), (rows, columns.ravel())), (n_rows, n)), y


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    size=st.integers(1, 70),
    alpha=st.sampled_from([None, 0.1]),
    fit_intercept=st.booleans(),
    degenerate=st.booleans(),
)
def test_least_squares_equals_fit(seed, size, degenerate, **options):
    random = np.random.default_rng(seed)
    X = (random.normal(size=(60, 4)) + random.normal(0, 10, 4)) * 10 ** random.uniform(-2, 2, 4)
    if degenerate:
        X = np.column_stack([X, X[:, 0], np.full(60, 7.0), np.zeros(60)])
    Y, weight = random.normal(size=(60, 2)) + 5, random.uniform(0.1, 3, 60)
    whole = AdalineRegressor(**options).fit(X, Y, weight)
    found = streamed(AdalineRegressor(**options), X, Y, size, weight)
    assert_allclose(weights_of(found), weights_of(whole), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("size", [7, 700])
def test_least_squares_keeps_the_accuracy_of_qr(library, small_window, size):
    X, coef = np.vander(np.linspace(1, 2, 700), 8)[:, :-1], np.arange(1.0, 8)
    model = streamed(AdalineRegressor(), X, X @ coef + 3, size, put=library.put)
    assert_allclose(model.coef_, coef, rtol=1e-5)


def test_one_hot_columns_get_the_shortest_solution_row_by_row():
    random = np.random.default_rng(0)
    X = np.eye(4)[random.integers(4, size=600)]
    y = X @ [1, 2, 3, 4] + random.normal(size=600)
    found = streamed(AdalineRegressor(), X, y, 1)
    assert_allclose(found.coef_, AdalineRegressor().fit(X, y).coef_, atol=1e-10)


def test_wide_least_squares_steps_between_its_solves(monkeypatch):
    monkeypatch.setattr(least_squares, "MOST_SOLVED_AT_ONCE", 8)
    (X, Y), model = lines(303, 40, 1), AdalineRegressor()
    streamed(model, X[:300] + 9, Y[:300], 100)
    before = model.score(X[300:] + 9, Y[300:])
    assert streamed(model, X[300:] + 9, Y[300:], 1).score(X[300:] + 9, Y[300:]) > before
    whole = AdalineRegressor().fit(X + 9, Y)
    assert_allclose(model.coef_, whole.coef_, atol=2e-3)


def test_ten_large_chunks_of_an_exact_line():
    X, Y = lines(100_000, 50, 1, noise=0)
    assert streamed(AdalineRegressor(), X, Y, 10_000).score(X, Y) > 1 - 1e-12


@pytest.mark.parametrize("options", [{}, {"penalty": "l1"}, {"penalty": "elasticnet"}], ids=str)
def test_age_income_and_a_flag(small_window, options):
    random = np.random.default_rng(0)
    X = np.column_stack(
        [random.uniform(18, 90, 2000), random.lognormal(10, 1, 2000), random.random(2000) < 0.3]
    )
    y = X @ [0.5, 2e-4, 9] + random.normal(size=2000)
    assert_learns_as_fit_does(AdalineRegressor(**options), X, y, [100, 1000])


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_raw_tables(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert_learns_as_fit_does(AdalineClassifier(), X, y, [1 if len(y) < 200 else 13, 100])


@pytest.mark.parametrize(
    "options",
    [
        *({"activation": name, "loss": loss} for name, loss in LOSSES if loss != "perceptron"),
        {"penalty": None},
        {"alpha": 1e-3},
        {"penalty": "elasticnet", "alpha": 1e-3},
        {"fit_intercept": False},
        {"class_weight": {0: 3.0}},
    ],
    ids=str,
)
def test_a_long_stream_under_each_objective(small_window, options):
    assert_learns_as_fit_does(AdalineClassifier(**options), *raw_classes(4000), [40, 600])


@pytest.mark.parametrize("activation", ["tanh", "softmax"])
def test_a_saturating_loss_does_not_run_off(small_window, activation):
    model = AdalineClassifier(activation=activation, loss="squared")
    assert_learns_as_fit_does(model, *raw_classes(4000, seed=10), [40])


@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), size=st.integers(30, 3000), m=st.integers(2, 5))
def test_any_table_in_any_chunks(seed, size, m):
    X, y = raw_classes(7000, 6, m, seed)
    assert_learns_as_fit_does(AdalineClassifier(), X, y, [size])


@pytest.mark.parametrize("form", ["float32", "multilabel", "small weights", "one matrix for all"])
def test_other_forms_of_data(small_window, monkeypatch, form):
    X, y = raw_classes(4000)
    if form == "one matrix for all":
        monkeypatch.setattr(state, "MOST_ELEMENTS", 100)
    X = X.astype(np.float32) if form == "float32" else X
    y = np.column_stack([y == 0, y != 1]).astype(int) if form == "multilabel" else y
    weight = np.linspace(1e-7, 1e-6, 4000) if form == "small weights" else None
    assert_learns_as_fit_does(AdalineClassifier(), X, y, [40, 600], weight)


def test_wide_sparse_rows(small_window):
    assert_learns_as_fit_does(AdalineClassifier(), *words(4000), [100, 800])


def test_a_lasso_has_the_zeros_of_fit(small_window):
    X, Y = lines(1500, 12, 1)
    model = AdalineRegressor(penalty="l1", alpha=0.4)
    found, whole = streamed(clone(model), X, Y, 50), model.fit(X, Y)
    assert 0 < np.count_nonzero(whole.coef_) < 12
    assert_array_equal(found.coef_ == 0, whole.coef_ == 0)
    assert_allclose(found.coef_, whole.coef_, atol=0.03)


def test_a_signal_that_the_first_rows_hide(small_window):
    random = np.random.default_rng(0)
    start, duration = 1.7e9 + random.uniform(0, 3e7, 4000), random.uniform(0, 3600, 4000)
    X, y = np.column_stack([start, start + duration]), duration > 1800
    y[:300] = random.random(300) < 0.5
    assert streamed(AdalineClassifier(), X, y, 100).score(X[300:], y[300:]) > 0.95


@pytest.mark.parametrize("at", [0, 1000, 1990])
@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_one_wild_cell(small_window, kind, at):
    X, Y = lines(2000, 3, 1)
    wild, y = X.copy(), Y[:, 0] > 1 if kind is AdalineClassifier else Y[:, 0]
    wild[at, 0] = 999 * (1 if Y[at, 0] < 1 else -1)
    least = kind().fit(wild, y).score(X, y) - 0.02
    assert streamed(kind(), wild, y, 10).score(X, y) > least


def test_rare_classes_among_outliers():
    random = np.random.default_rng(0)
    y = np.repeat(range(5), [8000, 1500, 450, 40, 10])
    X = random.normal(size=(10_000, 8)) + 3 * random.normal(size=(5, 8))[y]
    X[random.random(X.shape) < 1e-3] *= 1000
    assert_learns_as_fit_does(AdalineClassifier(alpha=1e-3), X, y, [500])


def test_a_class_that_comes_late_is_unlikely_but_possible_and_then_learnt(small_window):
    X, y = clouds(2400, 4, 3)
    X[y == 2, 0] += 6
    early = np.flatnonzero(y[:1200] < 2)
    model = streamed(
        AdalineClassifier().partial_fit(X[:1], y[:1] % 2, [0, 1, 2]), X[early], y[early], 50
    )
    assert 1e-6 < np.median(model.predict_proba(X[early])[:, 2]) < 0.01
    assert streamed(model, X[1200:], y[1200:], 50).score(X[y == 2], y[y == 2]) > 0.97


@pytest.mark.parametrize("half_life", [None, 200])
@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_rows_of_zero_weight_change_nothing(kind, half_life):
    X, y = clouds(1200, 4, 3)
    weight = np.arange(1200) % 2
    padded = streamed(
        kind(half_life=half_life), X * (1e6 - 999_999 * weight[:, None]), y, 600, weight
    )
    plain = streamed(kind(half_life=half_life), X[1::2], y[1::2], 300)
    assert_allclose(weights_of(padded), weights_of(plain), atol=1e-9)


@pytest.mark.parametrize(("size", "half_life"), [(50, None), (400, 500)])
def test_backends_agree(library, small_window, size, half_life):
    X, y = clouds(800, 4, 3)
    found = streamed(AdalineClassifier(half_life=half_life), X, y, size, put=library.put)
    assert found.backend_ == {"strict": "array_api_strict"}.get(library.name, library.name)
    expected = streamed(AdalineClassifier(half_life=half_life), X, y, size)
    assert_allclose(weights_of(found), weights_of(expected), atol=1e-8)
    assert_allclose(found.cost_, expected.cost_, rtol=1e-8)


@pytest.mark.parametrize("size", [200, 400])
@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
@pytest.mark.parametrize("form", ["dask", "sparse"])
def test_dask_and_sparse_chunks(small_window, form, kind, size):
    def put(X):
        if form == "sparse":
            return scipy.sparse.csr_array(X)
        return pytest.importorskip("dask.array").from_array(X, (150, -1))

    (X, y), model = clouds(800, 4, 3), kind(half_life=900)
    found, expected = streamed(clone(model), X, y, size, put=put), streamed(model, X, y, size)
    assert_allclose(weights_of(found), weights_of(expected), atol=0.02)


def test_each_cost_is_that_of_the_chunk_before_its_update():
    X, y = clouds(300, 4, 3)
    model = streamed(AdalineClassifier(half_life=50), X[:200], y[:200], 100)
    expected = log_loss(y[200:], model.predict_proba(X[200:]), normalize=False)
    assert_allclose(model.partial_fit(X[200:], y[200:]).cost_[2:], [expected])


@pytest.mark.parametrize("size", [1, 25])
@pytest.mark.parametrize("options", [{}, {"eta": 1e-3, "n_iter": 200}], ids=str)
@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_a_stream_goes_on_from_a_fit(kind, options, size):
    X, Y = lines(1000, 20, 1, noise=0.5)
    y = Y[:, 0] > 1 if kind is AdalineClassifier else Y[:, 0]
    model = kind(**options).fit(X[:500], y[:500]).set_params(eta="auto")
    before, coef = model.score(X[600:], y[600:]), model.coef_
    streamed(model, X[500:525], y[500:525], size)
    assert model.score(X[600:], y[600:]) > before - 0.02
    assert 0 < np.linalg.norm(model.coef_ - coef) < 0.15 * np.linalg.norm(coef)


def test_a_long_stream_outweighs_the_fit_before_it(small_window):
    X, y = raw_classes(3000)
    model = streamed(AdalineClassifier().fit(X[:30], y[30:60]), X, y, 200)
    assert model.score(X, y) > AdalineClassifier().fit(X, y).score(X, y) - 0.02


def test_weights_that_were_set_since_replace_the_stream():
    X, Y = lines(1001, 3, 1)
    model = streamed(AdalineRegressor(), X[:1000], Y[:1000], 500)
    model.coef_ = changed = model.coef_ + 1
    assert_allclose(model.partial_fit(X[1000:], Y[1000:]).coef_, changed, atol=0.01)


@pytest.mark.parametrize("size", [3, 50, 600])
def test_half_life_weighs_rows_by_their_age(small_window, size):
    (X, Y), ages = lines(600, 3, 1, noise=1), np.arange(600)[::-1]
    found = streamed(AdalineRegressor(half_life=90, alpha=0.1), X, Y, size)
    expected = AdalineRegressor(alpha=0.1).fit(X, Y, 0.5 ** (ages / 90))
    assert_allclose(weights_of(found), weights_of(expected), atol=1e-10)


@pytest.mark.parametrize("size", [25, 1000])
def test_half_life_follows_a_change(size):
    X, y = raw_classes(4000)
    y[:2000] = (y[:2000] + 1) % 3
    best = AdalineClassifier().fit(X[2000:], y[2000:]).score(X[2000:], y[2000:])
    scores = [
        streamed(AdalineClassifier(half_life=half_life), X, y, size).score(X[2000:], y[2000:])
        for half_life in (200, None)
    ]
    assert scores[0] > best - 0.03 > scores[1] + 0.1


@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_columns_may_go_quiet_for_a_thousand_half_lives(kind):
    random = np.random.default_rng(0)
    X = random.normal(size=(24_000, 4))
    X[100:, 2:] = 0, 1
    y = X[:, 0] * np.where(np.arange(24_000) < 23_500, 1, -1) + 0.1 * X[:, 1] > 0
    model = streamed(kind(half_life=20), X, y, 250)
    assert model.score(X[-250:], y[-250:]) > (0.9 if kind is AdalineClassifier else 0.5)


@pytest.mark.parametrize(("seed", "chunk"), [(3, 250), (9, 250), (10, 250), (1, 2)])
def test_a_quiet_columns_weight_stays_within_its_prior(seed, chunk):
    X = np.random.default_rng(seed).normal(size=(10_500, 4))
    X[100:, 2:] = 0, 1
    y, model = X[:, 0] + 0.1 * X[:, 1] > 0, AdalineClassifier(half_life=20)
    for at in range(0, len(y), chunk):
        model.partial_fit(X[at : at + chunk], y[at : at + chunk], classes=[False, True])
        assert np.abs(model.coef_).max() < 1e4
    assert not model.coef_[0, 2:].any()


def test_a_saturated_sentinel_leaves_no_curvature_behind():
    X = np.random.default_rng(3).normal(size=(1500, 3))
    y = X[:, 0] + X[:, 1] + X[:, 2] / 3 > 0
    X, model = X[:, :2], AdalineClassifier(half_life=30)
    X[300, 0], y[300] = 1e30, True
    for at in range(0, 1400, 25):
        model.partial_fit(X[at : at + 25], y[at : at + 25], classes=[False, True])
        assert model.score(X[1400:], y[1400:]) > 0.8


def test_the_penalty_may_change_between_calls():
    X, y = raw_classes(510)
    model = streamed(AdalineClassifier(), X[:500] * 1e-9, y[:500], 500)
    before = np.abs(model.coef_).max()
    streamed(model.set_params(alpha=1.0), X[500:] * 1e-9, y[500:], 1)
    assert np.abs(model.coef_).max() <= before


@pytest.mark.parametrize("options", [{"eta": 0.01}, {"activation": "linear", "loss": "perceptron"}])
def test_half_life_is_refused_without_a_curvature(options):
    with pytest.raises(ValueError, match="half_life needs"):
        streamed(AdalineClassifier(half_life=10, **options), *clouds(20, 3, 2), 20)


def test_the_state_is_bounded(small_window):
    (X, y), model, sizes = clouds(6000, 5, 3), AdalineClassifier(), []
    for start in range(0, 6000, 100):
        sizes.append(
            len(pickle.dumps(streamed(model, X[start:][:100], y[start:][:100], 100)._carry))
        )
    assert max(sizes[30:]) < 1.1 * max(sizes[:30])


@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_no_call_changes_what_a_copy_or_the_user_holds(small_window, kind):
    (X, y), model = clouds(900, 4, 3), kind(half_life=300)
    expected = streamed(clone(model), X, y, 20)
    for start in range(0, 900, 20):
        chunk, labels = X[start:][:20].copy(), y[start:][:20]
        streamed(model, chunk, labels, 20)
        before = pickle.dumps(model._carry)
        chunk *= -3
        streamed(copy.copy(model), chunk, labels, 20)
        assert pickle.dumps(model._carry) == before
    assert_array_equal(model.coef_, expected.coef_)


@pytest.mark.parametrize("n_rows", [1, 300])
@pytest.mark.parametrize(("bad", "message"), [(np.nan, "NaN"), (1e200, "too large")])
@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_a_bad_chunk_is_refused_and_leaves_no_trace(small_window, kind, bad, message, n_rows):
    X, y = clouds(400, 4, 3)
    model = streamed(kind(), X, y, 100)
    before, X[0, 1] = pickle.dumps(model), bad
    with pytest.raises(ValueError, match=message):
        model.partial_fit(X[:n_rows], y[:n_rows])
    assert pickle.dumps(model) == before

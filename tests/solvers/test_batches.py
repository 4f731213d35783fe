"""Batches: automatic steps on ill-conditioned columns, and lazy updates of sparse rows."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.data import host
from adaline_xp.data.dataset import Arrays
from adaline_xp.dispatch.build import permutation_for
from adaline_xp.kernels.numba import lazy, sparse
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import LEAST_SQUARES
from tests.optimum import gap
from tests.reference import assert_follows_the_rule, clouds, weights_of

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def ill_conditioned(name):
    random = np.random.default_rng(0)
    a, b, noise = random.normal(size=(3, 600))
    if name == "cancelling":
        return np.column_stack([a, a + 1e-4 * b]), b + 0.03 * noise
    year = random.uniform(1990, 2020, 600)
    return np.column_stack([year, year**2]), (year - 2005) ** 2 + (
        100 if name == "noisy" else 2
    ) * noise


def assert_near_the_full_batch(model, X, y, put=lambda X: X):
    best = clone(model).set_params(batch_size=None).fit(X, y).score(X, y)
    assert model.fit(put(X), y).score(X, y) > best - 0.01


@pytest.mark.parametrize("name", ["years", "noisy", "cancelling"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 1, "n_iter": 3},
        {"shuffle": False},
        {"alpha": 1e-9},
        {"fit_intercept": False},
    ],
    ids=str,
)
def test_ill_conditioned_columns(name, options):
    model = AdalineRegressor(batch_size=32, n_iter=30).set_params(**options)
    assert_near_the_full_batch(model, *ill_conditioned(name))


def test_ill_conditioned_float32_classes_on_every_library(library):
    X, y = ill_conditioned("cancelling")
    model = AdalineClassifier(batch_size=32, n_iter=12)
    assert_near_the_full_batch(model, X.astype("float32"), y > 0, library.put)
    assert model.backend_ == {"strict": "array_api_strict"}.get(library.name, library.name)


def test_sparse_rows_keep_the_penalty_and_a_warm_start():
    X, y = ill_conditioned("years")
    whole = AdalineRegressor(alpha=3e-4).fit(X, y)
    model = AdalineRegressor(alpha=3e-4, batch_size=50, n_iter=60, warm_start=True)
    assert whole.score(X, y) < 0.9
    assert_allclose(model.fit(scipy.sparse.csr_array(X), y).coef_, whole.coef_, rtol=0.01)
    assert model.fit(X, y).cost_[0] < 1.2 * whole.cost_[-1]


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_batches_end_at_the_optimum_unless_tol_is_none(penalty):
    X, y = ill_conditioned("years")
    model = AdalineRegressor(batch_size=32, n_iter=10, penalty=penalty, alpha=1e-5)
    assert gap(model.fit(X, y), X, y) < 1e-4
    assert (model.n_iter_, model.gap_ <= 1e-6) == (10, True)
    assert gap(model.set_params(tol=None).fit(X, y), X, y) > 0.5
    assert model.gap_ is None


def thin(n_classes, n=40):
    X, y = clouds(150, n, n_classes)
    return np.where(np.abs(X) > 1.7, X, 0), y


PENALTIES = st.sampled_from(["l2", "l1", "elasticnet"])


@given(
    penalty=PENALTIES,
    alpha=st.sampled_from([1e-3, 0.1, 10.0]),
    batch_size=st.sampled_from([1, 1, 7]),
    schedule=st.sampled_from(["constant", "invscaling", lambda t: t % 3]),
    shuffle=st.booleans(),
    weighted=st.booleans(),
)
@pytest.mark.parametrize("momentum", [0, 0.8])
def test_lazy_updates_follow_the_rule(momentum, weighted, penalty, **options):
    (X, y), weight = thin(3), np.arange(150) % 4 / 2 if weighted else None
    model = AdalineClassifier(
        eta=0.003, n_iter=3, penalty="elasticnet", momentum=momentum, algorithm="fused", **options
    )
    model.set_params(l1_ratio={"l2": 1e-9, "l1": 1 - 1e-9, "elasticnet": 0.5}[penalty])
    assert model.fit(scipy.sparse.csr_array(X), y, weight).algorithm_ == "fused"
    assert_follows_the_rule(model, X, y, weight)


@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"penalty": "l2", "alpha": 90.0}),  # The product of the scales underflows.
        (2, {"penalty": "l2", "alpha": 150.0}),  # Each update changes the weights' signs.
        (3, {"penalty": "l2", "alpha": 0.1, "momentum": 0.9, "schedule": "invscaling"}),
        (3, {"penalty": "l2", "alpha": 0.1, "momentum": 0.9, "batch_size": 4}),
        (2, {"momentum": 0.9, "nesterov": True, "fit_intercept": False}),
    ],
    ids=str,
)
def test_lazy_updates_at_their_edges(n_classes, options):
    X, y = thin(n_classes)
    model = AdalineClassifier(eta=0.01, n_iter=4, batch_size=1, algorithm="fused")
    assert_follows_the_rule(model.set_params(**options).fit(scipy.sparse.csr_array(X), y), X, y)


def test_lazy_automatic_steps_equal_the_dense_ones(monkeypatch):
    logs = []

    def noted(*arguments):
        logs.append(lazy.backlog_for(*arguments))
        return logs[-1]

    monkeypatch.setattr(sparse, "backlog_for", noted)
    (X, y), weight = thin(3), np.arange(150) % 4 / 2
    X = X * np.geomspace(0.1, 10, 40) + (np.arange(40) == 0) * 5
    model = AdalineClassifier(batch_size=2, n_iter=5, tol=None, penalty="elasticnet", alpha=0.02)
    dense = clone(model).set_params(algorithm="plain").fit(X, y, weight)
    model.set_params(algorithm="fused").fit(scipy.sparse.csr_array(X), y, weight)
    assert_allclose(weights_of(model), weights_of(dense), atol=1e-12)
    assert not logs[-1].replays


@pytest.mark.parametrize(
    ("case", "algorithm"), [("L1", "fused"), ("offset", "fused"), ("offset", "plain")]
)
def test_many_small_float32_updates_keep_their_costs(backend, algorithm, case):
    X = np.random.default_rng(0).normal(size=(4099, 123)).astype("float32")
    y = (X[:, 0] > 0).astype(int)
    options = {"eta": 1e-4, "penalty": "l1", "alpha": 1e-4}
    if case == "offset":
        X, options = X + 30, {"eta": 1e-10}
    model = AdalineClassifier(
        activation="linear", n_iter=3, batch_size=1, algorithm=algorithm, backend=backend.name
    )
    assert model.set_params(**options).fit(X, y).coef_.dtype == np.float32
    assert_follows_the_rule(model, X, y)


@pytest.mark.parametrize("n_rows", [1 << 16, 100_003])
def test_the_compiled_shuffle_is_numpys(always_compiled, n_rows):
    data = host.place(Arrays(np.empty((n_rows, 1))), Coding(1), np.dtype(float))
    permutation = permutation_for(data, Job(LEAST_SQUARES, 10, shuffled=True))
    assert permutation is not np.random.RandomState.permutation
    ours, theirs = np.random.RandomState(3), np.random.RandomState(3)
    for _ in range(2):
        np.testing.assert_array_equal(permutation(ours, n_rows), theirs.permutation(n_rows))


def test_a_confident_model_reaches_its_optimum():
    random = np.random.default_rng(0)
    logs = random.normal(size=(20_000, 8))
    y = np.argmax(logs @ random.normal(0, 2, (8, 10)) + random.gumbel(size=(20_000, 10)), axis=1)
    X = np.c_[logs, np.exp(2.5 * logs[:, 0])]
    batched, whole = (
        AdalineClassifier(batch_size=size, n_iter=n).fit(X, y) for size, n in ((256, 3), (None, 99))
    )
    assert_allclose(batched.predict_proba(X), whole.predict_proba(X), atol=0.02)

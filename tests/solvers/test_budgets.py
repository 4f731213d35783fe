"""`max_updates` and `eval_every`, in a fit."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import adaline_xp
from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.dispatch import choose
from tests.reference import clouds, lines, plain_fit, weights_of

X, y = clouds(53, 5, 3)
TEST = clouds(20, 5, 3, seed=1)
RULES = [
    {"batch_size": 1, "alpha": 0.1},
    {"batch_size": 10, "shuffle": False, "momentum": 0.5},
    {"batch_size": 10, "penalty": "elasticnet", "alpha": 0.05, "schedule": "invscaling"},
    {},
]


def after(model, n_updates, X=X, y=y):
    """The plain rule's weights."""
    return plain_fit(clone(model).set_params(n_iter=n_updates), X, y, n_updates=n_updates)[0]


@pytest.mark.parametrize("options", RULES, ids=str)
@pytest.mark.parametrize("algorithm", ["plain", "fused"])
def test_a_budget_and_checkpoints_in_mid_epoch(backend, algorithm, options):
    model = AdalineClassifier(eta=0.02, algorithm=algorithm, max_updates=61, **options)
    model.fit(backend.put(X), y, eval_set=TEST, eval_every=[3, 6, 53, 61, 70])
    assert_allclose(weights_of(model), after(model, 61), atol=1e-12)
    assert_array_equal(model.eval_updates_, [3, 6, 53, 61])
    per_epoch = -(-53 // (model.batch_size or 53))
    assert_allclose(model.eval_epochs_, model.eval_updates_ / per_epoch)
    assert model.n_iter_ == -(-61 // per_epoch)
    for count, cost in zip(model.eval_updates_, model.eval_cost_, strict=True):
        W = after(model, count)
        A = 1 / (1 + np.exp(-TEST[0] @ W[:, 1:].T - W[:, 0]))
        assert cost == pytest.approx(np.sum((A - np.eye(3)[TEST[1]]) ** 2) / 2, rel=1e-10)


@pytest.mark.parametrize("options", RULES, ids=str)
def test_lazy_sparse_updates_catch_up_at_each_checkpoint(options):
    rows = X * (np.abs(X) > 1)
    model = AdalineClassifier(eta=0.02, algorithm="fused", max_updates=61, **options)
    model.fit(scipy.sparse.csr_array(rows), y, eval_set=TEST, eval_every=7)
    assert_allclose(weights_of(model), after(model, 61, rows), atol=1e-12)


def test_the_block_form_stops_in_mid_epoch(monkeypatch):
    monkeypatch.setattr(choose, "_on_cpu", lambda *_: ("block form", ""))
    rows, Y = lines(100, 3, 1)
    model = AdalineRegressor(eta=0.01, batch_size=1, max_updates=170).fit(rows, Y)
    assert model.algorithm_ == "block"
    assert_allclose(weights_of(model), after(model, 170, rows, Y), atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"eta": 0.02}, {"eta": 0.02, "tol": 1e-9, "n_iter": 9}])
@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_evaluating_does_not_change_the_path(batch_size, options):
    model = AdalineClassifier(**{"n_iter": 12} | options, batch_size=batch_size)
    costs = model.fit(X, y, eval_set=TEST).cost_
    W, by_epoch, per_epoch = weights_of(model), model.eval_cost_, 7 if batch_size else 1
    model.fit(X, y, eval_set=TEST, eval_every=1)
    assert_allclose(weights_of(model), W, rtol=1e-13)
    assert_allclose(model.cost_, costs, rtol=1e-13)
    assert_allclose(model.eval_cost_[per_epoch - 1 :: per_epoch][:-1], by_epoch[:-1], rtol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch_size", [None, 8])
def test_an_automatic_fit_keeps_to_its_budget(batch_size):
    model = AdalineClassifier(max_updates=2, batch_size=batch_size, alpha=1e-4).fit(
        X * 9 + y[:, None] * 9, y
    )
    assert model.n_iter_ == (1 if batch_size else 2)
    assert model.gap_ is None if batch_size else model.gap_ > 1e-3


def test_the_cost_of_a_cut_epoch_stands_for_all_rows():
    weight = np.arange(53.0)
    model = AdalineClassifier(eta=1e-12, batch_size=4, max_updates=16).fit(X, y, weight)
    assert model.cost_[1] == pytest.approx(model.cost_[0], rel=0.02)


def test_partial_fit_makes_its_whole_epoch():
    model = AdalineClassifier(eta=0.02, batch_size=4, max_updates=2)
    found = weights_of(model.partial_fit(X, y, classes=range(3)))
    assert_allclose(found, after(model, 14), atol=1e-12)


def test_checkpoints_are_saved(tmp_path):
    model = AdalineClassifier(eta=0.02, batch_size=4, max_updates=30)
    model.fit(X, y, eval_set=TEST, eval_every=4).save(tmp_path / "model.npz")
    assert_array_equal(adaline_xp.load(tmp_path / "model.npz").eval_updates_, range(4, 30, 4))
    assert not hasattr(model.fit(X, y), "eval_updates_")


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"eval_every": 2}, "needs held-out rows"),
        ({}, {"eval_every": 0, "eval_set": TEST}, "eval_every must be"),
        ({}, {"eval_every": [], "eval_set": TEST}, "eval_every must be"),
        ({}, {"eval_every": [1.5], "eval_set": TEST}, "eval_every must be"),
        ({"n_iter_no_change": 2}, {"eval_every": 2, "eval_set": TEST}, "counts epochs"),
        ({"max_updates": 0}, {}, "max_updates must be"),
    ],
)
def test_bad_counts_are_named(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        AdalineClassifier(**options).fit(X, y, **arguments)

"""`eval_set`, `n_iter_no_change` and `callback`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_class_weight

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.estimators import base
from adaline_xp.solvers import held_out
from tests.reference import clouds, huber, lines

X, y = clouds(240, 5, 3)
TRAIN, TEST = (X[:160], y[:160]), (X[160:], y[160:])
NOISE = np.random.default_rng(0).normal(size=(240, 60))
#: Thirty rows of mostly noise, on which a fit soon learns too much.
FEW, OTHERS = ((np.hstack([X, NOISE])[at], y[at]) for at in (slice(30), slice(30, None)))


def assert_records_each_epoch(model, train, test, put=np.asarray):
    seen, (X_test, y_test) = [], test
    plain = clone(model).fit(put(train[0]), train[1])
    model.fit(put(train[0]), train[1], eval_set=(put(X_test), y_test), callback=seen.append)
    assert_array_equal(model.cost_, plain.cost_)
    assert_array_equal(model.coef_, plain.coef_)
    assert [info.epoch for info in seen] == list(range(1, model.n_iter_ + 1))
    assert [(i.cost, i.eval_cost, i.eval_score) for i in seen] == list(
        zip(model.cost_, model.eval_cost_, model.eval_score_, strict=True)
    )
    assert_array_equal(seen[-1].coef, model.coef_)
    probe = clone(model).set_params(eta=1e-9, n_iter=1, batch_size=None, backend="numpy")
    probe.activation = model.activation_
    for info in (seen[0], seen[-1]):
        probe.fit(*test, coef_init=info.coef, intercept_init=info.intercept)
        plain.coef_, plain.intercept_ = info.coef, info.intercept
        assert info.eval_cost == pytest.approx(probe.cost_[0], rel=1e-9)
        assert info.eval_score == pytest.approx(plain.score(*test), rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"eta": 0.01, "n_iter": 4, "batch_size": 50}], ids=str)
def test_each_epoch_is_recorded_and_the_path_is_unchanged(library, options):
    assert_records_each_epoch(AdalineClassifier(**options), TRAIN, TEST, library.put)


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (AdalineClassifier(eta=0.01, n_iter=3, activation="relu"), y == 1),
        (AdalineClassifier(eta=0.01, n_iter=3, activation="tanh"), X[:, :2] > 0),
        (AdalineClassifier(penalty="l1", alpha=0.01), np.array(["a", "b", "c"])[y]),
        (AdalineRegressor(eta=1e-3, n_iter=3, loss=huber), X[:, 0] + y),
        (AdalineRegressor(), np.column_stack([y + 1e3, X[:, 1] ** 2])),
    ],
)
def test_every_kind_of_target(model, targets):
    assert_records_each_epoch(model, (X[:160], targets[:160]), (X[160:], targets[160:]))


def test_the_compiled_pass_counts_as_score_does(monkeypatch):
    model = AdalineClassifier(algorithm="fused", fit_intercept=False)
    with monkeypatch.context() as patch:
        patch.setattr(held_out, "_tally", None)
        assert_records_each_epoch(model, TRAIN, TEST)
    tied = TEST[0] * (np.arange(80) > 9)[:, None]  # Every score of these rows is 0.
    assert model.fit(*TRAIN, eval_set=(tied, TEST[1])).eval_score_[-1] == model.score(tied, TEST[1])


def test_class_weights_count_in_the_cost_and_sample_weights_in_both():
    weight, (X_test, y_test) = np.linspace(0, 2, 80), TEST
    labels = np.where(np.arange(160) < 60, 0, TRAIN[1])
    model = AdalineClassifier(class_weight="balanced").fit(
        scipy.sparse.csr_array(TRAIN[0]), labels, eval_set=(X_test, y_test, weight)
    )
    both = weight * compute_class_weight("balanced", classes=np.arange(3), y=labels)[y_test]
    cost = log_loss(y_test, model.predict_proba(X_test), normalize=False, sample_weight=both)
    assert model.eval_cost_[-1] == pytest.approx(cost)
    assert model.eval_score_[-1] == pytest.approx(model.score(X_test, y_test, weight))


def test_held_out_rows_of_a_factored_fit_are_read_once(monkeypatch):
    data, targets = lines(40_000, 9, 1)
    heights, tally = [], held_out._tally
    monkeypatch.setattr(
        held_out, "_tally", lambda xp, b, *a, **k: heights.append(len(b.X)) or tally(xp, b, *a, **k)
    )
    test = data[20_000:], targets[20_000:]
    model = AdalineRegressor(eta=1e-6, n_iter=60).fit(
        data[:20_000], targets[:20_000], eval_set=test
    )
    assert heights == [11] * 60
    assert model.eval_score_[-1] == pytest.approx(model.score(*test))


def test_held_out_rows_are_placed_once_beside_the_others(backend, monkeypatch):
    placed, make = [], base.make_problem
    monkeypatch.setattr(base, "make_problem", lambda *a: placed.append(make(*a)) or placed[-1])
    AdalineClassifier(eta=0.01, n_iter=4).fit(backend.put(TRAIN[0]), TRAIN[1], eval_set=TEST)
    assert [problem.data.backend for problem in placed] == [backend.name] * 2


@pytest.mark.parametrize("options", [{"alpha": 1e-7}, {"eta": 0.05, "batch_size": 8}], ids=str)
def test_early_stopping_keeps_the_best_weights(backend, options):
    model, seen = AdalineClassifier(n_iter_no_change=3, backend=backend.name, **options), []
    model.fit(*FEW, eval_set=OTHERS, callback=seen.append)
    best = model.eval_cost_.argmin()
    assert model.n_iter_ == len(model.eval_cost_) == best + 4
    assert_array_equal(model.coef_, seen[best].coef)
    row = sweep(model, *FEW, {}, eval_set=OTHERS).rows[0]
    assert (row["epochs"], row["eval_score"]) == (model.n_iter_, model.eval_score_[best])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("eta", ["auto", 0.01])
def test_a_callback_stops_the_fit(eta):
    def stop(info):
        info.coef[:] = np.nan  # Its own copy.
        return info.epoch == 2

    model = AdalineClassifier(eta=eta).fit(*TRAIN, callback=stop)
    assert model.n_iter_ == 2
    assert np.isfinite(model.coef_).all()
    assert not hasattr(model, "eval_cost_")


def test_a_callback_runs_under_the_users_settings(jax):
    seen = []
    AdalineClassifier(eta=0.01, n_iter=1, backend="jax").fit(
        *TRAIN, callback=lambda info: seen.append((jax.numpy.ones(1).dtype, np.geterr()))
    )
    assert seen == [(jax.numpy.ones(1).dtype, np.geterr())]


def test_curves_of_an_earlier_fit_do_not_stay():
    model = AdalineClassifier(eta=0.01, n_iter=2).fit(*TRAIN, eval_set=TEST)
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y, callback=lambda info: 1 / 0)
    assert len(model.eval_score_) == 2
    assert not hasattr(model.fit(*TRAIN), "eval_score_")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"eval_set": [TEST]}, "one pair"),
        ({"eval_set": [TEST, TEST]}, "one pair"),
        ({"eval_set": (X[:, :2], y)}, "eval_set: X has 2 features"),
        ({"eval_set": (X, y[1:])}, "eval_set: X and y have inconsistent"),
        ({"eval_set": (X, y + 1)}, r"eval_set: y has the labels \[3\]"),
        ({"eval_set": (np.where(X > 2, np.nan, X), y)}, "eval_set: X contains NaN"),
        ({"eval_set": TEST, "callback": 3}, "callback must be"),
    ],
)
def test_bad_arguments(arguments, message):
    model = AdalineClassifier(n_iter_no_change=2)
    with pytest.raises(ValueError, match=message):
        model.fit(*TRAIN, **arguments)
    assert not hasattr(model, "classes_")


def test_early_stopping_with_no_eval_set_warns():
    with pytest.warns(UserWarning, match="without an eval_set"):
        assert AdalineClassifier(eta=0.01, n_iter=5, n_iter_no_change=1).fit(X, y).n_iter_ == 5


def test_the_columns_of_an_eval_set_are_checked():
    frame = pd.DataFrame(X, columns=list("abcde"))
    with pytest.raises(ValueError, match="same order"):
        AdalineRegressor().fit(frame, y, eval_set=(frame[list("edcba")], y))
    with pytest.raises(ValueError, match="2 outputs"):
        AdalineRegressor().fit(X, y, eval_set=(X, X[:, :2]))


def test_x_val_is_an_eval_set():
    data, labels = clouds(90, 4, 3)
    model, weight = AdalineClassifier(n_iter=3, eta=0.01, class_weight="balanced"), np.arange(30)
    rows, held_out = (data[:60], labels[:60]), (data[60:], labels[60:], weight)
    expected = model.fit(*rows, eval_set=held_out).eval_cost_
    named = dict(zip(("X_val", "y_val", "sample_weight_val"), held_out, strict=True))
    assert_allclose(model.fit(*rows, **named).eval_cost_, expected)
    for change, message in (
        ({"eval_set": held_out}, "Give one of them"),
        ({"y_val": None}, "need both X_val and y_val"),
        ({"X_val": data[60:] * np.nan}, "In X_val.*contains NaN"),
    ):
        with pytest.raises(ValueError, match=message):
            model.fit(*rows, **named | change)


def test_a_pipeline_scales_the_held_out_rows():
    data, held_out, labels, truth = train_test_split(*load_wine(return_X_y=True), random_state=0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = AdalineClassifier(n_iter_no_change=3).set_fit_request(X_val=True, y_val=True)
        steps = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        steps.fit(data, labels, X_val=held_out, y_val=truth)
    loss = log_loss(truth, steps.predict_proba(held_out))
    assert loss == pytest.approx(model.eval_cost_.min() / len(truth))
    assert loss < 0.06

"""Repeats, summaries and scaling laws."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.studies import power_law
from tests.reference import clouds

X, y = clouds(200, 12, 3)
MODEL, HELD_OUT = AdalineClassifier(alpha=0.01), clouds(200, 12, 3)


@pytest.mark.parametrize(
    ("grid", "repeats", "key"),
    [({}, 3, "repeat"), ({"random_state": [1, 0, 2]}, None, "random_state")],
)
def test_each_repeat_draws_its_own_rows_and_columns(grid, repeats, key):
    grid = {"n_samples": [20, 40], "n_features": [2, 5]} | grid
    result = sweep(MODEL, X, y, grid, repeats=repeats, eval_set=HELD_OUT)
    for draw, small, large in ((result.subset, 20, 40), (result.features, 2, 5)):
        assert len({tuple(draw(large, **{key: k})) for k in range(3)}) == 3
        assert set(draw(small, **{key: 2})) < set(draw(large, **{key: 2}))
    at, columns = result.subset(20, **{key: 2}), result.features(2, **{key: 2})
    alone = AdalineClassifier(alpha=0.01).fit(X[at][:, columns], y[at])
    assert result.rows[2]["eval_score"] == alone.score(HELD_OUT[0][:, columns], HELD_OUT[1])
    assert result.best_estimator_.score(*HELD_OUT) == result.rows[result.best_index_]["eval_score"]


def test_subsets_are_the_same_on_every_library(library):
    grid = {"n_samples": [20], "n_features": [3]}
    ours, expected = (sweep(MODEL, data, y, grid, repeats=2) for data in (library.put(X), X))
    assert_allclose(ours.to_frame().train_loss, expected.to_frame().train_loss)


def test_repeats_draw_the_start_and_the_folds():
    result = sweep(AdalineClassifier(eta=0.01, n_iter=2), X, y, {}, repeats=3)
    assert len({costs[0] for costs in result.costs}) == 3
    once, thrice = (sweep(MODEL, X, y, {}, cv=2, repeats=k).to_frame() for k in (1, 3))
    assert thrice.eval_loss.nunique() == 6
    assert_array_equal(thrice.eval_loss[:2], once.eval_loss)


def test_the_summary():
    grid = {"alpha": [0.01, 1], "n_samples": [20, 100], "random_state": [4, 5]}
    result = sweep(MODEL, X, y, grid, cv=KFold(2), repeats=2)
    table, summary = result.to_frame(), pickle.loads(pickle.dumps(result)).summary()
    own = table[table.same_as.isna()].groupby(["alpha", "n_samples"]).eval_loss
    assert_allclose(summary[["eval_loss_mean", "eval_loss_se"]], own.agg(["mean", "sem"]))
    # With all of a fold's rows, every seed and repeat is the same fit.
    assert list(summary.runs) == [8, 2, 8, 2]
    assert list(summary.random_state) == [(4, 5)] * 4


def test_a_mean_does_not_hide_a_run_that_diverged():
    data = np.where(np.arange(200)[:, None] == 0, 300, X)
    model = AdalineClassifier(activation="linear", n_iter=30)
    result = sweep(model, data, y, {"eta": [1e-3, 1e-7]}, cv=KFold(2))
    assert list(result.summary().diverged) == [1, 0]
    assert list(result.summary().eval_score_mean.isna()) == [True, False]
    assert result.best_params_ == {"eta": 1e-7}


def test_the_excess_risk_of_least_squares_falls_as_one_over_n():
    """It is σ²·p/(N − p − 1), above the noise's own cost."""
    random = np.random.default_rng(0)
    data = random.normal(size=(44_000, 8))
    targets = data.sum(axis=1)
    result = sweep(
        AdalineRegressor(),
        data[4000:],
        targets[4000:] + random.normal(size=40_000),
        {"n_samples": [150, 300, 600, 1200, 2400]},
        repeats=30,
        eval_set=(data[:4000], targets[:4000]),
    )
    free, known = result.power_law(), result.power_law("n_samples", "eval_loss", floor=0)
    for law, width in ((free, 0.7), (known, 0.3)):
        low, high = law.b_interval
        assert low < 1 < high < low + width
        assert law.a_interval[0] < 9 / 2 < law.a_interval[1]
        assert law.misfit < 2
        assert law.holds


@pytest.mark.parametrize("repeats", [None, 8])
def test_double_descent_is_no_law(repeats):
    random = np.random.default_rng(0)
    data = random.normal(size=(1500, 30))
    targets = data.mean(axis=1) * 5 + random.normal(size=1500)
    grid, held_out = {"n_samples": [8, 16, 26, 33, 45, 90, 200, 400]}, (data[:500], targets[:500])
    rows = data[500:], targets[500:]
    result = sweep(AdalineRegressor(), *rows, grid, repeats=repeats, eval_set=held_out)
    law = result.power_law()
    assert law.holds is False
    assert np.isnan(law.b_interval).all()
    assert str(law).startswith("no power law holds")
    assert ("misfit" in str(law)) == bool(repeats)
    assert result.power_law(where={"n_samples": [45, 90, 200, 400]}).holds
    assert result.power_law(where={"n_samples": [45, 90, 200]}).holds is None


def test_intervals_hold_the_truth_as_often_as_they_say():
    random, x, held = np.random.default_rng(0), 10 * 3.0 ** np.arange(6), []
    for _ in range(200):
        noise = 0.1 * random.normal(size=(5, 6)) + 0.1 * random.normal(size=(5, 1))
        law = power_law.fit(
            {"x": x}, 0.9 - 2 * x**-0.5 * (1 + noise), np.ones(6, bool), None, 0.9
        ).alone()
        intervals = zip(law[3:6], (-2, 0.5, 0.9), strict=True)
        assert law.holds
        held.append([low < truth < high for (low, high), truth in intervals])
    assert_allclose(np.mean(held, axis=0), 0.9, atol=0.06)


def test_a_law_needs_one_curve_and_repeats_for_its_intervals():
    grid = {"n_samples": [10, 30, 90, 200], "alpha": [0.01, 1]}
    result = sweep(MODEL, X, y, grid, eval_set=HELD_OUT)
    with pytest.raises(ValueError, match=r"2 curves, such as alpha=0\.01"):
        result.power_law()
    with pytest.raises(ValueError, match="needs 3 values"):
        result.power_law(where={"alpha": 1, "n_samples": [10, 30]})
    with pytest.raises(ValueError, match=r"No run has alpha=2. Its values are \[0.01, 1\]"):
        result.power_law(where={"alpha": 2})
    law = result.power_law(where={"alpha": 0.01}, floor=0)
    assert law.b > 0
    assert np.isnan(law.b_interval).all()

"""Studies in steps and compute, and the laws that they give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.studies import critical_batch, power_law
from tests.reference import clouds

X, y = clouds(90, 5, 3)
TEST = clouds(40, 5, 3, seed=1)
MODEL = AdalineClassifier(activation="softmax", eta=0.01, max_updates=25)
GRID = {"batch_size": [4, 20], "eta": [0.01, 0.05]}


@pytest.mark.parametrize("scoring", [None, ["accuracy", "f1_macro"]])
def test_curves_are_those_of_single_fits(backend, scoring):
    result = sweep(MODEL, backend.put(X), y, GRID, eval_set=TEST, eval_every=6, scoring=scoring)
    assert {row["shared_by"] for row in result.rows} == {2}
    for row, (_, curve) in zip(result.rows, result.curves().groupby("run"), strict=True):
        size = row["batch_size"]
        model = AdalineClassifier(**MODEL.get_params() | {"batch_size": size, "eta": row["eta"]})
        model.fit(X, y, eval_set=TEST, eval_every=6)
        assert_allclose(curve.eval_loss, model.eval_cost_ / 40, rtol=1e-10)
        assert_allclose(curve.eval_score, model.eval_score_)
        assert list(curve.updates) == [6, 12, 18, 24]
        assert list(curve.examples) == ([24, 48, 72, 94] if size == 4 else [110, 220, 330, 440])
        assert_allclose(curve.flops, curve.examples * 4 * 3 * 6)
        assert (row["updates"], row["n_parameters"], row["n_nonzero"]) == (25, 18, 15)


@pytest.mark.parametrize("batch_size", [None, 10])
def test_a_folds_curve_ends_at_its_row(batch_size):
    model = AdalineClassifier(eta=0.01, max_updates=12, batch_size=batch_size)
    result = sweep(model, X, y, {"eta": [0.01, 0.02]}, cv=3, eval_every=[12])
    assert_allclose(result.curves().eval_loss, result.to_frame().eval_loss)


def test_the_automatic_solver_counts_updates_alone():
    result = sweep(AdalineClassifier(), X, y, {"alpha": [1, 0.1]}, eval_set=TEST, eval_every=1)
    assert list(result.curves().groupby("run").size()) == [row["epochs"] for row in result.rows]
    assert result.curves().flops.isna().all()
    with pytest.raises(ValueError, match="No evaluation has both flops"):
        result.plot_frontier()


@pytest.mark.parametrize("scoring", [None, "r2"])
@pytest.mark.filterwarnings("ignore:Scoring failed")
def test_a_run_that_diverges_spoils_no_other(scoring):
    model = AdalineRegressor(eta=0.01, batch_size=1, max_updates=400)
    options = {"eval_set": TEST, "eval_every": 80, "scoring": scoring}
    both = sweep(model, X, y, {"eta": [0.01, 1e4]}, **options)
    alone = sweep(model, X, y, {"eta": [0.01]}, **options)
    assert_allclose(both.curves().query("run == 0").eval_loss, alone.curves().eval_loss)
    assert list(both.time_to(10).reached) == [1, 0]
    assert set(both.frontier().eta) == {0.01}


def test_time_to_and_the_frontier():
    result = sweep(MODEL, X, y, GRID, eval_set=(X, y), eval_every=3)
    curves = result.curves()
    first = curves.query("run == 0")
    target = np.sqrt(first.eval_loss.iloc[2] * first.eval_loss.iloc[3])
    assert result.time_to(target).updates[0] == pytest.approx(np.sqrt(9 * 12))
    assert result.time_to(0).updates.isna().all()
    assert result.time_to(0, "eval_score").updates.tolist() == [3] * 4
    frontier = result.frontier()
    for point in curves.itertuples():
        beaten = (curves.flops <= point.flops) & (curves.eval_loss < point.eval_loss)
        assert beaten.any() != (point.eval_loss in frontier.eval_loss.values)


def test_a_list_of_grids():
    grid = [{"batch_size": [size], "eta": [0.1 / size]} for size in (2, 5, 10)] + [{"alpha": [1]}]
    result = sweep(MODEL, X, y, grid, eval_set=TEST)
    labels = [(row["batch_size"], row["eta"], row["alpha"]) for row in result.rows]
    assert labels == [(2, 0.05, None), (5, 0.02, None), (10, 0.01, None), (None, 0.01, 1)]
    assert set(result.best_params_) == set(grid[result.best_index_])
    assert len(result.plot("batch_size", where={"alpha": None}).lines) == 1


@pytest.mark.parametrize("method", ["curves", "frontier", "plot_frontier"])
def test_with_no_evaluations(method):
    with pytest.raises(ValueError, match="eval_every"):
        getattr(sweep(MODEL, X, y, GRID, eval_set=TEST), method)()


def _least_squares_study(seed, n_features=40, **options):
    random = np.random.default_rng(seed)
    rows, w = random.normal(size=(40_000, n_features)), random.normal(size=n_features)
    w *= (2 / (w @ w)) ** 0.5  # The first loss is 1.
    grid = [
        {"batch_size": [size], "eta": np.array([0.7, 1, 1.4]) * size / (size + n_features + 1)}
        for size in (5, 10, 20, 40, 80, 160)
    ]
    model = AdalineRegressor(eta=1.0, reduction="mean", max_updates=160, fit_intercept=False)
    test = np.eye(n_features) * n_features**0.5
    return sweep(model, rows, rows @ w, grid, eval_set=(test, test @ w), **options)


def test_the_critical_batch_size_of_known_gradient_noise():
    """With n white features, the best step shrinks the loss by (n + 1)/(B + n + 1) in the mean."""
    result = _least_squares_study(0, repeats=4, eval_every=2)
    found = result.critical_batch_size(1e-6)
    updates = np.log(1e-6) / np.log(41 / (found.batch_sizes + 41))
    known = critical_batch.fit(found.batch_sizes, updates[:, None], 0.95).batch_size
    assert found.holds
    assert found.interval[0] < known < found.interval[1] < 2 * found.interval[0]
    assert_allclose(found.updates, updates, rtol=0.12)
    with pytest.raises(ValueError, match="had reached it by their first"):
        result.critical_batch_size(0.99)


def test_a_trade_that_never_turns_has_no_critical_size():
    sizes = 2.0 ** np.arange(6)
    for updates in (1e4 / sizes, 0 * sizes + 100):
        found = critical_batch.fit(sizes, updates[:, None], 0.95)
        assert (found.holds, str(found)) == (False, "no critical batch size shows")


def test_intervals_of_the_critical_batch_size_cover():
    sizes, covered = 2.0 ** np.arange(8), 0
    for seed in range(200):
        random = np.random.default_rng(seed)
        noise = random.normal(0, 0.15 / sizes[:, None] ** 0.2, (8, 3)) + random.normal(0, 0.05, 3)
        noise += random.uniform(0, 0.1, (8, 1))  # A grid misses the best step.
        low, high = critical_batch.fit(sizes, 50 * (1 + 20 / sizes[:, None]) * np.exp(noise), 0.95)[
            1
        ]
        covered += low < 20 < high
    assert covered >= 180


def test_intervals_of_a_law_in_two_variables_cover():
    N, n = (a.ravel() for a in np.meshgrid(np.geomspace(100, 1e4, 5), np.geomspace(4, 256, 5)))
    truth, covered = 8 * N**-0.6 + 2 * n**-0.9 + 0.3, np.zeros(2)
    for seed in range(200):
        random = np.random.default_rng(seed)
        noise = random.normal(0, 0.04, (6, 25)) + random.normal(0, 0.04, (6, 1))
        law = power_law.fit(
            {"N": N, "n": n}, truth + noise * (truth - 0.3), np.ones(25, bool), None, 0.95
        )
        covered += [
            low < b < high for b, (low, high) in zip((0.6, 0.9), law.b_interval, strict=True)
        ]
    assert covered.min() >= 180


def test_a_sweep_recovers_both_exponents():
    """The score of a run is a known law in its rows and features, with noise from its weights."""

    def scoring(model, X, y):
        noise = 0.03 * np.sin(1e6 * model.coef_[0])
        return (5 * model._carry["total_weight"] ** -0.5 + 2 / model.n_features_in_) * (
            1 + noise
        ) + 1

    random = np.random.default_rng(0)
    rows, targets = random.normal(size=(4000, 40)), random.normal(size=4000)
    grid = {"n_samples": [50, 150, 500, 1500], "n_features": [2, 5, 12, 30]}
    result = sweep(AdalineRegressor(), rows, targets, grid, scoring=scoring, repeats=6)
    law = result.power_law(["n_samples", "n_features"], "train_score", confidence=0.99)
    assert law.holds
    for b, (low, high) in zip((0.5, 1), law.b_interval, strict=True):
        assert low < b < high < low + 0.4
    assert law(100, 10) == pytest.approx(1.7, rel=0.02)
    assert "in n_samples and" in str(law)
    ax = result.plot("n_samples", "train_score", hue="n_features", power_law=law)
    assert_allclose(ax.lines[1].get_ydata(), law(ax.lines[1].get_xdata(), 2))


def test_a_law_in_two_variables_that_does_not_hold_says_so():
    N, n = (a.ravel() for a in np.meshgrid(np.geomspace(100, 1e4, 5), np.geomspace(4, 256, 5)))
    Y = (n / N) ** 0.3 * np.random.default_rng(0).normal(1, 0.002, (5, 25))
    law = power_law.fit({"N": N, "n": n}, Y, np.ones(25, bool), 0.0, 0.95)
    assert str(law).startswith("no power law holds")
    assert np.isnan(law.b_interval).all()

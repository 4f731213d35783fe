"""Cross-validation in a sweep: `GridSearchCV`'s scores, for less work."""

import collections
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.data import placement
from adaline_xp.data.dense import DenseDataset
from adaline_xp.solvers.objective import Objective
from adaline_xp.solvers.preconditioners.blocks import Blocks
from adaline_xp.studies import stacks
from tests.libraries import NAMES
from tests.optimum import awkward, task_of
from tests.reference import clouds, lines, weights_of

X, y = clouds(150, 6, 3)
WEIGHT = np.random.default_rng(0).uniform(0, 3, 150)
ALPHAS = {"alpha": [1e-3, 1e-2, 0.1]}
EXACT = AdalineClassifier(tol=1e-14)


def assert_matches(model, X, y, grid, cv, scoring=None, put=None, rtol=1e-5, **fit):
    ours = sweep(model, put(X) if put else X, y, grid, cv=cv, scoring=scoring, **fit)
    theirs = GridSearchCV(model, grid, cv=cv, scoring=scoring, return_train_score=True)
    table, found = theirs.fit(X, y, **fit).cv_results_, ours.to_frame()
    for part, column in (("test", "eval_score"), ("train", "train_score")):
        expected = [table[f"split{k}_{part}_score"] for k in range(theirs.n_splits_)]
        assert_allclose(found[column].astype(float), np.ravel(expected, "F"), rtol)
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_score_ == pytest.approx(theirs.best_score_, rel=rtol)
    assert_allclose(ours.best_estimator_.coef_, theirs.best_estimator_.coef_, rtol, 1e-9)
    return ours


@pytest.fixture
def fold_models(monkeypatch):
    """Every run that is fitted."""
    seen, fit = [], stacks.Stacks.fit
    monkeypatch.setattr(stacks.Stacks, "fit", lambda *a: seen.extend(own := fit(*a)) or own)
    return seen


def test_scores_match_on_every_library(library):
    result = assert_matches(EXACT, X, y, ALPHAS, 3, "neg_log_loss", library.put)
    assert_allclose(result.to_frame().eval_loss, -result.to_frame().eval_score)


@pytest.mark.parametrize(
    ("options", "grid", "cv", "scoring"),
    [
        ({"class_weight": "balanced"}, ALPHAS, KFold(3), "neg_log_loss"),
        ({"penalty": "l1"}, ALPHAS, ShuffleSplit(2, train_size=0.4, random_state=0), "roc_auc_ovr"),
        ({"n_iter": 9, "reduction": "mean", "tol": None}, {"eta": [0.1, 1]}, 3, "f1_macro"),
        ({"n_iter": 2, "batch_size": 7, "tol": None}, {"eta": [0.01, 0.1]}, 2, "neg_log_loss"),
        ({"activation": "linear"}, ALPHAS, 3, None),
        ({}, ALPHAS, [(np.arange(200) % 90, np.arange(90, 150))], "neg_log_loss"),
        ({}, ALPHAS, 2, lambda m, X, y, sample_weight: m.coef_[0] @ X[0] + sample_weight[0]),
    ],
)
def test_scores_match(options, grid, cv, scoring):
    model, uneven = clone(EXACT).set_params(**options), np.where(np.arange(150) % 3, y, 0)
    assert_matches(model, X, uneven, grid, cv, scoring, sample_weight=WEIGHT)


@pytest.mark.parametrize(
    ("library", "cv", "scoring"),
    [(name, 5, None) for name in NAMES]
    + [("numpy", 4, "neg_mean_absolute_error"), ("numpy", TimeSeriesSplit(2), None)],
    indirect=["library"],
    ids=str,
)
def test_least_squares_matches(library, cv, scoring):
    data, targets = lines(150, 3, 2, noise=1)
    data[:, 0], data[:130, 1] = data[:, 0] + 1e6, 7  # One fold has a column that is constant.
    grid, model = {"alpha": [0, 0.01, 1]}, AdalineRegressor()
    assert_matches(model, data, targets, grid, cv, scoring, library.put, 1e-6, sample_weight=WEIGHT)


def test_sparse_rows_and_groups():
    data, groups = scipy.sparse.csr_array(X * (X > 0.5)), np.arange(150) // 7
    by_hand = assert_matches(EXACT, data, y, ALPHAS, GroupKFold(3), "neg_log_loss", groups=groups)
    assert len(by_hand.rows) == 9
    result = sweep(EXACT, X, y, {"n_samples": [30]}, cv=3, groups=groups, scoring=overlap(groups))
    assert [row["eval_score"] for row in result.rows] == [0, 0, 0]


def overlap(groups):
    """How many of the groups in some rows have rows elsewhere."""

    def scorer(model, rows, labels):
        inside = np.isin(X[:, 0], rows[:, 0])
        return len(set(groups[inside]) & set(groups[~inside]))

    return scorer


@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_fold_that_lacks_a_class_is_fitted_without_it(n_classes):
    labels = np.where(np.arange(150) < 9, "rare", (y % (n_classes - 1)).astype(str))
    model = clone(EXACT).set_params(class_weight="balanced")
    result = assert_matches(model, X, labels, ALPHAS, KFold(3))
    assert [row["eval_loss"] is None for row in result.rows[:3]] == [True, False, False]
    with pytest.warns(UserWarning, match="Scoring failed"):
        result = sweep(model, X, labels, ALPHAS, cv=KFold(3), scoring="neg_log_loss")
    others = result.to_frame().query("fold > 0").groupby("alpha").eval_score.mean()
    assert (result.rows[0]["status"], result.best_score_) == ("warned", None)
    assert result.best_params_ == {"alpha": others.idxmax()}


@pytest.mark.parametrize("grid", [{}, ALPHAS], ids=["default penalty", "path"])
def test_held_out_rows_change_nothing(fold_models, grid):
    """Not in the class weights, the scaling of the default penalty, or its strength."""
    data, labels = X.copy(), y.copy()
    data[:50], labels[:50] = data[:50] * 100 + 5, np.roll(y[:50], 1)
    model = AdalineClassifier(class_weight="balanced")
    for pair in ((X, y), (data, labels)):
        sweep(model, *pair, grid, cv=KFold(3))
    first, second = (own.model for own in fold_models if own.run.fold == own.run.number == 0)
    assert_allclose(first.coef_, second.coef_, rtol=1e-7)
    if not grid:
        alone = model.fit(X[50:], y[50:])
        assert_allclose(first.coef_, alone.coef_, rtol=1e-6)


def test_no_fold_remembers_the_rows_of_another():
    """Noise that a model can learn by heart, and a loose `tol` under which a start would show."""
    random = np.random.default_rng(0)
    data, labels = random.normal(size=(400, 300)), random.integers(4, size=400)
    result = sweep(AdalineClassifier(tol=0.1), data, labels, {"alpha": [1e-4, 1e-3]}, cv=4)
    table = result.summary()
    assert table.train_score_mean.min() == 1
    assert table.eval_score_mean.max() < 0.32


@pytest.mark.parametrize("seed", [3, 6, 7, 53, 59, 140])
def test_every_run_of_a_path_reaches_its_optimum(fold_models, seed):
    """The last three have rare classes or outliers, for which another fold's curvature is wrong."""
    data, labels, weight, options = awkward(seed, *(6000, 120) if seed > 9 else (300, 8))
    grid = {"alpha": [1, 0.9, 0.3, 1e-2, 6e-3, 2e-3, 5e-4]}
    folds = KFold(3, shuffle=True, random_state=0)
    sweep(AdalineClassifier(**options), data, labels, grid, cv=folds, sample_weight=weight)
    for run, model, _, outcome in fold_models[12:14] + fold_models[19:21]:
        at = run.split.train
        rows = data[at], labels[at], None if weight is None else weight[at]
        task = task_of(model, rows[0], np.searchsorted(model.classes_, rows[1]), rows[2])
        best = clone(model).set_params(tol=1e-7).fit(*rows)
        assert outcome.warning is None
        assert task.value(weights_of(model)) < 1.001 * task.value(weights_of(best))


@pytest.mark.filterwarnings("ignore:.*short of tol")
def test_a_run_that_stops_short_is_its_own_fit():
    model = AdalineClassifier(n_iter=2)
    result = sweep(model, X, y, {"alpha": [1e4, 1e-6]})
    assert [row["status"] for row in result.rows] == ["ok", "warned"]
    assert_array_equal(result.costs[1], model.set_params(alpha=1e-6).fit(X, y).cost_)


def test_folds_and_paths_share_their_work(monkeypatch, fold_models):
    random, counts = np.random.default_rng(0), collections.Counter()
    data = np.maximum(random.normal(size=(12_000, 30)) @ random.normal(size=(30, 100)) / 4, 0)
    z = data @ random.normal(size=(100, 6)) / 2
    data, labels = (
        data.astype("float32"),
        (z - z.mean(axis=0) + random.gumbel(size=z.shape)).argmax(1),
    )

    def counted(name, function):
        return lambda *arguments: counts.update([name]) or function(*arguments)

    monkeypatch.setattr(Objective, "at", counted("passes", Objective.at))
    monkeypatch.setattr(Blocks, "__init__", counted("curvatures", Blocks.__init__))
    model, alphas = AdalineClassifier(algorithm="plain"), np.logspace(-5, -1, 10)
    for alpha in alphas:
        clone(model).set_params(alpha=alpha).fit(data, labels)
    one_fold = counts.copy()
    counts.clear()
    sweep(model, data, labels, {"alpha": alphas}, cv=5)
    assert counts["passes"] < 2.5 * one_fold["passes"]
    assert 0 < counts["curvatures"] < 2.5 * one_fold["curvatures"]
    run, last, *_ = fold_models[49]
    rows = data[run.split.train], labels[run.split.train]
    task, best = task_of(last, *rows), clone(last).set_params(tol=1e-6).fit(*rows)
    assert task.value(weights_of(last)) < 1.001 * task.value(weights_of(best))


def test_least_squares_reads_each_row_once(monkeypatch):
    (data, targets), read = lines(5000, 4, 1, "float32"), collections.Counter()

    def counted(self, at, targets=True, read_rows=DenseDataset.read):
        block = read_rows(self, at, targets)
        # Factors are float64, and a mean is taken of a few hundred rows.
        read.update({block.X.dtype.name: len(block.X) * (at.step in (None, 1))})
        return block

    monkeypatch.setattr(DenseDataset, "read", counted)
    sweep(AdalineRegressor(), data, targets, {"alpha": np.logspace(-4, 0, 10)}, cv=5)
    assert read["float32"] == 5000


def test_a_fold_is_no_copy():
    data, labels = clouds(40_000, 100, 2)
    tracemalloc.start()
    sweep(AdalineClassifier(n_iter=2, algorithm="plain"), data, labels, {"eta": [1e-6]}, cv=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.nbytes / 3


@pytest.mark.parametrize("backend", ["jax", "cupy"], indirect=True)
def test_x_is_moved_once(backend, monkeypatch):
    module, moves = placement.load(backend.name), []

    def moved(array, *where, move=module.moved):
        moves.extend([array.shape] if isinstance(array, np.ndarray) and array.ndim == 2 else [])
        return move(array, *where)

    monkeypatch.setattr(module, "moved", moved)
    grid = {"alpha": [0.1, 1], "n_samples": [40, 75], "n_features": [3]}
    sweep(AdalineClassifier(backend=backend.name), X, y, grid, cv=2, scoring="neg_log_loss")
    assert moves == [X.shape]


@pytest.mark.filterwarnings("ignore:Scoring failed")
def test_a_score_that_can_never_work_is_an_error(tmp_path, fold_models):
    with pytest.raises(ValueError, match="continuous"):
        sweep(AdalineRegressor(), X, y, {"alpha": range(1, 21)}, cv=9, scoring="accuracy")
    assert len(fold_models) == 40
    with pytest.raises(ValueError, match="continuous"):
        sweep(AdalineRegressor(), X, y, ALPHAS, cv=2, scoring="accuracy", out=tmp_path / "out")
    assert not (tmp_path / "out").read_text()
    with pytest.raises(ValueError, match="In eval_set: y's labels are of another type"):
        sweep(EXACT, X, y, ALPHAS, eval_set=(X, y.astype(str)))


def test_several_scores():
    result = sweep(EXACT, X, y, ALPHAS, cv=2, scoring=["neg_log_loss", "accuracy"])
    table, plain = result.to_frame(), sweep(EXACT, X, y, ALPHAS, cv=2).to_frame()
    assert_array_equal(table.eval_accuracy, plain.eval_score)
    assert_allclose(table[["eval_score", "eval_neg_log_loss"]].T, [-plain.eval_loss] * 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 3, "eval_set": (X, y)}, "one of them"),
        ({"groups": y}, "needs cv"),
        ({"cv": 3, "groups": y[1:]}, "one entry for each"),
        ({"cv": [(np.flatnonzero(y == 0), [0])]}, "Fold 0 of cv trains on only one class"),
        ({"cv": []}, "no folds"),
        ({"cv": [([0, 1], [150])]}, "among the 150 rows"),
        ({"cv": [([0, 1], [])]}, "none to score"),
        ({"cv": 3, "grid": {"n_samples": [101]}}, "100 rows that every fold"),
        ({"cv": 3, "grid": {"n_iter_no_change": [5]}}, "needs an eval_set"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"sample_weight": -WEIGHT}, "negative"),
        ({"repeats": 0}, "repeats must be"),
        ({"repeats": 3}, "only repeat the same fits"),
    ],
)
def test_bad_arguments_fail_before_any_training(monkeypatch, arguments, message):
    monkeypatch.setattr(stacks, "train", None)
    with pytest.raises(ValueError, match=message):
        sweep(EXACT, X, y, **{"grid": ALPHAS} | arguments)

"""`sweep` agrees with `GridSearchCV`: splitters, scorers, frames and metadata routing."""

import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import model_selection
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import get_scorer, get_scorer_names, log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from tests.reference import clouds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, y = clouds(48, 3, 3)
NAMES = np.array(["setosa", "ash", "oak"])[y]
WEIGHT, GROUPS = np.random.default_rng(0).uniform(0.5, 3, 48), np.arange(48) % 4
FRAME = pd.DataFrame(X, np.arange(48)[::-1] * 10, ["a", "b", "c"])
#: The textbook rule, whose folds are the same fits to rounding.
MODEL, GRID = AdalineClassifier(activation="softmax", n_iter=3), {"eta": [0.003, 0.02]}


def assert_agrees(model, X, y, cv=2, scoring=None, grid=GRID, names=("score",), **metadata):
    """Gives how many of the scores exist."""
    ours = sweep(model, X, y, grid, cv=cv, scoring=scoring, **metadata)
    refit = names[0] if len(names) > 1 else True
    search = GridSearchCV(model, grid, cv=cv, scoring=scoring, refit=refit).fit(X, y, **metadata)
    table, found = search.cv_results_, ours.to_frame()
    for name in names:
        expected = np.ravel([table[f"split{k}_test_{name}"] for k in range(search.n_splits_)], "F")
        assert_allclose(found[f"eval_{name}"].astype(float), expected, 1e-9, 1e-12, err_msg=name)
    assert ours.best_params_ == search.best_params_
    assert_allclose(ours.best_estimator_.coef_, search.best_estimator_.coef_)
    return {name for name in names if found[f"eval_{name}"].notna().all()}


def splitters():
    options = {"n_splits": 2, "n_repeats": 2, "random_state": 0, "shuffle": True, "n_groups": 3}
    options |= {"p": 7, "test_fold": np.arange(48) % 3 - 1}
    for name in model_selection.__all__:
        kind = vars(model_selection).get(name)
        if hasattr(kind, "get_n_splits") and not inspect.isabstract(kind) and "Base" not in name:
            taken = inspect.signature(kind).parameters
            yield kind(**{key: value for key, value in options.items() if key in taken})


@pytest.mark.parametrize("cv", list(splitters()), ids=lambda cv: type(cv).__name__)
def test_every_splitter(cv):
    if isinstance(cv, model_selection.LeaveOneOut | model_selection.LeavePOut):
        model, scoring = AdalineRegressor(n_iter=2), "neg_mean_squared_error"
        assert assert_agrees(model, X[:8], X[:8, 0], cv, scoring, {"eta": [0.01]})
    else:
        assert assert_agrees(MODEL, FRAME, NAMES, cv, "f1_macro", groups=GROUPS)


def test_every_named_scorer():
    """Each on every kind of target that scikit-learn has it for."""
    tasks = [(MODEL, y % 2), (MODEL, NAMES), (MODEL, X > 0)]
    tasks.append((AdalineRegressor(activation="sigmoid", n_iter=3), 1 / (1 + np.exp(X[:, 0]))))
    covered, cv = set(), [(np.arange(24), np.arange(24, 48))]
    for (model, targets), metadata in zip(tasks, [{"sample_weight": WEIGHT}, {}] * 2, strict=True):
        fitted, names = clone(model).set_params(eta=0.01).fit(X, targets), []
        for name in get_scorer_names():
            try:
                get_scorer(name)(fitted, X, targets)
            except (ValueError, AttributeError):
                continue
            names.append(name)
        covered |= assert_agrees(model, X, targets, cv, names, {"eta": [0.01]}, names, **metadata)
    assert covered == set(get_scorer_names())


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score", "roc_auc_ovr"])
def test_a_test_fold_that_lacks_a_class(scoring):
    data, labels = (part[:103] for part in load_iris(return_X_y=True))
    result = sweep(AdalineClassifier(), data, labels, {"alpha": [1, 0.01]}, cv=5, scoring=scoring)
    assert result.best_params_ == {"alpha": 0.01}
    if scoring == "neg_log_loss":
        assert_allclose(result.to_frame().eval_score, -result.to_frame().eval_loss)


def test_a_scorer_that_fails_on_the_first_runs_only():
    def scorer(model, X, y):
        return model.score(X, y) / (model.eta > 0.01)

    assert_agrees(MODEL, X, y, scoring=scorer)


def test_a_tie_goes_the_same_way():
    grid = {"n_iter": [1, 2], "eta": [0.01, 0.02]}
    options = {
        "cv": 2,
        "scoring": lambda model, *_: float((model.n_iter > 1) != (model.eta > 0.01)),
    }
    expected = GridSearchCV(MODEL, grid, **options).fit(X, y).best_params_
    assert sweep(MODEL, X, y, grid, **options).best_params_ == expected


class ByValue:
    """Reads X, the labels themselves, and any groups."""

    def get_n_splits(self, X, y, groups=None):
        return X.shape[1] - 1

    def split(self, X, y, groups=None):
        for column in (X["a"], X["b"]) if hasattr(X, "columns") else X.T[:2]:
            high = (np.asarray(column) > 0) ^ (np.asarray(y) == "oak") ^ (groups is not None)
            yield np.flatnonzero(high), np.flatnonzero(~high)


@pytest.mark.parametrize("kind", ["array", "pandas", "polars"])
@pytest.mark.parametrize("metadata", [{}, {"groups": GROUPS}], ids=["alone", "groups"])
def test_a_splitter_that_reads_the_data(kind, metadata):
    data = {"array": X, "pandas": FRAME}.get(kind)
    data = pytest.importorskip("polars").from_pandas(FRAME) if data is None else data
    assert assert_agrees(MODEL, data, NAMES, ByValue(), "neg_log_loss", **metadata)


def by_names(model, X, y, sample_weight):
    assert list(model.feature_names_in_) == list(X.columns)
    assert X.index.equals(y.index)
    assert X.index.equals(sample_weight.index)
    return float(model.predict_proba(X)[:, 0] @ (X["c"] * sample_weight) + X.index[3])


@pytest.mark.parametrize(
    ("scoring", "names"),
    [
        (by_names, ["score"]),
        (make_scorer(lambda y, said: float(y.index @ (y == said))), ["score"]),
        (lambda model, X, y, **unused: len(unused) + model.score(X, y), ["score"]),
        (lambda model, X, y: {"own": model.score(X, y), "first": X.index[0]}, ["own", "first"]),
        (sklearn.metrics.check_scoring(MODEL, {"f": "f1_macro", "a": "accuracy"}), ["f", "a"]),
    ],
    ids=["columns", "index", "keywords", "dict", "several in one"],
)
@pytest.mark.parametrize("batch_size", [None, 9])
def test_a_scorer_gets_the_frames(scoring, names, batch_size):
    labels, weight = pd.Series(NAMES, FRAME.index), pd.Series(WEIGHT, FRAME.index)
    model = clone(MODEL).set_params(batch_size=batch_size)
    assert assert_agrees(model, FRAME, labels, 2, scoring, names=names, sample_weight=weight)


def test_a_scorer_gets_the_rows_and_columns_that_were_drawn():
    grid, seen = {"n_samples": [9], "n_features": [2], "eta": [0.01]}, []
    held_out = FRAME[:5], y[:5]
    result = sweep(
        MODEL, FRAME, y, grid, eval_set=held_out, scoring=lambda m, X, y: seen.append(X) or 0
    )
    assert seen[0].equals(FRAME.iloc[result.subset(9), result.features(2)])
    assert seen[1].equals(FRAME.iloc[:5, result.features(2)])


def test_the_names_of_a_dict_are_columns_of_every_row():
    model = AdalineRegressor(n_iter=9)
    rows = sweep(model, X, y, {"eta": [1e9, 1e-3]}, scoring=lambda *_: {"a": 1, "b": 2}).rows
    assert [(row["train_score"], row["train_b"]) for row in rows] == [(None, None), (1, 2)]


def test_a_subclass_is_scored_by_its_own_method():
    class Own(AdalineRegressor):
        def score(self, X, y, sample_weight=None):
            return X[0, 2] + self.coef_[1]

    assert assert_agrees(Own(n_iter=3), X, y)


@pytest.mark.parametrize(
    ("scoring", "message"), [(log_loss, "make_scorer"), (lambda *_: "good", "must give a number")]
)
def test_what_is_no_scorer(scoring, message):
    with pytest.raises(ValueError, match=message):
        sweep(MODEL, X, y, GRID, scoring=scoring)


def worst_group(y, said, sites):
    return min((y == said)[sites == site].mean() for site in set(sites))


@pytest.mark.parametrize(("fit", "score"), [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("kind", ["own score", "least squares", "scorers"])
def test_metadata_routing(fit, score, kind):
    model, grid = (AdalineRegressor(), {"alpha": [0, 1]}) if "squares" in kind else (MODEL, GRID)
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(model).set_fit_request(sample_weight=fit)
        model.set_score_request(sample_weight=score)
        scoring, names, cv = None, ["score"], GroupKFold(2)
        if kind == "scorers":
            scoring = {
                "log": get_scorer("neg_log_loss").set_score_request(sample_weight=score),
                "worst": make_scorer(worst_group).set_score_request(sites="groups"),
                "plain": lambda model, X, y, sample_weight=None: float(sample_weight is None),
            }
            names, cv = list(scoring), KFold(2)
        metadata = {"sample_weight": WEIGHT, "groups": GROUPS}
        assert assert_agrees(model, X, y, cv, scoring, grid, names, **metadata) == set(names)

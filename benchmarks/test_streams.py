"""Streams and lazy sparse updates, beside scikit-learn's SGD."""

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier

from adaline_xp import AdalineClassifier
from adaline_xp.measuring.case import OURS
from benchmarks.data import learning_set, multiclass

FIT, THEIRS = "one fit on all rows", "SGDClassifier"


def _one_pass(model, X, y, size):
    model.partial_fit(X[:size], y[:size], classes=np.unique(y))
    for start in range(size, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size])
    return model


def _model(who, activation="auto"):
    return SGDClassifier("log_loss") if who == THEIRS else AdalineClassifier(activation=activation)


@pytest.mark.parametrize("who", [OURS, f"{OURS}, least squares", THEIRS])
@pytest.mark.parametrize(("size", "n_calls"), [(1, 4000), (256, 400)])
def test_calls(race, size, n_calls, who):
    """A whole stream, so that the calls which consolidate count too."""
    X, y = multiclass(size * n_calls, 100, 7)
    activation = "linear" if "least" in who else "auto"
    race(
        f"{n_calls:,} calls of partial_fit, {size} × 100",
        who,
        lambda: _one_pass(_model(who, activation), X, y, size),
        lambda model: f"{model.score(X, y):.1%} right",
    )


@pytest.mark.parametrize("who", [OURS, THEIRS, FIT])
@pytest.mark.parametrize(
    ("name", "size"), [("wine", 1), ("digits", 10), ("fashion", 1000), ("tf-idf", 1000)]
)
def test_one_pass(race, name, size, who):
    X, X_test, y, y_test = learning_set(name)
    race(
        f"one pass over raw {name}, chunks of {size}",
        who,
        lambda: _model(who).fit(X, y) if who == FIT else _one_pass(_model(who), X, y, size),
        lambda model: f"{model.score(X_test, y_test):.1%} right",
    )


@pytest.mark.parametrize("who", [OURS, THEIRS])
def test_sorted_by_class(race, who):
    X, X_test, y, y_test = learning_set("fashion")
    X, y = X[np.argsort(y, kind="stable")], np.sort(y)
    race(
        "one pass over raw fashion, sorted by class, chunks of 1000",
        who,
        lambda: _one_pass(_model(who), X, y, 1000),
        lambda model: f"{model.score(X_test, y_test):.1%} right",
    )


@pytest.mark.parametrize("who", [OURS, THEIRS])
@pytest.mark.parametrize("penalty", ["l2", "elasticnet"])
@pytest.mark.parametrize("labels", ["topics", "two classes"])
def test_lazy_penalty(race, labels, penalty, who):
    X, y = learning_set("tf-idf", whole=True)
    X, y = X.sorted_indices(), y if labels == "topics" else y % 2
    model = AdalineClassifier(loss="cross_entropy", eta=0.1, n_iter=5, batch_size=1)
    if who == THEIRS:
        model = SGDClassifier("log_loss", learning_rate="constant", eta0=0.1, max_iter=5, tol=None)
    race(
        f"5 per-sample epochs on TF-IDF, {labels}, {penalty}",
        who,
        lambda: model.set_params(penalty=penalty, alpha=1e-5).fit(X, y),
        lambda model: f"{model.score(X, y):.1%} right",
    )

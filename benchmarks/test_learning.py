"""The classifier with no arguments, on held-out rows. The peer gets standardised features."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from adaline_xp import AdalineClassifier
from adaline_xp.measuring.case import OURS
from benchmarks.data import TABLES, learning_set

NAMES = [*TABLES, "5,000 images", "fashion", "embeddings", "tf-idf"]


def _quality(name, model):
    """Averaged over ten splits of a small table."""
    results = []
    for seed in range(10 if name in TABLES else 1):
        X, X_test, y, y_test = learning_set(name, seed)
        P = (clone(model).fit(X, y) if seed else model).predict_proba(X_test)
        results.append([np.mean(P.argmax(1) == y_test), log_loss(y_test, P, labels=model.classes_)])
    return "{:.1%} right, log loss {:.3f}".format(*np.mean(results, 0))


@pytest.mark.parametrize("who", [OURS, "a fixed alpha", "LogisticRegression"])
@pytest.mark.parametrize("name", NAMES)
def test_defaults(race, name, who):
    X, y = learning_set(name)[::2]
    model = AdalineClassifier()
    if who == "a fixed alpha":  # Of about the strength that the default finds.
        default = model.fit(X, y)
        spread = np.sqrt(StandardScaler(with_mean=False).fit(X).var_)
        size = np.mean(spread**2) / (1 if name != "tf-idf" else np.mean(X.getnnz(0)) / len(y))
        model = AdalineClassifier(alpha=float(default.alpha_ * size))
    elif who != OURS:
        model = make_pipeline(StandardScaler(with_mean=name != "tf-idf"), LogisticRegression())
    with threadpool_limits(1 if who == "LogisticRegression" and name in TABLES else None):
        race(
            f"defaults on {name}", who, lambda: model.fit(X, y), lambda model: _quality(name, model)
        )

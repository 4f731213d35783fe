"""Time and test accuracy with default settings. The peers get standardised features; we do not."""

import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from adaline_xp import AdalineClassifier
from adaline_xp.measuring.throughput import OURS
from benchmarks.data import real

NAMES = ["digits", "wine", "breast_cancer", "fashion"]


def _learn(race, name, who, model):
    X, X_test, y, y_test = real(name)
    race(
        f"defaults on {name}",
        who,
        lambda: model.fit(X, y),
        lambda model: f"{model.score(X_test, y_test):.1%} right",
    )


@pytest.mark.parametrize("name", NAMES)
def test_softmax(race, backend, name):
    _learn(
        race, name, f"{OURS} on {backend}", AdalineClassifier(activation="softmax", backend=backend)
    )


@pytest.mark.parametrize(
    "peer",
    [LogisticRegression(), RidgeClassifier(), SGDClassifier(random_state=0, n_jobs=-1, tol=0.01)],
    ids=lambda peer: type(peer).__name__,
)
@pytest.mark.parametrize("name", NAMES)
def test_peer(race, name, peer):
    _learn(race, name, type(peer).__name__, make_pipeline(StandardScaler(), peer))

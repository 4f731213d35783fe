"""Time and test accuracy with default settings. The peers get standardised features; we do not."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from adaline_xp import AdalineClassifier
from adaline_xp.measuring.throughput import OURS
from benchmarks.data import real

NAMES = ["digits", "wine", "breast_cancer", "fashion"]


def _accuracy(name, model):
    """On Fashion-MNIST's test set, or averaged over ten splits of a small table."""
    if name == "fashion":
        return model.score(*real(name)[1::2])
    splits = (real(name, seed) for seed in range(10))
    return np.mean([clone(model).fit(*split[::2]).score(*split[1::2]) for split in splits])


def _learn(race, name, who, model):
    X, y = real(name)[::2]
    race(
        f"defaults on {name}",
        who,
        lambda: model.fit(X, y),
        lambda model: f"{_accuracy(name, model):.1%} right",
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
    with threadpool_limits(None if name == "fashion" else 1):  # Threads slow small fits down.
        _learn(race, name, type(peer).__name__, make_pipeline(StandardScaler(), peer))

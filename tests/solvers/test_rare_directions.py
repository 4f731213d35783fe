"""Directions in which only a few rows vary, so that a sample of the rows may miss them."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from adaline_xp import AdalineClassifier
from adaline_xp.solvers.cost import Size

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def labelled(X, n_classes, random):
    z = X @ random.normal(0, 0.7, (X.shape[1], n_classes))
    return X, (z - z.mean(axis=0) + random.gumbel(size=z.shape)).argmax(axis=1)


def twins(n_classes=3, n_rows=40_000):
    """Pairs of flags that disagree in a few rows."""
    random = np.random.default_rng(0)
    X = random.random((n_rows, 10)) < 0.3
    return labelled(np.float32(np.c_[X, X ^ (random.random(X.shape) < 2e-4)]), n_classes, random)


def categories():
    """One-hot columns, with a long tail of rare categories."""
    random, shares = np.random.default_rng(0), np.arange(1, 61) ** -2.0
    codes = random.choice(60, (20_000, 2), p=shares / shares.sum())
    return labelled(np.eye(60, dtype="float32")[codes].reshape(20_000, -1), 3, random)


def loss_of(model, X, y):
    return log_loss(y, model.predict_proba(X))


def loss_of_peer(X, y, alpha=1.0):
    return loss_of(
        LogisticRegression(alpha=alpha, solver="newton-cholesky").fit(np.float64(X), y), X, y
    )


@pytest.fixture(params=["twins", "binary twins", "categories"])
def rare(request, monkeypatch):
    """X, y, and the log loss of a converged fit with a moderate penalty."""
    if request.param == "categories":  # As few rows for each column as a wider table would get.
        rows = Size.sample_size
        monkeypatch.setattr(
            Size, "sample_size", lambda s, *a, **k: rows(s, *a, **k) if s.oversampling > 1 else 300
        )
    X, y = categories() if request.param == "categories" else twins(2 + (request.param == "twins"))
    return X, y, loss_of_peer(X, y)


def test_the_default_fit(backend, rare):
    X, y, expected = rare
    model = AdalineClassifier().fit(backend.put(X), y)
    assert model.n_iter_ < 20
    assert loss_of(model, X, y) < 1.005 * expected


@pytest.mark.parametrize("options", [{"penalty": None}, {"penalty": "l1", "alpha": 1e-6}], ids=str)
def test_next_to_no_penalty(options):
    (X, y), counted = twins(), np.arange(40_000) % 3 > 0
    model, X, y = AdalineClassifier(**options).fit(X, y, counted), X[counted], y[counted]
    assert model.n_iter_ < 30
    assert loss_of(model, X, y) < 1.001 * loss_of_peer(X, y, 1e-4)


def test_rows_in_parts():
    da, (X, y) = pytest.importorskip("dask.array"), twins()
    model = AdalineClassifier().fit(da.from_array(X, (15_000, -1)), y)
    assert loss_of(model, X, y) < 1.005 * loss_of_peer(X, y)


@pytest.mark.parametrize("n_chunks", [2, 10, 100])
@pytest.mark.parametrize("penalty", ["auto", None])
def test_a_stream(n_chunks, penalty):
    (X, y), model = twins(n_rows=100_000), AdalineClassifier(penalty=penalty)
    for rows in np.split(np.arange(len(X)), n_chunks):
        model.partial_fit(X[rows], y[rows], range(3))
    assert loss_of(model, X, y) < 1.005 * loss_of_peer(X, y)
    assert np.abs(model.coef_).max() < 100


def test_beside_a_signal_that_needs_huge_weights():
    """The default penalty must then be so weak that steps throw rare rows to the wrong side."""
    (X, y), random = twins(n_rows=30_000), np.random.default_rng(1)
    start, duration = 1.7e9 + random.uniform(0, 3e7, len(X)), random.uniform(0, 3600, len(X))
    y, X = np.where(duration > 2400, 3, y), np.c_[X, start, start + duration]
    easy = np.c_[X[:, :-2], duration / 100]
    expected = loss_of(AdalineClassifier().fit(easy, y), easy, y)
    assert loss_of(AdalineClassifier(n_iter=300).fit(X, y), X, y) < 1.04 * expected


def test_columns_that_cancel_are_no_signal():
    """The hour of the day, a category and its group, each one-hot."""
    random, hours = np.random.default_rng(0), np.arange(80_000) % 24
    codes = random.integers(32, size=len(hours))
    X = np.c_[np.eye(32)[codes], np.eye(8)[codes // 4], np.eye(24)[hours]]
    assert AdalineClassifier().fit(*labelled(np.float32(X * 4), 3, random)).alpha_ > 1e-6

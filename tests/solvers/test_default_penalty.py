"""With no arguments the classifier is a softmax, with a penalty chosen from the data."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from adaline_xp import AdalineClassifier, AdalineRegressor
from tests.reference import clouds, weights_of

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
X, y = clouds(300, 6, 3)


@pytest.mark.parametrize(
    ("options", "activation", "alpha"),
    [
        ({"alpha": 100}, "softmax", 100),
        ({"penalty": "l1"}, "softmax", 1e-4),
        ({"penalty": None, "alpha": 3}, "softmax", 0),
        ({"eta": 1e-3, "n_iter": 2}, "sigmoid", 0),
        ({"eta": 1e-3, "n_iter": 2, "alpha": 0.5}, "sigmoid", 0.5),
        ({"loss": "cross_entropy", "alpha": 0}, "sigmoid", 0),
        ({"activation": "linear"}, "linear", 0),
    ],
    ids=str,
)
def test_what_auto_stands_for(options, activation, alpha):
    model = AdalineClassifier(**options).fit(X, y)
    assert (model.activation_, model.alpha_) == (activation, alpha)
    named = {"activation": activation, "penalty": options.get("penalty", "l2"), "alpha": alpha}
    assert_allclose(weights_of(model), weights_of(AdalineClassifier(**options | named).fit(X, y)))


def test_a_regressor_has_no_penalty_unless_asked():
    assert AdalineRegressor(activation="sigmoid").fit(X, y / 2).alpha_ == 0


def test_the_default_minimises_its_objective_at_mackays_strength(library):
    data, labels = X * np.geomspace(1e-3, 1e3, 6) + 7, y == 0
    model = AdalineClassifier(tol=1e-10).fit(library.put(data), labels)
    centred = data - data.mean(0)
    size = np.mean(centred**2, 0) / np.abs(centred).mean(0)
    best = LogisticRegression(alpha=300 * model.alpha_, tol=1e-10).fit(centred / size, labels)
    assert_allclose(model.coef_ * size, best.coef_, atol=1e-4)
    p, A = expit(model.decision_function(data)), np.column_stack([np.ones(300), centred / size])
    prior = 300 * model.alpha_ * np.diag(np.arange(7) > 0)
    gamma = 6 - np.trace(np.linalg.solve(A.T * p * (1 - p) @ A + prior, prior))
    gamma *= 1 - 0.4 * (1 - model.cost_[-1] / model.cost_[0])
    assert 300 * model.alpha_ * np.sum(best.coef_**2) == pytest.approx(gamma, rel=0.2)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid", "tanh"])
def test_the_same_data_in_another_form_get_the_same_model(activation):
    model, repeats = AdalineClassifier(activation=activation), np.arange(300) % 3 + 1
    data = np.where(np.abs(X) > 0.7, X, 0)
    expected, alpha = weights_of(model.fit(data, y, repeats)), model.alpha_
    assert alpha > 0
    assert_allclose(
        weights_of(model.fit(data.repeat(repeats, 0), y.repeat(repeats))), expected, atol=1e-9
    )
    assert_allclose(
        weights_of(model.fit(scipy.sparse.csr_array(data), y, repeats)), expected, atol=1e-9
    )
    assert_allclose(model.fit(data * 1e6, y, repeats).coef_ * 1e6, expected[:, 1:], atol=1e-9)


def test_weights_that_add_up_to_one_are_not_one_observation():
    plain = AdalineClassifier().fit(X, y)
    assert AdalineClassifier().fit(X, y, np.full(300, 1 / 300)).alpha_ == pytest.approx(
        plain.alpha_
    )


def test_dead_dimensions_of_float32_embeddings():
    data = (X * [1, 1, 1, 1e-33, 1e-37, 1e-42]).astype("float32")
    found = AdalineClassifier().fit(data, y).predict_proba(data)
    assert_allclose(found, AdalineClassifier().fit(X[:, :4], y).predict_proba(X[:, :4]), atol=1e-3)


def test_noise_gets_the_class_shares():
    random = np.random.default_rng(0)
    model = AdalineClassifier().fit(random.normal(size=(400, 50)), np.arange(400) % 4 == 0)
    assert_allclose(model.predict_proba(random.normal(size=(99, 50)))[:, 1], 0.25, atol=0.15)


def test_classes_that_happen_to_separate_are_not_trusted():
    random = np.random.default_rng(0)
    data = random.normal(size=(2150, 60))
    labels = data[:, 0] + random.normal(size=2150) > 0
    ours, theirs = (
        log_loss(labels[150:], model.fit(data[:150], labels[:150]).predict_proba(data[150:]))
        for model in (AdalineClassifier(), LogisticRegression())
    )
    assert ours < 0.7 < theirs


@pytest.mark.parametrize("name", ["iris", "digits", "wine", "breast_cancer"])
def test_real_tables_beside_a_standardised_logistic_regression(backend, name):
    data, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    results = []
    for seed in range(4):
        X_train, X_test, y_train, y_test = train_test_split(
            data, labels, test_size=0.4, random_state=seed
        )
        for model in (
            AdalineClassifier(backend=backend.name),
            make_pipeline(StandardScaler(), LogisticRegression()),
        ):
            P = model.fit(X_train, y_train).predict_proba(X_test)
            results.append([np.mean(P.argmax(1) == y_test), log_loss(y_test, P)])
    ours, theirs = np.reshape(results, (4, 2, 2)).mean(0)
    assert ours[0] > theirs[0] - 0.01
    assert ours[1] < 1.25 * theirs[1]


@pytest.mark.parametrize("labels", [y, y == 0, X[:, :2] > 0], ids=["three", "two", "multilabel"])
@pytest.mark.parametrize("activation", ["auto", "sigmoid"])
def test_log_probabilities(library, labels, activation):
    model = AdalineClassifier(activation=activation).fit(X, labels)
    found = library.get(model.predict_log_proba(library.put(X)))
    assert_allclose(np.exp(found), model.predict_proba(X), rtol=1e-10)
    far = model.predict_log_proba(X * 1e5)
    assert -np.inf < far.min() < -1e4


@pytest.mark.parametrize("total", [1, 50])
def test_soft_labels(total):
    P = softmax(X[:, :3] * 2 + [0, 1, -1], axis=1)
    assert_allclose(
        AdalineRegressor(activation="softmax", tol=1e-9).fit(X, P * total).predict(X), P, atol=1e-4
    )


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_outliers_do_not_pass_for_a_lack_of_signal(seed):
    random = np.random.default_rng(seed)
    y = np.repeat(range(5), [16000, 3000, 900, 80, 20])
    X = random.normal(size=(20_000, 8)) + 3 * random.normal(size=(5, 8))[y]
    X[random.random(X.shape) < 1e-3] *= 1000
    assert AdalineClassifier().fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("held", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("wild", [1e3, 1e6])
def test_one_wild_cell_does_not_silence_its_column(held, wild):
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 10))
    y = 4 * X[:, 0] + X[:, 1] + random.logistic(size=2000) > 0
    clean = AdalineClassifier().fit(X, y).coef_
    X[np.argmax(X[:, 0]), 0] = wild
    np.testing.assert_allclose(
        AdalineClassifier().fit(held(X), y).coef_, clean, rtol=0.1, atol=0.02
    )

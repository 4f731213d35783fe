"""Published runs, and other libraries as oracles."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.datasets import load_iris
from sklearn.neural_network import MLPClassifier, MLPRegressor

from adaline_xp import AdalineClassifier, AdalineRegressor
from tests.reference import assert_same_costs, clouds, lines, plain_fit

IRIS, SPECIES = load_iris(return_X_y=True)
SEVEN_X = np.array([0.4, 0.9, 1.5, 2.3, 2.9, 3.1, 3.7])[::-1, None]
SEVEN_Y = np.array([0.7, 1.0, 0.8, 0.9, 1.4, 2.1, 2.4])[::-1]
SGD = {
    "learning_rate": "constant",
    "eta0": 0.01,
    "shuffle": False,
    "tol": None,
    "max_iter": 3,
    "penalty": None,
}
PER_SAMPLE = {"eta": 0.01, "shuffle": False, "n_iter": 3, "batch_size": 1}


def test_iris_petals(library):
    X = library.put(IRIS[:, 2:])
    model = AdalineClassifier(eta=0.01, n_iter=2500).fit(X, library.put(SPECIES))
    costs = [22.476731371479918, 18.691518103933248, 17.84409624273631, 17.636016099547206]
    assert_allclose(model.cost_[[199, 999, 1999, 2499]], costs, rtol=1e-12)
    assert_allclose(model.intercept_, [6.56335393, -2.81821411, -10.87746601], atol=1e-8)
    coef = [[-1.80522402, -2.75501148], [1.68509239, -3.41750344], [0.71555428, 4.49594094]]
    assert_allclose(model.coef_, coef, atol=1e-8)
    assert (library.get(model.predict(X)) == SPECIES).sum() == 142


def test_iris_on_four_features_is_chaotic(backend):
    model = AdalineClassifier(eta=0.01, n_iter=2500, backend=backend.name).fit(IRIS, SPECIES)
    assert model.score(IRIS, SPECIES) == 143 / 150
    assert_allclose(np.sort(model.cost_[-2:]), [14.81, 15.43], atol=0.02)
    assert_same_costs(
        model.cost_[:10], plain_fit(model.set_params(n_iter=10), IRIS, SPECIES)[1], float
    )


def one_sided(xp, z, y):
    error = z - y
    return xp.where(-error > 0.01, error, 0.0), error * error / 2


@pytest.mark.parametrize(
    ("loss", "line"), [("auto", [0.497330, 0.202606]), (one_sided, [0.531989, 0.218829])]
)
def test_a_line_through_seven_points(request, backend, loss, line):
    if backend.name == "cupy":  # The simulation would make each of 2.5 million updates in Python.
        request.getfixturevalue("real_gpu")
    model = AdalineRegressor(
        loss=loss, eta=2e-7, n_iter=351_001, batch_size=1, shuffle=False, backend=backend.name
    )
    model.fit(SEVEN_X, SEVEN_Y, coef_init=[0])
    assert_allclose([*model.coef_, model.intercept_], line, atol=1e-6)
    if loss is one_sided:
        assert np.abs(model.predict(SEVEN_X) - SEVEN_Y).mean() == pytest.approx(0.305198, abs=1e-6)


def assert_same_model(ours, theirs, atol=1e-12):
    assert_allclose(ours.coef_, theirs.coef_, atol=atol, rtol=0)
    assert_allclose(
        ours.intercept_, np.reshape(theirs.intercept_, np.shape(ours.intercept_)), atol=atol, rtol=0
    )


def test_perceptron(backend):
    ours = AdalineClassifier(
        activation="linear",
        loss="perceptron",
        batch_size=1,
        shuffle=False,
        n_iter=9,
        backend=backend.name,
    )
    theirs = linear_model.Perceptron(shuffle=False, tol=None, max_iter=9)
    assert_same_model(
        ours.fit(IRIS, SPECIES, coef_init=np.zeros((3, 4))), theirs.fit(IRIS, SPECIES)
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "weight"),
    [
        ({}, {}, None),
        ({}, {}, np.arange(50) / 25),
        ({"schedule": "invscaling", "power_t": 0.25}, {"learning_rate": "invscaling"}, None),
        ({"penalty": "l2", "alpha": 0.1}, {"penalty": "l2", "alpha": 0.1}, None),
    ],
)
def test_sgd_regressor(backend, ours, theirs, weight):
    X, y = lines(50, 3, 1)
    model = AdalineRegressor(**PER_SAMPLE, **ours).fit(backend.put(X), y[:, 0], weight, np.zeros(3))
    assert_same_model(
        model, linear_model.SGDRegressor(**SGD | theirs).fit(X, y[:, 0], sample_weight=weight)
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [({"activation": "linear"}, "squared_error"), ({"loss": "cross_entropy"}, "log_loss")],
)
def test_sgd_classifier(backend, ours, theirs):
    X, y = clouds(50, 4, 3)
    model = AdalineClassifier(**PER_SAMPLE, **ours).fit(
        backend.put(X), y, coef_init=np.zeros((3, 4))
    )
    assert_same_model(model, linear_model.SGDClassifier(theirs, **SGD).fit(X, y))


@pytest.mark.parametrize("classifies", [False, True])
def test_mlp_without_hidden_layers(backend, classifies):
    X, y = clouds(50, 4, 3) if classifies else lines(50, 4, 3)
    theirs = (MLPClassifier if classifies else MLPRegressor)(
        hidden_layer_sizes=(),
        solver="sgd",
        momentum=0,
        alpha=0,
        shuffle=False,
        batch_size=16,
        learning_rate_init=0.1,
        random_state=0,
    )
    theirs.partial_fit(X, y, **({"classes": [0, 1, 2]} if classifies else {}))
    ours = AdalineClassifier(activation="softmax") if classifies else AdalineRegressor()
    ours.set_params(eta=0.1, n_iter=1, batch_size=16, shuffle=False, reduction="mean")
    ours.fit(backend.put(X), y, coef_init=theirs.coefs_[0].T, intercept_init=theirs.intercepts_[0])
    theirs.partial_fit(X, y)
    assert_allclose(ours.coef_, theirs.coefs_[0].T, atol=1e-13)
    assert_allclose(ours.intercept_, theirs.intercepts_[0], atol=1e-13)


def test_mlxtend_adaline(backend):
    (X, y), module = clouds(50, 4, 2), pytest.importorskip("mlxtend.classifier")
    theirs = module.Adaline(eta=0.002, epochs=1, minibatches=1, random_seed=0).fit(X, y)
    ours = AdalineClassifier(activation="linear", eta=0.002, n_iter=7)
    ours.fit(backend.put(X), y, coef_init=theirs.w_.T, intercept_init=theirs.b_)
    theirs.epochs = 7
    theirs.fit(X, y, init_params=False)
    assert_allclose(
        np.append(ours.coef_, ours.intercept_), np.append(theirs.w_, theirs.b_), atol=1e-13
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, linear_model.LinearRegression()),
        ({"fit_intercept": False}, linear_model.LinearRegression(fit_intercept=False)),
        ({"penalty": "l2", "alpha": 0.5}, linear_model.Ridge(alpha=0.5 * 80)),
        (
            {"penalty": "elasticnet", "alpha": 2, "l1_ratio": 0.7},
            linear_model.ElasticNet(2, l1_ratio=0.7, tol=1e-14),
        ),
        ({"penalty": "l1", "alpha": 1}, linear_model.Lasso(1, tol=1e-14)),
    ],
    ids=str,
)
def test_regressors_at_convergence(library, ours, theirs):
    (X, Y), weight = lines(80, 5, 2), np.arange(80) % 2 + 0.5
    X = X * [0.1, 1, 3, 10, 100] + 2
    model = AdalineRegressor(tol=1e-12, **ours).fit(library.put(X), library.put(Y), weight)
    theirs.fit(X, Y, weight)
    theirs.intercept_ = theirs.intercept_ + np.zeros(2)
    assert_same_model(model, theirs, 1e-8)
    assert ((model.coef_ == 0) == (theirs.coef_ == 0)).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_regression_at_convergence(library, n_classes):
    X, y = clouds(90, 4, n_classes)
    options = {"class_weight": {0: 2.0, 1: 0.5}}
    total = np.array([2, 0.5, 1])[y].sum()
    ours = AdalineClassifier(
        activation="softmax", penalty="l2", alpha=0.01, tol=None, **options
    ).fit(library.put(X), y)
    with warnings.catch_warnings(action="ignore"):
        theirs = linear_model.LogisticRegression(
            alpha=0.01 * total, tol=1e-12, solver="newton-cg", **options
        ).fit(X, y)
    assert_same_model(ours, theirs, 1e-7)
    assert_allclose(
        library.get(ours.predict_proba(library.put(X))), theirs.predict_proba(X), atol=1e-7
    )


@pytest.mark.parametrize(
    ("options", "weight"), [({"batch_size": 1}, 0.46), ({}, 0.5), ({"reduction": "mean"}, 0.25)]
)
def test_one_epoch_by_hand(library, options, weight):
    model = AdalineRegressor(eta=0.1, n_iter=1, shuffle=False, fit_intercept=False, **options)
    assert_allclose(model.fit(library.put([[1.0], [2.0]]), [1, 2], coef_init=[0]).coef_, [weight])


@pytest.mark.parametrize(
    ("n_rows", "reduction", "weight"), [(1, "sum", 0.95), (2, "sum", 0.9), (2, "mean", 0.95)]
)
def test_one_decay_by_hand(library, n_rows, reduction, weight):
    model = AdalineRegressor(eta=0.1, n_iter=1, penalty="l2", alpha=0.5, reduction=reduction)
    assert_allclose(
        model.fit(library.put(np.zeros((n_rows, 1))), np.zeros(n_rows), coef_init=[1]).coef_,
        [weight],
    )

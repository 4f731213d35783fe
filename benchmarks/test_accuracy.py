"""How right the automatic solver is, over many problems. Run it with `-s`, for the figures."""

import collections
import warnings

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import gmean
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from adaline_xp import AdalineClassifier, AdalineRegressor
from benchmarks import r_tables
from tests import optimum
from tests.reference import weights_of


def _held_out_loss(model, X, y):
    losses, classes = [], is_classifier(model)
    for seed in range(5 if len(y) < 2000 else 2):
        X_fit, X_test, y_fit, y_test = train_test_split(
            X, y, test_size=0.4, random_state=seed, stratify=y if classes else None
        )
        model.fit(X_fit, y_fit)
        if classes:
            losses.append(log_loss(y_test, model.predict_proba(X_test), labels=model.classes_))
        else:
            losses.append(mean_squared_error(y_test, model.predict(X_test)))
    return np.mean(losses)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tuned", [False, True], ids=["default peer", "tuned peer"])
@pytest.mark.parametrize("classes", [True, False], ids=["classes", "ridge"])
def test_real_tables(classes, tuned):
    if classes:
        entries, ours, null = r_tables.CLASSIFICATION, AdalineClassifier(), DummyClassifier()
        peer = LogisticRegressionCV(**{"scoring": "neg_log_loss", "max_iter": 200} if tuned else {})
    else:
        entries, ours, null = r_tables.REGRESSION, AdalineRegressor(alpha="auto"), DummyRegressor()
        peer = RidgeCV(np.logspace(-4, 5, 37)) if tuned else RidgeCV()
    models = ours, make_pipeline(StandardScaler(), peer), null
    tables = (r_tables.load(entry, classes) for entry in entries.split())
    own, theirs, nothing = np.transpose([[_held_out_loss(m, *t) for m in models] for t in tables])
    print(f"\nwithin 10% on {np.sum(own <= 1.1 * theirs)} of {len(own)}", end="; ")
    print(f"mean ratio {gmean(own / theirs):.2f}; at worst {np.max(own / nothing):.2f} of no model")
    assert np.max(own / nothing) <= 1.02


def _verdict(seed):
    X, y, weight, options = optimum.more_awkward(seed)
    X = [X, X, X.astype("float32"), scipy.sparse.csr_array(X)][seed % 4]
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = AdalineClassifier(**options).fit(X, y, weight)
    if caught:
        return "warned"
    task, W = optimum.task_of(model, X, y, weight), weights_of(model).astype(float)
    with np.errstate(all="ignore"):
        value = task.value(W)
    lower, upper = optimum.bounds(task, W, np.finfo(model.coef_.dtype).eps, 1e-5)
    allowed = 1e-3 * max(value, optimum.least_scale(task))
    if value - upper > allowed:
        return "missed"
    return "proven" if value - lower <= allowed else "neither proven nor beaten"


def test_awkward_problems():
    verdicts = collections.Counter(map(_verdict, range(5000)))
    print("\n", dict(verdicts))
    assert not verdicts["missed"]
    assert verdicts["warned"] < 50

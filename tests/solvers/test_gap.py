"""`gap_` is at least the true gap, by an oracle that certifies its own answer."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression

from adaline_xp import AdalineClassifier, AdalineRegressor
from tests.optimum import bounds, gap, more_awkward, task_of
from tests.reference import clouds, lines, weights_of


def awkward_fit(seed, *sizes):
    """The model, its data, and whether it warned."""
    X, y, weight, options = more_awkward(seed, *sizes)
    X = [X, X, X.astype("float32"), scipy.sparse.csr_array(X)][seed % 4]
    with warnings.catch_warnings(
        record=True, action="always", category=ConvergenceWarning
    ) as caught:
        model = AdalineClassifier(**options).fit(X, y, weight)
    return model, (X, y, weight), bool(caught)


@pytest.mark.parametrize("seed", range(40))
def test_awkward_problems(seed):
    model, data, warned = awkward_fit(seed, 400, 12)
    if warned:  # Whether float32 can hold an optimum with no penalty turns on BLAS's rounding.
        assert model.penalty is None and model.coef_.dtype == "float32" and model.gap_ > 1e-3
    else:
        assert gap(model, *data) <= model.gap_ + 1e-5 <= 1.01e-3


@pytest.mark.parametrize("seed", [20, 22, 62, 107, 126, 293, 3591])
def test_walls_and_rounding_do_not_pass_for_the_optimum(seed):
    model, data, warned = awkward_fit(seed)
    assert not warned
    assert gap(model, *data) < 1e-3


@pytest.mark.parametrize("seed", [2195, 3443, 6199, 34724])
def test_a_far_row_that_saturates_late_causes_no_silent_miss(seed):
    model, data, warned = awkward_fit(seed)
    assert warned or gap(model, *data) < 1e-3


def test_a_fit_with_huge_weights_is_not_beaten():
    """With weights of 1e10, the oracle's lower bound is lost to rounding."""
    model, data, warned = awkward_fit(6933)
    task, W = task_of(model, *data), weights_of(model).astype(float)
    _, upper = bounds(task, W, np.finfo(model.coef_.dtype).eps)
    assert warned or task.value(W) < (1 + 1e-3) * upper


def test_an_optimum_that_float32_cannot_hold_warns():
    model, data, warned = awkward_fit(802)
    assert warned and min(gap(model, *data), model.gap_) > 1e-3


@pytest.mark.parametrize("tol", [0.1, 1e-3, 1e-6])
@pytest.mark.parametrize("penalty", ["l2", "l1", "elasticnet"])
@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_the_gap_is_a_bound(library, kind, penalty, tol):
    X, y = clouds(150, 8, 3) if kind is AdalineClassifier else lines(150, 8, 2, noise=1)
    model = kind(penalty=penalty, alpha=0.02, tol=tol).fit(library.put(X + 3), y)
    task, W = task_of(model, X + 3, y), weights_of(model)
    assert 1 - bounds(task, W, tol=1e-9)[1] / task.value(W) <= model.gap_ + 1e-12
    assert model.gap_ <= tol


@pytest.mark.parametrize("classifies", [False, True])
def test_the_oracle_brackets_scikit_learns_optimum(classifies):
    X, y = clouds(200, 5, 3)
    ours = (
        AdalineClassifier(alpha=0.01) if classifies else AdalineRegressor(penalty="l1", alpha=0.01)
    )
    theirs = (
        LogisticRegression(alpha=2, tol=1e-12, solver="newton-cg")
        if classifies
        else Lasso(0.01, tol=1e-14)
    )
    task, best = task_of(ours.fit(X, y), X, y), weights_of(theirs.fit(X, y))
    lower, upper = bounds(task, np.zeros_like(best), tol=1e-8)
    assert lower - 1e-14 <= task.value(best) <= upper + 1e-12 <= lower * (1 + 2e-8)


def test_only_an_automatic_fit_has_a_gap():
    X, y = clouds(60, 3, 2)
    assert AdalineClassifier(eta=0.01, n_iter=2).fit(X, y).gap_ is None
    assert AdalineClassifier().fit(X, y).partial_fit(X, y).gap_ is None

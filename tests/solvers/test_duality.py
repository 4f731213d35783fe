"""The conjugates of the losses, and the duality gap that they give to a Newton step."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.rule.losses import ACTIVATIONS
from adaline_xp.solvers import duality
from adaline_xp.solvers.minimiser import Minimiser

SEEDS = st.integers(0, 10**6)
CONJUGATED = {
    f"{name}, {own}": (activation, loss)
    for name, activation in ACTIVATIONS.items()
    for own, loss in activation.losses.items()
    if loss.conjugate
}


def scores_and_targets(random, activation):
    classes = np.eye(3)[random.integers(3, size=20)]
    return random.normal(0, 2, (20, 3)), np.where(classes, 1.0, activation.off)


@pytest.mark.parametrize("name", CONJUGATED)
@given(seed=SEEDS)
def test_fenchel_and_youngs_gap_closes_at_the_slope_alone(name, seed):
    random, (activation, loss) = np.random.default_rng(seed), CONJUGATED[name]
    z, Y = scores_and_targets(random, activation)
    delta, cost = loss.function(np, z, Y)

    def gap(dual):
        return np.sum(cost + loss.conjugate.value(np, dual, Y) - dual * z, axis=1)

    assert_allclose(loss.conjugate.feasible(np, delta, Y), delta, atol=1e-15)
    assert_allclose(gap(delta), 0, atol=1e-10)
    other = loss.conjugate.feasible(np, loss.function(np, -z, Y)[0] + random.normal(size=3) / 9, Y)
    assert gap(other).min() > -1e-10 and gap(other).max() > 0.01


@pytest.mark.parametrize("name", CONJUGATED)
@given(seed=SEEDS)
def test_a_balanced_point_sums_to_zero_and_is_feasible(name, seed):
    random, (activation, loss) = np.random.default_rng(seed), CONJUGATED[name]
    (z, Y), weight = scores_and_targets(random, activation), random.random(20)
    found = loss.conjugate.balanced(np, loss.function(np, z, Y)[0], Y, weight)
    assert_allclose(weight @ found, 0, atol=1e-12)
    assert_allclose(loss.conjugate.feasible(np, found, Y), found, atol=1e-14)
    assert_allclose(loss.conjugate.balanced(np, found, Y, weight), found, atol=1e-12)


MODELS = {
    "logistic": (AdalineClassifier(), lambda z: z[:, 0] > 1),
    "softmax": (AdalineClassifier(), lambda z: z.argmax(1)),
    "squared hinge": (AdalineClassifier(loss="squared_hinge"), lambda z: z[:, 0] > 1),
    "poisson": (AdalineRegressor(activation="exp"), lambda z: np.floor(np.exp(z[:, 0] / 2))),
    "huber": (AdalineRegressor(loss="huber", epsilon=0.7), lambda z: z[:, 0] ** 3),
}


@pytest.mark.parametrize("layout", ["small", "wide", "sparse", "no intercept"])
@pytest.mark.parametrize("penalty", ["l1", "elasticnet"])
@pytest.mark.parametrize("name", MODELS)
def test_newtons_dual_point_bounds_the_optimum_at_every_step(monkeypatch, name, penalty, layout):
    random, (model, targets) = np.random.default_rng(0), MODELS[name]
    X = random.exponential(size=(300, 500 if layout == "wide" else 8))
    X *= random.random(X.shape) < 0.4
    y = targets(X[:, :3] + random.normal(0, 0.5, (300, 3)))
    lower, values, certify = [], [], Minimiser._is_certified

    def spy(self):
        values.append(self.point.value)
        if self._newtons:
            table = duality.all_rows(self.objective)
            gap = duality.of_newton_step(self.objective, self.point, table, self._newtons)
            lower.append(self.point.value - gap)
        return certify(self)

    monkeypatch.setattr(Minimiser, "_is_certified", spy)
    model.set_params(penalty=penalty, alpha=0.03, tol=1e-9, fit_intercept=layout != "no intercept")
    model.fit(scipy.sparse.csr_array(X) if layout == "sparse" else X, y, random.uniform(1, 3, 300))
    assert min(values) * (1 - 1e-6) < max(lower) <= min(values) * (1 + 1e-12)

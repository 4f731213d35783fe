"""However many threads share a CPU fit, and whenever they come, it gives the same bits."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

from adaline_xp import AdalineClassifier
from adaline_xp.data import threads
from adaline_xp.dispatch import choose
from adaline_xp.kernels.numba import dense
from tests.reference import assert_follows_the_rule, clouds, weights_of

X, y = clouds(9001, 70, 3, "float32")
MODES = {
    "full batch": {},
    "shuffled, with a short last batch": {"batch_size": 2100, "momentum": 0.5},
    "in order": {"batch_size": 1024, "shuffle": False},
}
modes = pytest.mark.parametrize("mode", MODES)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _two_threads():
    with threadpool_limits(2):
        yield


def fit(mode):
    return AdalineClassifier(eta=1e-4, n_iter=30, algorithm="fused", **MODES[mode]).fit(X, y)


def bits(model):
    return np.append(model.cost_, weights_of(model))


@modes
@pytest.mark.parametrize("long_batches", [False, True])
def test_thread_limits_are_respected_and_change_no_bit(monkeypatch, mode, long_batches):
    if long_batches:
        monkeypatch.setattr(choose, "_MOST_BATCH_SECONDS", 0)
    free = fit(mode)
    assert_follows_the_rule(free, X, y)
    monkeypatch.setattr(threads, "_pool", None)
    with threadpool_limits(1):
        assert_array_equal(bits(fit(mode)), bits(free))


@modes
def test_more_threads_than_cores(monkeypatch, mode):
    expected = bits(fit(mode))
    for module in (dense, threads):
        monkeypatch.setattr(module, "thread_limit", lambda: 64)
    for _ in range(3):
        assert_array_equal(bits(fit(mode)), expected)


@modes
def test_helpers_that_come_too_early_or_too_late(monkeypatch, mode):
    expected, late = bits(fit(mode)), []

    def at_the_wrong_time(work, tasks):
        work(tasks[0])
        late.append(lambda: work(tasks[-1]))

    monkeypatch.setattr(dense, "thread_limit", lambda: 3)
    monkeypatch.setattr(dense, "in_background", at_the_wrong_time)
    model = fit(mode)
    late[0]()
    assert_array_equal(bits(model), expected)

"""However many threads share a CPU fit, and whenever they come, it gives the same bits."""

import threading

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from threadpoolctl import ThreadpoolController, threadpool_limits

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


@pytest.mark.parametrize("layer", ["disabled", "sequential"])
def test_another_librarys_serial_blas_is_no_limit(monkeypatch, layer):
    class SerialBlas:
        filepath, num_threads = "libserial.so", 1

        def info(self, *_, **__):
            return {"filepath": self.filepath, "num_threads": 1, "threading_layer": layer}

    found = ThreadpoolController()
    found.lib_controllers.append(SerialBlas())
    monkeypatch.setattr(threads, "ThreadpoolController", lambda: found)
    monkeypatch.setattr(threads, "_native_pools", threads._native_pools.__wrapped__)
    assert threads.thread_limit() == 2
    with threadpool_limits(1, "blas"):
        assert threads.thread_limit() == 1


def blas_threads():
    return {
        pool.num_threads for pool in threads._native_pools().select(user_api="blas").lib_controllers
    }


def test_small_work_has_a_serial_blas_for_the_call_alone(monkeypatch):
    monkeypatch.setattr(threading, "enumerate", lambda: [threading.current_thread()])
    with pytest.raises(ZeroDivisionError), threads.serial_blas(2000, 70):
        assert (blas_threads(), threads.thread_limit()) == ({1}, 2)
        raise ZeroDivisionError
    with threads.serial_blas(2000, 7000):
        assert blas_threads() == {2}
    with threadpool_limits(1):
        assert threads.thread_limit() == 1


def test_blas_is_left_alone_while_another_thread_may_use_it():
    done = threading.Event()
    threading.Thread(target=done.wait, daemon=True).start()
    with threads.serial_blas(2000, 70):
        found = blas_threads()
    done.set()
    assert found == {2}


@pytest.mark.parametrize("n_classes", [2, 11])
def test_threads_share_a_large_sparse_gradient(monkeypatch, n_classes):
    from adaline_xp.kernels.numba import sparse

    monkeypatch.setattr(sparse, "_MOST_PRIVATE", 0)
    monkeypatch.setattr(sparse, "_MOST_DELTAS", 500)
    X, y = clouds(700, 40, n_classes)
    X[np.abs(X) < 1], X[:3], found = 0, 0, []
    for n_threads in (1, 3, 64):
        monkeypatch.setattr(sparse, "thread_limit", lambda n=n_threads: n)
        model = AdalineClassifier(eta=1e-3, n_iter=3, algorithm="fused")
        found.append(model.fit(scipy.sparse.csr_array(X), y).coef_)
        np.testing.assert_array_equal(found[-1], found[0])
    assert_follows_the_rule(model, X, y)


@pytest.mark.parametrize(
    ("n_classes", "stored", "index"),
    [
        (2, "bool", "int64"),
        (6, "int16", "int32"),
        (37, "float32", "int64"),
        (150, "uint8", "int32"),
    ],
)
def test_sparse_products_of_any_width(monkeypatch, n_classes, stored, index):
    """From a scalar to more outputs than the registers hold, with every line asked for ahead."""
    monkeypatch.setattr("adaline_xp.kernels.numba.sparse_simd._NEAR_BYTES", 0)
    X, y = clouds(450, 30, n_classes)
    X = (X * (X > 1)).astype(stored)
    X[::7] = 0
    held = scipy.sparse.csr_array(X)
    held.indices, held.indptr = held.indices.astype(index), held.indptr.astype(index)
    model = AdalineClassifier(eta=1e-4, n_iter=3, algorithm="fused").fit(held, y)
    assert model.algorithm_ == "fused"
    assert_follows_the_rule(model, X, y)

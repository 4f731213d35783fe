"""Calls other than a plain epoch, each beside what bounds it. A CPU takes an eighth of the rows."""

import contextlib
import sys

import numpy as np
import pytest
import scipy.sparse
from array_api_compat import array_namespace

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.placement import place
from adaline_xp.dispatch.build import kernel_for
from adaline_xp.kernels.protocol import Job
from adaline_xp.machine import on_gpu
from adaline_xp.measuring import peers
from adaline_xp.measuring.ceilings import ceilings
from adaline_xp.measuring.throughput import OURS
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import ACTIVATIONS
from adaline_xp.solvers.feature_statistics import describe
from benchmarks.data import multiclass, on, regression, waited


def sized(backend, n_rows):
    return n_rows if on_gpu(backend) else n_rows // 8


def textbook(n_iter, **options):
    return AdalineClassifier(eta=0.1, reduction="mean", n_iter=n_iter, **options)


def with_one_read(race, case, backend, X):
    race.record(case, "one read of X", X.nbytes / ceilings(backend, "float32").bytes_per_second)


def compiled(backend, function, *arrays):
    """The function under the backend's compiler, with exact products, as a call that waits."""
    if backend == "jax":
        jax = sys.modules["jax"]
        exact = jax.default_matmul_precision("highest" if on_gpu("jax") else "default")
        jitted = jax.jit(exact(lambda *arrays: function(jax.numpy, *arrays)))
        return lambda: jax.block_until_ready(jitted(*arrays))
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    fused, tensors = torch.compile(function, dynamic=False), list(map(torch.from_dlpack, arrays))
    return lambda: fused(torch, *tensors)[0].item()


def softmax_by_hand(xp, X, y, W, b):
    z, Y = X @ W.T + b, peers.one_hot(xp, y, W)
    z = z - xp.amax(z, 1)[:, None]
    log_a = z - xp.log(xp.exp(z).sum(1))[:, None]
    delta = xp.exp(log_a) - Y
    return -(Y * log_a).sum(), delta.T @ X, delta.sum(0)


@pytest.mark.parametrize("form", ["mild centre", "offset", "weighted", "compiled by hand"])
def test_the_default_softmax_pass(race, backend, form):
    X, y = multiclass(sized(backend, 1_500_000), 784, 10)
    W, case = np.full((1, 10, 785), 1e-3), f"the default softmax pass, {X.shape}, {backend}"
    if form == "compiled by hand":
        arrays = on(backend, X, y, np.float32(W[0, :, 1:]), np.float32(W[0, :, 0]))
        race(case, form, compiled(backend, softmax_by_hand, *arrays))
        return
    weight = np.ones(len(X), "float32") if form == "weighted" else None
    arrays = Arrays(X + (1e4 if form == "offset" else 1), y, weight)
    data = place(backend, arrays, Coding(10), X.dtype)
    job = Job(ACTIVATIONS["softmax"].losses["cross_entropy"], n_epochs=20, wide_weights=True)
    with data.active():
        kernel = kernel_for(data, job, np.float32(describe(data, "auto").mean))
        placed = kernel.data.device.put(W)
        race(case, f"{OURS}, {form}", lambda: float(kernel.value_and_grad(placed)[0][0]))


@pytest.mark.parametrize("method", ["predict", "predict_proba", "score"])
@pytest.mark.parametrize("n_rows", [1, 4_000_000])
def test_prediction(race, backend, n_rows, method):
    X, y = multiclass(sized(backend, 4_000_000), 256, 10)
    call = getattr(textbook(5).fit(X[:2000], y[:2000]), method)
    data = on(backend, X[:n_rows], y[:n_rows])[: 1 + (method == "score")]
    case = f"{method}, {data[0].shape}, {backend}"
    race(case, OURS, lambda: waited(call(*data)))
    with_one_read(race, case, backend, data[0])


@pytest.mark.parametrize("who", [OURS, "float32 normal equations"])
def test_the_default_regressor(race, backend, who):
    X, Y = on(backend, *regression(sized(backend, 4_000_000), 256, 10))

    def by_hand():
        return waited(array_namespace(X).linalg.solve(X.T @ X, X.T @ Y))

    ours = AdalineRegressor()
    race(
        f"least squares, {X.shape}, {backend}",
        who,
        (lambda: ours.fit(X, Y)) if who == OURS else by_hand,
    )


def test_set_up(race, backend):
    X, y = on(backend, *multiclass(sized(backend, 4_000_000), 256, 10))
    case = f"an automatic fit's set-up and first epoch, {X.shape}, {backend}"
    race(case, OURS, lambda: AdalineClassifier(n_iter=1).fit(X, y))
    with_one_read(race, case, backend, X)


@pytest.mark.parametrize("shuffle", [True, False])
def test_shuffling(race, backend, shuffle):
    X, y = on(backend, *multiclass(1_000_000, 256, 10))
    model = textbook(2, batch_size=4096, shuffle=shuffle)
    case = f"2 epochs of {X.shape} in batches of 4,096, {backend}"
    race(case, OURS if shuffle else "unshuffled", lambda: model.fit(X, y))


def test_a_sweep_of_steps(race, backend):
    X, y = on(backend, *multiclass(sized(backend, 1_000_000), 256, 10))
    grid = {"eta": np.geomspace(0.01, 3, 16)}
    race(
        f"16 steps, 50 epochs of {X.shape}, {backend}",
        OURS,
        lambda: sweep(textbook(50), X, y, grid),
    )


@pytest.mark.parametrize("order", "FC")
def test_fortran_order(race, backend, order):
    if backend == "jax":
        pytest.skip("JAX has one order")
    X, y = on(backend, *multiclass(sized(backend, 4_000_000), 256, 10))
    X, case = X.copy(order), f"20 epochs in Fortran order, {X.shape}, {backend}"
    race(case, OURS if order == "F" else "C order", lambda: textbook(20).fit(X, y))


@pytest.mark.parametrize("who", [OURS, "SciPy's two products"])
@pytest.mark.parametrize(
    "shape",
    [
        (500_000, 100_000, 80, 20),
        (300_000, 20_000, 30, 5),
        (200_000, 1_000_000, 50, 10),
        (500_000, 100_000, 80, 2),
        (200_000, 1_000_000, 50, 2),
    ],
    ids=str,
)
def test_sparse_epochs(race, shape, who):
    random, (N, n, each, m) = np.random.default_rng(0), shape
    columns = np.sort(random.integers(n - each, size=(N, each), dtype="int32")) + np.arange(
        each, dtype="int32"
    )
    starts = np.arange(0, N * each + 1, each, dtype="int32")
    X = scipy.sparse.csr_array(
        (random.random(N * each, "float32"), columns.ravel(), starts), (N, n)
    )
    y, W = random.integers(m, size=N), np.ones((n, m) if m > 2 else n, "float32")
    call = (
        (lambda: textbook(5).fit(X, y))
        if who == OURS
        else lambda: [X.T @ (X @ W) for _ in range(5)]
    )
    race(f"5 epochs of CSR, {N:,} × {n:,}, {each} a row, {m} classes", who, call)


@pytest.mark.parametrize("who", [OURS, "a pinned copy of what does not fit"])
def test_streaming(race, backend, who):
    if backend != "cupy":
        pytest.skip("needs CuPy's limit on memory")
    cupy, cupyx, (X, y) = sys.modules["cupy"], sys.modules["cupyx"], multiclass(4_000_000, 256, 10)
    case, pool = (
        "20 epochs of 4 GB from the host, under a limit of 2 GB",
        cupy.get_default_memory_pool(),
    )
    with contextlib.ExitStack() as stack:
        stack.callback(pool.set_limit, 0)
        pool.set_limit(pool.used_bytes() + (2 << 30))
        if who == OURS:
            race(case, who, lambda: textbook(20, backend="cupy").fit(X, y))
        else:
            pinned, room = cupyx.zeros_pinned(1 << 30, "uint8"), cupy.empty(1 << 30, "uint8")
            race(case, who, lambda: [room.set(pinned) for _ in range(3 * 20)] and waited(room))

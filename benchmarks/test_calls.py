"""The default solver's pass alone, and sparse epochs beside SciPy's bare products."""

import sys

import numpy as np
import pytest

from adaline_xp import AdalineClassifier
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.placement import place
from adaline_xp.dispatch.build import kernel_for
from adaline_xp.kernels.protocol import Job
from adaline_xp.machine import on_gpu
from adaline_xp.measuring import peers
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.data import Shape, sparse_rows
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import ACTIVATIONS
from adaline_xp.solvers.feature_statistics import describe
from benchmarks.data import multiclass, on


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
    X, y = multiclass(1_500_000 // (1 if on_gpu(backend) else 8), 784, 10)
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
    N, n, each, m = shape
    (X, y), W = sparse_rows(Shape(N, n, m), each), np.ones((n, m) if m > 2 else n, "float32")
    model = AdalineClassifier(eta=0.1, reduction="mean", n_iter=5)
    call = (lambda: model.fit(X, y)) if who == OURS else lambda: [X.T @ (X @ W) for _ in range(5)]
    race(f"5 epochs of CSR, {N:,} × {n:,}, {each} a row, {m} classes", who, call)

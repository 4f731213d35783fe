"""What runs, from a table; and every restatement of the rule, held to the reference."""

import math

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from adaline_xp import AdalineClassifier, KernelWarning
from adaline_xp.data.dataset import Arrays, Shape
from adaline_xp.data.placement import place
from adaline_xp.dispatch import build
from adaline_xp.dispatch.choose import Plan, choose
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import ACTIVATIONS, LEAST_SQUARES
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms
from tests.reference import assert_follows_the_rule, clouds

SOFTMAX = ACTIVATIONS["softmax"].losses["cross_entropy"]
TEXTBOOK = Job(SOFTMAX, n_epochs=1000, update=UpdateTerms())
AUTOMATIC = TEXTBOOK._replace(automatic=True)
LINEAR, L1 = {"loss": LEAST_SQUARES}, {"update": UpdateTerms(l1=True)}


def shape(N, n, m, platform="cpu", dtype="float32", **rest):
    return Shape(N, n, m, dtype, platform, N * n)._replace(**rest)


IRIS, TALL, ON_GPU = shape(150, 4, 3), shape(10**6, 256, 10), shape(10**6, 256, 10, "cuda")
TEXT = shape(20_000, 30_000, 20, n_stored=10**6, sparse=True)
DESCENT = "gradient descent"


@pytest.mark.parametrize(
    ("data", "job", "solver", "table", "kernel"),
    [
        (IRIS, TEXTBOOK, DESCENT, "data", "reference"),
        (IRIS, TEXTBOOK._replace(algorithm="fused"), DESCENT, "data", "numba batches"),
        (IRIS, TEXTBOOK._replace(batch_size=1), DESCENT, "data", "numba samples"),
        (IRIS, AUTOMATIC, "minimiser", "copy", "reference"),
        (IRIS, AUTOMATIC._replace(**LINEAR), "least squares", "factor", "reference"),
        (TALL, TEXTBOOK, DESCENT, "data", "numba gradient"),
        (TALL, TEXTBOOK._replace(batch_size=256), DESCENT, "data", "numba batches"),
        (TALL, TEXTBOOK._replace(algorithm="plain"), DESCENT, "data", "reference"),
        (TALL, TEXTBOOK._replace(**LINEAR), DESCENT, "factor", "reference"),
        (TALL, TEXTBOOK._replace(**LINEAR, n_epochs=3), DESCENT, "data", "numba gradient"),
        (TALL, AUTOMATIC, "minimiser", "data", "numba gradient"),
        (TALL, AUTOMATIC._replace(**L1), "minimiser", "data", "numba gradient"),
        (TALL, AUTOMATIC._replace(**LINEAR, **L1), "minimiser", "factor", "reference"),
        (TALL, AUTOMATIC._replace(batch_size=32), DESCENT, "data", "numba batches"),
        (shape(10**5, 2048, 1000), TEXTBOOK, DESCENT, "data", "numba around blas"),
        (TEXT, AUTOMATIC, "minimiser", "data", "numba sparse gradient"),
        (TEXT, AUTOMATIC._replace(**LINEAR), "minimiser", "data", "numba sparse gradient"),
        (TEXT, TEXTBOOK._replace(batch_size=1), DESCENT, "data", "numba sparse batches"),
        (ON_GPU, TEXTBOOK, DESCENT, "data", "triton epochs"),
        (ON_GPU, TEXTBOOK._replace(watched=True), DESCENT, "data", "triton gradient"),
        (ON_GPU, AUTOMATIC, "minimiser", "data", "triton gradient"),
        (ON_GPU, TEXTBOOK._replace(**LINEAR, batch_size=1), DESCENT, "data", "block form"),
        (ON_GPU, TEXTBOOK._replace(**LINEAR, **L1, batch_size=1), DESCENT, "data", "triton epochs"),
        (shape(10**6, 1024, 100, "cuda", "float64"), TEXTBOOK, DESCENT, "data", "triton epochs"),
        (ON_GPU, Job(LEAST_SQUARES, predicts=True), DESCENT, "data", "triton scores"),
        (
            shape(10**6, 64, 1000, "cuda"),
            Job(LEAST_SQUARES, predicts=True),
            DESCENT,
            "data",
            "reference",
        ),
        (shape(10**6, 64, 40_000, "cuda", jitted=True), TEXTBOOK, DESCENT, "data", "xla"),
        (shape(10**6, 256, 10, "xla", jitted=True), AUTOMATIC, "minimiser", "data", "xla"),
        (shape(10**6, 256, 10, "other"), TEXTBOOK, DESCENT, "data", "reference"),
    ],
)
def test_choose(data, job, solver, table, kernel):
    plan = choose(data, job)
    assert (plan.solver, plan.table, plan.kernel) == (solver, table, kernel), plan.reason


def test_the_work_so_far_moves_only_gradient_descent():
    assert choose(IRIS, TEXTBOOK, math.inf).kernel == "numba batches"
    assert choose(IRIS, TEXTBOOK._replace(n_epochs=2), math.inf).kernel == "reference"
    assert choose(shape(30_000, 20, 3), AUTOMATIC, math.inf).kernel == "reference"


def test_small_fits_are_compiled_once_they_add_up():
    model, data = AdalineClassifier(eta=1e-3, n_iter=4000), clouds(30, 3, 3)
    ran = [model.fit(*data).algorithm_ for _ in range(6)]
    assert (ran[0], ran[-1], ran) == ("plain", "fused", sorted(ran, reverse=True))


def test_an_automatic_fit_gives_the_same_bits_whatever_ran_before():
    X, y = clouds(30_000, 20, 3)
    first = AdalineClassifier().fit(X, y).coef_
    build._spent.update(dict.fromkeys(build._spent, math.inf))
    assert_array_equal(AdalineClassifier().fit(X, y).coef_, first)


def test_a_loop_that_fails_to_compile_gives_way_once(monkeypatch):
    monkeypatch.setattr("adaline_xp.kernels.numba.launch.compiled", lambda *_: 1 / 0)
    X, y = clouds(40, 3, 3)
    with pytest.warns(KernelWarning, match="division") as caught:
        model = AdalineClassifier(eta=0.01, n_iter=3, algorithm="fused").fit(X, y)
    assert (model.algorithm_, len(caught)) == ("plain", 1)
    assert_follows_the_rule(model, X, y)


#: The kernels that run without a GPU, with a batch size that each takes.
RESTATEMENTS = {
    "xla": 7,
    "block form": 1,
    "numba gradient": 7,
    "numba batches": 7,
    "numba samples": 1,
    "numba around blas": 7,
    "numba sparse gradient": None,
    "numba sparse batches": 7,
}


def test_no_restatement_is_left_out():
    assert set(build._KERNELS) - set(RESTATEMENTS) == {
        "reference",
        "triton gradient",
        "triton epochs",
    }


@pytest.mark.parametrize("name", RESTATEMENTS)
def test_a_restatement_equals_the_reference(name):
    (X, y), random, size = clouds(45, 5, 3), np.random.default_rng(0), RESTATEMENTS[name]
    X[np.abs(X) < 0.7] = 0
    K, terms = (
        (1, UpdateTerms(l2=True)) if name == "block form" else (2, UpdateTerms(True, True, True))
    )
    job = Job(LEAST_SQUARES, size, n_models=K, update=terms, shuffled=bool(size))
    W, velocity = random.normal(size=(2, K, 3, 6))
    rate, l2, l1 = random.uniform(0, 0.02, (3, K, 1, 6))
    hyper = Hyperparameters(rate, l2, *((l1, np.array(0.5)) if terms.l1 else ()))
    order = random.random((2, 45)).argsort() if size else None
    chunk = EpochChunk(2, random.uniform(0.5, 1, (2, -(-45 // (size or 45)), 2)), order)
    weight, centre, found = random.random(45), random.random(5), []
    for kernel in (name, "reference"):
        held = scipy.sparse.csr_array(X) if "sparse" in kernel else X
        arrays = Arrays(held, y.astype("int32"), weight)
        data = place("jax" if kernel == "xla" else "numpy", arrays, Coding(3, -1.0), X.dtype)
        with data.active():
            own = build.make_kernel(Plan(kernel, DESCENT, "", "data", 1.0), data, job, centre)
            state, costs, _ = own.run_epochs(
                State(W, velocity if terms.momentum else None), hyper, chunk
            )
            found.append([np.asarray(a) for a in (state.W, costs, *own.value_and_grad(W))])
    for ours, expected in zip(*found, strict=True):
        assert_allclose(ours, expected, rtol=1e-11, atol=1e-12)

"""Every backend, and every fast path, gives the costs of a plain loop."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaline_xp import AdalineClassifier, AdalineRegressor, KernelWarning
from adaline_xp.data.device import HOST, Device
from adaline_xp.machine import on_gpu
from tests.reference import LOSSES, assert_follows_the_rule, clouds, huber, lines

DTYPES = ["float32", "float64"]
MODES = {
    "batches": {"batch_size": 16},
    "batches in order, mean": {"batch_size": 16, "shuffle": False, "reduction": "mean"},
    "batches, decaying, elastic net": {
        "batch_size": 7,
        "schedule": "invscaling",
        "penalty": "elasticnet",
        "alpha": 0.1,
    },
    "per sample": {"batch_size": 1},
    "per sample, scheduled, l2": {
        "batch_size": 1,
        "schedule": lambda t: 1 / (1 + t % 3),
        "penalty": "l2",
        "alpha": 0.1,
    },
    "momentum, l1": {"momentum": 0.8, "penalty": "l1", "alpha": 0.03},
    "nesterov, no intercept": {"momentum": 0.8, "nesterov": True, "fit_intercept": False},
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("activation", "loss"), LOSSES)
def test_every_loss(library, always_compiled, activation, loss, dtype):
    X, y = clouds(203, 19, 5, dtype)
    model = AdalineClassifier(activation=activation, loss=loss, eta=1e-3, n_iter=12).fit(
        library.put(X), library.put(y)
    )
    assert type(model.coef_) is np.ndarray
    assert model.coef_.dtype == dtype
    assert model.backend_ == {"strict": "array_api_strict"}.get(library.name, library.name)
    assert model.algorithm_ == "fused" or library.name in ("strict", "jax")
    assert_follows_the_rule(model, X, y)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape",
    [(2, 1, 2), (17, 1, 3), (1025, 33, 2), (700, 257, 17), (300, 1031, 3), (523, 70, 131)],
    ids=str,
)
def test_awkward_shapes(library, always_compiled, shape, dtype):
    X, y = clouds(*shape, dtype)
    model = AdalineClassifier(activation="softmax", eta=0.3 / sum(shape), n_iter=5)
    assert_follows_the_rule(model.fit(library.put(X), library.put(y)), X, y)


@pytest.mark.parametrize("mode", MODES)
def test_every_training_mode_with_weights(library, always_compiled, mode):
    (X, y), weight = clouds(61, 6, 3), np.arange(61) % 4 / 2
    model = AdalineClassifier(eta=0.02, n_iter=3, **MODES[mode])
    assert_follows_the_rule(
        model.fit(library.put(X), library.put(y), library.put(weight)), X, y, weight
    )


@pytest.mark.parametrize("shape", [(9000, 70, 3), (2100, 200, 40)], ids=str)
def test_large_batches(backend, always_compiled, shape):
    X, y = clouds(*shape, "float32")
    model = AdalineClassifier(
        eta=1e-3, n_iter=3, batch_size=shape[0] // 2 - 7, backend=backend.name
    )
    assert_follows_the_rule(model.fit(X, y), X, y)


def test_many_small_updates(backend, always_compiled):
    X, y = clouds(3001, 200, 10, "float32")
    model = AdalineClassifier(eta=1e-3, n_iter=2, batch_size=24, backend=backend.name)
    assert_follows_the_rule(model.fit(X, y), X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("algorithm", ["auto", "plain"])
def test_a_million_float32_rows(backend, always_compiled, algorithm, n_classes):
    X, y = clouds(1_000_000, 3, n_classes, "float32")
    model = AdalineClassifier(eta=2e-6, n_iter=3, backend=backend.name, algorithm=algorithm)
    assert_follows_the_rule(model.fit(X, y), X, y)


@given(
    shape=st.tuples(st.integers(6, 300), st.integers(1, 70), st.integers(2, 6)),
    batch_size=st.none() | st.integers(1, 300),
    shuffle=st.booleans(),
    reduction=st.sampled_from(["sum", "mean"]),
)
def test_any_shape_and_batch_on_the_cpu_loops(shape, **options):
    X, y = clouds(*shape)
    model = AdalineClassifier(eta=0.01, n_iter=2, algorithm="fused", **options).fit(X, y)
    assert model.algorithm_ == "fused"
    assert_follows_the_rule(model, X, y)


def test_over_a_million_weights(backend, always_compiled):
    X, y = clouds(210, 5300, 200, "float32")
    model = AdalineClassifier(activation="softmax", eta=1e-4, n_iter=2, backend=backend.name)
    assert_follows_the_rule(model.fit(X, y), X, y)


def test_a_users_loss(library, always_compiled):
    X, Y = lines(90, 4, 2)
    model = AdalineRegressor(loss=huber, eta=0.003, n_iter=8).fit(library.put(X), library.put(Y))
    assert_follows_the_rule(model, X, Y)


def test_a_change_to_what_a_users_loss_refers_to_is_noticed(backend, always_compiled):
    X, Y = lines(40, 3, 1)
    gains = [1.0]
    model = AdalineRegressor(
        loss=lambda xp, z, y: (gains[0] * (z - y), (z - y) ** 2), eta=0.003, n_iter=4
    )
    for gains[0] in (1.0, 0.25):
        assert_follows_the_rule(model.fit(backend.put(X), Y), X, Y)


def test_a_loss_that_cannot_be_fused_warns_and_runs(always_compiled):
    X, Y = lines(40, 3, 2)
    model = AdalineRegressor(
        loss=lambda xp, z, y: (xp.sin(z - y), 1 - xp.cos(z - y)), eta=0.003, n_iter=4
    )
    with pytest.warns(KernelWarning, match="sin"):
        model.fit(X, Y)
    assert model.algorithm_ == "plain"
    assert_follows_the_rule(model, X, Y)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("noise", "offset", "options"),
    [
        (0, 0, {}),
        (0.1, 1e3, {}),
        (0.1, 0, {"penalty": "elasticnet", "alpha": 0.1, "momentum": 0.5}),
    ],
)
def test_the_factor(library, dtype, noise, offset, options):
    (X, Y), weight = lines(20_000, 8, 2, dtype, noise), np.arange(20_000) % 3
    X = X + X.dtype.type(offset)
    model = AdalineRegressor(eta=0.5 / (1 + 8 * offset**2), reduction="mean", n_iter=100, **options)
    assert model.fit(library.put(X), library.put(Y), weight).algorithm_ == "factor"
    assert_follows_the_rule(model, X, Y, weight)


def test_the_factor_is_not_built_for_a_few_epochs_or_when_forbidden():
    X, Y = lines(20_000, 40, 1)
    assert AdalineRegressor(eta=1e-5, n_iter=2).fit(X, Y).algorithm_ != "factor"
    assert AdalineRegressor(eta=1e-5, n_iter=200, algorithm="plain").fit(X, Y).algorithm_ == "plain"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options", [{}, {"penalty": "l2", "alpha": 0.1, "schedule": "invscaling", "shuffle": False}]
)
def test_the_block_form(library, monkeypatch, dtype, options):
    """Dispatch gives it to a GPU, which the libraries without one here claim to be."""
    if library.name == "jax" and not on_gpu("jax"):
        pytest.skip("JAX runs the block form only on a GPU, through CuPy")
    for device in (Device, HOST):
        monkeypatch.setattr(device, "platform", "cuda")
        monkeypatch.setattr(device, "block_elements", 50_000)
    (X, Y), weight = lines(9001, 5, 2, dtype), np.arange(9001) % 3
    model = AdalineRegressor(eta=0.002, n_iter=1 + (dtype == "float64"), batch_size=1, **options)
    assert model.fit(library.put(X), library.put(Y), weight).algorithm_ == "block"
    assert_follows_the_rule(model, X, Y, weight)


@pytest.mark.parametrize(
    "options", [{"eta": 1e-4, "n_iter": 5}, {"eta": 0.01, "n_iter": 2, "batch_size": 50}, {}]
)
def test_the_same_call_gives_the_same_bits(backend, always_compiled, options):
    X, y = clouds(30_000, 40, 4, "float32")
    first, second = (AdalineClassifier(backend=backend.name, **options).fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(first.coef_, second.coef_)
    np.testing.assert_array_equal(first.cost_, second.cost_)

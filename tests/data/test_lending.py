"""JAX on a GPU lends its buffers to CuPy, so that the Triton kernels and the solver run on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from adaline_xp import AdalineClassifier, AdalineRegressor, KernelWarning, sweep
from adaline_xp.data.libraries import library_of
from adaline_xp.datasets import make_multiclass
from tests.reference import assert_follows_the_rule, clouds

X, y = clouds(3000, 20, 3, "float32")


@pytest.mark.parametrize("options", [{}, {"batch_size": 100}, {"momentum": 0.5}], ids=str)
def test_the_textbook_rule(jax_gpu, options):
    model = AdalineClassifier(eta=1e-4, n_iter=4, **options).fit(jax_gpu.numpy.asarray(X), y)
    assert (model.backend_, model.algorithm_) == ("jax", "fused")
    assert_follows_the_rule(model, X, y)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_predictions_stay_in_jax(jax_gpu, method):
    call = getattr(AdalineClassifier().fit(X, y), method)
    found = call(jax_gpu.numpy.asarray(X))
    assert library_of(found) == "jax"
    assert_allclose(found, call(X), atol=1e-5)


@pytest.mark.parametrize("n_rows", [500, 30_000])
@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_the_default_fit(jax_gpu, kind, n_rows):
    X, y = make_multiclass(n_rows, 40, 4)
    lent, local = (kind().fit(data, y) for data in (jax_gpu.numpy.asarray(X), X))
    assert lent.backend_ == "jax"
    assert_allclose(lent.cost_[-1], local.cost_[-1], rtol=2e-3)


@pytest.mark.parametrize("n_rows", [1000, 30_000])
def test_the_curvature_stays_on_the_device(jax_gpu, recording, monkeypatch, n_rows):
    X, y = map(jax_gpu.numpy.asarray, make_multiclass(n_rows, 40, 4))
    with recording() as ledger:
        AdalineClassifier(alpha=1e-3).fit(X, y)
    factored = []
    for name in ("cholesky", "eigh", "inv"):
        function = getattr(__import__("cupy").linalg, name)
        monkeypatch.setattr(
            f"array_api_compat.cupy.linalg.{name}",
            lambda a, function=function: factored.append(library_of(a)) or function(a),
        )
    AdalineClassifier(alpha=1e-3).fit(X, y)
    assert set(factored) == {"cupy"}
    assert ledger.bytes_to_host < X.nbytes / 4


def test_a_sweep_with_held_out_rows(jax_gpu):
    model, grid = AdalineClassifier(eta=1e-4, n_iter=3), {"eta": [1e-5, 1e-4]}
    lent, local = (
        sweep(model, put(X[:2000]), y[:2000], grid, eval_set=(put(X[2000:]), y[2000:]))
        for put in (jax_gpu.numpy.asarray, np.asarray)
    )
    assert [row["algorithm_"] for row in lent.rows] == ["fused"] * 2
    assert_allclose(*([row["eval_loss"] for row in r.rows] for r in (lent, local)), rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"eta": 1e-4, "n_iter": 3}], ids=str)
def test_xla_runs_if_cupy_cannot_use_the_driver(jax_gpu, cupy, monkeypatch, options):
    def too_old():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", too_old)
    X, y = make_multiclass(30_000, 40, 4)
    with pytest.warns(KernelWarning, match="InsufficientDriver"):
        model = AdalineClassifier(backend="jax", **options).fit(X, y)
    assert (model.backend_, model.algorithm_) == ("jax", "plain")
    assert_allclose(model.cost_[-1], AdalineClassifier(**options).fit(X, y).cost_[-1], rtol=2e-3)

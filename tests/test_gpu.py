"""What is particular to a GPU: its layouts, streams, memory and failures."""

import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from adaline_xp import AdalineClassifier, AdalineRegressor, KernelWarning
from adaline_xp.datasets import make_multiclass
from tests import simulated
from tests.processes import run_python
from tests.reference import assert_follows_the_rule, assert_same_costs, clouds, lines


@pytest.mark.parametrize("n", [8, 200])
@pytest.mark.parametrize("algorithm", ["auto", "plain"])
def test_float32_keeps_its_low_bits(backend, algorithm, n):
    X = backend.put(np.eye(n, dtype="float32") * np.float32(1 + 2**-12))
    model = AdalineRegressor(eta=1.0, n_iter=1, fit_intercept=False, algorithm=algorithm)
    model.fit(X, np.eye(n), coef_init=np.zeros((n, n)))
    assert_array_equal(model.coef_, np.eye(n) * (1 + 2**-12))
    assert_array_equal(
        backend.get(model.predict(backend.put(np.eye(n, dtype="float32")))), model.coef_
    )
    assert_allclose(
        model.fit(X, np.zeros((n, n)), coef_init=np.eye(n)).cost_,
        n * (1 + 2**-12) ** 2 / 2,
        rtol=1e-6,
    )


@pytest.mark.parametrize("n_classes", [5, 70])
@pytest.mark.parametrize("view", ["Fortran", "offset", "strided", "reversed", "narrower"])
def test_views(cupy, view, n_classes):
    wide, y = clouds(500, 128, n_classes, "float32")
    held = cupy.asarray(wide, order="F" if view == "Fortran" else "C")
    at = {
        "offset": np.s_[:, 1:65],
        "strided": np.s_[:, ::2],
        "reversed": np.s_[::-1, :64],
        "narrower": np.s_[:, :62],
    }.get(view, np.s_[:, :64])
    model = AdalineClassifier(eta=1e-3, n_iter=4).fit(held[at], y)
    assert model.algorithm_ == "fused"
    assert_follows_the_rule(model, wide[at], y)


@pytest.mark.parametrize("batch_size", [None, 40])
@pytest.mark.parametrize(("n", "order"), [(9000, "C"), (3000, "F")])
def test_split_rows_give_the_same_bits_each_time(cupy, real_gpu, n, order, batch_size):
    X, Y = lines(8000, n, 2, "float32")
    model = AdalineRegressor(activation="tanh", eta=1e-6, n_iter=3, batch_size=batch_size)
    first, second = (model.fit(cupy.asarray(X, order=order), Y).coef_ for _ in range(2))
    assert model.algorithm_ == "fused"
    assert_array_equal(first, second)
    assert_follows_the_rule(model, X, Y)


def test_outliers_are_not_blurred_by_the_split(cupy):
    X, Y = lines(2000, 200, 80, "float32")
    X[0, 0], weight = 1e12, np.arange(2000) > 0
    model = AdalineRegressor(eta=1e-4, n_iter=4).fit(cupy.asarray(X), Y, weight)
    assert_follows_the_rule(model, X, Y, weight)


def test_targets_of_very_different_size(cupy):
    X, Y = lines(2000, 200, 80, "float32")
    sizes, zero = np.geomspace(1e-15, 1e15, 80).astype("float32"), np.zeros((80, 200))
    model = AdalineRegressor(eta=1e-4, n_iter=4)
    scaled = model.fit(cupy.asarray(X), Y * sizes, coef_init=zero).coef_ / sizes[:, None]
    assert model.algorithm_ == "fused"
    assert_allclose(scaled, model.fit(X, Y, coef_init=zero).coef_, atol=1e-5)


def test_per_sample_takes_the_block_form(cupy):
    X, Y = lines(20_000, 30, 3, "float32")
    model = AdalineRegressor(eta=0.005, n_iter=2, batch_size=1, penalty="l2").fit(
        cupy.asarray(X), Y
    )
    assert model.algorithm_ == "block"
    assert_follows_the_rule(model, X, Y)


@pytest.mark.parametrize("options", [{}, {"batch_size": 20}])
def test_the_current_stream_is_used(cupy, real_gpu, options):
    X, y = clouds(4000, 200, 10, "float32")
    model = AdalineClassifier(eta=1e-4, n_iter=3, **options)
    model.fit(cupy.asarray(X), y)
    with cupy.cuda.Stream(non_blocking=True):
        source = cupy.asarray(X)
        late = cupy.zeros(X.shape, "float32")
        busy = cupy.ones((8192, 8192))
        labels = cupy.asarray(y)
        busy @ busy
        late[...] = source
        assert_follows_the_rule(model.fit(late, labels), X, y)


@pytest.mark.parametrize("n_classes", [3, 70])
def test_more_than_two_to_the_31_elements(cupy, real_gpu, n_classes):
    X, y = make_multiclass(1 << 14, 256, n_classes, backend="cupy")
    X, copies = X.astype("float16"), 513
    model = AdalineClassifier(eta=0.5, reduction="mean", n_iter=2)
    # Only the rows past 2³¹ carry weight, so an offset that wrapped round would show.
    big, weight = cupy.zeros((copies << 14, 256), "float16"), cupy.zeros(copies << 14, "float32")
    big[-len(X) :], weight[-len(X) :] = X, 1
    found = model.fit(big, cupy.tile(y, copies), weight).cost_
    assert_array_equal(model.predict(big)[-len(X) :].get(), model.predict(X).get())
    assert_same_costs(found, model.fit(X, y).cost_, "float32")


def test_sparse_matrices(cupy):
    import cupyx.scipy.sparse

    X, y = clouds(300, 20, 3)
    X[np.abs(X) < 1] = 0
    held = cupyx.scipy.sparse.csc_matrix(scipy.sparse.csc_matrix(X))
    model = AdalineClassifier(eta=0.01, n_iter=4).fit(held, y)
    assert_follows_the_rule(model, X, y)
    assert_array_equal(model.predict(held).get(), model.predict(X))


@pytest.fixture
def small_gpu(cupy):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + (96 << 20))
    yield pool
    pool.set_limit(0)


@pytest.mark.parametrize(
    "options", [{"eta": 1e-6}, {"eta": 1e-4, "batch_size": 1000, "max_updates": 930}], ids=str
)
def test_host_data_larger_than_the_gpu_streams(small_gpu, options):
    X, y = make_multiclass(400_000, 64, 4)
    streamed, local = (
        AdalineClassifier(n_iter=3, backend=name, **options).fit(X, y) for name in ("cupy", "numpy")
    )
    assert (streamed.backend_, streamed.algorithm_) == ("cupy", "fused")
    assert_same_costs(streamed.cost_, local.cost_, "float32")


def test_streamed_rows_reach_the_optimum(small_gpu):
    X, y = make_multiclass(400_000, 64, 4)
    streamed, local = (
        AdalineClassifier(alpha=1e-4, tol=1e-5, backend=name).fit(X, y)
        for name in ("cupy", "numpy")
    )
    assert (streamed.backend_, streamed.algorithm_) == ("cupy", "fused")
    assert_allclose(streamed.cost_[-1], local.cost_[-1], rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"alpha": 1e-4}, {"penalty": "l1"}], ids=str)
@pytest.mark.parametrize("shape", [(6000, 100, 10), (8000, 40, 40), (300, 4000, 3)], ids=str)
def test_the_automatic_solver(cupy, shape, options):
    X, y = make_multiclass(*shape)
    on_gpu, local = (AdalineClassifier(**options).fit(data, y) for data in (cupy.asarray(X), X))
    assert on_gpu.algorithm_ == "fused"
    assert_allclose(on_gpu.predict_proba(X), local.predict_proba(X), atol=0.1)


def test_too_little_memory(cupy, small_gpu):
    X = cupy.zeros((23 << 20, 1), "float32")
    with pytest.raises(MemoryError, match="too little free memory"):
        AdalineRegressor(eta=0.1).fit(X, np.zeros(len(X)))


@pytest.mark.parametrize("fault", ["no Triton", "no build", "wrong result"])
def test_a_kernel_that_fails_warns_and_cublas_runs(cupy, monkeypatch, fault):
    from adaline_xp.kernels.triton import device, fused

    monkeypatch.setattr(fused, "_suitable", {})
    if fault == "no Triton":
        fused._gpu.cache_clear()
        monkeypatch.setitem(sys.modules, device.__name__, None)
    elif fault == "no build":
        monkeypatch.setattr(device.CupyGpu, "bind", lambda *_: 1 / 0)
    else:

        def off(*given, real=fused.Engine.run_epochs):
            result = real(*given)
            return result._replace(costs=result.costs * 1.001)

        monkeypatch.setattr(fused.Engine, "run_epochs", off)
    X, y = clouds(2000, 20, 3)
    with pytest.warns(
        KernelWarning,
        match={"no Triton": "triton", "no build": "division", "wrong result": "off by"}[fault],
    ):
        model = AdalineClassifier(eta=1e-4, n_iter=4, backend="cupy").fit(X, y)
    assert (model.backend_, model.algorithm_) == ("cupy", "plain")
    assert_follows_the_rule(model, X, y)


def test_a_hidden_gpu_gets_a_clear_error(cupy):
    code = """
        import adaline_xp
        from tests import simulated
        if simulated.is_needed():
            simulated.install()
        try:
            adaline_xp.AdalineRegressor(backend="cupy").fit([[0], [1]], [0, 1])
        except adaline_xp.BackendError as error:
            print(error)
    """
    assert "found no usable GPU" in run_python(code, CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize("n_classes", [5, 70])
@pytest.mark.parametrize("change", ["none", "offset", "scales", "outlier"])
def test_any_range_keeps_its_accuracy(cupy, real_gpu, change, n_classes):
    X, y = clouds(20_001, 301, n_classes)
    X = {"offset": X + 1e4, "scales": X * np.geomspace(1e-20, 1e20, 301)}.get(change, X)
    X[0, 0] *= 1e9 if change == "outlier" else 1
    X, weight = X.astype("float32"), np.arange(len(X)) % 3
    model = AdalineClassifier(tol=None, n_iter=3)
    found = model.fit(cupy.asarray(X), y, weight).cost_
    assert model.algorithm_ == "fused"
    assert_allclose(found, model.set_params(algorithm="plain").fit(X, y, weight).cost_, rtol=1e-4)


@pytest.mark.parametrize(
    "shape",
    [
        (60_001, 123, 2, "float32"),
        (30_000, 784, 10, "uint8"),
        (30_000, 513, 26, "float32"),
        (5_000, 4096, 2, "float32"),
        (5_000, 20_001, 2, "float32"),
        (600, 300_000, 2, "uint8"),
        (5_000, 2048, 10, "float16"),
        (20_000, 300, 100, "float32"),
        (20_000, 300, 100, "float64"),
        (5_000, 130, 1000, "float32"),
    ],
    ids=str,
)
def test_each_kernel_on_a_long_fit(cupy, real_gpu, shape):
    """Long enough for float16 parts, and for every program to take several tiles."""
    X, y = clouds(*shape[:3])
    X = np.abs(X).astype(shape[3])
    model = AdalineClassifier(activation="softmax", eta=0.3 / X.size, n_iter=20)
    assert model.fit(cupy.asarray(X), y).algorithm_ == "fused"
    assert_follows_the_rule(model, X, y)
    assert_allclose(model.predict_proba(cupy.asarray(X)).get(), model.predict_proba(X), rtol=1e-4)


def test_an_unsuitable_kernel_is_tried_once(cupy, monkeypatch):
    from adaline_xp.kernels.protocol import Unsuitable
    from adaline_xp.kernels.triton import check, fused

    def unsuitable(*_):
        tries.append(1)
        raise Unsuitable

    (X, y), tries = clouds(500, 20, 3), []
    monkeypatch.setattr(fused, "_suitable", {})
    monkeypatch.setattr(fused, "_predictors", type(fused._predictors)())
    monkeypatch.setattr(check, "prediction", unsuitable)
    model = AdalineClassifier().fit(X, y)
    for _ in range(3):
        assert_array_equal(model.predict(cupy.asarray(X)).get(), model.predict(X))
    assert tries == [1]


@pytest.mark.parametrize("options", [{}, {"eta": 1e-6, "n_iter": 3}], ids=str)
@pytest.mark.parametrize("lazy", [False, True])
def test_a_card_without_tensor_cores_takes_the_plain_rule(cupy, monkeypatch, lazy, options):
    from adaline_xp.kernels.triton import fused

    if not simulated.is_installed():
        pytest.skip("only the simulated CuPy can pass for another card")
    monkeypatch.setattr(cupy.cuda.Device, "compute_capability", "75")
    monkeypatch.setattr(fused, "gpu_of", lambda _: pytest.fail("Triton was tried"))
    X, y = make_multiclass(30_000, 40, 3)
    held = pytest.importorskip("dask.array").from_array(X, (15_000, -1)) if lazy else X
    model = AdalineClassifier(backend="cupy", **options).fit(held, y)
    assert model.backend_ == "cupy"
    assert_allclose(model.cost_[-1], AdalineClassifier(**options).fit(X, y).cost_[-1], rtol=2e-3)


@pytest.mark.parametrize("size", [3, 100])
def test_a_matrix_that_is_not_definite_has_no_root_on_any_library(library, size):
    from array_api_compat import array_namespace

    from adaline_xp.solvers.preconditioners.cholesky import if_definite, inverse_root

    H = np.eye(size)
    H[-1, 0] = H[0, -1] = 2
    if library.name == "jax":
        pytest.skip("JAX's curvature is factored by NumPy or CuPy")
    assert if_definite(inverse_root, array_namespace(library.put(H)), library.put(H)) is None

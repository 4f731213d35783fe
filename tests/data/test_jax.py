"""JAX's settings, its compilations, and rows sharded over devices and processes."""

import json
import socket

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from adaline_xp import AdalineClassifier, AdalineRegressor, functional
from adaline_xp.inputs import weights
from adaline_xp.kernels import clock
from tests.processes import output_of, run_python, start_python
from tests.reference import clouds

X, y = clouds(240, 5, 3)
MODELS = [
    AdalineClassifier(eta=1e-3, n_iter=5),
    AdalineClassifier(n_iter=5, tol=None),
    AdalineRegressor(n_iter=5, tol=None, penalty="l2"),
]


def test_float64_leaves_the_users_settings_alone(jax):
    model = AdalineClassifier(eta=0.01, n_iter=3, backend="jax").fit(X, y)
    assert model.coef_.dtype == np.float64
    assert jax.numpy.zeros(1).dtype == np.float32
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.parametrize("options", [{}, {"batch_size": 7, "momentum": 0.5, "penalty": "l1"}])
def test_a_new_step_or_new_data_compiles_nothing(jax, options):
    model = AdalineClassifier(
        eta=0.01, n_iter=4, backend="jax", algorithm="plain", alpha=0.2, **options
    )
    with clock.compile_spans() as first:
        model.fit(X[:111], y[:111])
    with clock.compile_spans() as second:
        model.set_params(eta=0.02, alpha=0.1, random_state=5).fit(X[1:112], y[1:112])
    assert first
    assert not second


@pytest.mark.parametrize(
    "call",
    [
        "LMSFilter(3, 0.01, backend=name).process(X[:, 0], X[:, 1])[0]",
        "sweep(AdalineRegressor(eta=0.01, backend=name), X, y, {'n_samples': [9]}).costs[0]",
    ],
)
def test_float64_holds_in_the_call_that_imports_jax(jax, call):
    code = f"""
        from adaline_xp import *
        X, y = datasets.make_multiclass(30, 2, 3, dtype="float64")
        first, second = ({call} for name in ("jax", "numpy"))
        print(abs(first - second).max())
    """
    assert float(run_python(code)) < 1e-13


@pytest.mark.parametrize("kind", ["pinned_host", "unpinned_host"])
def test_arrays_in_the_hosts_memory(jax, kind):
    local = X.astype("float32"), y, np.arange(240) % 3
    where = jax.numpy.zeros(1).sharding.with_memory_kind(kind)
    held = jax.device_put(local, where)
    model, expected = (clone(MODELS[0]).fit(*given) for given in (held, local))
    assert_allclose(model.cost_, expected.cost_, rtol=1e-5)
    assert_allclose(model.predict_proba(held[0]), expected.predict_proba(local[0]), atol=1e-6)


def test_strict_promotion_rules(jax):
    data, labels = jax.numpy.asarray(X), jax.numpy.asarray(y)
    with jax.numpy_rank_promotion("raise"):
        with jax.numpy_dtype_promotion("strict"):
            model = clone(MODELS[1]).fit(data, labels)
            expected = model.predict_proba(data)
        assert_allclose(jax.jit(model.predict_proba)(data), expected, atol=1e-6)
        start = functional.init(5, 3, like=data)
        costs = functional.train(start, data, labels, 1e-3, 5)[1]
        assert jax.config.jax_numpy_rank_promotion == "raise"
    assert_allclose(model.cost_, clone(MODELS[1]).fit(X, y).cost_, rtol=1e-5)
    assert_allclose(costs, clone(MODELS[0]).fit(X, y).cost_, rtol=1e-5)


SHARDED = """
    import json, sys, jax, numpy as np
    if len(sys.argv) > 1:
        address = sys.argv[1]
        jax.distributed.initialize(
            address, 2, int(sys.argv[2]),
            coordinator_bind_address=address, cluster_detection_method="deactivate",
        )
    from jax.sharding import NamedSharding, PartitionSpec
    from adaline_xp.data.libraries import to_host
    from adaline_xp.kernels import xla
    from tests.data.test_jax import MODELS, X, y

    rows = NamedSharding(jax.make_mesh((4,), ("rows",)), PartitionSpec("rows"))
    with jax.enable_x64(True):
        data, labels = (jax.make_array_from_callback(a.shape, rows, a.__getitem__) for a in (X, y))
    run, texts = xla.run_epochs, []
    xla.run_epochs = lambda *args: texts.append(run.lower(*args).compile().as_text()) or run(*args)
    costs = [model.fit(data, labels, np.arange(240) % 3).cost_.tolist() for model in MODELS]
    assert "all-reduce" in texts[0] and not any("all-gather" in text for text in texts)
    from adaline_xp.solvers.cost import Size
    from adaline_xp.dispatch import choose
    Size.sample_size, choose.SMALL = lambda *_, **__: 200, 0  # Both then draw the same rows.
    assert abs(MODELS[1].fit(data, labels).cost_ / MODELS[1].fit(X, y).cost_ - 1).max() < 1e-9
    predicted = MODELS[0].predict(data)
    assert len(predicted.sharding.device_set) == 4 and not predicted.is_fully_replicated
    assert MODELS[0].score(data, labels) == MODELS[0].score(X, y)
    with jax.set_mesh(rows.mesh):
        # Rows on the mesh, on the host, and copied to every device.
        cases = [(data, labels), (X, y), (jax.numpy.asarray(X), y)]
        for own in cases if jax.process_count() == 1 else ():
            model = type(MODELS[0])(eta=1e-3, n_iter=5, backend="jax")
            model.fit(*own, np.arange(240) % 3)
            assert abs(model.cost_ / costs[0] - 1).max() < 1e-5
            assert abs((model.predict(own[0]) == y).mean() - model.score(X, y)) < 1e-6
        assert (to_host(jax.jit(MODELS[0].predict)(data)) == MODELS[0].predict(X)).all()
        assert jax.sharding.get_mesh() == rows.mesh
    if jax.process_count() == 1:
        from adaline_xp import functional

        def run(X, y, weight):
            start = functional.init(5, 3, like=X)
            last, found = functional.train(start, X, y, 1e-3, 4, sample_weight=weight)
            return jax.numpy.append(found, functional.step(last, X, y, 1, sample_weight=weight)[1])

        for call, own in ((run, y), (jax.jit(run), jax.device_put(y, rows))):
            found = call(jax.device_put(X, rows), own, np.arange(240) % 3)
            assert abs(np.asarray(found) / costs[0] - 1).max() < 1e-5

        def in_batches(X, y):
            options = dict(batch_size=50, momentum=0.5, alpha=0.1, random_state=jax.random.key(0))
            return functional.train(functional.init(5, 3, like=X), X, y, 1e-3, 3, **options)[1]

        expected = in_batches(jax.numpy.asarray(X), y)
        for call in (in_batches, jax.jit(in_batches)):
            found = call(jax.device_put(X, rows), jax.device_put(y, rows))
            assert abs(np.asarray(found) / np.asarray(expected) - 1).max() < 1e-5
    try:
        MODELS[0].set_params(batch_size=1).fit(data, labels)
    except ValueError as error:
        print(json.dumps([costs, str(error)]))
"""


#: XLA partitions a program before LLVM sees it, so LLVM need not optimise.
ON_CPUS = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_backend_optimization_level=0"}


def assert_trained_where_it_lies(output):
    costs, refusal = json.loads(output.splitlines()[-1])
    for model, found in zip(MODELS, costs, strict=True):
        assert_allclose(found, model.fit(X, y, np.arange(240) % 3).cost_, rtol=1e-11)
    assert "sharded over 4 devices" in refusal


def test_four_devices(jax):
    assert_trained_where_it_lies(run_python(SHARDED, JAX_NUM_CPU_DEVICES="4", **ON_CPUS))


def test_two_processes(jax):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    processes = [
        start_python(SHARDED, address, rank, JAX_NUM_CPU_DEVICES="2", **ON_CPUS) for rank in (0, 1)
    ]
    try:
        for process in processes:
            assert_trained_where_it_lies(output_of(process))
    finally:
        for process in processes:
            process.kill()


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("weight", [None, "float32", "int32", "on the host"])
def test_weights_are_summed_on_a_gpu_as_on_the_host(jax, monkeypatch, weight, class_weight):
    X, y = clouds(3000, 5, 4, "float32")
    host = None if weight is None else np.arange(3000) % 7
    placed = host if weight in (None, "on the host") else jax.numpy.asarray(host, weight)
    model = AdalineClassifier(class_weight=class_weight, n_iter=3, tol=None)
    expected = model.fit(X, y, host).cost_
    monkeypatch.setattr(weights, "on_one_gpu", lambda array: isinstance(array, jax.Array))
    assert_allclose(model.fit(*map(jax.numpy.asarray, (X, y)), placed).cost_, expected, rtol=1e-5)
    with pytest.raises(ValueError, match="negative"):
        model.fit(X, y, -jax.numpy.ones(3000))

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from adaline_xp import AdalineClassifier, AdalineRegressor
from tests.optimum import gap
from tests.reference import assert_follows_the_rule, clouds, lines

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
X, y = clouds(300, 5, 3)
WEIGHT = np.arange(300) % 3 + 0.5


def local_cluster():
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )


@pytest.fixture(scope="module", params=["threads", "cluster"])
def scheduler(request):
    if request.param == "threads":
        yield
        return
    with local_cluster() as cluster, cluster.get_client():
        yield


@pytest.mark.parametrize(
    "model",
    [
        AdalineClassifier(eta=1e-3, n_iter=4, momentum=0.5, penalty="elasticnet"),
        AdalineClassifier(n_iter=4, tol=None, class_weight="balanced", activation="softmax"),
        AdalineRegressor(penalty="l2", alpha=0.1),
    ],
    ids=str,
)
def test_chunks_of_any_kind_give_the_local_fit(scheduler, model):
    keep = da.from_array(np.arange(300) >= 70, 60)  # The sizes become unknown, and one is zero.
    lazy, labels = da.from_array(X, (60, 2))[keep], da.from_array(y[70:], 47)
    local = clone(model).fit(X[70:], y[70:], WEIGHT[70:])
    model.fit(lazy, labels, WEIGHT[70:])
    assert_allclose(model.cost_[:4], local.cost_[:4], rtol=1e-11)
    assert_allclose(model.coef_, local.coef_, atol=1e-10)
    assert_allclose(model.predict(lazy).compute(), local.predict(X[70:]), atol=1e-10)
    assert model.score(lazy, labels) == pytest.approx(local.score(X[70:], y[70:]))


def test_curvature_from_a_sample_of_each_chunk():
    data, labels = clouds(12_000, 6, 3)
    order = np.argsort(labels)  # So that no chunk looks like the whole.
    model = AdalineClassifier(alpha=1e-4).fit(da.from_array(data[order], 3500), labels[order])
    assert gap(model, data, labels) < 1e-3
    assert model.n_iter_ < 10


def test_nan_in_a_chunk(scheduler):
    with pytest.raises(ValueError, match="X contains NaN"):
        AdalineClassifier(eta=1e-3, n_iter=2).fit(
            da.from_array(np.where(X[200, 1] == X, np.nan, X), 100), y
        )


def test_chunks_run_on_a_named_backend(backend, always_compiled):
    model = AdalineClassifier(eta=1e-3, n_iter=3, backend=backend.name).fit(
        da.from_array(X, (100, 5)), y
    )
    assert model.backend_ == backend.name
    assert_follows_the_rule(model, X, y)


def test_cupy_chunks(cupy):
    lazy = da.from_array(cupy.asarray(X), (100, 5), asarray=False)
    model = AdalineClassifier(eta=1e-3, n_iter=3).fit(
        lazy, da.from_array(cupy.asarray(y), 100, asarray=False)
    )
    assert (model.backend_, model.algorithm_) == ("cupy", "fused")
    assert_follows_the_rule(model, X, y)
    assert_array_equal(model.predict(lazy).compute().get(), model.predict(X))


def counted(array, reads):
    return da.from_array(array, (-1, -1), name=False).map_blocks(
        lambda chunk: reads.append(1) or chunk, meta=array
    )


def test_predict_is_lazy():
    reads, names = [], np.array(["a", "b", "c"])[y]
    model = AdalineClassifier().fit(da.from_array(X, 100), da.from_array(names, 100))
    predicted = model.predict(counted(X, reads))
    probabilities = model.predict_proba(counted(X, reads))
    assert (reads, predicted.shape, probabilities.shape) == ([], (300,), (300, 3))
    assert_array_equal(predicted.compute(scheduler="sync"), model.predict(X), strict=True)
    assert_allclose(probabilities.compute(scheduler="sync"), model.predict_proba(X))


@pytest.mark.parametrize("eta", [1e-3, "auto"])
def test_a_linear_fit_makes_a_few_passes(eta):
    (data, targets), reads = lines(300, 5, 2), []
    with dask.config.set(scheduler="sync"):
        model = AdalineRegressor(eta=eta, n_iter=500, tol=None).fit(counted(data, reads), targets)
    assert model.algorithm_ == "factor"
    assert model.n_iter_ < 10 if eta == "auto" else model.n_iter_ == 500
    assert 1 <= len(reads) <= 4


def test_batches_are_refused():
    with pytest.raises(ValueError, match=r"one order.*Dask"):
        AdalineClassifier(batch_size=1).fit(da.from_array(X, 100), y)


def test_a_worker_dies_in_mid_fit(monkeypatch):
    import os
    import signal

    from adaline_xp.data.dask import DaskDataset

    map_parts, calls = DaskDataset.map_parts, []

    def after_a_death(data, task):
        calls.append(1)
        if len(calls) == 3:
            holder = client.who_has(data.columns[0][:1]).popitem()[1][0]
            os.kill(client.run(os.getpid)[holder], signal.SIGKILL)
        return map_parts(data, task)

    monkeypatch.setattr(DaskDataset, "map_parts", after_a_death)
    with local_cluster() as cluster, cluster.get_client() as client:
        model = AdalineClassifier(eta=1e-3, n_iter=6).fit(da.from_array(X, (50, 5)) * 1, y)
    assert len(calls) >= 6
    assert_follows_the_rule(model, X, y)

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from adaline_xp import AdalineClassifier, AdalineRegressor, LMSFilter, plot
from tests.frames import OPERATIONS, assert_rows_stay_together, records
from tests.optimum import gap
from tests.reference import assert_follows_the_rule, clouds, lines

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
X, y = clouds(300, 5, 3)
WEIGHT = np.arange(300) % 3 + 0.5


def local_cluster():
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    own = request.getfixturevalue("client") if request.param == "cluster" else "threads"
    with dask.config.set(scheduler=own):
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


def test_sparse_chunks_with_duplicate_entries(scheduler):
    def halved(chunk):
        columns, starts = np.tile(range(5), 2 * len(chunk)), np.arange(len(chunk) + 1) * 10
        return scipy.sparse.csr_matrix((np.tile(chunk / 2, 2).ravel(), columns, starts))

    lazy = da.from_array(X, (150, 5)).map_blocks(halved, meta=scipy.sparse.csr_matrix((0, 0)))
    model, local = (AdalineClassifier(algorithm="plain").fit(data, y) for data in (lazy, X))
    assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=0.03)


@pytest.mark.parametrize("at", range(3), ids=["X", "y", "sample_weight"])
@pytest.mark.parametrize("declared", [True, False])
def test_masked_chunks_are_refused(scheduler, at, declared):
    given = [X, y, WEIGHT]
    hidden = given[at].copy()
    hidden[250] = -999
    lazy = da.from_array(hidden, 150)
    masked = lazy.map_blocks(np.ma.masked_equal, -999, meta=None if declared else hidden)
    given[at] = masked if declared else masked.persist()
    with pytest.raises(ValueError, match=f"{['X', 'y', 'sample_weight'][at]} has masked entries"):
        AdalineClassifier().fit(*given)


def test_an_unknown_number_of_columns():
    keep = np.array([True, False, True, True, False])
    lazy = da.from_array(X, (100, 2))[:, da.from_array(keep, 2)]
    model, local = (AdalineRegressor().fit(data, y) for data in (lazy, X[:, keep]))
    assert_allclose(model.predict(lazy), local.predict(X[:, keep]))


def test_chunks_that_workers_hold_are_not_held_twice(client):
    with dask.config.set(scheduler=client):
        held = da.from_array(X, 100).persist()
        assert AdalineRegressor()._problem(held, y, None).data.arrays.X.name == held.name


def test_one_source_is_read_once_for_x_and_y():
    reads = []
    table = counted(np.c_[X, y], reads)
    data = AdalineRegressor()._problem(table[:, :5], table[:, 5], None).data
    reads.clear()
    data.map_parts(lambda part: None)
    assert len(reads) == 1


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


@pytest.mark.parametrize("seed", [0, 2])
def test_random_chains_of_frame_operations_on_a_cluster(client, seed):
    with dask.config.set(scheduler=client):
        assert_rows_stay_together(100 + seed, seed)


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_of_frame_operations(seed):
    with dask.config.set({"dataframe.shuffle.method": ["disk", "tasks"][seed % 2]}):
        assert_rows_stay_together(seed, seed)


@pytest.mark.parametrize(
    ("scheduler", "operation"),
    [
        ("threads", "shuffle"),
        ("threads", "set_index"),
        ("cluster", "merge"),
        ("cluster", "shuffle"),
    ],
    indirect=["scheduler"],
)
def test_rows_that_cannot_be_matched_are_refused(scheduler, operation):
    lazy = dd.from_pandas(records(), 4)
    mixed, model = OPERATIONS[operation](lazy), AdalineRegressor()
    apart = mixed[["x"]].to_dask_array(), mixed.y.to_dask_array()
    for pair in ((mixed[["x"]], records().y), (mixed[["x"]], lazy.y), (X[:, :1], mixed.y), apart):
        with pytest.raises(ValueError, match="rows of X and y cannot be matched"):
            model.fit(*pair)
    with pytest.raises(ValueError, match="X and sample_weight cannot be matched"):
        model.fit(mixed[["x"]], mixed.y, np.ones(len(records())))
    mixed = mixed.persist()
    assert model.fit(mixed[["x"]], mixed.y.compute()).coef_ == pytest.approx(2, abs=0.1)


def test_a_filter_and_a_plot_keep_rows_together_too():
    mixed = dd.from_pandas(records().assign(y=2 * records().x), 4).sort_values("key")
    assert abs(LMSFilter(1, 0.3).process(mixed.x, mixed.y)[1][-20:]).max() < 1e-6
    ax = pytest.importorskip("matplotlib.figure").Figure().add_subplot()
    model = AdalineRegressor().fit(mixed[["x"]], mixed.y)
    points = plot.regression_fit(model, mixed[["x"]], mixed.y, ax).collections[0].get_offsets()
    assert_allclose(points[:, 1], 2 * points[:, 0])


def test_a_task_that_permutes_its_rows_anew_each_time():
    table = da.from_array(np.c_[X, X[:, 0] * 2], (100, 6)).map_blocks(np.random.permutation)
    model = AdalineRegressor().fit(table[:, :5], table[:, 5])
    assert model.score(table[:, :5], table[:, 5]) == pytest.approx(1)


def test_a_frame_that_is_not_shuffled_stays_lazy_and_reads_only_its_columns(monkeypatch):
    def read(start, columns=None):
        seen.update(columns)
        return records()[columns][start : start + 120]

    monkeypatch.setattr(dask, "persist", None)
    frame, seen = dd.from_map(read, [0, 120], meta=records()[:0]), set()
    assert AdalineRegressor().fit(frame[["x"]], frame.y).coef_ == pytest.approx(2, abs=0.1)
    assert seen == {"x", "y"}


def test_a_shuffle_that_is_redone_in_another_order_is_an_error(client):
    with dask.config.set(scheduler=client):
        mixed = dd.from_pandas(records(), 2).shuffle("key")
        mixed = mixed.map_partitions(lambda part: part.sample(frac=1))
        data = AdalineRegressor()._problem(mixed[["x"]], mixed.y, None).data

    def lose_everything(dask_scheduler):
        for key, task in list(dask_scheduler.tasks.items()):
            if task.state == "memory":
                dask_scheduler.transitions({key: "released"}, stimulus_id="lost")

    client.gather(data.columns[:2])
    client.run_on_scheduler(lose_everything)
    with pytest.raises(RuntimeError, match="came back in another order"):
        data.map_parts(lambda part: None)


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

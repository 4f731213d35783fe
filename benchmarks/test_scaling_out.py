"""Streaming to a GPU, and Dask."""

import itertools

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier

from adaline_xp import AdalineClassifier
from adaline_xp.machine import find_backends
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.data import waited
from benchmarks.data import multiclass


@pytest.fixture
def cupy():
    if "cupy" not in find_backends()[0]:
        pytest.skip("needs a GPU")
    return __import__("cupy")


@pytest.mark.parametrize("who", [OURS, "pinned copy"])
def test_streaming(race, cupy, who):
    """The pool's limit leaves room for an eighth of X, so 7 GB cross the bus in each epoch."""
    case, (X, y) = "5 streamed epochs, 7 GB each", multiclass(8_000_000, 256, 10)
    if who == OURS:
        model = AdalineClassifier(eta=1e-7, n_iter=5, backend="cupy")
        pool = cupy.get_default_memory_pool()
        pool.set_limit(pool.used_bytes() + X.nbytes // 4)
        try:
            race(case, who, lambda: model.fit(X, y))
        finally:
            pool.set_limit(0)
        return
    pinned = __import__("cupyx").empty_pinned(X.nbytes // 8, np.uint8)
    out = cupy.empty_like(cupy.asarray(pinned))
    race(case, who, lambda: [out.set(pinned) or waited(out) for _ in range(1 + 5 * 7)])


@pytest.mark.parametrize("who", [OURS, "cupy.asarray first"])
def test_a_host_array_sent_to_the_gpu(race, cupy, who):
    (X, y), model = (
        multiclass(4_000_000, 256, 10),
        AdalineClassifier(eta=1e-7, n_iter=1, backend="cupy"),
    )
    race(
        "4 GB from the host and 1 epoch",
        who,
        lambda: model.fit(X if who == OURS else cupy.asarray(X), y),
    )


@pytest.fixture
def scattered(request):
    distributed, da = pytest.importorskip("distributed"), pytest.importorskip("dask.array")
    X, y = multiclass(1_000_000, 512, request.param)
    cluster = distributed.LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, cluster.get_client() as client:
        n_chunks = sum(client.nthreads().values())

        def held(array):
            parts = np.array_split(array, n_chunks)
            workers = list(client.nthreads()) * n_chunks
            futures = [
                client.scatter(part, workers=worker, direct=True, hash=False)
                for part, worker in zip(parts, workers, strict=False)
            ]
            return da.concatenate(
                [
                    da.from_delayed(future, part.shape, part.dtype)
                    for future, part in zip(futures, parts, strict=True)
                ]
            ).persist()

        yield X, y, held(X), held(y)


@pytest.mark.parametrize("who", [f"{OURS} on Dask", "the local fit"])
@pytest.mark.parametrize("scattered", [100], indirect=True)
def test_dask_overhead(race, scattered, who):
    X, y = scattered[2:] if "Dask" in who else scattered[:2]
    race(
        "10 epochs, 1M × 512, 100 classes",
        who,
        lambda: AdalineClassifier(eta=1e-6, n_iter=10).fit(X, y),
    )


@pytest.mark.parametrize("who", [f"{OURS} on Dask", "dask-ml"])
@pytest.mark.parametrize("scattered", [10], indirect=True)
def test_dask_ml(race, scattered, who):
    wrappers, seeds = pytest.importorskip("dask_ml.wrappers"), itertools.count()

    def fit():
        if who != "dask-ml":
            return AdalineClassifier(activation="linear").fit(*scattered[2:])
        # With the same seed, Dask would hand back the last call's result.
        model = wrappers.Incremental(SGDClassifier(average=True, random_state=next(seeds)))
        return model.fit(*scattered[2:], classes=np.arange(10)).estimator_

    race(
        "a classifier on Dask, 1M × 512, 10 classes",
        who,
        fit,
        lambda model: f"{model.score(*(a[:50_000] for a in scattered[:2])):.1%} right",
    )

"""The factor, per-sample training, small batches and the filter."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LinearRegression, Ridge, SGDClassifier, SGDRegressor

from adaline_xp import AdalineClassifier, AdalineRegressor, LMSFilter
from adaline_xp.inputs.arrays import exact_arithmetic
from adaline_xp.measuring import peers
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.data import Shape
from adaline_xp.measuring.epochs import Epochs
from adaline_xp.measuring.timing import Entry
from benchmarks.data import multiclass, on, regression

SGD = {"penalty": None, "learning_rate": "constant", "eta0": 1e-4, "tol": None, "max_iter": 2}


@pytest.mark.parametrize("who", [OURS, "plain"])
@pytest.mark.parametrize(
    ("shape", "n_iter"),
    [((1_000_000, 256, 10), 1000), ((1_000_000, 256, 10), 3), ((20_000, 4000, 10), 30)],
    ids=str,
)
def test_linear_epochs(race, backend, shape, n_iter, who):
    X, Y = on(backend, *regression(*shape))
    # A plain epoch always costs the same, so a long run on a CPU is scaled up from a short one.
    ran = min(n_iter, 20 if backend != "cupy" else 200) if who == "plain" else n_iter
    model = AdalineRegressor(
        eta=0.05, reduction="mean", n_iter=ran, algorithm="plain" if who == "plain" else "auto"
    )
    model.fit(X, Y)
    case = f"{n_iter} linear epochs, {shape}, {backend}"
    race.record(
        case,
        who,
        race.median(lambda: model.fit(X, Y), 3, units=ran / n_iter),
        remark=f"{model.algorithm_}, {ran} epochs run",
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_default_regressor(race, backend, dtype):
    X, Y = on(backend, *regression(1_000_000, 256, 10, dtype))
    race(
        f"least squares, 1M × 256, {dtype}",
        f"{OURS} on {backend}",
        lambda: AdalineRegressor().fit(X, Y),
    )


@pytest.mark.parametrize("peer", [LinearRegression(), Ridge(1e-9, solver="cholesky")], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_least_squares_peer(race, dtype, peer):
    X, Y = regression(1_000_000, 256, 10, dtype)
    race(f"least squares, 1M × 256, {dtype}", type(peer).__name__, lambda: peer.fit(X, Y))


PER_SAMPLE = {
    "10 classes": (
        AdalineClassifier(activation="linear"),
        SGDClassifier("squared_error", n_jobs=-1, **SGD),
    ),
    "10 classes, logistic": (
        AdalineClassifier(loss="cross_entropy"),
        SGDClassifier("log_loss", n_jobs=-1, **SGD),
    ),
    "one target": (AdalineRegressor(), SGDRegressor(**SGD)),
}


def _per_sample(race, name, shuffle, who, model, backend):
    X, y = regression(1_000_000, 256, 1) if name == "one target" else multiclass(1_000_000, 256, 10)
    X, y = on(backend, X, y)
    race(
        f"2 per-sample epochs, 1M × 256, {name}{', shuffled' * shuffle}",
        who,
        lambda: model.set_params(shuffle=shuffle).fit(X, y),
    )


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", PER_SAMPLE)
def test_per_sample(race, backend, name, shuffle):
    model = PER_SAMPLE[name][0].set_params(eta=1e-4, n_iter=2, batch_size=1)
    _per_sample(race, name, shuffle, f"{OURS} on {backend}", model, backend)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", PER_SAMPLE)
def test_per_sample_peer(race, name, shuffle):
    _per_sample(
        race, name, shuffle, type(PER_SAMPLE[name][1]).__name__, PER_SAMPLE[name][1], "numpy"
    )


def test_seven_points(race, backend):
    X, y = np.c_[[3.7, 3.1, 2.9, 2.3, 1.5, 0.9, 0.4]], [2.4, 2.1, 1.4, 0.9, 0.8, 1.0, 0.7]
    model = AdalineRegressor(eta=2e-7, n_iter=351_001, batch_size=1, shuffle=False, backend=backend)
    race(
        "351,001 per-sample epochs on 7 points",
        f"{OURS} on {backend}",
        lambda: model.fit(X, y, coef_init=[0]),
    )


@pytest.mark.parametrize("who", [OURS, "peer"])
def test_iris(race, backend, who):
    X, y = load_iris(return_X_y=True)
    X, y, start = on(backend, X[:, 2:].copy(), y, np.zeros((3, 3)))
    name, peer = next(iter(peers.peers_for(backend, "float64").items()))
    if who == OURS:
        race(
            "Iris, 2,500 epochs",
            f"{OURS} on {backend}",
            lambda: AdalineClassifier(eta=0.01, n_iter=2500).fit(X, y),
        )
        return
    with exact_arithmetic():
        fit = peer(X, y, start)
        race("Iris, 2,500 epochs", name, lambda: fit(np.full(2500, 0.01)))


@pytest.mark.parametrize("who", [OURS, "peer"])
@pytest.mark.parametrize("size", [32, 256, 1024, 4096])
def test_batches(race, backend, size, who):
    case = Epochs(f"batches of {size}", Shape(1 << 17, 256, 10), epochs=5, batch_size=size)
    race.entry(Entry(case, backend, case.names(backend)[who != OURS]))


@pytest.mark.parametrize("who", [OURS, "padasip"])
@pytest.mark.parametrize("normalized", [False, True])
def test_filter(race, normalized, who):
    x, d = np.random.default_rng(0).normal(size=(2, 200_000))
    case = f"{'N' * normalized}LMS filter, 32 taps, 200,000 samples"
    if who == OURS:
        race(case, who, lambda: LMSFilter(32, 0.01, normalized=normalized).process(x, d))
        return
    filters = pytest.importorskip("padasip").filters
    windows = np.lib.stride_tricks.sliding_window_view(np.append(np.zeros(31), x), 32)[
        :, ::-1
    ].copy()
    race(
        case,
        who,
        lambda: (filters.FilterNLMS if normalized else filters.FilterLMS)(
            32, mu=0.01, w="zeros"
        ).run(d, windows),
    )

"""Everything else that users call, beside scikit-learn doing the same."""

import copy
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression, SGDClassifier

from adaline_xp import AdalineClassifier, functional, sweep
from adaline_xp.machine import on_gpu
from adaline_xp.measuring import peers
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.data import waited
from benchmarks.data import multiclass, on

both = pytest.mark.parametrize("who", [OURS, "scikit-learn"])


def _softmax(who, n_iter):
    if who == OURS:
        return AdalineClassifier(alpha=1e-4, n_iter=n_iter, tol=None)
    return LogisticRegression(max_iter=n_iter, tol=0)


@both
@pytest.mark.parametrize("method", ["predict", "predict_proba", "score"])
@pytest.mark.parametrize("n_rows", [1, 1000, 1_000_000])
def test_prediction(race, n_rows, method, who):
    X, y = multiclass(1_000_000, 100, 7)
    call = getattr(_softmax(who, 5).fit(X[:2000], y[:2000]), method)
    data = (X[:n_rows], y[:n_rows])[: 1 + (method == "score")]
    race(f"{method}, {n_rows:,} × 100", who, lambda: call(*data))


@pytest.mark.parametrize("who", [OURS, "by hand"])
def test_prediction_on_the_device(race, backend, who):
    X, y = multiclass(1_000_000, 100, 7)
    model = _softmax(OURS, 5).fit(X[:2000], y[:2000])
    X, W, b = on(backend, X, model.coef_, model.intercept_)

    def by_hand(X, W, b):
        return (X @ W.T + b).argmax(axis=1)

    by_hand = sys.modules["jax"].jit(by_hand) if backend == "jax" else by_hand
    race(
        f"predict on {backend}, 1M × 100",
        who,
        lambda: waited(model.predict(X) if who == OURS else by_hand(X, W, b)),
    )


@both
@pytest.mark.parametrize("n_rows", [1, 256])
def test_partial_fit(race, n_rows, who):
    X, y = multiclass(1000, 100, 7)
    model = (AdalineClassifier() if who == OURS else SGDClassifier("log_loss")).partial_fit(
        X, y, classes=range(7)
    )
    race(f"partial_fit, {n_rows} × 100", who, lambda: model.partial_fit(X[:n_rows], y[:n_rows]))


FORMS = {
    "an array": lambda X, y: (X, y),
    "Fortran order": lambda X, y: (np.asfortranarray(X), y),
    "a frame with text labels": lambda X, y: (
        pd.DataFrame(X),
        pd.Series(np.array(list("abcdefg"))[y]),
    ),
    "uint8": lambda X, y: (np.uint8(X * 16 + 128), y),
    "CSR, 2% full": lambda X, y: (scipy.sparse.csr_array(np.where(X > 2.1, X, 0)), y),
    "ten times the rows": lambda X, y: multiclass(3_000_000, 100, 7),
}


@both
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_data(race, form, who):
    X, y = FORMS[form](*multiclass(300_000, 100, 7))
    model = AdalineClassifier() if who == OURS else LogisticRegression()
    race(
        f"defaults, 300,000 × 100, {form}",
        who,
        lambda: model.fit(X, y),
        lambda model: f"{model.score(X, y):.1%} right",
    )


@both
def test_set_up(race, who):
    X, y = multiclass(300_000, 100, 7)
    race("set-up and 1 softmax step, 300,000 × 100", who, lambda: _softmax(who, 1).fit(X, y))


@both
def test_per_sample_on_sparse_rows(race, who):
    X = scipy.sparse.random_array((100_000, 50_000), density=1e-3, rng=0, format="csr")
    y = np.arange(100_000) % 7
    theirs = {"penalty": None, "learning_rate": "constant", "tol": None, "n_jobs": -1}
    model = (
        AdalineClassifier(loss="cross_entropy", eta=0.01, n_iter=3, batch_size=1)
        if who == OURS
        else SGDClassifier("log_loss", eta0=0.01, max_iter=3, **theirs)
    )
    race("3 per-sample epochs, CSR 100,000 × 50,000", who, lambda: model.fit(X, y))


@pytest.mark.parametrize("who", [OURS, "one by one"])
def test_sweep(race, backend, who):
    n_rows = 2_000_000 if on_gpu(backend) else 100_000
    X, y = on(backend, *multiclass(n_rows, 256, 2))
    model, rates = AdalineClassifier(n_iter=100, reduction="mean"), np.geomspace(0.01, 3, 16)

    def one_by_one():
        return [copy.copy(model).set_params(eta=eta).fit(X, y).score(X, y) for eta in rates]

    race(
        f"16 rates, 100 epochs, {n_rows:,} × 256, {backend}",
        who,
        (lambda: sweep(model, X, y, {"eta": rates})) if who == OURS else one_by_one,
    )


@pytest.mark.parametrize("who", [OURS, "by hand"])
@pytest.mark.parametrize(
    ("shape", "n_iter"), [((150, 4, 3), 2500), ((100_000, 256, 10), 20)], ids=str
)
def test_functional(race, shape, n_iter, who):
    jax = pytest.importorskip("jax")
    X, y = on("jax", *multiclass(*shape))
    start = functional.init(*shape[1:], like=X)

    def by_hand(start, X, y, eta, n_iter):
        Y = jax.nn.one_hot(y, shape[2])

        def body(weights, _):
            W, b, cost = peers.step(jax.numpy, X, Y, *weights, eta)
            return (W, b), cost

        return jax.lax.scan(body, tuple(start), length=n_iter)

    train = jax.jit(functional.train if who == OURS else by_hand, static_argnums=4)
    race(
        f"functional.train, {n_iter} epochs, {shape}",
        who,
        lambda: waited(train(start, X, y, 1 / shape[0], n_iter)[1]),
    )


FIRST_FITS = {
    "Iris, the defaults": ("load_iris(return_X_y=True)", ""),
    "Iris, 2,500 epochs": ("load_iris(return_X_y=True)", "eta=0.01, n_iter=2500"),
    "200,000 × 256, the defaults": ("datasets.make_multiclass(200_000, 256, 10)", ""),
}


@pytest.mark.parametrize("case", FIRST_FITS)
def test_the_first_fit_with_an_empty_cache(race, tmp_path, case):
    code = """
from timeit import timeit
from sklearn.datasets import load_iris
from adaline_xp import AdalineClassifier, datasets
data = {}
for _ in range(2):
    print(timeit(lambda: AdalineClassifier({}).fit(*data), number=1))
""".format(*FIRST_FITS[case])
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    times = subprocess.check_output([sys.executable, "-c", code], env=environment).split()
    for who, time in zip((OURS, "the second fit"), times, strict=True):
        race.record(f"the first fit: {case}", who, float(time))


@both
@pytest.mark.parametrize("data", [None, "wine", "digits"])
def test_a_new_process(race, data, who):
    code = (
        "from adaline_xp import AdalineClassifier as M"
        if who == OURS
        else "from sklearn.linear_model import LogisticRegression as M"
    )
    if data:
        code += (
            f"; from sklearn.datasets import load_{data} as load; M().fit(*load(return_X_y=True))"
        )
    command = [sys.executable, "-W", "ignore", "-c", code]
    race(
        f"a new process: import{f' and fit {data}' if data else ''}",
        who,
        lambda: subprocess.run(command, check=True),
    )

"""A study of 8 batch sizes × 8 steps with 30 evaluations each, and `functional` in batches."""

import functools

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from adaline_xp import AdalineClassifier, functional, sweep
from adaline_xp.measuring.case import OURS
from benchmarks import data

N_ROWS, N_HELD_OUT, N_UPDATES, EVERY = 100_000, 10_000, 1500, 50
SIZES, STEPS = [2**k for k in range(3, 11)], np.geomspace(0.003, 0.4, 8)
MODEL = {"activation": "softmax", "eta": 1.0, "reduction": "mean", "max_updates": N_UPDATES}
CASE = "8 batch sizes × 8 steps, 1,500 updates of 100 features and 10 classes"


def _rows(backend="numpy"):
    X, y = data.multiclass(N_ROWS + N_HELD_OUT, 100, 10)
    return data.on(backend, X[:N_ROWS], y[:N_ROWS], X[N_ROWS:], y[N_ROWS:])


def _study(rows, **options):
    grid = {"batch_size": SIZES, "eta": STEPS}
    return sweep(AdalineClassifier(**MODEL), *rows[:2], grid, eval_set=tuple(rows[2:]), **options)


def _update(jax, X, y, params, at, eta):
    (W, b), x = params, X[at]
    delta = (jax.nn.softmax(x @ W.T + b) - jax.nn.one_hot(y[at], 10)) / len(at)
    return W - eta * delta.T @ x, b - eta * delta.sum(0)


def _by_hand():
    jax = pytest.importorskip("jax")
    jnp, rows = jax.numpy, _rows("jax")

    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None, None))
    def run(eta, batches, rows):
        X, y, X_test, y_test = rows

        def until_evaluation(params, own):
            params, _ = jax.lax.scan(
                lambda p, at: (_update(jax, X, y, p, at, eta), None), params, own
            )
            z = jax.nn.log_softmax(X_test @ params[0].T + params[1])
            loss = -jnp.take_along_axis(z, y_test[:, None], 1).mean()
            return params, (loss, (z.argmax(1) == y_test).mean())

        return jax.lax.scan(until_evaluation, (jnp.zeros((10, 100)), jnp.zeros(10)), batches)[1]

    def call():
        random, found = np.random.default_rng(0), []
        for size in SIZES:
            orders = [random.permutation(N_ROWS) for _ in range(-(-N_UPDATES * size // N_ROWS))]
            batches = np.concatenate(orders)[: N_UPDATES * size].reshape(-1, EVERY, size)
            found.append(run(jnp.asarray(STEPS), batches, rows))
        return min(float(losses[:, -1].min()) for losses, _ in found)

    return call


def _best(result):
    return f"best loss {result.to_frame().eval_loss.min():.4f}"


def test_ours(race, backend):
    rows = _rows(backend)
    race(CASE, f"{OURS} on {backend}", lambda: _study(rows, eval_every=EVERY), _best)


def test_with_no_evaluations(race):
    """Those of the study read 300,000 rows for each run, beside its mean of 382,500 in training."""
    rows = _rows()
    race(CASE, "the same with no evaluations", lambda: _study(rows), _best)


def test_a_vmap_of_a_scan(race):
    race(CASE, "jax.vmap of a scan", _by_hand(), lambda loss: f"best loss {loss:.4f}")


def test_fits_one_by_one(race):
    X, y, *held_out = _rows()

    def call():
        for size in SIZES:
            for eta in STEPS:
                model = AdalineClassifier(**MODEL | {"eta": eta, "batch_size": size})
                model.fit(X, y, eval_set=held_out, eval_every=EVERY)

    race(CASE, "our fits one by one", call)


@pytest.mark.parametrize("n_jobs", [2, 1])
def test_workers(race, n_jobs):
    rows, who = _rows(), f"{OURS}, two workers" if n_jobs > 1 else "one thread"
    with threadpool_limits(1), joblib.parallel_config("loky", inner_max_num_threads=1):
        call = functools.partial(_study, rows, eval_every=EVERY, repeats=2, n_jobs=n_jobs)
        race("that study twice over, on workers of one thread", who, call)


@pytest.mark.parametrize("who", [OURS, "a scan by hand"])
@pytest.mark.parametrize("size", [32, 1000])
def test_functional_in_batches(race, size, who):
    jax = pytest.importorskip("jax")
    X, y, *_ = _rows("jax")

    def ours(params, X, y, key):
        options = {"activation": "softmax", "reduction": "mean", "random_state": key}
        return functional.train(params, X, y, 0.1, 5, batch_size=size, **options)

    def by_hand(params, X, y, key):
        def batch(params, at):
            z = jax.nn.log_softmax(X[at] @ params[0].T + params[1])
            return _update(jax, X, y, params, at, 0.1), -(z * jax.nn.one_hot(y[at], 10)).sum()

        def epoch(params, key):
            order = jax.random.permutation(key, N_ROWS).reshape(-1, size)
            params, costs = jax.lax.scan(batch, params, order)
            return params, costs.sum()

        return jax.lax.scan(epoch, tuple(params), jax.random.split(key, 5))

    train = jax.jit(ours if who == OURS else by_hand)
    given = functional.init(100, 10, like=X), X, y, jax.random.key(0)
    race(
        f"functional.train, 5 epochs in shuffled batches of {size:,}",
        who,
        lambda: jax.block_until_ready(train(*given)),
        lambda result: f"cost {result[1][-1]:.6g}",
    )

"""Cross-validation of `alpha`, 5 folds × 10 values and a refit, and the price of an `eval_set`."""

import functools

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import StratifiedKFold

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.ceilings import seconds
from adaline_xp.measuring.optimum import GAP, Task
from benchmarks import data

N_FOLDS = 5
#: Each case's data and strengths. The best strength lies inside the range.
PROBES = {
    "text embeddings": (lambda: data.learning_set("embeddings", whole=True), (-6, -2)),
    "20,000 Fashion images": (lambda: [part[:20_000] for part in data.fashion()], (-5, -1)),
}
RIDGES = {
    "200,000 × 100": lambda: data.regression(200_000, 100, 1),
    "Fashion-MNIST": lambda: (data.fashion()[0], np.float32(data.fashion()[1])),
}
#: A peer that needs longer than this for all folds is timed on the first alone.
_MOST_SECONDS = 20


@functools.lru_cache(1)
def _probe(case):
    load, ends = PROBES[case]
    return *load(), np.logspace(*ends, 10)


@pytest.mark.parametrize("case", PROBES)
def test_a_probe(race, backend, case):
    X, y, alphas = _probe(case)
    (X,) = data.on(backend, X)
    call = functools.partial(sweep, AdalineClassifier(), X, y, {"alpha": alphas}, cv=N_FOLDS)

    def fits():
        for alpha in alphas[::3]:
            AdalineClassifier(alpha=alpha).fit(X, y)

    fits()
    one_fit = seconds(fits) / len(alphas[::3])
    name = f"probe, {case}" + ("" if backend == "numpy" else f", {backend}")
    race(name, OURS, call, lambda result: f"{result.to_frame().epochs.sum()} iterations")
    race.record(name, "12 single fits, at the mean over the strengths", 12 * one_fit)


def _peer(solver, tol, X, y, alphas, folds):
    return LogisticRegressionCV(
        alphas=alphas[::-1] * len(folds[0][0]),
        l1_ratios=(0,),
        cv=folds,
        solver=solver,
        tol=tol,
        max_iter=10_000,
        scoring="accuracy",
        refit=len(folds) > 1,
        use_legacy_attributes=False,
    ).fit(X, y)


@functools.lru_cache(1)
def _goals(case):
    """The first fold, and for each strength its task and an objective within 0.1% of the best."""
    X, y, alphas = _probe(case)
    fold, goals = next(StratifiedKFold(N_FOLDS).split(X, y)), []
    rows, best = (X[fold[0]], y[fold[0]]), AdalineClassifier(tol=1e-5, warm_start=True)
    for alpha in alphas[::-1]:
        task = Task(*rows, "l2", alpha)
        best.set_params(alpha=alpha).fit(*rows)
        goals.append((task, task.objective(best.coef_, best.intercept_) * (1 + GAP)))
    return fold, goals


@pytest.mark.parametrize("solver", ["lbfgs", "newton-cg"])
@pytest.mark.parametrize("case", PROBES)
def test_logistic_regression_cv(race, case, solver):
    """It gets the loosest `tol` under which its first fold is within 0.1% at every strength."""
    (X, y, alphas), (fold, goals), name = _probe(case), _goals(case), f"probe, {case}"
    who, found = f"LogisticRegressionCV, {solver}", []
    for tol in (1e-4, 3e-5, 1e-5, 3e-6, 1e-6):  # From its default, which stops well short.
        once = seconds(lambda t=tol: found.append(_peer(solver, t, X, y, alphas, [fold])))
        paths = found.pop().coefs_paths_[0, 0]
        arrived = all(
            task.objective(W[:, :-1], W[:, -1]) <= goal
            for (task, goal), W in zip(goals, paths, strict=True)
        )
        if arrived or N_FOLDS * once > 10 * race.time_of(name, OURS):
            break
    remark = f"tol={tol:g}" + ("" if arrived else ", not yet there")
    if N_FOLDS * once > _MOST_SECONDS or not arrived:
        race.record(name, who, N_FOLDS * once, remark=f"{remark}; 5 × one fold, no refit")
    else:
        folds = list(StratifiedKFold(N_FOLDS).split(X, y))
        race(name, who, lambda: _peer(solver, tol, X, y, alphas, folds), lambda _: remark)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("who", [OURS, "RidgeCV(cv=5)"])
@pytest.mark.parametrize("case", RIDGES)
def test_ridge(race, case, who):
    (X, y), alphas, name = RIDGES[case](), np.logspace(-6, 0, 10), f"ridge path, {case}"
    if who == OURS:
        race(name, who, lambda: sweep(AdalineRegressor(), X, y, {"alpha": alphas}, cv=N_FOLDS))
    else:  # Its strength is for the summed cost. It is long enough to need no warm-up.
        peer = RidgeCV(alphas * len(y) * (1 - 1 / N_FOLDS), cv=N_FOLDS)
        race.record(name, who, seconds(lambda: peer.fit(X, y)))


@pytest.mark.parametrize("who", [OURS, "training on both"])
def test_an_eval_set(race, backend, who):
    """Held-out rows should cost no more than the same rows do in training."""
    X, y = data.multiclass(250_000, 100, 7)
    model = AdalineClassifier(activation="softmax", eta=1e-6, n_iter=30)
    if who == OURS:
        X_train, X_test = data.on(backend, X[:200_000], X[200_000:])
        call = functools.partial(model.fit, X_train, y[:200_000], eval_set=(X_test, y[200_000:]))
    else:
        call = functools.partial(model.fit, *data.on(backend, X), y)
    race(f"30 epochs of 200,000 × 100 with 50,000 held out, {backend}", who, call)

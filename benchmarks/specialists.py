"""The solvers that people choose for speed, behind one interface. `pip install ".[peers]"`.

A peer takes a `Task` and falling strengths, and lays the data out as it likes them, untimed. It
gives a function from its `tol` to the weights at each strength, or None if the task is not for it.
"""

import functools
import importlib
import importlib.util
import warnings
from time import perf_counter
from typing import NamedTuple

import numpy as np
import scipy.sparse
import sklearn
from joblib.externals.loky import get_reusable_executor
from sklearn import linear_model
from threadpoolctl import threadpool_limits

from adaline_xp.data.threads import thread_limit

TOLS = 10.0 ** -np.arange(0, 10.5, 0.5)
_MANY = 100_000
#: scikit-learn 1.10 brings these solvers, and breaks scikit-learn-intelex's logistic regression.
_SKLEARN_1_9 = sklearn.__version__.startswith("1.9.")
_NEWTON_CD = () if _SKLEARN_1_9 else ("newton-cd-gram", "newton-cd")


def _by_column(X):
    return scipy.sparse.csc_matrix(X) if scipy.sparse.issparse(X) else np.asfortranarray(X)


def _n_classes(task):
    return len(np.unique(task.y)) if task.classifies else 0


def _in_turn(make, X, y, alphas, name="alpha", convert=lambda alpha: alpha):
    """One estimator, started warm at each strength."""

    def run(tol):
        model, found = make(tol=tol), []
        if "warm_start" in model.get_params():
            model.warm_start = len(alphas) > 1
        for alpha in alphas:
            setattr(model, name, convert(alpha))
            model.fit(X, y)
            found.append((np.array(model.coef_), np.array(model.intercept_)))
        return found

    return run


def _logistic(module, solver, task, alphas):
    (N, n), k, l1 = task.X.shape, _n_classes(task), task.penalty == "l1"
    unfit = {"liblinear": k > 2, "saga": False, "newton-cholesky": l1 or n * k > 2000}
    unfit |= {"newton-cd": False, "newton-cd-gram": n * k > 8000}
    if not k or unfit.get(solver, l1) or (module == _INTELEX and not _SKLEARN_1_9):
        return None
    options = {"l1_ratio": int(l1), "solver": solver, "max_iter": 2000}
    # liblinear penalises the intercept.
    options |= {"intercept_scaling": 10} if solver == "liblinear" else {}
    make = functools.partial(importlib.import_module(module).LogisticRegression, **options)
    X = _by_column(task.X) if solver == "newton-cd" else task.X
    return _in_turn(make, X, task.y, alphas, "C", lambda alpha: 1 / (alpha * N))


def _lasso(precompute, task, alphas):
    wide = scipy.sparse.issparse(task.X) or task.X.shape[1] > task.X.shape[0]
    if task.classifies or task.penalty != "l1" or (precompute and wide):
        return None
    make = functools.partial(linear_model.Lasso, precompute=precompute, max_iter=_MANY)
    return _in_turn(make, _by_column(task.X), task.y, alphas)


def _ridge(module, task, alphas):
    if task.classifies or task.penalty != "l2":
        return None
    make = importlib.import_module(module).Ridge
    return _in_turn(make, task.X, task.y, alphas, convert=lambda alpha: alpha * len(task.y))


def lasso_path(task, alphas):
    if task.classifies or task.penalty != "l1" or scipy.sparse.issparse(task.X):
        return None
    X, y = _by_column(task.X), task.y

    def run(tol):
        mean = X.mean(axis=0)
        options = {"alphas": alphas, "tol": tol, "max_iter": _MANY}
        path = linear_model.lasso_path(X - mean, y - y.mean(), **options)[1]
        return [(w, y.mean() - w @ mean) for w in path.T]

    return run


def skglm(task, alphas):
    import skglm

    if _n_classes(task) > 2 or task.penalty != "l1":
        return None
    kind = skglm.SparseLogisticRegression if task.classifies else skglm.Lasso
    return _in_turn(functools.partial(kind, max_iter=200), _by_column(task.X), task.y, alphas)


def celer(task, alphas):
    """Its logistic regression has no intercept."""
    import celer

    if task.classifies or task.penalty != "l1":
        return None
    return _in_turn(celer.Lasso, _by_column(task.X), task.y, alphas)


def adelie(task, alphas):
    """With many classes its L1 is a group lasso, and its loss is a mean over the classes."""
    import adelie

    k, X = _n_classes(task), _by_column(task.X)
    if k > 2 if task.penalty == "l1" else X.size > 1 << 20:  # A large ridge takes it minutes.
        return None
    y = (np.eye(k)[task.y] if k > 2 else task.y).astype(X.dtype)
    family = adelie.glm.multinomial if k > 2 else adelie.glm.binomial if k else adelie.glm.gaussian
    m = k if k > 2 else 1

    def run(tol):
        state = adelie.grpnet(
            adelie.matrix.sparse(X) if scipy.sparse.issparse(X) else X,
            family(y),
            alpha=float(task.penalty == "l1"),
            penalty=np.ones(X.shape[1], X.dtype),
            lmda_path=np.array(alphas, X.dtype) / m,
            tol=tol / 10,
            irls_tol=tol / 10,
            early_exit=False,
            progress_bar=False,
            n_threads=thread_limit(),
        )
        slopes = state.betas.toarray().reshape(-1, X.shape[1], m)
        return [(w.T, b) for w, b in zip(slopes, state.intercepts, strict=True)]

    return run


def cyanure(solver, task, alphas):
    from cyanure import estimators

    k, X = _n_classes(task), task.X
    X = scipy.sparse.csr_matrix(X) if scipy.sparse.issparse(X) else X
    options = {"penalty": task.penalty, "solver": solver, "verbose": False, "max_iter": 300}
    options |= {"n_threads": thread_limit(), "duality_gap_interval": 3}
    if k:
        options["loss"] = "multiclass-logistic" if k > 2 else "logistic"
    make = functools.partial(estimators.Classifier if k else estimators.Regression, **options)
    run = _in_turn(make, X, task.y, alphas, "lambda_1")
    return lambda tol: [(w.reshape(X.shape[1], -1).T, b.ravel()) for w, b in run(tol)]


def glum(task, alphas):
    """It forms a Hessian of all the features."""
    import glum

    if _n_classes(task) > 2 or task.X.shape[1] > 3000:
        return None
    X, y = _by_column(task.X), task.y.astype(task.X.dtype)

    def run(tol):
        model = glum.GeneralizedLinearRegressor(
            family="binomial" if task.classifies else "normal",
            l1_ratio=int(task.penalty == "l1"),
            alpha_search=True,
            alpha=list(alphas),
            gradient_tol=tol,
        ).fit(X, y)
        return list(zip(model.coef_path_, model.intercept_path_, strict=True))

    return run


_SKLEARN, _INTELEX, _bound = "sklearn.linear_model", "sklearnex.linear_model", functools.partial
#: By the package to import, and the solver. Those that are often quickest come first.
PEERS = {
    ("adelie", ""): adelie,
    ("skglm", ""): skglm,
    ("celer", ""): celer,
    ("sklearn", "lasso_path"): lasso_path,
    ("sklearn", "Lasso"): _bound(_lasso, False),
    ("sklearn", "Lasso, Gram"): _bound(_lasso, True),
    ("sklearn", "Ridge"): _bound(_ridge, _SKLEARN),
    ("sklearnex", "Ridge"): _bound(_ridge, _INTELEX),
    ("sklearnex", "lbfgs"): _bound(_logistic, _INTELEX, "lbfgs"),
    **{
        ("sklearn", solver): _bound(_logistic, _SKLEARN, solver)
        for solver in ("liblinear", "lbfgs", "newton-cg", "newton-cholesky", "saga", *_NEWTON_CD)
    },
    ("cyanure", ""): _bound(cyanure, "auto"),
    ("cyanure", "qning-ista"): _bound(cyanure, "qning-ista"),
    ("glum", ""): glum,
}


class Entrant(NamedTuple):
    seconds: float
    peer: tuple[str, str]
    tol: float
    #: None is all that there are.
    n_threads: int | None

    @property
    def name(self):
        return " ".join(self.peer).strip()

    def call(self, task, alphas):
        """To be timed inside `threadpool_limits(n_threads)`."""
        return functools.partial(PEERS[self.peer](task, alphas), self.tol)


def arrives(task, alphas, goals, weights):
    """Whether each strength's weights are within its goal."""
    return len(weights) == len(alphas) and all(
        task._replace(alpha=alpha).objective(*own) <= goal
        for alpha, goal, own in zip(alphas[::-1], goals[::-1], weights[::-1], strict=True)
    )


def _timed(run, tol, n_threads=None):
    with threadpool_limits(n_threads), warnings.catch_warnings(action="ignore"):
        start = perf_counter()
        weights = run(tol)
        return perf_counter() - start, weights


def _entrant(peer, task, alphas, goals, most_seconds):
    """With the loosest `tol` that arrives, and its best number of threads."""
    run = PEERS[peer](task, alphas)
    for tol in TOLS:
        seconds, weights = _timed(run, tol)
        if arrives(task, alphas, goals, weights):
            threads = [1] if seconds > 2 * most_seconds else [1, None] * 2
            times = [(seconds, None), *((_timed(run, tol, n)[0], n) for n in threads)]
            seconds, n_threads = min(times, key=lambda pair: pair[0])
            return Entrant(seconds, peer, tol, n_threads)
        if seconds > most_seconds and tol < TOLS[1]:  # The first calls may compile.
            break
    return None


def entrants(task, alphas, goals, most_seconds):
    """The peers that arrive, the fastest first. A search ends at a try that takes too long.

    It runs in a process of its own, since some peers hear no signal.
    """
    found = []
    for peer, prepare in PEERS.items():
        if not (importlib.util.find_spec(peer[0]) and prepare(task, alphas)):
            continue
        pool = get_reusable_executor(1, timeout=600)
        search = pool.submit(_entrant, peer, task, alphas, goals, most_seconds)
        try:
            entrant = search.result((40 if peer[0] == "skglm" else 6) + 6 * most_seconds)
        except TimeoutError:
            pool.shutdown(kill_workers=True)
            continue
        if entrant:
            found.append(entrant)
            most_seconds = min(most_seconds, 1.5 * entrant.seconds + 0.01)
    return sorted(found, key=lambda entrant: entrant.seconds)

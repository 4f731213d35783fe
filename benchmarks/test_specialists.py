"""Whole fits and paths, beside the fastest of the specialised solvers that are installed.

The solver was not tuned on these problems. Keep it so: develop on others.
"""

import functools
import statistics

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from adaline_xp import sweep
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.ceilings import seconds
from adaline_xp.measuring.optimum import GAP, Task, weights_of
from benchmarks import data, r_tables, specialists

#: A peer that has not arrived after so many times our time counts as taking that long.
_PATIENCE = 4


def _chain(n_rows, n_features, correlation, n_classes, dtype):
    """Neighbouring columns are correlated, and forty of them carry the signal."""
    random = np.random.default_rng(n_rows + n_features)
    noise = random.standard_normal((n_rows, n_features))
    X = np.ascontiguousarray(
        lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], noise), dtype
    )
    z = X[:, random.choice(n_features, 40, False)] @ random.normal(size=(40, n_classes or 1))
    z += z.std() / 2 * random.normal(size=z.shape)
    return X, np.int32(z.argmax(1)) if n_classes else z[:, 0].astype(dtype)


def _images(classes, dtype, n_rows=None):
    X, y = data.fashion()
    rows = np.flatnonzero(np.isin(y, classes))[:n_rows]
    return X[rows].astype(dtype), np.int32(np.searchsorted(classes, y[rows]))


def _text(kind, target):
    texts, y = data._fortunes()
    if kind == "characters":
        X = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), min_df=3).fit_transform(texts)
    else:
        X = CountVectorizer(binary=True, dtype=float).fit_transform(texts)
    y = np.log(list(map(len, texts))) if target == "length" else np.int32(y % target)
    return X.sorted_indices(), y


def _table(entry, classes=True):
    X, y = r_tables.load(entry, classes)
    return scale(X), np.int32(y) if classes else scale(y)


def _strongest(X, y):
    """The least L1 strength at which every weight is zero."""
    Y = y if y.dtype.kind == "f" else np.eye(y.max() + 1)[y]
    return float(np.abs(X.T @ (Y - Y.mean(axis=0))).max() / len(y))


_bound, _PATH = functools.partial, np.geomspace(1, 0.03, 50)
#: The data, the penalty, and its strengths. Those of L1 are shares of the `_strongest`.
CASES = {
    "L2, tall 150,000 × 60, 5 classes": (_bound(_chain, 150_000, 60, 0.7, 5, "f4"), "l2", [1e-4]),
    "L2, 30,000 images, 5 classes": (_bound(_images, [0, 2, 3, 4, 6], "f4"), "l2", [3e-4]),
    "L2, wide 1,000 × 12,000": (_bound(_chain, 1000, 12_000, 0.8, 2, "f8"), "l2", [0.03]),
    "L2, character n-grams": (_bound(_text, "characters", 2), "l2", [2e-5]),
    "L2, words, 6 classes": (_bound(_text, "words", 6), "l2", [3e-4]),
    "L2, Satellite": (_bound(_table, "mlbench.Satellite:classes"), "l2", [2e-4]),
    "L2, spam": (_bound(_table, "kernlab.spam:type"), "l2", [2e-4]),
    "ridge, tall 300,000 × 150": (_bound(_chain, 300_000, 150, 0.7, 0, "f4"), "l2", [1e-3]),
    "L1, tall 120,000 × 300": (_bound(_chain, 120_000, 300, 0.7, 2, "f4"), "l1", [0.01]),
    "L1, wide 800 × 30,000": (_bound(_chain, 800, 30_000, 0.8, 2, "f8"), "l1", [0.08]),
    "L1, character n-grams": (_bound(_text, "characters", 2), "l1", [0.05]),
    "L1, 12,000 images": (_bound(_images, [0, 6], "f8"), "l1", [0.01]),
    "L1, Satellite": (_bound(_table, "mlbench.Satellite:classes"), "l1", [0.01]),
    "L1, spam": (_bound(_table, "kernlab.spam:type"), "l1", [0.01]),
    "lasso, wide 1,500 × 15,000": (_bound(_chain, 1500, 15_000, 0.8, 0, "f4"), "l1", [0.02]),
    "lasso, words": (_bound(_text, "words", "length"), "l1", [0.003]),
    "lasso, Ames": (_bound(_table, "modeldata.ames:Sale_Price", False), "l1", [0.005]),
    "L2 path, 6,000 images, 3 classes": (
        _bound(_images, [2, 4, 6], "f4", 6000),
        "l2",
        np.geomspace(1, 1e-3, 50),
    ),
    "L1 path, wide 500 × 10,000": (_bound(_chain, 500, 10_000, 0.8, 2, "f8"), "l1", _PATH),
    "lasso path, words": (_bound(_text, "words", "length"), "l1", _PATH / 5),
}
_RATIOS = {}


def _ours(task, alphas, **options):
    if len(alphas) == 1:
        return task.ours(**options).fit(task.X, task.y)
    return sweep(task.ours(**options), task.X, task.y, {"alpha": alphas})


def _objectives(task, alphas, **options):
    def objective(model, X=None, y=None):
        return task._replace(alpha=model.alpha).objective(*weights_of(model))

    if len(alphas) == 1:
        return np.array([objective(_ours(task, alphas, **options))])
    result = sweep(task.ours(**options), task.X, task.y, {"alpha": alphas}, scoring=objective)
    return np.array([row["train_score"] for row in result.rows])


@pytest.mark.parametrize("case", CASES)
def test_beside_the_fastest(race, case):
    make, penalty, strengths = CASES[case]
    X, y = make()
    alphas = [float(own) * (_strongest(X, y) if penalty == "l1" else 1) for own in strengths]
    task = Task(X, y, penalty, alphas[0])
    goals = _objectives(task, alphas, tol=1e-6) * (1 + GAP)
    assert (_objectives(task, alphas) <= goals).all()
    ours = functools.partial(_ours, task, alphas)
    found = specialists.entrants(task, alphas, goals, _PATIENCE * seconds(ours))
    time = race.timed(ours)[0]
    race.record(case, OURS, time, remark=X.dtype.name)
    theirs, name = _PATIENCE * time, "no peer yet"
    if found:
        call, name = found[0].call(task, alphas), found[0].name
        with threadpool_limits(found[0].n_threads):
            theirs = statistics.median(seconds(call) for _ in range(3 if time > 0.1 else 9))
        if found[0].seconds > _PATIENCE * time:  # Another may have been cut off.
            theirs, name = min(theirs, _PATIENCE * time), f"{name}, or another"
    race.record(case, name, theirs)
    _RATIOS[case] = theirs / time
    print(f"\n{case}: {time:.4g} s, {name} {theirs:.4g} s.", end=" ")
    print(f"Geometric mean so far: {statistics.geometric_mean(_RATIOS.values()):.2f}×")

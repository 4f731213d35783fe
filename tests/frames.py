"""Random chains of operations on a Dask frame, whose fits must be those of pandas' result."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GroupKFold

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep


def records(n_rows=240):
    """The key has ties, whose order no sort fixes."""
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, n_rows))
    key, weight = random.integers(12, size=n_rows), random.uniform(0.5, 2, n_rows)
    group = random.choice(3, n_rows, p=[0.5, 0.3, 0.2])
    return pd.DataFrame({"x": x, "y": 2 * x + noise / 4, "w": weight, "key": key, "group": group})


def _is_lazy(frame):
    return hasattr(frame, "npartitions")


def _merge(frame):
    import dask.dataframe as dd

    other = pd.DataFrame({"key": range(12), "gain": np.linspace(0.9, 1.1, 12)})
    options = {"broadcast": False} if _is_lazy(frame) else {}
    merged = frame.merge(dd.from_pandas(other, 3) if options else other, on="key", **options)
    return merged.assign(w=merged.w * merged.gain).drop(columns="gain")


OPERATIONS = {
    "shuffle": lambda f: f.shuffle("key") if _is_lazy(f) else f,
    "set_index": lambda f: f.assign(index=f.key).set_index("index"),
    "merge": _merge,
    "sort_values": lambda f: f.sort_values("key"),
    "drop_duplicates": lambda f: f.drop_duplicates(),
    "filter": lambda f: f[f.key != 5],
    "assign": lambda f: f.assign(x=f.x - f.x.mean()),
    "repartition": lambda f: f.repartition(npartitions=2) if _is_lazy(f) else f,
    "reset_index": lambda f: f.reset_index(drop=True),
}


def _columns(frame):
    return frame[["x"]], frame.y, frame.w


def _fit(frame):
    return AdalineRegressor().fit(*_columns(frame)).coef_


def _score(frame):
    return AdalineRegressor().fit(records()[["x"]], records().y).score(*_columns(frame))


def _partial_fit(frame):
    return AdalineRegressor(half_life=1e12).partial_fit(*_columns(frame)).coef_


def _eval_set(frame):
    rows = frame[["x"]], frame.y > 1, frame.w
    model = AdalineClassifier(eta=0.01, n_iter=2, class_weight="balanced")
    return model.fit(*rows, eval_set=rows).eval_cost_


def _sweep(frame):
    X, y, weight = _columns(frame)
    options = {"cv": GroupKFold(2), "groups": frame.group, "sample_weight": weight}
    return sweep(AdalineRegressor(), X, y, {}, **options).to_frame().eval_loss


CALLS = _fit, _score, _partial_fit, _eval_set, _sweep


def assert_rows_stay_together(seed, call):
    """A chain has at least one of the four operations that reorder rows."""
    dd, random = pytest.importorskip("dask.dataframe"), np.random.default_rng(seed)
    chain = [list(OPERATIONS)[seed % 4], *random.choice(list(OPERATIONS), 2)]
    frames = records(), dd.from_pandas(records(), 3)
    for name in random.permutation(chain):
        frames = list(map(OPERATIONS[name], frames))
    expected, found = map(CALLS[call % len(CALLS)], frames)
    assert_allclose(found, expected, rtol=1e-8, err_msg=str(chain))

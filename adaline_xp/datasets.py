"""Synthetic data, for benchmarks and scaling studies."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from adaline_xp._types import Array
from adaline_xp.checks import choice, count, number
from adaline_xp.data.blocks import spans
from adaline_xp.data.placement import BACKENDS, load
from adaline_xp.data.threads import in_parallel

_WINDOWS = 1 << 18


def make_multiclass(
    n_samples: int,
    n_features: int,
    n_classes: int,
    *,
    separation: float = 3.0,
    dtype: Any = "float32",
    backend: str = "numpy",
    random_state: int = 0,
) -> tuple[Array, Array]:
    """X and int32 labels y: a normal cloud of unit variance around a random centre for each class.

    The centres lie about `separation` from the origin. The values are the same on every backend,
    and a smaller `n_samples` gives the first rows of a larger one. A row's noise is the sum of two
    windows, at random places in two fixed runs of normal numbers, so X fills at the speed of
    memory.

    >>> X, y = make_multiclass(1000, 20, 3)
    >>> X.shape, X.dtype.name, sorted(set(y.tolist()))
    ((1000, 20), 'float32', [0, 1, 2])
    """
    N = count("n_samples", n_samples)
    n = count("n_features", n_features)
    m = count("n_classes", n_classes)
    separation = number("separation", separation, "at least 0", lambda x: x >= 0)
    dtype = choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
    module = load(choice("backend", backend, BACKENDS))
    tables, labels, places = np.random.default_rng(random_state).spawn(3)
    centres = tables.normal(0, separation / n**0.5, (m, n)).astype(dtype)
    runs = tables.normal(0, 0.5**0.5, (2, _WINDOWS + n - 1)).astype(dtype)
    first, second = sliding_window_view(runs, n, axis=1)
    X = np.empty((N, n), dtype)
    y = labels.integers(m, size=N, dtype=np.int32)
    starts = places.integers(_WINDOWS, size=(N, 2), dtype=np.int32)

    def fill(task: slice) -> None:
        for at in spans(task.start, task.stop, max(1, (1 << 16) // n)):
            np.add(first[starts[at, 0]], second[starts[at, 1]], out=X[at])
            X[at] += centres[y[at]]

    list(in_parallel(fill, spans(0, N, max(1, (1 << 23) // n))))
    return module.moved(X), module.moved(y)

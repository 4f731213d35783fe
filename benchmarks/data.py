"""The data sets of the benchmarks."""

import functools
import gzip
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets
from sklearn.model_selection import train_test_split

from adaline_xp.backends import load
from adaline_xp.backends.libraries import library_of
from adaline_xp.datasets import make_multiclass

#: Where Debian's dataset-fashion-mnist package puts its files.
FASHION = Path("/usr/share/datasets/fashion-mnist")
multiclass = functools.lru_cache(1)(make_multiclass)


def on(backend, *arrays):
    return [load(backend).moved(array) for array in arrays]


def waited(array):
    """The array, once its device has finished it."""
    if library_of(array) == "cupy":
        array.device.synchronize()
    return array.block_until_ready() if library_of(array) == "jax" else array


@functools.lru_cache(1)
def regression(n_rows, n_features, n_targets, dtype="float32"):
    X, random = make_multiclass(n_rows, n_features, 1, dtype=dtype)[0], np.random.default_rng(0)
    Y = X @ random.normal(0, n_features**-0.5, (n_features, n_targets)).astype(dtype)
    Y += random.standard_normal(Y.shape, dtype)
    return X, Y[:, 0].copy() if n_targets == 1 else Y


@functools.cache
def real(name, seed=0):
    """Raw X and y, to train on and to test on."""
    if name != "fashion":
        return train_test_split(
            *getattr(datasets, f"load_{name}")(return_X_y=True), test_size=0.4, random_state=seed
        )
    if not FASHION.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")

    def read(name, header):
        return np.frombuffer(
            gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )

    images = (
        read(f"{part}-images-idx3", 16).reshape(-1, 784).astype("float32")
        for part in ("train", "t10k")
    )
    return *images, *(read(f"{part}-labels-idx1", 8) for part in ("train", "t10k"))

"""The data sets of the benchmarks."""

import functools
import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

from adaline_xp.data.placement import load
from adaline_xp.datasets import make_multiclass

#: Where Debian's packages dataset-fashion-mnist and fortunes put their files.
FASHION = Path("/usr/share/datasets/fashion-mnist")
FORTUNES = Path("/usr/share/games/fortunes")
TABLES = ["iris", "wine", "breast_cancer", "digits"]
multiclass = functools.lru_cache(1)(make_multiclass)


def on(backend, *arrays):
    return [load(backend).moved(array) for array in arrays]


@functools.lru_cache(1)
def regression(n_rows, n_features, n_targets, dtype="float32"):
    X, random = make_multiclass(n_rows, n_features, 1, dtype=dtype)[0], np.random.default_rng(0)
    Y = X @ random.normal(0, n_features**-0.5, (n_features, n_targets)).astype(dtype)
    Y += random.standard_normal(Y.shape, dtype)
    return X, Y[:, 0].copy() if n_targets == 1 else Y


def table(name):
    options = {"scaled": False} if name == "diabetes" else {}
    return getattr(datasets, f"load_{name}")(return_X_y=True, **options)


@functools.cache
def fashion(part="train"):
    """Zalando Research's Fashion-MNIST, divided by 255."""
    if not FASHION.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")

    def read(name, header):
        packed = (FASHION / f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784) / np.float32(255), read("labels-idx1", 8)


def shifted_fashion():
    X, y = fashion()
    shifts = itertools.product(range(-2, 3), repeat=2)
    copies = [np.roll(X.reshape(-1, 28, 28), shift, (1, 2)) for shift in shifts]
    return np.concatenate(copies).reshape(-1, 784), np.tile(y, 25)


def relu_features():
    X, y = fashion()
    layer = np.random.default_rng(0).normal(0, 784**-0.5, (784, 2048)).astype("float32")
    return np.maximum((X - X.mean()) @ layer, 0), y


@functools.cache
def _fortunes():
    """Texts, with the number of their file as the label."""
    if not FORTUNES.exists():
        pytest.skip("needs Debian's fortunes")
    files = (path for path in sorted(FORTUNES.iterdir()) if path.is_file() and not path.suffix)
    topics = (path.read_text(errors="replace").split("\n%\n") for path in files)
    topics = [[text for text in topic if text.strip()] for topic in topics if len(topic) >= 50]
    labels = np.repeat(range(len(topics)), list(map(len, topics)))
    return list(itertools.chain(*topics)), labels


@functools.cache
def _embeddings():
    """Of every other fortune, by all-MiniLM-L6-v2."""
    model = pytest.importorskip("sentence_transformers").SentenceTransformer
    texts, y = _fortunes()
    kept = Path(__file__).parent.parent / ".benchmarks" / "embeddings.npy"
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        np.save(kept, model("sentence-transformers/all-MiniLM-L6-v2").encode(texts[::2]))
    return np.load(kept), y[::2]


@functools.cache
def learning_set(name, seed=0, whole=False):
    """X and X to test on, then y and y to test on. With `whole`, X and y."""
    if name in ("fashion", "5,000 images"):
        (X, y), (X_test, y_test) = fashion(), fashion("t10k")
        n_rows = None if name == "fashion" else 5000
        return X[:n_rows], X_test, y[:n_rows], y_test
    if name == "tf-idf":
        X, y = TfidfVectorizer().fit_transform(_fortunes()[0]), _fortunes()[1]
    else:
        X, y = _embeddings() if name == "embeddings" else table(name)
    return (X, y) if whole else train_test_split(X, y, test_size=0.4, random_state=seed, stratify=y)

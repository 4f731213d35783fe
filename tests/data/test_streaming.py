"""Data larger than a device, or than memory."""

import json
import sys

import numpy as np
import pytest

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.data.streamed import StreamedDataset
from adaline_xp.datasets import make_multiclass
from tests.processes import run_python
from tests.reference import assert_same_costs, clouds


@pytest.fixture(params=["jax", "cupy"])
def tiny_device(request, monkeypatch):
    request.getfixturevalue(request.param)
    module = f"adaline_xp.data.{'xla' if request.param == 'jax' else 'cuda'}"
    made = []

    def streamed(data, free, *rest):
        made.append(StreamedDataset(data, 16_000, *rest))
        return made[-1]

    monkeypatch.setattr(f"{module}.fits", lambda *_: False)
    monkeypatch.setattr(f"{module}.StreamedDataset", streamed)
    yield request.param
    assert made[0].piece_rows < made[0].kept.shape.n_rows < made[0].shape.n_rows


@pytest.mark.parametrize(
    "model",
    [
        AdalineClassifier(eta=1e-4),
        AdalineClassifier(
            eta=1e-3, batch_size=7, schedule="invscaling", penalty="l2", momentum=0.5
        ),
        AdalineClassifier(eta=1e-3, batch_size=300),
        AdalineClassifier(tol=None),
        AdalineRegressor(tol=None),
    ],
    ids=str,
)
def test_streamed_rows_give_the_same_costs(tiny_device, model):
    (X, y), weight = clouds(700, 12, 3), np.arange(700) % 3
    X = np.uint16(np.abs(X) * 4)
    streamed = model.set_params(n_iter=3, backend=tiny_device).fit(X, y, weight).cost_
    assert model.backend_ == tiny_device
    local = model.set_params(backend="numpy").fit(X, y, weight).cost_
    np.testing.assert_allclose(streamed, local, rtol=1e-11)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")
def test_a_file_four_times_a_cap_on_memory(tmp_path):
    X, y = make_multiclass(500_000, 256, 4)
    np.save(tmp_path / "X.npy", X)
    code = """
        import json, re, resource, sys, numpy as np
        from tests.data.test_streaming import AdalineClassifier, make_multiclass, models
        X, y = np.load(sys.argv[1], mmap_mode="r"), make_multiclass(500_000, 1, 4)[1]
        for model in models():  # Loads the libraries, and starts their threads.
            model.fit(X[:50_000], y[:50_000]).predict(X[:50_000])
        used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
        resource.setrlimit(resource.RLIMIT_DATA, (used + X.nbytes // 4,) * 2)
        print(json.dumps([(m.fit(X, y).cost_.tolist(), m.score(X, y)) for m in models()]))
        try:
            np.array(X[:250_000])
        except MemoryError:
            sys.exit(0)
        sys.exit("the cap does not hold")
    """
    results = json.loads(run_python(code, tmp_path / "X.npy", OMP_NUM_THREADS="2"))
    (tmp_path / "X.npy").unlink()
    for model, (costs, score) in zip(models(), results, strict=True):
        assert_same_costs(np.array(costs), model.fit(X, y).cost_, "float32")
        assert score == model.score(X, y)


def models():
    return [
        AdalineClassifier(n_iter=3, tol=None, algorithm="fused", **options)
        for options in ({"eta": 1e-6}, {})
    ]

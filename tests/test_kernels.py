"""The GPU kernels without a GPU: run in Triton's interpreter, and compiled for real chips."""

import contextlib
import multiprocessing
import re
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from adaline_xp import AdalineClassifier, AdalineRegressor, LMSFilter, sweep
from adaline_xp.data.device import HOST
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block
from tests import processes
from tests.reference import LOSSES, assert_follows_the_rule, assert_same_costs, clouds, huber, lines

triton = pytest.importorskip("triton")


def fit(shape, dtype="float32", weighted=False, held=lambda X: X, **options):
    X, y = (lines if "loss" in options and callable(options["loss"]) else clouds)(*shape, dtype)
    weight = np.arange(len(X)) % 3 if weighted else None
    model = (AdalineRegressor if y.ndim == 2 else AdalineClassifier)(
        **{"eta": 0.3 / sum(shape), "n_iter": 2} | options
    )
    model.fit(held(X), y, weight)
    yield
    assert model.algorithm_ == "fused"
    assert_follows_the_rule(model, held(X), y, weight)


def automatic(shape, scales=1.0):
    X, y = clouds(*shape)
    X = ((X + 3) * scales).astype("float32")
    model = AdalineClassifier(tol=None, n_iter=3).fit(X, y)
    yield
    assert model.algorithm_ == "fused"
    assert_same_costs(
        model.cost_, model.set_params(algorithm="plain").fit(X.astype(float), y).cost_, "float32"
    )


def stacked(shape):
    (X, y), model = (
        clouds(*shape, "float32"),
        AdalineClassifier(activation="softmax", n_iter=2, penalty="l2"),
    )
    result = sweep(model, X, y, {"eta": [1e-3, 2e-3, 3e-3]})
    yield
    expected = model.set_params(eta=3e-3, algorithm="plain").fit(X, y).cost_
    assert_same_costs(result.costs[2], expected, "float32")


def filtered():
    from tests.test_filter import by_hand, d, x

    output, _ = LMSFilter(5, 0.5, normalized=True).process(x[:20], d[:20])
    yield
    np.testing.assert_allclose(output, by_hand(x[:20], d[:20], 5, 0.5, True)[0], atol=1e-14)


ONE = {"one_pass", "apply_update"}
TWO = {"split_features", "split_weights", "forward", "backward", "add_tile_sums"}
#: Each case runs up to its `yield`, and then checks. With it stand the kernels that it must launch.
CASES = {
    "few outputs": (lambda: fit((70, 200, 10)), ONE),
    "float64, odd width, weights": (
        lambda: fit((70, 77, 3), "float64", True, activation="softmax"),
        ONE,
    ),
    "half, Fortran order": (
        lambda: fit(
            (300, 90, 2), held=lambda X: np.asfortranarray(X, "float16"), activation="tanh"
        ),
        ONE,
    ),
    "uint8, a user's loss": (
        lambda: fit((70, 48, 5), held=lambda X: np.uint8(X > 0), loss=huber),
        ONE,
    ),
    "shuffled batches": (
        lambda: fit(
            (70, 130, 5),
            batch_size=32,
            momentum=0.5,
            penalty="elasticnet",
            alpha=0.1,
            schedule="invscaling",
        ),
        ONE,
    ),
    "per sample": (
        lambda: fit(
            (13, 5, 3), batch_size=1, weighted=True, momentum=0.5, nesterov=True, penalty="l2"
        ),
        {"small_updates"},
    ),
    "a small fit": (
        lambda: fit((30, 3, 3), "float64", activation="softmax", n_iter=5),
        {"small_updates"},
    ),
    "the filter": (filtered, {"small_updates"}),
    "automatic steps": (
        lambda: automatic((70, 20, 3)),
        {"one_pass", "add_partial_sums", "column_moments"},
    ),
    "stacked softmax": (lambda: stacked((70, 60, 3)), ONE),
    "many outputs, any scale": (
        lambda: automatic((140, 20, 40), np.geomspace(1e-20, 1e20, 20)),
        TWO,
    ),
    "many outputs, half, batches": (
        lambda: fit((140, 20, 40), held=np.float16, batch_size=100, weighted=True),
        TWO,
    ),
    "a wide softmax": (
        lambda: fit((131, 10, 130), activation="softmax", n_iter=1),
        TWO | {"row_loss", "split_delta"},
    ),
}


def on(gpu, patch):
    """NumPy's arrays pass for a GPU's, and take the real dispatch."""
    patch.setattr(HOST, "platform", "cuda")
    patch.setattr("adaline_xp.kernels.triton.fused.gpu_of", lambda data: gpu)
    patch.setattr("adaline_xp.dispatch.choose.SMALL", 0)


def interpret(name):
    from adaline_xp.kernels.triton import passes
    from adaline_xp.kernels.triton.programs import one_pass
    from tests.interpreter import Interpreter

    warnings.filterwarnings("error", "A fused kernel")
    with pytest.MonkeyPatch.context() as patch:
        on(gpu := Interpreter(), patch)
        # Small enough for these few rows to need several runs and blocks.
        patch.setattr(one_pass, "RUN", triton.language.constexpr(2))
        patch.setattr(passes, "_SCRATCH_BYTES", 1 << 15)
        if name == "every loss":
            for activation, loss in LOSSES:
                list(fit((40, 130, 5), activation=activation, loss=loss, n_iter=1))
        else:
            list(CASES[name][0]())
        assert gpu.launched >= CASES.get(name, (None, ONE))[1], gpu.launched


@pytest.fixture(scope="module")
def interpreting():
    """A process in which Triton interprets."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, processes.set_variable, ("TRITON_INTERPRET", "1")) as pool:
        yield pool


@pytest.mark.skipif(
    tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9),
    reason="older interpreters fail with current NumPy",
)
@pytest.mark.parametrize("name", [*CASES, "every loss"])
def test_in_the_interpreter(interpreting, name):
    interpreting.submit(interpret, name).result(timeout=400)


@pytest.mark.parametrize(("capability", "shared_bytes"), [(80, 163 * 1024), (90, 227 * 1024)])
@pytest.mark.parametrize("name", CASES)
def test_compiles_and_takes_the_launchers_arguments(monkeypatch, name, capability, shared_bytes):
    from adaline_xp.kernels.triton import check, compiler, engine, fused, passes
    from tests.interpreter import Interpreter

    calls, gpu = [], Interpreter()
    gpu.shared_bytes, gpu.bind = shared_bytes, lambda call, *grid: calls.append(call) or int
    on(gpu, monkeypatch)
    # Nothing runs here, so whatever reads a kernel's result is passed over.
    monkeypatch.setattr(check, "check", lambda *_: None)
    monkeypatch.setattr(passes, "splits_well", lambda _: True)
    monkeypatch.setattr(check, "check_moments", lambda *_: None)

    moments = engine.feature_moments

    def bound_but_plain(gpu, spec, data, shift):
        moments(gpu, spec, data, shift)
        return statistics.feature_moments(np, Block(data.X, data.X, data.weight), shift)

    monkeypatch.setattr(engine, "feature_moments", bound_but_plain)
    monkeypatch.setattr(fused, "_checked", set())
    monkeypatch.setattr(
        engine.Engine,
        "value_and_grad",
        lambda self, W: self._total and (np.zeros(len(W)), np.zeros(W.shape)),
    )
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, IndexError):
        next(CASES[name][0]())
    assert {call.kernel.__name__ for call in calls} >= CASES[name][1]
    for call in calls:
        kernel = compiler.compiled(call, capability)
        assert kernel.asm["cubin"]
        assert kernel.metadata.shared <= shared_bytes
        assert kernel.metadata.global_scratch_size == kernel.metadata.profile_scratch_size == 0
        declared = re.findall(
            r"\.param \.(\w+)( \.ptr)?", re.search(r"\.entry[^)]*\)", kernel.asm["ptx"])[0]
        )
        sent = [
            ("u64", "" if type(value) is np.int64 else " .ptr")
            for value in compiler.parameters(call)
        ]
        assert declared == sent


def test_a_wrong_kernel_warns_and_the_plain_rule_runs(monkeypatch):
    from adaline_xp import KernelWarning
    from tests.interpreter import Interpreter

    gpu = Interpreter()
    gpu.bind = lambda *_: int
    on(gpu, monkeypatch)
    X, y = clouds(40, 3, 3)
    with pytest.warns(KernelWarning, match="off by"):
        model = AdalineClassifier(eta=0.01, n_iter=2).fit(X, y)
    assert model.algorithm_ == "plain"
    assert_follows_the_rule(model, X, y)

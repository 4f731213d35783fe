"""The GPU kernels without a GPU, compiled for real chips."""

import dataclasses
import inspect
import re

import numpy as np
import pytest

from adaline_xp.data import host
from adaline_xp.data.dataset import Arrays
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.rule import prediction as finishes
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import ACTIVATIONS, softmax
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms

pytest.importorskip("triton")
from adaline_xp.kernels.triton import compiler, prediction, set_up
from adaline_xp.kernels.triton.engine import Engine
from adaline_xp.kernels.triton.spec import Spec, source_of

#: The most shared memory that a program may ask for, from CUDA's programming guide.
SHARED_BYTES = {80: 163 << 10, 86: 99 << 10, 90: 227 << 10, 100: 227 << 10}


@pytest.fixture(autouse=True)
def _bare_launchers(monkeypatch):
    """The simulated CuPy follows each launcher with its results, for which a chip has no arrays."""
    for owner in (Engine, set_up, prediction.Predictor):
        for name, function in inspect.getmembers(owner, inspect.isfunction):
            monkeypatch.setattr(owner, name, inspect.unwrap(function))


class Chip:
    """Compiles each kernel that is bound, and runs none."""

    xp, processors, get = np, 1, staticmethod(np.asarray)

    def __init__(self, capability):
        self.capability, self.shared_bytes, self.kernels = capability, SHARED_BYTES[capability], {}

    def fits(self, call):
        return compiler.compiled(call, self.capability).metadata.shared <= self.shared_bytes

    def capacity(self, call):
        return 264

    def bind(self, call, *grid):
        self.kernels[call.kernel.__name__] = kernel = compiler.compiled(call, self.capability)
        assert self.fits(call)
        assert kernel.metadata.global_scratch_size == kernel.metadata.profile_scratch_size == 0
        entry = re.search(r"\.entry[^)]*\)", kernel.asm["ptx"])[0]
        sent = [
            ("u64", "" if type(value) is np.int64 else " .ptr")
            for value in compiler.parameters(call.arguments)
        ]
        assert re.findall(r"\.param \.(\w+)( \.ptr)?", entry) == sent
        return int

    def binder(self, call):
        return lambda arguments, grid: self.bind(call._replace(arguments=arguments), *grid)

    def repeat(self, launches, count):
        pass


def bound(n, m, stored="float32", order="C", weighted=False, job=None, **changes):
    """A spec with float16 parts, its source and its job."""
    dtype = np.dtype("float64" if stored == "float64" else "float32")
    X, weight = np.ones((64, n), stored, order), np.ones(64, dtype) if weighted else None
    data = host.place(Arrays(X, np.zeros(64, np.int32), weight), Coding(m), dtype)
    loss = ACTIVATIONS["softmax" if m > 1 else "sigmoid"].losses["cross_entropy"]
    job = Job(loss, **(job or {}))
    spec = Spec.of_data(data, job, False, 0)
    halves = {} if spec.double else {"parts": "float16", "common_scale": 256 ** (not spec.short)}
    spec = dataclasses.replace(spec, **halves | changes)
    return spec, source_of(np, spec, data.arrays, job.rows_per_batch(64)), job


def trained(capability, *shape, **options):
    chip, (spec, source, job) = Chip(capability), bound(*shape, **options)
    engine = Engine(chip, spec, source, job)
    engine.prepare()
    if job.update is not None:
        ones = np.ones_like(engine.W)
        engine.run_epochs(
            State(ones), Hyperparameters(ones[:, :1]), EpochChunk(1, np.ones((1, 1, 2)))
        )
    return chip.kernels


@pytest.mark.parametrize("capability", SHARED_BYTES)
@pytest.mark.parametrize(
    "shape",
    [(784, 10), (256, 100), (256, 16, "float64"), (16384, 1)],
    ids=str,
)
def test_the_largest_tiles_fit_each_chip(capability, shape):
    assert trained(capability, *shape).keys() & {"one_pass", "backward", "loss_apart", "long_rows"}


@pytest.mark.parametrize(
    ("shape", "options", "kernel"),
    [
        (
            (256, 10),
            {"job": {"update": UpdateTerms(True, True, True), "wide_weights": True}},
            "one_pass",
        ),
        ((301, 7), {"weighted": True}, "one_pass"),
        ((128, 10), {"order": "F", "centred": True, "common_scale": None}, "one_pass"),
        ((128, 3, "float16"), {"job": {"shuffled": True, "n_models": 3}}, "one_pass"),
        ((128, 1000), {"weighted": True}, "backward"),
    ],
    ids=str,
)
def test_x_is_copied_ahead_in_whole_vectors(shape, options, kernel):
    ptx = trained(90, *shape, **options)[kernel].asm["ptx"]
    assert re.search(r"cp\.async\.cg\.shared\.global.*, 0x10", ptx)


@pytest.mark.parametrize(
    ("capability", "shape"),
    [(80, (20_000, 2)), (90, (20_000, 1, "float64")), (90, (4096, 2, "float32", "F"))],
    ids=str,
)
def test_split_rows_stay_in_registers(capability, shape):
    kernel = trained(capability, *shape, centred=True)["long_rows"]
    assert kernel.metadata.shared <= 8 << 10
    assert re.search(r"atom.*release.*ld.*acquire.*ld\.volatile", kernel.asm["ptx"], re.DOTALL)


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Nothing runs, so results are noise.
def test_the_other_kernels(capability):
    per_sample = {
        "batch_size": 1,
        "wide_weights": capability == 90,
        "update": UpdateTerms(momentum=True, nesterov=True),
    }
    assert "small_updates" in trained(capability, 5, 3, job=per_sample)
    assert "one_pass" in trained(capability, 64, 3, parts="tf32", common_scale=1)
    chip = Chip(capability)
    spec, source, _ = bound(100, 10, "uint8" if capability == 80 else "float32", parts="tf32")
    set_up.column_statistics(chip, spec, source, np.zeros(100))
    set_up.deviations(chip, spec, source, np.ones(101))
    set_up.gram(chip, spec, source, np.zeros(111))
    for function, options in ((softmax, {}), (finishes.class_numbers, {"threshold": 0})):
        finish = prediction.finish_of(function, 10, "float32", **options)
        prediction.Predictor(chip, spec, source, np.ones((10, 101), "float32"), finish)(source.X)
    assert chip.kernels.keys() == {
        "column_moments",
        "deviations",
        "gram",
        "split_weights",
        "predict",
    }

"""The one list of cases, for `adaline-xp report` and benchmarks/, and their sizes on a machine."""

from __future__ import annotations

from dataclasses import replace

from adaline_xp.machine import find_backends, memory, on_gpu
from adaline_xp.measuring.calls import DefaultFit, LeastSquares, Prediction, SetUp, Stream
from adaline_xp.measuring.case import Case
from adaline_xp.measuring.data import Shape
from adaline_xp.measuring.epochs import Epochs, FortranOrder, Sparse, Streamed, Sweep

TALL, _MILLION = Shape(4_000_000, 256, 10), Shape(1_000_000, 256, 10)
#: At the sizes for a large GPU.
CASES: list[Case] = [
    DefaultFit("default fit", Shape(1_600_000, 100, 7), quick=True),
    DefaultFit("default fit, correlated", Shape(1_500_000, 784, 10), correlated=True),
    Epochs("narrow", Shape(16_000_000, 32, 4)),
    Epochs("binary", Shape(5_000_000, 123, 2), quick=True),
    Epochs("tall", TALL, quick=True),
    Epochs("odd", Shape(3_000_000, 301, 7)),
    Epochs("pixels", Shape(2_000_000, 784, 10)),
    Epochs("20 classes", Shape(3_000_000, 384, 20)),
    Epochs("26 classes", Shape(2_000_000, 513, 26)),
    Epochs("32 classes", Shape(4_000_000, 256, 32)),
    Epochs("64 classes", Shape(4_000_000, 256, 64)),
    Epochs("long", Shape(500_000, 2048, 10)),
    Epochs("longer", Shape(300_000, 4096, 10)),
    Epochs("binary, long", Shape(500_000, 4096, 2)),
    Epochs("probe", Shape(1_000_000, 1024, 100), quick=True),
    Epochs("1,000 classes", Shape(1_280_000, 768, 1000), epochs=20),
    Epochs("tall, float64", Shape(2_000_000, 256, 10, "float64")),
    Epochs("probe, float64", Shape(500_000, 1024, 100, "float64")),
    Epochs("half", Shape(2_000_000, 768, 10, "float16")),
    Epochs("bytes", Shape(2_000_000, 784, 10, "uint8")),
    Epochs("batches of 4,096", _MILLION, epochs=2, batch_size=4096),
    Epochs(
        "shuffled batches of 4,096", _MILLION, epochs=2, batch_size=4096, shuffle=True, quick=True
    ),
    FortranOrder("Fortran order", TALL),
    Sparse("CSR, 80 a row", Shape(500_000, 100_000, 20), entries=80, epochs=5),
    Streamed("streamed from the host", TALL, epochs=10),
    Prediction("predict", TALL, quick=True),
    Prediction("predict_proba", TALL, method="predict_proba"),
    Prediction("score", TALL, method="score"),
    Prediction("predict one row", TALL._replace(rows=1), quick=True),
    Stream("partial_fit on 256 rows", Shape(10_240, 100, 7)),
    SetUp("set-up and first epoch", TALL),
    LeastSquares("default regressor", TALL),
    Sweep("sweep of 16 steps, 50 epochs", _MILLION, epochs=50),
]
#: A case of no more rows is about latency, and keeps them on any machine.
_FEW_ROWS = 20_000
#: The most multiplications in a product with X that a CPU is given.
_CPU_PRODUCT = 8e9


def shrunk(case: Case, factor: int) -> Case:
    rows, least = case.shape.rows, max(1000, 2 * case.shape.classes)
    rows = rows if rows <= _FEW_ROWS else max(rows // factor, least)
    return replace(case, shape=case.shape._replace(rows=rows))


def sized(case: Case, backend: str, quick: bool = False) -> Case:
    """A CPU takes an eighth of the rows. They are halved until they suit the device."""
    gpu, shape = on_gpu(backend), case.shape
    factor = 1 if gpu else 8
    work = 0 if gpu or isinstance(case, Sparse) else shape.rows * shape.features * shape.n_outputs
    while case.footprint / factor > memory(backend) / 2 or work / factor > _CPU_PRODUCT:
        factor *= 2
    if isinstance(case, Epochs) and case.unit == "epoch":
        most = case.epochs if gpu else 10 if quick else 20
        case = replace(case, epochs=min(case.epochs, most), peer_epochs=10 if gpu else 5)
    home = "cupy" if gpu and "cupy" in find_backends()[0] else "numpy"
    return replace(shrunk(case, factor * (8 if quick and not gpu else 1)), home=home)

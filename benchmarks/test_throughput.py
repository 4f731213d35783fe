"""Whole full-batch fits of the sigmoid rule on resident data, against hand-written code."""

import functools

import pytest

from adaline_xp.measuring.throughput import OURS, SHAPES, Bench, Shape, sized_for

PEERS = [
    "plain NumPy",
    "plain CuPy",
    "torch.compile",
    "JAX scan",
    "JAX scan, 3×TF32",
    "JAX scan, 6×bfloat16",
    "JAX scan, 3×bfloat16",
    "JAX scan, TF32",
]
OTHERS = {
    "binary": Shape(4_000_000, 200, 2),
    "binary, odd": Shape(5_000_000, 123, 2),
    "odd": Shape(3_000_000, 301, 7),
    "20 classes": Shape(3_000_000, 384, 20),
    "26 classes, odd": Shape(2_000_000, 513, 26),
    "32 classes": Shape(4_000_000, 256, 32),
    "64 classes": Shape(2_000_000, 512, 64),
    "64 classes, short": Shape(4_000_000, 256, 64),
    "2,048 features": Shape(500_000, 2048, 10),
    "long rows": Shape(400_000, 3000, 10),
    "4,096 features": Shape(300_000, 4096, 10),
    "binary, long": Shape(500_000, 4096, 2),
    "binary, split": Shape(50_000, 40_000, 2),
    "1,000 classes": Shape(1_280_000, 768, 1000),
    "probe64": Shape(500_000, 1024, 100, "float64"),
    "half": Shape(2_000_000, 768, 10, "float16"),
    "bytes": Shape(2_000_000, 784, 10, "uint8"),
    "middling": Shape(160_000, 64, 10),
}
_bench = functools.lru_cache(1)(Bench)


@pytest.mark.parametrize("who", [OURS, *PEERS])
@pytest.mark.parametrize("name", SHAPES | OTHERS)
def test_throughput(race, backend, name, who):
    shape = sized_for(backend, (SHAPES | OTHERS)[name])
    bench = _bench(shape, backend)
    if who not in bench.names():
        pytest.skip(f"not a peer on {backend}")
    case = race.benchmark.group = (
        f"{name}: {shape.rows:,} × {shape.features}, {shape.classes} classes, an epoch"
    )
    timing = bench.measure(who, timer=race.median)
    remark = f"{timing.share_of_ceiling:.0%} of {timing.ceiling}, error {timing.gradient_error:.0e}"
    race.record(
        case,
        f"{OURS} on {backend}" if who == OURS else who,
        timing.fit_seconds / timing.epochs,
        timing.accurate,
        remark,
    )
    assert timing.accurate or who != OURS

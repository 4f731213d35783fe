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
#: Shapes that nothing was tuned to.
OTHERS = {
    "binary": Shape(4_000_000, 200, 2),
    "odd": Shape(3_000_000, 301, 7),
    "32 classes": Shape(4_000_000, 256, 32),
    "64 classes": Shape(2_000_000, 512, 64),
    "long rows": Shape(400_000, 3000, 10),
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

"""The `adaline-xp` command."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

import adaline_xp
from adaline_xp import machine
from adaline_xp.data.placement import BACKENDS, load
from adaline_xp.measuring import report
from adaline_xp.measuring.throughput import SHAPES, Shape, Timing, compare, largest_cost_gap

_SIZES = {
    "rows": [1_000, 4_000, 16_000, 64_000, 256_000, 1_024_000],
    "features": [4, 16, 64, 256, 1024],
    "classes": [2, 4, 16, 64, 256],
}


def _count(text: str) -> int:
    """A whole number, which may be written 1_000_000 or 1e6."""
    if not (float(text).is_integer() and float(text) >= 1):
        raise ValueError(text)
    return int(float(text))


_count.__name__ = "positive whole number"  # argparse puts this in its message.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("adaline-xp", description=adaline_xp.__doc__)
    parser.add_argument("--version", action="version", version=adaline_xp.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    bench = commands.add_parser("bench", help="time a fit on each backend")
    scale = commands.add_parser(
        "scale", help="measure throughput against rows, features or classes"
    )
    commands.add_parser("info", help="list the backends and devices that work").set_defaults(
        run=_info
    )
    for command, run in ((bench, _bench), (scale, _scale)):
        command.set_defaults(run=run)
        command.add_argument("--rows", type=_count, help="default: to suit the machine")
        command.add_argument("--features", type=_count, default=256, help="default: 256")
        command.add_argument("--classes", type=_count, default=10, help="default: 10")
        command.add_argument("--dtype", choices=("float32", "float64"), default="float32")
        command.add_argument("--epochs", type=_count, help="default: 100 on a GPU, 20 on a CPU")
        command.add_argument(
            "--backend",
            choices=BACKENDS,
            action="append",
            help="repeatable; default: all that work",
        )
        command.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    bench.add_argument(
        "--peers", action="store_true", help="also time plain NumPy, CuPy, JAX and PyTorch"
    )
    scale.add_argument(
        "--over", choices=_SIZES, default="rows", help="the size to vary (default: rows)"
    )
    scale.add_argument(
        "--values", type=_count, nargs="+", metavar="N", help="the values that it takes"
    )
    scale.add_argument(
        "--plot", type=Path, metavar="FILE", help="the log-log plot; default: a new scale-*.png"
    )
    return parser


def _info(_: argparse.Namespace) -> None:
    working, broken = machine.find_backends()
    for name in BACKENDS:
        devices = "; ".join(working.get(name, ()))
        print(f"{name:6}", f"works: {devices}" if devices else f"unavailable: {broken[name]}")
    print(machine.versions_line())


def _backends(options: argparse.Namespace, *outputs: Path | None) -> list[str]:
    """The backends to measure. Whatever would fail after the long work fails here instead."""
    for path in filter(None, outputs):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"{path} cannot be written.")
    for name in options.backend or ():
        load(name).devices()
    return list(dict.fromkeys(options.backend or machine.find_backends()[0]))


def _shape(options: argparse.Namespace, elements: int) -> Shape:
    rows = options.rows or max(1000, elements // max(options.features, 32))
    return Shape(rows, options.features, options.classes, options.dtype)


def _progress(timings: Iterable[Any], total: int | None) -> list[Any]:
    return list(tqdm(timings, total=total, unit="fit", leave=False, disable=None))


def _write(path: Path, backends: list[str], **results: Any) -> None:
    hardware = {name: load(name).devices() for name in backends}
    path.write_text(
        json.dumps({"hardware": hardware, "versions": machine.versions(), **results}, indent=1)
        + "\n"
    )


def _bench(options: argparse.Namespace) -> None:
    backends, tall = _backends(options, options.json), SHAPES["tall"]
    shape = _shape(
        options, tall.rows * tall.features // (1 if any(map(machine.on_gpu, backends)) else 8)
    )
    print(
        f"{shape.rows:,} rows, {shape.features:,} features, {shape.classes:,} classes, "
        f"{shape.dtype}",
        flush=True,
    )
    timings: list[Timing] = _progress(
        compare(shape, backends, options.peers, options.epochs),
        None if options.peers else len(backends),
    )
    gap = largest_cost_gap(timings)
    print(report.bench_table(timings))
    if len(backends) > 1:
        print(f"Largest cost gap between backends: {gap:.1e}")
    print(report.hardware_lines(backends))
    if options.json:
        _write(
            options.json,
            backends,
            shape=shape._asdict(),
            largest_cost_gap=gap,
            results=[t._asdict() for t in timings],
        )


def _scale(options: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    stem, over = f"scale-{options.over}-{time.strftime('%Y%m%d-%H%M%S')}", options.over
    table, picture = options.json or Path(f"{stem}.json"), options.plot or Path(f"{stem}.png")
    backends, figure = _backends(options, table, picture), Figure(layout="constrained")
    if picture.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise ValueError(
            f"--plot must end in the name of an image format, such as .png or .svg; got {picture}."
        )
    values: list[Any] = sorted(set(options.values or _SIZES[over]))
    shapes = [_shape(options, 25_600_000)._replace(**{over: value}) for value in values]
    measured = (
        shape._asdict() | timing._asdict()
        for shape in shapes
        for timing in compare(shape, backends, False, options.epochs)
    )
    rows = _progress(measured, len(shapes) * len(backends))
    verdict = report.crossover(rows, over, [name for name in backends if machine.on_gpu(name)])
    print(report.scale_table(rows, over), verdict, report.hardware_lines(backends), sep="\n")
    _write(table, backends, over=over, crossover=verdict, results=rows)
    ax = adaline_xp.plot.table(rows, over, "rows_per_second", "backend", figure.add_subplot())
    ax.set(xscale="log", yscale="log", ylabel="rows per second")
    figure.savefig(picture, dpi=150)
    print(f"Wrote {table} and {picture}")


def main(arguments: Sequence[str] | None = None) -> None:
    # JAX would otherwise take three quarters of the GPU, and leave CuPy too little.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except ModuleNotFoundError as error:
        sys.exit(f'adaline-xp: {error}. In a clone of adaline_xp, run: pip install ".[plot]"')
    except (ValueError, OSError, MemoryError, adaline_xp.BackendError) as error:
        sys.exit(f"adaline-xp: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

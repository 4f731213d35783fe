"""The `adaline-xp` command."""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import adaline_xp
from adaline_xp import machine
from adaline_xp.data.placement import BACKENDS, load
from adaline_xp.measuring import comparison, figures, text
from adaline_xp.measuring.calls import DefaultFit
from adaline_xp.measuring.case import OURS, Case
from adaline_xp.measuring.cases import CASES, TALL
from adaline_xp.measuring.data import Shape
from adaline_xp.measuring.epochs import Epochs
from adaline_xp.measuring.report import Report, standard_rows
from adaline_xp.measuring.timing import Row, entries, in_rounds

_ROUNDS = 3
_SIZES = {
    "rows": [1_000, 4_000, 16_000, 64_000, 256_000, 1_024_000],
    "features": [4, 16, 64, 256, 1024],
    "classes": [2, 4, 16, 64, 256],
}


def _count(written: str) -> int:
    """A whole number, which may be written 1_000_000 or 1e6."""
    if not (float(written).is_integer() and float(written) >= 1):
        raise ValueError(written)
    return int(float(written))


_count.__name__ = "positive whole number"  # argparse puts this in its message.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("adaline-xp", description=adaline_xp.__doc__)
    parser.add_argument("--version", action="version", version=adaline_xp.__version__)
    commands = parser.add_subparsers(required=True, metavar="command")
    report = commands.add_parser(
        "report", help="check every kernel, then time the standard cases beside the peers"
    )
    compare = commands.add_parser("compare", help="say which times of two runs differ")
    compare.set_defaults(run=_compare)
    for name in "AB":
        compare.add_argument(name, type=Path, help="the JSON of report, bench or scale")
    bench = commands.add_parser("bench", help="time a fit on each backend")
    scale = commands.add_parser(
        "scale", help="measure throughput against rows, features or classes"
    )
    commands.add_parser("info", help="list the backends and devices that work").set_defaults(
        run=_info
    )
    for command, run in ((report, _report), (bench, _bench), (scale, _scale)):
        command.set_defaults(run=run)
        command.add_argument(
            "--backend",
            choices=BACKENDS,
            action="append",
            help="repeatable; default: all that work",
        )
        command.add_argument("--json", type=Path, metavar="FILE", help="write every sample here")
    report.add_argument("--quick", action="store_true", help="time only a few cases")
    report.add_argument("--markdown", type=Path, metavar="FILE", help="write the tables here too")
    report.add_argument("--plot", type=Path, metavar="FILE", help="draw them here")
    report.add_argument(
        "--case",
        choices=[case.name for case in CASES],
        action="append",
        metavar="NAME",
        help="time only this one; repeatable",
    )
    report.add_argument(
        "--timeout",
        type=_count,
        metavar="SECONDS",
        help="for a check, or a round of a row; default: 90 on a GPU, 600 on a CPU",
    )
    for command in (bench, scale):
        command.add_argument("--rows", type=_count, help="default: to suit the machine")
        command.add_argument("--features", type=_count, default=256, help="default: 256")
        command.add_argument("--classes", type=_count, default=10, help="default: 10")
        command.add_argument("--dtype", choices=("float32", "float64"), default="float32")
        command.add_argument("--epochs", type=_count, help="default: 100 on a GPU, 20 on a CPU")
        command.add_argument(
            "--solver",
            choices=("textbook", "auto"),
            default="textbook",
            help='epochs of a numeric eta (the default), or a whole fit with eta="auto"',
        )
        command.add_argument("--batch-size", type=_count, metavar="N", help="default: all rows")
    bench.add_argument(
        "--peers", action="store_true", help="also time other libraries and code by hand"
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
    paths = list(filter(None, outputs))
    for path in paths:
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"{path} cannot be written.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("Each output needs a file of its own.")
    for name in options.backend or ():
        load(name).devices()
    return list(dict.fromkeys(options.backend or machine.find_backends()[0]))


def _stamped(stem: str) -> str:
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}"


def _write(path: Path, content: str) -> None:
    """Through a draft, so that a run that is killed leaves its last whole file."""
    target = path.resolve()
    if (path.exists() and not path.is_file()) or not os.access(target.parent, os.W_OK):
        path.write_text(content, "utf-8")
        return
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    draft.write_text(content, "utf-8")
    draft.replace(target)


def _write_json(path: Path, run: dict[str, Any]) -> None:
    """An error that is not finite is null, since JSON has no name for it."""
    finite = json.loads(json.dumps(run), parse_constant=lambda _: None)
    _write(path, json.dumps(finite, indent=1) + "\n")


def _report(options: argparse.Namespace) -> None:
    table = options.json or Path(f"{_stamped('report')}.json")
    backends = _backends(options, table, options.markdown, options.plot)
    if options.plot:
        figures.require_format(options.plot)
    named = [case for case in CASES if case.name in (options.case or ())]
    cases = named or [case for case in CASES if case.quick or not options.quick]
    report = Report(backends, standard_rows(cases, backends, options.quick), options.quick)
    told: set[str] = set()

    def save(doing: str = "") -> dict[str, Any]:
        run = report.as_json()
        _write_json(table, run)
        if options.markdown:
            _write(options.markdown, text.markdown(run))
        for fault in sorted(set(text.faults(run)) - told):
            told.add(fault)
            progress.write(f"Failed: {fault}", sys.stderr)
        progress.set_description_str(doing)
        return run

    with tqdm(bar_format="{elapsed} {desc}", leave=False, disable=None) as progress:
        report.run(options.timeout, save)
        run = save()
    print(text.markdown(run), flush=True)
    if options.plot:
        figures.report(run, options.plot)
    print(f"Every sample is in {table}", file=sys.stderr)
    if told:
        sys.exit(f"adaline-xp: {len(told)} of our checks and rows failed.")


def _compare(options: argparse.Namespace) -> None:
    print(text.compared(comparison.read(options.A), comparison.read(options.B)))


def _shape(options: argparse.Namespace, elements: int) -> Shape:
    rows = options.rows or max(1000, elements // max(options.features, 32))
    return Shape(rows, options.features, options.classes, options.dtype)


def _case(options: argparse.Namespace, shape: Shape, backend: str) -> Case:
    size, epochs = options.batch_size, options.epochs or (100 if machine.on_gpu(backend) else 20)
    name = options.solver + (f", batches of {size:,}" if size else "")
    if not 2 <= shape.classes <= shape.rows:
        raise ValueError(f"A fit needs two classes or more, and a row of each; got {shape}.")
    if options.solver == "textbook":
        return Epochs(name, shape, epochs=epochs, batch_size=size, shuffle=bool(size))
    if options.epochs and not size:
        raise ValueError("--solver auto runs until it converges, so --epochs needs --batch-size.")
    return DefaultFit(name, shape, batch_size=size, epochs=epochs if size else None)


def _measured(
    options: argparse.Namespace, shapes: list[Shape], backends: list[str], peers: bool = False
) -> list[dict[str, Any]]:
    cases = [(_case(options, shape, name), name) for shape in shapes for name in backends]
    rows = [Row(entry) for case, name in cases for entry in entries(case, [name], peers)]
    timed = in_rounds(rows, _ROUNDS)
    list(tqdm(timed, total=_ROUNDS * len(rows), unit="round", leave=False, disable=None))
    return [row.as_json() for row in rows]


def _largest_cost_gap(rows: list[dict[str, Any]]) -> float:
    """Between our backends, as a share of the cost, over the epochs that they all ran."""
    ours = [row["costs"] for row in rows if row["name"] == OURS]
    costs = np.array([own[: min(map(len, ours))] for own in ours])
    return float((np.ptp(costs, axis=0) / costs.max(axis=0)).max())


def _bench(options: argparse.Namespace) -> None:
    backends = _backends(options, options.json)
    on_gpu = any(map(machine.on_gpu, backends))
    shape = _shape(options, TALL.rows * TALL.features // (1 if on_gpu else 8))
    print(
        f"{shape.rows:,} rows, {shape.features:,} features, {shape.classes:,} classes, "
        f"{shape.dtype}",
        flush=True,
    )
    rows = _measured(options, [shape], backends, options.peers)
    gap, run = _largest_cost_gap(rows), machine.describe(backends)
    print(text.bench_table(rows))
    if len(backends) > 1:
        print(f"Largest cost gap between backends: {gap:.1e}")
    print(*text.about(run), sep="\n")
    if options.json:
        found = {"shape": shape._asdict(), "largest_cost_gap": gap, "results": rows}
        _write_json(options.json, run | {"command": "bench"} | found)


def _scale(options: argparse.Namespace) -> None:
    over = options.over
    stem = _stamped(f"scale-{over}")
    table, picture = options.json or Path(f"{stem}.json"), options.plot or Path(f"{stem}.png")
    backends = _backends(options, table, picture)
    figures.require_format(picture)
    values: list[Any] = sorted(set(options.values or _SIZES[over]))
    shapes = [_shape(options, 25_600_000)._replace(**{over: value}) for value in values]
    rows = _measured(options, shapes, backends)
    verdict = text.crossover(rows, over, [name for name in backends if machine.on_gpu(name)])
    run = machine.describe(backends) | {"command": "scale", "over": over, "crossover": verdict}
    run["results"] = rows
    print(text.scale_table(rows, over), verdict, *text.about(run), sep="\n")
    _write_json(table, run)
    figures.scale(run, picture)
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

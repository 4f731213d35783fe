"""Measurements as text. Rows and runs come as their JSON has them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from adaline_xp.measuring import comparison
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.data import Shape

Record = Mapping[str, Any]


def format_table(lines: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """A table, with text to the left of its columns and numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            (cell.ljust if at < text_columns else cell.rjust)(widths[at])
            for at, cell in enumerate(line)
        ).rstrip()
        for line in lines
    )


def _markdown_table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def digits(value: float) -> str:
    """Three significant ones, with no exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(rounded)))}f}"


def _milliseconds(row: Record) -> str:
    low, high = (digits(1e3 * end) for end in row["range"])
    spread = f"{low}–{high}" if len(row["samples"]) > 1 else "one round"
    return f"{digits(1e3 * row['seconds'])} ({spread})"


def _error(row: Record) -> str:
    if not row["accurate"]:
        return "too large" + ("" if row["error"] is None else f": {row['error']:.0e}")
    return "" if row["error"] is None else f"{row['error']:.0e}" if row["error"] else "0"


def _ceiling(row: Record) -> str:
    return f"{row['share_of_ceiling']:.0%} {row['ceiling']}" if row["ceiling"] else ""


def about(run: Record) -> list[str]:
    """The date, the hardware and the versions."""
    devices = (
        f"{name}: {found[0]}, {run['gibibytes'][name]} GiB"
        for name, found in run["hardware"].items()
        if found[0] != "cpu" and name != "numpy"
    )
    versions = dict(run["versions"])
    return [
        f"{OURS} {versions.pop(OURS)}, {run['date'][:16].replace('T', ' ')} UTC",
        "; ".join([f"host: {run['host']}", *devices]),
        ", ".join(map(" ".join, versions.items())),
    ]


def _time_title(rows: Sequence[Record]) -> str:
    return f"ms/{rows[0]['unit']} (range)"


def bench_table(rows: Sequence[Record]) -> str:
    header = ["backend", "code", _time_title(rows), "rows/s", "GB/s", "of ceiling", "error"]
    lines = [
        [
            row["backend"],
            f"{OURS} ({row['algorithm']})" if row["name"] == OURS else row["name"],
            _milliseconds(row),
            f"{row['rows_per_second']:.3g}" if row["epochs"] else "",
            f"{row['gigabytes_per_second']:.1f}" if row["ceiling"] else "",
            _ceiling(row),
            _error(row),
            f"{row['transfer_seconds']:.2f}",
            f"{row['compile_seconds']:.2f}",
        ]
        for row in rows
    ]
    return format_table([[*header, "transfer s", "compile s"], *lines], 2)


def scale_table(rows: Sequence[Record], over: str) -> str:
    lines = [
        [f"{row[over]:,}", row["backend"], f"{row['rows_per_second']:.3g}", _milliseconds(row)]
        for row in rows
    ]
    return format_table([[over, "backend", "rows/s", _time_title(rows)], *lines], 0)


def _by_size(rows: Sequence[Record], over: str) -> dict[int, dict[str, float]]:
    rates: dict[int, dict[str, float]] = {}
    for row in rows:
        rates.setdefault(row[over], {})[row["backend"]] = row["rows_per_second"]
    return rates


def crossover(rows: Sequence[Record], over: str, gpus: Sequence[str]) -> str:
    """Says from which size on the best GPU backend beats the best CPU one."""
    sizes = _by_size(rows, over)
    losses = [
        size for size, rates in sizes.items() if max(rates, key=rates.__getitem__) not in gpus
    ]
    if not gpus or set(gpus) == {row["backend"] for row in rows}:
        return (
            f"No {'CPU' if gpus else 'GPU'} backend was measured, so there is no crossover to name."
        )
    wins = [size for size in sizes if size > max(losses, default=0)]
    if not wins:
        return f"The CPU still wins at {max(sizes):,} {over}."
    ending = "." if losses else ", the smallest size measured."
    return f"The GPU wins from {min(wins):,} {over} on{ending}"


class Standing(NamedTuple):
    ours: Record
    #: The fastest accurate one in its case, on any backend.
    peer: Record | None


def standings(run: Record) -> list[Standing]:
    rows = [row for row in run["results"] if not row["failure"]]
    peers = [row for row in rows if row["name"] != OURS and row["accurate"]]
    fastest = {row["case"]: row for row in sorted(peers, key=lambda row: -row["seconds"])}
    return [Standing(row, fastest.get(row["case"])) for row in rows if row["name"] == OURS]


def faults(run: Record, peers: bool = False) -> list[str]:
    """Failed checks, and our rows that failed or are inaccurate. Or else the peers' failures."""
    found = [
        f"{row['case']}, {row['name']} on {row['backend']}: {why}"
        for row in run["results"]
        if (row["name"] != OURS) == peers
        and (why := row["failure"] or ("" if peers or row["accurate"] else f"error {_error(row)}"))
    ]
    failed = (check for check in run["checks"] if check["failure"] and not peers)
    return [f"check of {c['check']} on {c['backend']}: {c['failure']}" for c in failed] + found


def checks_line(run: Record) -> str:
    checks = run["checks"]
    passed = [check for check in checks if not check["failure"]]
    backends = ", ".join(sorted({check["backend"] for check in checks}))
    return f"{len(passed)} of {len(checks)} checks agree with the float64 rule, on {backends}."


def _standing_line(ours: Record, peer: Record | None) -> list[str]:
    line = [ours["case"], str(Shape.of(ours)), ours["backend"], _milliseconds(ours), _error(ours)]
    if peer is None:
        return [*line, _ceiling(ours), "", "", "", ""]
    ratio = peer["seconds"] / ours["seconds"]
    faster = f"{ratio:.1f}×" if ratio >= 1 else f"**{ratio:.2f}×**"
    return [*line, _ceiling(ours), peer["name"], _milliseconds(peer), _error(peer), faster]


def markdown(run: Record) -> str:
    state = "" if run["complete"] else " **It did not finish.**"
    parts = [
        f"`adaline-xp {run['command']}` ran for {run['elapsed_seconds']:.0f} s. "
        f"{checks_line(run)}{state}",
        "\n".join(f"- {line}" for line in about(run)),
        "A time is the median of rounds that span the run, with their range. An error is relative, "
        "and against float64\nor the optimum. The ceiling is the measured rate of reading or of "
        "multiplying. The peer is the fastest accurate one.",
    ]
    for unit, title in (("epoch", "ms an epoch"), ("call", "ms a call")):
        header = ["case", "rows × features", "backend", title, "error", "of the ceiling"]
        header += ["fastest peer", "its time", "its error", "ours is faster by"]
        if lines := [_standing_line(*own) for own in standings(run) if own.ours["unit"] == unit]:
            parts.append(_markdown_table(header, lines))
    for title, found in (("**Failed:**", faults(run)), ("Peers that failed:", faults(run, True))):
        if found:
            parts += [title, "\n".join(f"- `{line.replace('`', '')}`" for line in found)]
    return "\n\n".join(parts) + "\n"


def compared(a: comparison.Run, b: comparison.Run) -> str:
    ratios = comparison.ratios(a, b)
    lines = [
        [
            *map(str, own.key[:4]),
            digits(1e3 * own.before),
            digits(1e3 * own.after),
            f"{own.ratio:.3g} ({own.ratio / own.factor:.3g}–{own.ratio * own.factor:.3g})",
            own.verdict,
        ]
        for own in ratios
    ]
    header = [
        "case",
        "rows × features",
        "backend",
        "code",
        "A, ms",
        "B, ms",
        "B / A (interval)",
        "B is",
    ]
    changes = [
        f"{name}: {old} → {new}" for name, (old, new) in comparison.differences(a, b).items()
    ]
    done = {own.key for own in ratios}
    left = [
        f"Not compared in {name}: {'; '.join(dict.fromkeys(keys))}"
        for name, run in (("A", a), ("B", b))
        if (keys := [key.case for key in run.rows if key not in done and key.name == OURS])
    ]
    n_changed = sum(bool(own.verdict) for own in ratios)
    return "\n".join(
        [
            format_table([header, *lines], 4),
            f"{n_changed} of {len(ratios)} rows differ by more than the noise. "
            "The intervals hold together, at 99%.",
            *left,
            *(changes or ["The hardware and the versions are the same."]),
        ]
    )

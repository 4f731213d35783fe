"""Measurements as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from adaline_xp.data.placement import load
from adaline_xp.machine import versions_line
from adaline_xp.measuring.throughput import OURS, Timing


def format_table(lines: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """A table, with text to the left of its columns and numbers to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            (cell.ljust if at < text_columns else cell.rjust)(widths[at])
            for at, cell in enumerate(line)
        )
        for line in lines
    )


def bench_table(timings: Sequence[Timing]) -> str:
    header = [
        "backend",
        "code",
        "ms/epoch",
        "rows/s",
        "GB/s",
        "of ceiling",
        "error",
        "transfer s",
        "compile s",
    ]
    lines = [
        [
            t.backend,
            f"{OURS} ({t.algorithm})" if t.name == OURS else t.name,
            f"{1e3 * t.fit_seconds / t.epochs:.3f}",
            f"{t.rows_per_second:.3g}",
            f"{t.gigabytes_per_second:.1f}",
            f"{t.share_of_ceiling:.0%} {t.ceiling}",
            f"{'' if t.accurate else 'too large: '}{max(t.gradient_error, t.cost_error):.0e}",
            f"{t.transfer_seconds:.2f}",
            f"{t.compile_seconds:.2f}",
        ]
        for t in timings
    ]
    return format_table([header, *lines], 2)


def _by_size(rows: Sequence[Mapping[str, Any]], over: str) -> dict[int, dict[str, float]]:
    rates: dict[int, dict[str, float]] = {}
    for row in rows:
        rates.setdefault(row[over], {})[row["backend"]] = row["rows_per_second"]
    return rates


def scale_table(rows: Sequence[Mapping[str, Any]], over: str) -> str:
    sizes = _by_size(rows, over)
    header = [over, *(f"{backend} rows/s" for backend in next(iter(sizes.values())))]
    return format_table(
        [
            header,
            *(
                [f"{size:,}", *(f"{rate:.3g}" for rate in rates.values())]
                for size, rates in sizes.items()
            ),
        ],
        0,
    )


def crossover(rows: Sequence[Mapping[str, Any]], over: str, gpus: Sequence[str]) -> str:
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


def hardware_lines(backends: Sequence[str]) -> str:
    return "\n".join(
        [*(f"{name}: {load(name).devices()[0]}" for name in backends), versions_line()]
    )

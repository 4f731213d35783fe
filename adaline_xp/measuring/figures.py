"""Measurements as figures, each with its date, hardware and versions."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from adaline_xp.data.placement import BACKENDS
from adaline_xp.measuring import text
from adaline_xp.measuring.data import Shape


def require_format(path: Path) -> None:
    from matplotlib.figure import Figure

    if path.suffix[1:].lower() not in Figure().canvas.get_supported_filetypes():
        raise ValueError(
            f"--plot must end in the name of an image format, such as .png or .svg; got {path}."
        )


def _figure(run: text.Record, width: float, height: float, caption: str) -> Any:
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    lines = (textwrap.fill(line, int(17 * width)) for line in [caption, *text.about(run)])
    figure.supxlabel("\n".join(lines), fontsize=7, color="0.3")
    return figure


def _colour(backend: str) -> str:
    return f"C{BACKENDS.index(backend)}"


def scale(run: text.Record, path: Path) -> None:
    over, first = run["over"], run["results"][0]
    fixed = ", ".join(f"{first[name]:,} {name}" for name in Shape._fields[:3] if name != over)
    caption = f"{first['case']}; {fixed}, {first['dtype']}. Median and range of the rounds."
    figure = _figure(run, 6.4, 5, caption)
    ax = figure.add_subplot(xscale="log", yscale="log", xlabel=over, ylabel="rows per second")
    for backend in run["hardware"]:
        rows = [row for row in run["results"] if row["backend"] == backend]
        x, y = np.array([[row[over], row["rows_per_second"]] for row in rows]).T
        ends = y * np.array([row["seconds"] / np.array(row["range"]) for row in rows]).T
        ax.errorbar(x, y, abs(ends[::-1] - y), marker="o", color=_colour(backend), label=backend)
    ax.set_xticks(x, [f"{size:,.0f}" for size in x])
    ax.set_xticks([], minor=True)
    ax.legend(title="backend")
    figure.savefig(path, dpi=150)


def report(run: text.Record, path: Path) -> None:
    """For each case: our time beside the fastest peer's, their ratio, and the ceiling's share."""
    from matplotlib import ticker

    standings = [own for own in text.standings(run) if own.ours["accurate"]]
    cases = {own.ours["case"]: own for own in standings}
    backends = list(dict.fromkeys(own.ours["backend"] for own in standings))
    figure = _figure(run, 11, 1.8 + 0.36 * len(cases), "Median and range of the rounds.")
    times, ratios, shares = figure.subplots(1, 3, sharey=True, width_ratios=(3, 2, 1.3))
    places, height, legend = {name: at for at, name in enumerate(cases)}, 0.3, {}

    def point(ax: Any, middle: float, ends: Any, place: float, **style: Any) -> Any:
        reach = np.abs(np.c_[ends] - middle)
        return ax.errorbar(middle, place, xerr=reach, **{"marker": "o", "markersize": 4} | style)

    for ours, peer in standings:
        backend, own_range, place = ours["backend"], np.array(ours["range"]), places[ours["case"]]
        level = place + height * (backends.index(backend) - (len(backends) - 1) / 2)
        style = {"color": _colour(backend)}
        label = f"adaline_xp on {backend}"
        legend[label] = point(times, 1e3 * ours["seconds"], 1e3 * own_range, level, **style)
        if ours["ceiling"]:
            shares.barh(level, 100 * ours["share_of_ceiling"], height, **style)
        if peer:
            ends = np.array(peer["range"])
            point(ratios, peer["seconds"] / ours["seconds"], ends / own_range[::-1], level, **style)
            theirs = {"color": "0.2", "marker": "x"}
            legend["fastest accurate peer"] = point(
                times, 1e3 * peer["seconds"], 1e3 * ends, place, **theirs
            )
    labels = [
        f"{name}{', an epoch' * (ours['unit'] == 'epoch')}\n{Shape.of(ours)}"
        for name, (ours, _) in cases.items()
    ]
    times.set_yticks(range(len(cases)), labels, fontsize=8)
    times.set(xscale="log", xlabel="milliseconds", ylim=(max(len(cases), 1) - 0.5, -0.5))
    ratios.axvline(1, color="0.2", linewidth=0.8)
    ratios.set(xscale="log", xlabel="times as fast as the peer")
    for ax in (times, ratios):
        low, high = ax.get_xlim()
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    shares.set(xlabel="% of the ceiling", xlim=(0, max(100, shares.get_xlim()[1])))
    names = [peer["name"] if peer else "" for _, peer in cases.values()]
    shares.secondary_yaxis("right").set_yticks(range(len(cases)), names, fontsize=8)
    for ax in (times, ratios, shares):
        ax.grid(color="0.9")
        ax.set_axisbelow(True)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=150)

"""Axes, labels and legends, in which a user's text stays text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

#: The names in a column of a legend.
_COLUMN = 20


def axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7.6, 4.6), layout="constrained")[1]


def label_of(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def text(value: Any) -> str:
    """A user's label, which matplotlib must not read as mathematics."""
    return label_of(value).replace("$", r"\$")


def log_if_it_suits(ax: Any, axis: str, values: Any, least_ratio: float = 20) -> None:
    known = np.asarray(values, float)
    known = known[np.isfinite(known)]
    if not (known.size and known.min() > 0 and known.max() / least_ratio >= known.min()):
        return
    from matplotlib import ticker

    ax.set(**{f"{axis}scale": "log"})
    if known.max() / 100 < known.min():  # matplotlib's labels between the decades would collide.
        own = getattr(ax, f"{axis}axis")
        own.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        own.set_major_formatter("{x:g}")
        own.set_minor_formatter(ticker.NullFormatter())


def finish(
    ax: Any, x: Any, y: Any, legend: Sequence[tuple[Any, Any]] = (), title: Any = None
) -> Any:
    ax.set(xlabel=text(x), ylabel=text(y))
    if legend:  # Beside the axes, where it covers nothing.
        box = ax.legend(
            [handle for handle, _ in legend],
            ["-"] * len(legend),
            title=title and text(title),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=-(-len(legend) // _COLUMN),
            fontsize="small",
            frameon=False,
        )
        for entry, (_, name) in zip(box.get_texts(), legend, strict=True):
            entry.set_text(text(name))  # `legend` itself would drop a name that starts with "_".
    return ax

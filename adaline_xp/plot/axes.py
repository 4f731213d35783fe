"""Axes, labels and legends, in which a user's text stays text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def label_of(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def text(value: Any) -> str:
    """A user's label, which matplotlib must not read as mathematics."""
    return label_of(value).replace("$", r"\$")


def finish(
    ax: Any, x: Any, y: Any, legend: Sequence[tuple[Any, Any]] = (), title: Any = None
) -> Any:
    ax.set(xlabel=text(x), ylabel=text(y))
    if legend:
        box = ax.legend(
            [handle for handle, _ in legend], ["-"] * len(legend), title=title and text(title)
        )
        for entry, (_, name) in zip(box.get_texts(), legend, strict=True):
            entry.set_text(text(name))  # `legend` itself would drop a name that starts with "_".
    return ax

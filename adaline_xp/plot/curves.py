"""Curves: costs by epoch, and one column of a table against another."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.utils.validation import check_is_fitted

from adaline_xp._types import Host
from adaline_xp.checks import choice
from adaline_xp.estimators import access
from adaline_xp.plot.axes import axes_or_new, finish, log_if_it_suits, text

#: Colours repeat after ten lines, and then markers tell them apart. More lines get no legend.
_MARKERS, _COLOURS, _MOST_NAMES = "os^D", 10, 40


class Fit(Protocol):
    def __call__(self, x: Any) -> Any: ...


class Curve(NamedTuple):
    name: Any
    x: Sequence[Any]
    #: NaN where there is none.
    y: Sequence[float]
    errors: Sequence[float]
    #: A function of x to draw beside it, which names itself unless the caption does.
    fit: Fit | None = None


def _are_numbers(values: Iterable[Any]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in values)


def _costs(item: Any) -> tuple[Host, Host | None]:
    if not hasattr(item, "fit"):
        if (costs := np.asarray(item)).ndim != 1 or costs.dtype.kind not in "fiu":
            raise ValueError(f"cost_curves needs fitted models or vectors of costs; got {item!r}.")
        return costs, None
    check_is_fitted(item)
    return item.cost_, getattr(item, "eval_cost_", None)


def cost_curves(models: Any, ax: Any = None) -> Any:
    """Costs by epoch, of a fitted model, a list or a dict of them, or a sweep's `costs`.

    A model's `eval_cost_` is dashed, and scaled to the weight of its training rows.
    """
    if not isinstance(models, Mapping):
        items = models if isinstance(models, Sequence) and not _are_numbers(models) else [models]
        names = (f"eta={m.eta}" if hasattr(m, "eta") else f"run {i}" for i, m in enumerate(items))
    named = models.items() if isinstance(models, Mapping) else zip(names, items, strict=True)
    ax, legend = axes_or_new(ax), list[tuple[Any, Any]]()
    for name, item in named:
        costs, held_out = _costs(item)
        marker = ["", *_MARKERS][len(legend) // _COLOURS % len(_MARKERS)]
        (line,) = ax.plot(np.arange(1, len(costs) + 1), costs, marker=marker, markevery=0.1)
        legend.append((line, name))
        if held_out is not None:
            trained, tested = access.total_weights(item)
            epochs = getattr(item, "eval_epochs_", np.arange(1, len(held_out) + 1))
            scaled = held_out * (trained / tested)
            (dashed,) = ax.plot(epochs, scaled, "--", color=line.get_color())
            scale = "" if trained == tested else f" × {trained / tested:.3g}"
            legend.append((dashed, f"{name}, eval_set{scale}"))
    log_if_it_suits(ax, "y", np.concatenate([[], *(line.get_ydata() for line, _ in legend)]))
    return finish(ax, "epoch", "cost", legend if len(legend) <= _MOST_NAMES else ())


def draw_curves(
    curves: Sequence[Curve], x: str, y: str, hue: str | None, caption: str, ax: Any
) -> Any:
    """A point with no y is a cross above the axes. An axis that spans decades is logarithmic."""
    ax, legend, crossed = axes_or_new(ax), [], 0
    numeric = all(_are_numbers(curve.x) for curve in curves)
    for number, curve in enumerate(curves):
        along = np.array(curve.x if numeric else list(map(text, curve.x)))
        order = np.argsort(along, kind="stable") if numeric else np.arange(len(along))
        along, means, errors = along[order], np.array(curve.y)[order], np.array(curve.errors)[order]
        marker = _MARKERS[number // _COLOURS % len(_MARKERS)]
        (line,) = ax.plot(along, means, marker=marker, markersize=4)
        colour = line.get_color()
        if np.isfinite(errors).any():
            ax.fill_between(along, means - errors, means + errors, color=colour, alpha=0.25, lw=0)
            # A band does not show at a point that has no neighbour in it.
            ax.vlines(along, means - errors, means + errors, color=colour, linewidth=1)
        if len(missing := along[np.isnan(means)]):
            heights, crossed = np.full(len(missing), 1.03 + 0.03 * crossed), crossed + 1
            top = ax.get_xaxis_transform()
            ax.plot(missing, heights, "x", color=colour, transform=top, clip_on=False)
        legend += [(line, curve.name)] if curve.name != "" else []
        if curve.fit:
            fine = np.geomspace(along[0], along[-1], 100)
            (dashed,) = ax.plot(fine, curve.fit(fine), "--", color=colour, linewidth=1)
            legend += [(dashed, name)] if (name := str(curve.fit)) else []
    if notes := [note for note in (caption, crossed and f"× marks runs with no {y}") if note]:
        ax.set_title(text("; ".join(notes)), fontsize="small", loc="right", y=1 + 0.035 * crossed)
    least_ratio = 1 if any(curve.fit for curve in curves) else 20
    if numeric:
        log_if_it_suits(ax, "x", [at for curve in curves for at in curve.x], least_ratio)
    log_if_it_suits(ax, "y", [mean for curve in curves for mean in curve.y], least_ratio)
    return finish(ax, x, y, legend if len(legend) <= _MOST_NAMES else (), hue)


def mean_and_error(values: Sequence[Any]) -> tuple[float, float]:
    """Both are NaN if a run has no value: the mean of those that survived would flatter."""
    array = np.array(values, float)
    error = array.std(ddof=1) / math.sqrt(len(array)) if len(array) > 1 else math.nan
    return float(array.mean()), float(error)


def table(
    rows: Sequence[Mapping[str, Any]], x: str, y: str, hue: str | None = None, ax: Any = None
) -> Any:
    """Column `y` of some rows against column `x`, with a line for each value of `hue`.

    Rows that share both are drawn as their mean and its standard error, and the title says so.
    """
    for name, column in (("x", x), ("y", y), ("hue", hue or x)):
        choice(name, column, list(rows[0]))
    groups: dict[Any, dict[Any, list[Any]]] = {}
    for row in rows:
        groups.setdefault(row[hue] if hue else "", {}).setdefault(row[x], []).append(row[y])
    curves = []
    for name, points in groups.items():
        means, errors = zip(*map(mean_and_error, points.values()), strict=True)
        curves.append(Curve(name, list(points), means, errors))
    pools = sum(map(len, groups.values())) < len(rows)
    caption = f"mean ± standard error of the rows that share their {x}" if pools else ""
    return draw_curves(curves, x, y, hue, caption, ax)

"""Figures of a study: loss against compute, steps against examples, and a path of weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from adaline_xp import checks
from adaline_xp._types import Host
from adaline_xp.plot.axes import axes_or_new, finish, log_if_it_suits

#: Its x and its y.
type Line = tuple[Host, Host]
#: The features that get a colour and a name, on a path of weights.
_MOST_NAMED = 10
#: A run that diverges is cut off at this multiple of the worst point of the frontier.
_HEADROOM = 1.5


def frontier(
    runs: Mapping[Any, tuple[Sequence[Line], Line]],
    best: Line,
    labels: tuple[str, str, str | None],
    ax: Any,
) -> Any:
    """`runs` has the curves and the frontier of each colour. `labels` are x, y and the hue."""
    from matplotlib import colormaps

    ax, legend = axes_or_new(ax), []
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(runs)))
    for (name, (curves, own)), colour in zip(runs.items(), colours, strict=True):
        for curve in curves:
            ax.plot(*curve, color=colour, linewidth=0.6, alpha=0.2, zorder=1)
        legend.append((ax.plot(*own, color=colour, linewidth=1.6)[0], name))
    legend.append((ax.plot(*best, "--", color="tab:red", linewidth=2)[0], "frontier"))
    log_if_it_suits(ax, "x", best[0], 1)
    if best[1][0] > best[1][-1] > 0:
        log_if_it_suits(ax, "y", best[1], 1)
        ax.set_ylim(best[1][-1] * 0.95, min(best[1][0] * _HEADROOM, ax.get_ylim()[1]))
    return finish(ax, *labels[:2], legend, labels[2])


def trade_off(
    sizes: Host, updates: Host, limits: tuple[float, float] | None, law: str, ax: Any
) -> Any:
    """`limits` are the fewest updates and examples of the `law`, if it holds."""
    ax, examples = axes_or_new(ax), sizes * updates
    legend = [(ax.plot(updates, examples, "o")[0], "best run at each batch size")]
    for size, *point in zip(sizes, updates, examples, strict=True):
        ax.annotate(f"{size:g}", point, (5, 5), textcoords="offset points", fontsize="small")
    if limits:
        fine = np.geomspace(sizes.min() / 1.5, sizes.max() * 1.5, 200)
        steps = limits[0] + limits[1] / fine
        legend.append((ax.plot(steps, steps * fine, color="tab:gray", zorder=1)[0], "fitted trade"))
        turn = ax.plot(2 * limits[0], 2 * limits[1], "*", color="tab:red", markersize=12)[0]
        legend.append((turn, "critical batch size"))
    ax.set_title(law, fontsize="small", loc="right")
    log_if_it_suits(ax, "x", updates, 1)
    log_if_it_suits(ax, "y", examples, 1)
    return finish(ax, "updates", "examples", legend)


def weight_path(model: Any, X: Any, y: Any, alphas: Any, output: int = 0, ax: Any = None) -> Any:
    """The weights of one `output` against `alpha`, from copies of an estimator with a penalty.

    The ten features that leave zero first are named.
    """
    strengths = sorted(checks.number("alphas", a, "positive", lambda x: x > 0) for a in alphas)
    if not strengths:
        raise ValueError("alphas must have at least one strength.")
    model, path = clone(model).set_params(warm_start=True), []
    for alpha in reversed(strengths):
        coef = np.atleast_2d(model.set_params(alpha=alpha).fit(X, y).coef_)
        checks.number("output", output, f"below {len(coef)}", range(len(coef)).__contains__)
        path.append(coef[output])
    W = np.array(path)
    used = np.flatnonzero(W.any(axis=0))
    used = used[np.lexsort((-np.abs(W[-1, used]), (W[:, used] != 0).argmax(axis=0)))]
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(W.shape[1])])
    ax, named, others = axes_or_new(ax), used[:_MOST_NAMED], used[_MOST_NAMED:]
    legend = [(ax.plot(strengths[::-1], W[:, j])[0], names[j]) for j in named]
    if len(others):
        lines = ax.plot(strengths[::-1], W[:, others], color="0.75", linewidth=0.7, zorder=1)
        legend.append((lines[0], f"{len(others)} others"))
    ax.set_xscale("log")
    return finish(ax, "alpha", "weight", legend)

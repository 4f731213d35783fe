"""One column of a sweep against another: the lines of a plot, and the law that each follows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from adaline_xp import checks
from adaline_xp.plot.axes import label_of
from adaline_xp.plot.curves import Curve, mean_and_error
from adaline_xp.studies import power_law
from adaline_xp.studies.power_law import JointPowerLaw
from adaline_xp.studies.rows import cell
from adaline_xp.studies.summary import (
    REPLICATES,
    Entry,
    by_places,
    distinct,
    varying,
)

_PLURALS = {"random_state": "values of random_state", "repeat": "repeats", "fold": "folds"}


def _is_same(own: Any, wanted: Any) -> bool:
    wanted = cell(wanted.item() if isinstance(wanted, np.generic) else wanted)
    if isinstance(own, float) and isinstance(wanted, float):  # One may come from a `logspace`.
        return math.isclose(own, wanted, rel_tol=1e-12)
    return bool(own == wanted)


def chosen(entries: Sequence[Entry], where: Mapping[str, Any] | None) -> Sequence[Entry]:
    """The runs that have one of the given values in each given column."""
    for key, wanted in (where or {}).items():
        checks.choice("A key of where", key, list(entries[0].row))
        many = isinstance(wanted, list | tuple | set | range | np.ndarray)
        values = wanted if many else [wanted]
        present = list(dict.fromkeys(entry.row[key] for entry in entries))
        kept = {own for own in present if any(_is_same(own, value) for value in values)}
        if not (entries := [entry for entry in entries if entry.row[key] in kept]):
            raise ValueError(f"No run has {key}={wanted!r}. Its values are {present}.")
    return entries


def require_measure(entries: Sequence[Entry], y: str) -> None:
    values = [row[checks.choice("y", y, list(row))] for row, _ in entries]
    if not all(isinstance(value, Real | None) for value in values):
        raise ValueError(f"y must be a column of numbers, and {y!r} is not.")
    if y.startswith("eval_") and all(value is None for value in values):
        raise ValueError(
            f"No run has an {y}. It needs cv or an eval_set, and a run that does not diverge."
        )


def pooled(entries: Sequence[Entry], x: str, hue: str | None) -> list[str]:
    """The replicates that a point is the mean of."""
    return [key for key in varying(entries) if key in REPLICATES and key not in (x, hue)]


def caption(entries: Sequence[Entry], keys: Sequence[str]) -> str:
    counts = (f"{len(by_places(entries, [key]))} {_PLURALS[key]}" for key in keys)
    return f"mean ± standard error over {' × '.join(counts)}" if keys else ""


def lines(
    entries: Sequence[Entry], xs: Sequence[str], hue: str | None
) -> list[tuple[str, list[Entry]]]:
    """Each line's name and runs. A key that is neither x nor the hue gets lines of its own too."""
    # A measured x, such as the seconds, is an effect of the keys, so its line runs through them.
    keys = [key for key in varying(entries) if key not in (*xs, hue, *REPLICATES)]
    keys = keys if all(x in entries[0].places for x in xs) else []
    for key in keys[::-1]:  # One that a list of grids has tied to the rest makes no line.
        rest = [own for own in (*xs, hue, *keys) if own != key and own in entries[0].places]
        tied = len(by_places(entries, rest)) == len(by_places(entries, [*rest, key]))
        keys = [own for own in keys if own != key or not tied]
    if hue is not None:
        keys.insert(0, hue)
        if hue not in entries[0].places:
            places = {v: at for at, v in enumerate(dict.fromkeys(row[hue] for row, _ in entries))}
            entries = [Entry(row, own | {hue: places[row[hue]]}) for row, own in entries]

    def name(entry: Entry) -> str:
        return ", ".join(
            label_of(entry.row[key]) if keys == [hue] else f"{key}={label_of(entry.row[key])}"
            for key in keys
        )

    return [(name(line[0]), line) for line in by_places(entries, keys)]


def _points(line: Sequence[Entry], xs: Sequence[str]) -> list[list[Entry]]:
    return by_places(line, [key for key in line[0].places if key not in REPLICATES or key in xs])


def _x_of(point: Sequence[Entry], x: str) -> Any:
    values = [row[x] for row in distinct(point)]
    return values[0] if len(set(values)) == 1 else mean_and_error(values)[0]


def curve(name: str, line: Sequence[Entry], x: str, y: str) -> Curve:
    points = _points(line, [x])
    found = [mean_and_error([row[y] for row in distinct(point)]) for point in points]
    means, errors = zip(*found, strict=True)
    return Curve(name, [_x_of(point, x) for point in points], means, errors)


def level(confidence: Any) -> float:
    return checks.number("confidence", confidence, "between 0 and 1", lambda own: 0 < own < 1)


def law(
    line: Sequence[Entry], xs: Sequence[str], y: str, floor: float | None, confidence: float
) -> JointPowerLaw:
    if floor is not None:
        floor = checks.number("floor", floor, "a number, or None", math.isfinite)
    points, keys = _points(line, xs), pooled(line, xs[0], xs[-1])
    along, x = {x: [_x_of(point, x) for point in points] for x in xs}, " and ".join(xs)
    for name, values in along.items():
        if not all(isinstance(at, Real) and float(at) > 0 for at in values):
            raise ValueError(f"A power law needs a positive x, but {name} has the values {values}.")
    if missing := sorted({row[xs[0]] for row, _ in line if row[y] is None}):
        raise ValueError(
            f"Some runs have no {y} at {xs[0]} = {missing}. Leave them out with where."
        )
    # Folds share their rows, so they stand in for repeats only where there are none.
    folds = [key for key in keys if key == "fold"]
    repeats = any(len(distinct(point)) > len(by_places(point, folds)) for point in points)
    units = [key for key in keys if key != "fold"] if repeats else folds
    columns = [by_places(point, units) for point in points]
    if len(set(map(len, columns))) > 1:
        raise ValueError(f"where must leave the same repeats at every value of {x}.")
    Y = np.array([[np.mean([row[y] for row, _ in unit]) for unit in own] for own in columns]).T
    repeated = [
        len(distinct(point)) > len(own[0]) for point, own in zip(points, columns, strict=True)
    ]
    return power_law.fit(along, Y, np.array(repeated), floor, level(confidence))

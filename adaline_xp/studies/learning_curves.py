"""What `eval_every` recorded: when each setting reached a target, and the best for each budget."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from adaline_xp import checks
from adaline_xp._types import Host
from adaline_xp.studies.rows import USAGE, Row
from adaline_xp.studies.summary import REPLICATES, Entry, by_places, distinct


class Setting(NamedTuple):
    """A point of the grid, and the curves of its distinct runs."""

    values: Row
    n_samples: int
    curves: list[dict[str, Host]]

    def mean(self, column: str) -> Host:
        """Over the runs, as far as all of them went."""
        length = min(len(curve[column]) for curve in self.curves)
        return np.asarray(np.mean([curve[column][:length] for curve in self.curves], axis=0))


def long_rows(entries: Sequence[Entry], curves: Sequence[Row]) -> Iterator[Row]:
    for row, places in entries:
        labels, curve = {key: row[key] for key in ("run", *places)}, curves[row["run"]]
        for values in zip(*curve.values(), strict=True):
            yield labels | dict(zip(curve, values, strict=True))


def _columns(curve: Row, y: str) -> dict[str, Host]:
    """A run that diverged at once has no y, and one from an old file has nothing."""
    missing = [None] * len(curve.get("updates", ()))
    return {key: np.array(curve.get(key, missing), float) for key in (*USAGE, y)}


def settings_of(entries: Sequence[Entry], curves: Sequence[Row], y: str) -> list[Setting]:
    measures = dict.fromkeys(key for curve in curves for key in curve if key not in USAGE)
    checks.choice("y", y, list(measures))
    keys, found = [key for key in entries[0].places if key not in REPLICATES], []
    for runs in by_places(entries, keys):
        own = [_columns(curves[row["run"]], y) for row in distinct(runs)]
        found.append(
            Setting({key: runs[0].row[key] for key in keys}, runs[0].row["n_samples"], own)
        )
    return found


def _losses(values: Host | float, y: str) -> Host:
    """Scores are better the higher they are."""
    return np.asarray(values if y == "eval_loss" else -values)


def crossing(curve: dict[str, Host], y: str, target: float) -> tuple[Host, bool]:
    """The `USAGE` at which a run reached the target, and whether it did by its first evaluation.

    That is interpolated, with the curve taken to be straight on logarithmic axes where it can be.
    """
    values, usage = curve[y], np.array([curve[key] for key in USAGE])
    (reached,) = np.nonzero(_losses(values, y) <= _losses(target, y))
    if not len(reached):
        return np.full(len(USAGE), math.nan), False
    if not (at := reached[0]) or np.isnan(values[at - 1]):
        return usage[:, at], True
    ends = np.array([values[at - 1], target, values[at]])
    before, wanted, after = np.log(ends) if ends.min() > 0 else ends
    share = (before - wanted) / (before - after)
    return usage[:, at - 1] ** (1 - share) * usage[:, at] ** share, False


def time_to(settings: Sequence[Setting], y: str, target: float) -> Iterator[Row]:
    for setting in settings:
        found = np.array([crossing(curve, y, target)[0] for curve in setting.curves])
        counts = {"runs": len(found), "reached": int(np.isfinite(found[:, 0]).sum())}
        yield setting.values | counts | dict(zip(USAGE, found.mean(axis=0), strict=True))


def frontier(settings: Sequence[Setting], x: str, y: str) -> list[Row]:
    """The evaluations that no other beats for as little x, by rising x."""
    checks.choice("x", x, USAGE)
    points = [
        setting.values | dict(zip((*USAGE, y), map(float, values), strict=True))
        for setting in settings
        for values in zip(*map(setting.mean, (*USAGE, y)), strict=True)
    ]
    points = [point for point in points if math.isfinite(point[x] + point[y])]
    found: list[Row] = []
    for point in sorted(points, key=lambda point: (point[x], float(_losses(point[y], y)))):
        if not found or _losses(point[y], y) < _losses(found[-1][y], y):
            found.append(point)
    return found

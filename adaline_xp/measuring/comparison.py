"""Two runs, row by row: each ratio of times, with an interval that allows for the noise."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from adaline_xp._types import Host
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.data import Shape

#: The chance that two runs of one code show any difference at all.
_FALSE_ALARM = 0.01
#: Where a process's memory happens to lie changes its times by about this much, in all rounds.
_LEAST_NOISE = 0.015
#: The rows pool their noise but do not share it, so many rows are no more certain than this.
_MOST_FREEDOM = 20


class Key(NamedTuple):
    case: str
    shape: Shape
    backend: str
    name: str
    #: In a call. More of them spread its set-up more thinly.
    units: int


class Times(NamedTuple):
    """The logarithms of each round's median: of the row, and of the control beside it."""

    rounds: Host
    control: Host


class Run(NamedTuple):
    about: dict[str, str]
    rows: dict[Key, Times]


class Ratio(NamedTuple):
    key: Key
    before: float
    after: float
    #: The interval runs from the ratio over this factor to the ratio times it.
    factor: float

    @property
    def ratio(self) -> float:
        return self.after / self.before

    @property
    def verdict(self) -> str:
        slower, faster = self.ratio > self.factor, self.ratio < 1 / self.factor
        return "slower" if slower else "faster" if faster else ""


def parsed(saved: Mapping[str, Any]) -> Run:
    about = {"host": saved["host"]} | saved["versions"]
    about |= {f"{name} device": "; ".join(found) for name, found in saved["hardware"].items()}
    rows = {}
    for row in saved["results"]:
        if row["samples"] and not row["failure"]:
            rounds = np.array([np.median(samples) for samples in row["samples"]]) / row["units"]
            with np.errstate(all="ignore"):
                times = Times(np.log(rounds), np.log(row["control_seconds"]))
            if not np.isfinite(np.concatenate(times)).all():
                raise ValueError("a time is not a positive number")
            rows[Key(row["case"], Shape.of(row), row["backend"], row["name"], row["units"])] = times
    return Run(about, rows)


def read(path: Path) -> Run:
    try:
        return parsed(json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is not the JSON of report, bench or scale, from version 0.3.0 on: {cause}."
        ) from error


def differences(a: Run, b: Run) -> dict[str, tuple[str, str]]:
    """Between the machines, and their software."""
    both = {
        name: (a.about.get(name, "none"), b.about.get(name, "none")) for name in a.about | b.about
    }
    return {name: pair for name, pair in both.items() if pair[0] != pair[1]}


def _shift(before: Host, after: Host) -> float:
    return float(np.median(after) - np.median(before))


def drift(a: Run, b: Run) -> float:
    """The typical change, as a logarithm, of the work that is the same in both runs.

    On other hardware that change is no noise, and nor is a peer's with other libraries.
    """
    changed, keys = differences(a, b).keys() - {OURS}, [key for key in a.rows if key in b.rows]
    keys = [key for key in keys if not changed & {"host", f"{key.backend} device"}]
    controls = [_shift(a.rows[key].control, b.rows[key].control) for key in keys]
    peers = [] if changed else [key for key in keys if not key.name.startswith(OURS)]
    theirs = [_shift(a.rows[key].rounds, b.rows[key].rounds) for key in peers]
    return max(float(np.median(np.abs(shifts or [0]))) for shifts in (controls, theirs))


def ratios(a: Run, b: Run) -> list[Ratio]:
    """For the rows that both have, in two rounds or more.

    More rounds do not average away a drift that outlasts a run. So a run counts as no more certain
    than one of its rounds, and no row as steadier than the typical one.
    """
    pairs = {key: (a.rows[key].rounds, b.rows[key].rounds) for key in a.rows if key in b.rows}
    pairs = {key: pair for key, pair in pairs.items() if min(map(len, pair)) > 1}
    if not pairs:
        raise ValueError(
            "The runs share no row of two rounds. Rows match by case, size, epochs and backend."
        )
    variances = np.array([sum(own.var(ddof=1) for own in pair) for pair in pairs.values()])
    noises = np.sqrt(
        np.maximum(variances, np.median(variances)) + drift(a, b) ** 2 + _LEAST_NOISE**2
    )
    freedom = min(_MOST_FREEDOM, sum(len(own) - 1 for pair in pairs.values() for own in pair))
    quantile = scipy.stats.t.isf(_FALSE_ALARM / 2 / len(pairs), freedom)  # Bonferroni's correction
    return [
        Ratio(key, np.median(np.exp(before)), np.median(np.exp(after)), np.exp(quantile * noise))
        for (key, (before, after)), noise in zip(pairs.items(), noises, strict=True)
    ]

"""Times contestants in rounds, so that each one's samples span the machine's drift."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from adaline_xp.measuring.case import OURS, Case, Verdict
from adaline_xp.measuring.ceilings import control, floor, seconds
from adaline_xp.measuring.workers import Failure

#: In each round, a call is repeated for so long, or so often.
_ROUND_SECONDS, _MOST_SAMPLES = 0.15, 20
#: A peer that starts this much slower than the fastest will not overtake it.
_HOPELESS = 1.5


class Entry(NamedTuple):
    case: Case
    backend: str
    name: str


def entries(case: Case, backends: Iterable[str], peers: bool = True) -> list[Entry]:
    found = (Entry(case, backend, name) for backend in backends for name in case.names(backend))
    return [entry for entry in found if peers or entry.name == OURS]


class Facts(NamedTuple):
    """What a contestant's first round finds beside its time."""

    verdict: Verdict
    first_seconds: float
    transfer_seconds: float
    #: The least seconds for a unit, and what sets them.
    floor: tuple[float, str] | None


class Round(NamedTuple):
    samples: list[float]
    control: float
    facts: Facts | None


#: The entries that have been compiled in this process.
_warm: set[Entry] = set()


def time_a_round(entry: Entry, judged: bool) -> Round:
    case, backend, name = entry
    transfer, trial = case.transfer_seconds(backend), case.trial(backend, name)
    first = 0.0 if entry in _warm else seconds(trial.warm_up or trial.call)
    _warm.add(entry)
    samples: list[float] = []
    while sum(samples) < _ROUND_SECONDS and len(samples) <= _MOST_SAMPLES:
        start = time.perf_counter()
        result = trial.call()
        samples.append(time.perf_counter() - start)
    fixed, facts = median(seconds(control(backend)) for _ in range(3)), None
    if judged:
        bounded = case.products and case.shape.rows > 1
        least = floor(backend, case.shape, case.products) if bounded else None
        facts = Facts(trial.judge(result), first, transfer, least)
    # A short call's first sample fills caches and memory pools.
    return Round(samples[1:] or samples, fixed, facts)


@dataclass
class Row:
    entry: Entry
    rounds: list[Round] = field(default_factory=list)
    failure: str = ""

    @property
    def facts(self) -> Facts:
        assert self.rounds[0].facts
        return self.rounds[0].facts

    @property
    def counts(self) -> bool:
        """Whether its time may be quoted."""
        return bool(self.rounds) and not self.failure and self.facts.verdict.accurate

    @property
    def times(self) -> list[float]:
        """Each round's median, for one of the case's units."""
        units = self.entry.case.units(self.entry.name)
        return [median(own.samples) / units for own in self.rounds]

    @property
    def seconds(self) -> float:
        return median(self.times)

    def as_json(self) -> dict[str, Any]:
        case, backend, name = self.entry
        shape, units = case.shape, case.units(name)
        row = {"case": case.name, **shape._asdict(), "backend": backend, "name": name}
        row |= {"unit": case.unit, "units": units, "failure": self.failure}
        row["samples"] = [own.samples for own in self.rounds]
        if not self.rounds:
            return row
        verdict, first, transfer, least = self.facts
        whole = self.seconds * units
        rate = shape.rows * verdict.epochs / whole
        n_bytes = shape.rows * shape.features * np.dtype(shape.dtype).itemsize
        return (
            row
            | verdict._asdict()
            | {
                "seconds": self.seconds,
                "range": [min(self.times), max(self.times)],
                "control_seconds": [own.control for own in self.rounds],
                "fit_seconds": whole,
                "compile_seconds": max(first - whole, 0.0),
                "transfer_seconds": transfer,
                "rows_per_second": rate or None,
                "gigabytes_per_second": least and n_bytes / self.seconds / 1e9,
                "share_of_ceiling": least and least[0] / self.seconds,
                "ceiling": least and least[1],
            }
        )


def _contends(row: Row, rows: Sequence[Row]) -> bool:
    if row.entry.name == OURS or not row.rounds:
        return True
    rivals = (own for own in rows if own.entry.case == row.entry.case and own.entry.name != OURS)
    fastest = min((own.seconds for own in rivals if own.counts), default=0)
    return row.counts and min(row.times) <= _HOPELESS * fastest


def in_rounds(
    rows: Sequence[Row],
    n_rounds: int,
    run: Callable[[Callable[[], Round]], Round] = lambda task: task(),
    *,
    drops_peers: bool = False,
    deadline: float = math.inf,
) -> Iterator[Row]:
    """Each row, as it gains a round. Past the second, a round must end by the deadline."""
    took = 0.0
    for number in range(n_rounds):
        start = time.monotonic()
        if number >= 2 and start + took > deadline:
            return
        for row in rows:
            if row.failure or (drops_peers and not _contends(row, rows)):
                continue
            try:
                row.rounds.append(run(functools.partial(time_a_round, row.entry, not row.rounds)))
            except Failure as failure:
                row.failure = str(failure)
            yield row
        took = time.monotonic() - start

"""Means and standard errors over the folds and repeats of each setting."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

from adaline_xp.plot.curves import mean_and_error
from adaline_xp.studies.rows import Row

#: What tells the runs of one setting apart.
REPLICATES = ("random_state", "repeat", "fold")


class Entry(NamedTuple):
    row: Row
    #: Its place along each key of the grid, and among the repeats and folds.
    places: dict[str, int]


def by_places(entries: Iterable[Entry], keys: Collection[str]) -> list[list[Entry]]:
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(tuple(entry.places[key] for key in keys), []).append(entry)
    return list(groups.values())


def original(row: Row) -> int:
    """The first run that is the same fit."""
    return int(row["run"] if row["same_as"] is None else row["same_as"])


def distinct(entries: Iterable[Entry]) -> list[Row]:
    """A fit counts once, under however many seeds it stands."""
    return list({original(row): row for row, _ in entries}.values())


def varying(entries: Sequence[Entry]) -> list[str]:
    return [key for key in entries[0].places if len({e.places[key] for e in entries}) > 1]


def summarise(entries: Sequence[Entry]) -> list[Row]:
    first = entries[0]
    keys = [key for key in first.places if key not in REPLICATES]
    measures = [key for key in first.row if key.startswith(("train_", "eval_"))] + ["epochs"]
    measures = [key for key in measures if any(row[key] is not None for row, _ in entries)]
    summary = []
    for setting in by_places(entries, keys):
        rows, line = distinct(setting), {key: setting[0].row[key] for key in keys}
        if "random_state" in first.places:
            line["random_state"] = tuple(dict.fromkeys(row["random_state"] for row, _ in setting))
        line |= {"runs": len(rows), "diverged": sum(row["status"] == "diverged" for row in rows)}
        for key in measures:
            line[f"{key}_mean"], line[f"{key}_se"] = mean_and_error([row[key] for row in rows])
        summary.append(line)
    return summary

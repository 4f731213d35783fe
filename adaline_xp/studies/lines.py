"""Reads the lines of a sweep's file, of any version. docs/studies.md has the format."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from sklearn.metrics import get_scorer_names

from adaline_xp.studies.identity import FUNCTION
from adaline_xp.studies.rows import Row

FORMAT, VERSION = "adaline_xp.sweep", 4
_OPENING = json.dumps({"format": FORMAT})[:-1].encode()
_STAMP = {"format": str, "format_version": int, "data": str}
_STAMPS: dict[int, dict[str, Any]] = {
    1: _STAMP | {"settings": str},
    2: _STAMP | {"settings": dict, "grid": list, "draw": dict, "continues": str | None},
}
_STAMPS[3] = _STAMPS[2] | {"code": str | None, "model": dict | None}
_STAMPS[4] = _STAMPS[3] | {"eval_every": int | list | None}
_COLUMNS = {"run", "n_samples", "status", "final_cost", "train_score", "eval_score", "costs"}


class Line(NamedTuple):
    #: The fields that are not columns.
    stamp: dict[str, Any]
    row: Row
    n_bytes: int


def _upgraded(stamp: dict[str, Any]) -> dict[str, Any]:
    """Version 2 has no model and no `code`, and describes a scoring function by its bytecode."""
    if stamp["format_version"] == 2 and isinstance(
        scoring := stamp["settings"].get("scoring"), list
    ):
        names = [own[-1] if isinstance(own, list) and own else own for own in scoring]
        if not all(name is None or name in get_scorer_names() for name in names):
            stamp["settings"]["scoring"] = FUNCTION
    return {"code": None, "model": None, "eval_every": None} | stamp


def _parsed(name: str, number: int, text: bytes) -> Line:
    try:
        row = json.loads(text)
        if not (newer := row["format"] == FORMAT and row["format_version"] > VERSION):
            kinds = _STAMPS[row["format_version"]]
            stamp = {key: row.pop(key) for key in kinds}
            typed = all(isinstance(stamp[key], kind) for key, kind in kinds.items())
            if not (typed and stamp["format"] == FORMAT and row.keys() >= _COLUMNS):
                raise ValueError
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{name} has something other than a row of a sweep in line {number}. "
            "Choose another file."
        ) from error
    if newer:
        raise ValueError(f"{name} was written by a newer release. Upgrade adaline_xp.")
    return Line(_upgraded(stamp), row, len(text))


def read(file: IO[bytes]) -> Iterator[Line]:
    """Without a last line that a killed process left half written."""
    for number, text in enumerate(file, 1):
        if text.endswith(b"\n"):
            yield _parsed(file.name, number, text)
        elif text[: len(_OPENING)] != _OPENING[: len(text)]:
            raise ValueError(
                f"{file.name} ends in something other than a row of a sweep. Choose another file."
            )

"""The JSON Lines file of a sweep: a row for each finished run. docs/studies.md has the format."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from adaline_xp.estimators.base import Adaline
from adaline_xp.studies import version_1
from adaline_xp.studies.design import Run
from adaline_xp.studies.grid import Grid
from adaline_xp.studies.identity import Identity, described_parameters
from adaline_xp.studies.rows import Row

FORMAT, VERSION = "adaline_xp.sweep", 2
_OPENING = json.dumps({"format": FORMAT})[:-1].encode()
_STAMP = {"format": str, "format_version": int, "data": str}
_STAMPS: dict[int, dict[str, Any]] = {
    1: _STAMP | {"settings": str},
    2: _STAMP | {"settings": dict, "grid": list, "draw": dict, "continues": str | None},
}
_COLUMNS = {"run", "n_samples", "status", "final_cost", "train_score", "eval_score", "costs"}


def _lock(file: IO[bytes]) -> None:
    """Until the file is closed or the process ends, so that a killed study leaves no lock."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextlib.contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    with open(path, "a+b") as file:
        try:
            _lock(file)
        except (BlockingIOError, PermissionError) as error:
            raise ValueError(
                f"Another sweep is writing to {file.name}. Wait for it, or choose another out."
            ) from error
        except OSError as error:
            message = f"{file.name} cannot be locked ({error}). Run one sweep on it at a time."
            warnings.warn(message, stacklevel=2)
        yield file


class Journal:
    """`data` is the digest of the study's arrays."""

    def __init__(self, file: IO[bytes], data: str, estimator: Adaline, grid: Grid) -> None:
        self.file, self.data, self.estimator, self.grid = file, data, estimator, grid
        #: The hash of the file's rows of version 1, once they have been found to be this study's.
        self.continues: str | None = None

    def _refusal(self, why: str) -> ValueError:
        return ValueError(f"{self.file.name} {why}. Choose another out.")

    def _parsed(self, number: int, line: bytes) -> tuple[dict[str, Any], Row]:
        try:
            row = json.loads(line)
            if not (newer := row["format"] == FORMAT and row["format_version"] > VERSION):
                kinds = _STAMPS[row["format_version"]]
                stamp = {key: row.pop(key) for key in kinds}
                typed = all(isinstance(stamp[key], kind) for key, kind in kinds.items())
                if not (typed and stamp["format"] == FORMAT and row.keys() >= _COLUMNS):
                    raise ValueError
        except (ValueError, KeyError, TypeError) as error:
            raise self._refusal(
                f"has something other than a row of a sweep in line {number}"
            ) from error
        if newer:
            raise ValueError(
                f"{self.file.name} was written by a newer release. Upgrade adaline_xp."
            )
        if stamp["data"] != self.data:
            raise self._refusal("holds a sweep made from other data")
        return stamp, row

    def _identity(self, stamp: dict[str, Any], present: Identity, defaults: Row) -> Identity:
        """A parameter that a later release added had its default."""
        settings, varied = defaults | stamp["settings"], {*self.grid, *stamp["grid"]}
        varied |= {"eta"} if "eta_rel" in varied else set()
        for name, value in settings.items():
            if name not in varied and value != (now := present.settings.get(name)):
                raise self._refusal(
                    f"holds a sweep made from other settings: {name} was {value!r}, and is {now!r}"
                )
        return Identity(settings, stamp["draw"])

    def _of_version_1(
        self, stamps: set[str], rows: list[Row], runs: Sequence[Run], present: Identity
    ) -> Iterable[tuple[Run, Row]]:
        stamp = stamps.pop()
        grid = version_1.grid_of(stamp, rows, self.estimator, self.grid)
        if (
            stamps
            or present.settings["scoring"]
            or not (grid is not None or stamp == self.continues)
        ):
            raise self._refusal(
                "holds a sweep of version 1 made from other settings, or an unfinished one whose "
                "grid must be resumed before it grows"
            )
        self.continues = stamp
        return version_1.matches(rows, self.grid, runs, grid is self.grid)

    def resume(self, runs: Sequence[Run], identities: Sequence[Identity]) -> dict[str, Row]:
        """The finished rows, by their keys. One that a killed process left half written is cut."""
        self.file.seek(0)
        *lines, torn = self.file.read().split(b"\n")
        parsed = [self._parsed(number, line) for number, line in enumerate(lines, 1)]
        if torn[: len(_OPENING)] != _OPENING[: len(torn)]:
            raise self._refusal("ends in something other than a row of a sweep")
        defaults = described_parameters(type(self.estimator)().get_params())  # type: ignore[call-arg]
        finished, old_stamps, old_rows = {}, set(), []
        for stamp, row in parsed:
            if stamp["format_version"] == 1:
                old_stamps.add(stamp["settings"])
                old_rows.append(row)
            else:
                finished[self._identity(stamp, identities[0], defaults).key()] = row
                self.continues = self.continues or stamp["continues"]
        for run, row in (
            self._of_version_1(old_stamps, old_rows, runs, identities[0]) if old_rows else ()
        ):
            finished.setdefault(identities[run.number].key(), row)
        self.file.truncate(self.file.tell() - len(torn))
        return finished

    def append(self, finished: Iterable[tuple[Identity, Row]]) -> None:
        stamp = {"format": FORMAT, "format_version": VERSION, "data": self.data}
        study = {"grid": list(self.grid), "continues": self.continues}
        for identity, row in finished:
            line = json.dumps(stamp | identity._asdict() | study | row, allow_nan=False)
            self.file.write(line.encode() + b"\n")
        self.file.flush()
        os.fsync(self.file.fileno())

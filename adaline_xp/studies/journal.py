"""The JSON Lines file of a sweep: a row for each finished run. docs/studies.md has the format."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from adaline_xp.estimators.base import Adaline
from adaline_xp.solvers.checkpoints import Schedule
from adaline_xp.studies import stored_models, version_1
from adaline_xp.studies.design import Run
from adaline_xp.studies.grid import Grid
from adaline_xp.studies.identity import Identity, described_parameters
from adaline_xp.studies.lines import FORMAT, VERSION, read
from adaline_xp.studies.rows import Row, scores
from adaline_xp.studies.stacks import Finished
from adaline_xp.studies.user_code import UserCode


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


def _same_scores(first: Row, second: Row) -> bool:
    old, new = scores(first), scores(second)
    return list(old) == list(new) and all(
        a == b or (None not in (a, b) and math.isclose(a, b, rel_tol=1e-9))
        for a, b in zip(old.values(), new.values(), strict=True)
    )


class _Line(NamedTuple):
    row: Row
    code: str | None = None
    #: Its number and its place in the file, if it has a model. Those stay there until needed.
    model_at: tuple[int, int] | None = None
    eval_every: int | list[int] | None = None


class Journal:
    """`data` is the digest of the study's arrays, and `identities` has one for each run."""

    def __init__(
        self,
        file: IO[bytes],
        data: str,
        estimator: Adaline,
        grid: Grid,
        identities: Sequence[Identity],
        keeps_models: bool,
        schedule: Schedule | None,
    ) -> None:
        self.eval_every = list(schedule) if isinstance(schedule, tuple) else schedule
        self.file, self.data, self.estimator, self.grid = file, data, estimator, grid
        self.identities, self.keeps_models = identities, keeps_models
        #: The hash of the file's rows of version 1, once they have been found to be this study's.
        self.continues: str | None = None
        self._code = UserCode()
        #: The lines that still hold, by the number of their run.
        self._valid: dict[int, _Line] = {}

    def _refusal(self, why: str) -> ValueError:
        return ValueError(f"{self.file.name} {why}. Choose another out.")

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

    def _read(self, runs: Sequence[Run]) -> dict[str, _Line]:
        """The last line of each key. One that a killed process left half written is cut."""
        defaults = described_parameters(type(self.estimator)().get_params())  # type: ignore[call-arg]
        lines, old_stamps, old_rows, first = {}, set(), [], self.identities[0]
        end = self.file.seek(0)
        for number, (stamp, row, n_bytes) in enumerate(read(self.file), 1):
            if stamp["data"] != self.data:
                raise self._refusal("holds a sweep made from other data")
            if stamp["format_version"] == 1:
                old_stamps.add(stamp["settings"])
                old_rows.append(row)
            else:
                model_at = (number, end) if stamp["model"] else None
                line = _Line(row, stamp["code"], model_at, stamp["eval_every"])
                lines[self._identity(stamp, first, defaults).key()] = line
                self.continues = self.continues or stamp["continues"]
            end += n_bytes
        for run, row in self._of_version_1(old_stamps, old_rows, runs, first) if old_rows else ():
            lines.setdefault(self.identities[run.number].key(), _Line(row))
        self.file.truncate(end)
        return lines

    def resume(self, runs: Sequence[Run], distinct: Iterable[Run]) -> dict[int, Row]:
        """The rows of those `distinct` runs that need no training, by their numbers."""
        lines = self._read(runs)
        for run in distinct:
            if line := lines.get(self.identities[run.number].key()):
                scorable = (
                    line.model_at or not self.keeps_models or line.row["status"] == "diverged"
                )
                if self.eval_every:  # No model is kept from which a curve could be scored again.
                    scorable = line.eval_every == self.eval_every and not self.keeps_models
                if scorable and self._code.is_unchanged(run, line.row, line.code):
                    self._valid[run.number] = line
        return {number: line.row for number, line in self._valid.items()}

    def has_model(self, run: Run) -> bool:
        """Such a run's scores came from code that may have changed since."""
        return run.number in self._valid and self._valid[run.number].model_at is not None

    def stored(self, run: Run) -> tuple[Row, dict[str, Any]]:
        """The row and the fitted attributes of a run that has a model."""
        row, _, at, _ = self._valid[run.number]
        assert at is not None
        self.file.seek(at[1])
        try:
            return row, stored_models.decoded(json.loads(self.file.readline())["model"])
        except (ValueError, KeyError, TypeError, EOFError) as error:
            raise self._refusal(f"has a damaged model in line {at[0]}") from error

    def append(self, finished: Iterable[Finished]) -> None:
        """A run that was only scored again gets a new line if its scores have changed."""
        stamp = {"format": FORMAT, "format_version": VERSION, "data": self.data}
        study = {"grid": list(self.grid), "continues": self.continues}
        self.file.seek(0, os.SEEK_END)
        for run, row, model in finished:
            if (old := self._valid.get(run.number)) and _same_scores(old.row, row):
                continue
            kept = self.keeps_models and row["status"] != "diverged"
            own = {
                "code": self._code.of(run, row),
                "eval_every": None if old else self.eval_every,
                "model": stored_models.encoded(model) if kept else None,
            }
            line = stamp | self.identities[run.number]._asdict() | study | row | own
            self.file.write(json.dumps(line, allow_nan=False).encode() + b"\n")
        self.file.flush()
        os.fsync(self.file.fileno())

"""All that a user's loss and schedule did in a run, whatever state they read to do it."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp.data.blocks import spans
from adaline_xp.kernels.tracing import trace
from adaline_xp.studies.design import Run
from adaline_xp.studies.identity import digest
from adaline_xp.studies.rows import Row

#: Stands for a function that cannot be read, and so is never known to be the same again.
_UNREAD = "unread"


def _multipliers(schedule: Callable[[int], float], n_updates: int) -> str:
    values = hashlib.sha256()
    for at in spans(1, n_updates + 1, 1 << 16):
        values.update(np.fromiter(map(schedule, range(at.start, at.stop)), "<f8").tobytes())
    return values.hexdigest()


class UserCode:
    """Reads each function once in a study."""

    def __init__(self) -> None:
        self._read: dict[tuple[Any, ...], Any] = {}

    def _reading(self, read: Callable[..., Any], function: Any, *arguments: int) -> Any:
        if callable(function) and (key := (read, id(function), *arguments)) not in self._read:
            try:
                self._read[key] = read(function, *arguments)
            except Exception:  # A function may refuse a symbol with any error.
                self._read[key] = _UNREAD
        return self._read[key] if callable(function) else None

    def of(self, run: Run, row: Row) -> str | None:
        """A hash for the run that gave this row. None if it called no function."""
        model = run.point.model
        n_updates = run.point.settings.per_epoch(row["n_samples"]) * len(row["costs"])
        found = [
            # Its operations and constants fix a loss's value everywhere.
            self._reading(trace, model.loss, 2),
            self._reading(
                _multipliers, model.schedule, min(n_updates, model.max_updates or n_updates)
            ),
        ]
        return _UNREAD if _UNREAD in found else digest(found) if any(found) else None

    def is_unchanged(self, run: Run, row: Row, stored: str | None) -> bool:
        if (present := self.of(run, row)) == stored == _UNREAD:
            warnings.warn(
                "The loss cannot be traced, so it may have changed, and its runs are trained "
                "again. Keep to the operations that the fused kernels take.",
                stacklevel=2,
            )
        return present == stored != _UNREAD

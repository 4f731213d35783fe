"""`eval_every`: the counts of updates after which a stack of models is evaluated."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from adaline_xp import checks
from adaline_xp._types import Host

#: An interval, or rising counts.
type Schedule = int | tuple[int, ...]


def schedule_of(eval_every: Any) -> Schedule | None:
    also, value = ", a list of them, or None", checks.scalar(eval_every)
    if isinstance(value, Iterable) and not isinstance(value, str) and (counts := list(value)):
        return tuple(sorted({checks.count("eval_every", count, also) for count in counts}))
    return None if value is None else checks.count("eval_every", value, also)


class Checkpoints[Result]:
    """`evaluate` takes the weights of K models, `(K, m, 1 + n)`, and gives a result for each."""

    def __init__(self, schedule: Schedule, evaluate: Callable[[Host], Sequence[Result]]) -> None:
        self.schedule, self._evaluate = schedule, evaluate
        self._found: dict[int, Sequence[Result]] = {}

    def after(self, done: int, last: int) -> Sequence[int]:
        """Those that follow so many updates, up to and with the `last`."""
        if isinstance(every := self.schedule, int):
            return range(done - done % every + every, last + 1, every)
        return every[bisect.bisect(every, done) : bisect.bisect(every, last)]

    def record(self, n_updates: int, W: Host) -> None:
        self._found[n_updates] = self._evaluate(W)

    def of(self, model: int, n_updates: int) -> dict[int, Result]:
        """By their counts, for a model that ended after so many updates."""
        return {count: found[model] for count, found in self._found.items() if count <= n_updates}

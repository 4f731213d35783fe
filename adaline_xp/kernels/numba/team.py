"""Shares each batch among threads that stay in compiled code: Python's hand-over takes too long.

The leader posts a batch as parts, and every thread, the leader too, claims parts until none is
left. Nobody waits for a thread that holds no part, so a helper may come late, or never.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from adaline_xp._types import Array
from adaline_xp.kernels.numba.compiler import helper

#: The places on `Team.work_queue`. What the threads poll has a cache line to itself.
UNCLAIMED, CLOSED, EPOCH, START, STOP, UNFINISHED, QUEUE_SIZE = 0, 1, 2, 3, 4, 16, 32
#: A helper that looks this often in vain, about a millisecond, gives its core back.
_PATIENCE = 1 << 21


class Team(NamedTuple):
    work_queue: Array  # int64
    sums: Array  # Each part's gradient, in the working dtype.
    costs: Array  # (parts, padded K)
    part_rows: int
    leads: bool


@intrinsic
def _read(typing: Any, work_queue: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cells = context.make_array(work_queue)(context, builder, arguments[0]).data
        return builder.load_atomic(builder.gep(cells, [arguments[1]]), "acquire", 8)

    return types.int64(work_queue, types.intp), emit


def _atomic(operation: str) -> Any:
    @intrinsic
    def change(typing: Any, work_queue: Any, place: Any, value: Any) -> Any:
        """Gives the value from before the change."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            cells = context.make_array(work_queue)(context, builder, arguments[0]).data
            cell = builder.gep(cells, [arguments[1]])
            return builder.atomic_rmw(operation, cell, arguments[2], "acq_rel")

        return types.int64(work_queue, types.intp, types.int64), emit

    return change


_add, _write = _atomic("add"), _atomic("xchg")


@helper
def count_parts(team: Team) -> int:
    return int(-((team.work_queue[START] - team.work_queue[STOP]) // team.part_rows))


@helper
def post(team: Team, epoch: int, start: int, stop: int) -> int:
    """Gives the leader the first part, so that each thread tends to get the rows it prefetched."""
    work_queue = team.work_queue
    work_queue[EPOCH], work_queue[START], work_queue[STOP] = epoch, start, stop
    work_queue[UNFINISHED] = count_parts(team)
    _write(work_queue, UNCLAIMED, count_parts(team) - 1)
    return 0


@helper
def claim(team: Team) -> int:
    """A part's number. −1 tells the leader that its batch is done, and a helper to leave."""
    work_queue, looks = team.work_queue, 0
    while True:
        if _read(work_queue, UNCLAIMED) > 0:
            # The batch cannot change between a claim and its `finish`, so it is read after it.
            left = _add(work_queue, UNCLAIMED, -1)
            if left > 0:
                return int(count_parts(team) - left)
        elif team.leads:
            if _read(work_queue, UNFINISHED) == 0:
                return -1
        elif looks > _PATIENCE or _read(work_queue, CLOSED):
            return -1
        looks += 1


@helper
def finish(team: Team) -> None:
    _add(team.work_queue, UNFINISHED, -1)

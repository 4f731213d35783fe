"""Spreads rows over the cores that the user allows."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")


@functools.cache
def _native_pools() -> Any:
    return ThreadpoolController().lib_controllers


def thread_limit() -> int:
    """As many threads as BLAS and OpenMP may use now: `threadpool_limits` and joblib apply."""
    limits: list[int] = [pool.num_threads for pool in _native_pools()]
    return min(limits or [os.cpu_count() or 1])


@functools.cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(n_threads, "adaline_xp", lambda: np.seterr(all="ignore"))


def count_tasks(seconds: float) -> int:
    """How many tasks to cut some work into.

    The cores play no part, so neither do they in the bits.
    """
    return 1 << min(7, int(math.log(max(1.0, seconds / 1e-4), 4)))


def in_background(function: Callable[[Task], object], tasks: Iterable[Task]) -> None:
    """Start work that nobody will wait for."""
    for task in tasks:
        _pool(thread_limit(), os.getpid()).submit(function, task)


def in_parallel(function: Callable[[Task], Result], tasks: Sequence[Task]) -> Iterable[Result]:
    """The results, in the order of the tasks."""
    if len(tasks) == 1 or (n_threads := thread_limit()) == 1:
        return map(function, tasks)
    return _pool(n_threads, os.getpid()).map(function, tasks)

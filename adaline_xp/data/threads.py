"""Spreads rows over the cores that the user allows."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_THREAD_NAME = "adaline_xp"
#: A core makes a Gram matrix of so few products in milliseconds.
_FEW_PRODUCTS, _MANY_FLOPS = 1 << 28, 1 << 32
_FEW_CORES = 4
#: The user's limit, while `serial_blas` hides it.
_hidden_limits: list[int] = []


@functools.cache
def _native_pools() -> Any:
    """Those that can have threads. The one thread of a serial BLAS is no limit of the user's."""
    found = ThreadpoolController()
    threaded = [
        pool["filepath"]
        for pool in found.info()
        if pool.get("threading_layer") not in ("disabled", "sequential") and pool["num_threads"]
    ]
    return found.select(filepath=threaded)


def thread_limit() -> int:
    """As many threads as BLAS and OpenMP may use now: `threadpool_limits` and joblib apply."""
    limits = _hidden_limits[:1] or [pool.num_threads for pool in _native_pools().lib_controllers]
    return min(limits or [os.cpu_count() or 1])


def _runs_alone() -> bool:
    """Whether no other thread could be calling BLAS, or setting its limit."""
    others = set(threading.enumerate()) - {threading.current_thread()}
    return all(thread.name.startswith((_THREAD_NAME, "tqdm_monitor")) for thread in others)


@contextlib.contextmanager
def serial_blas(n_rows: int, n_columns: int, beside_ours: bool = False) -> Iterator[None]:
    """BLAS on one thread, if a table of this shape is too small to gain much from more.

    Its threads spin while they wait for one another, so on a busy machine each of a small fit's
    many calls takes a time slice. They also spin after each call, `beside_ours` if the passes over
    X are compiled. On a few cores, that halves the speed of those. The limit is the whole
    process's, so it is set only where no other thread could notice.
    """
    crowds = beside_ours and thread_limit() <= _FEW_CORES
    wanted = crowds or n_rows * n_columns**2 <= _FEW_PRODUCTS
    if _hidden_limits or not (wanted and _runs_alone()):
        yield
        return
    _hidden_limits.append(thread_limit())
    try:
        with _native_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _hidden_limits.pop()


def all_of_blas(flops: float) -> contextlib.AbstractContextManager[Any]:
    """Lifts `serial_blas` for some products, if they are long enough to repay the spinning."""
    if not _hidden_limits or flops < _MANY_FLOPS or not _runs_alone():
        return contextlib.nullcontext()
    lifted: contextlib.AbstractContextManager[Any]
    lifted = _native_pools().limit(limits=_hidden_limits[0], user_api="blas")
    return lifted


@functools.cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(n_threads, _THREAD_NAME, lambda: np.seterr(all="ignore"))


def count_tasks(seconds: float) -> int:
    """How many tasks to cut some work into.

    The cores play no part, so neither do they in the bits.
    """
    return 1 << min(7, int(math.log(max(1.0, seconds / 1e-4), 4)))


def in_background[Task](function: Callable[[Task], object], tasks: Iterable[Task]) -> None:
    """Start work that nobody will wait for, and that may never be done."""
    with contextlib.suppress(RuntimeError):  # The pool has closed, as in `in_parallel`.
        for task in tasks:
            _pool(thread_limit(), os.getpid()).submit(function, task)


def in_parallel[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task]
) -> Iterable[Result]:
    """The results, in the order of the tasks."""
    if len(tasks) == 1 or (n_threads := thread_limit()) == 1:
        return map(function, tasks)
    pool = _pool(n_threads, os.getpid())
    try:
        return pool.map(function, tasks)
    except RuntimeError:  # Python closes every pool when the main thread ends.
        pool.shutdown()  # So that no task runs twice at once.
        _pool.cache_clear()
        return map(function, tasks)

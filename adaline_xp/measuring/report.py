"""`adaline-xp report`: checks and compiles on all cores, and then times on one worker."""

from __future__ import annotations

import contextlib
import functools
import math
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from adaline_xp import machine
from adaline_xp.data.placement import load
from adaline_xp.data.threads import thread_limit
from adaline_xp.errors import KernelWarning
from adaline_xp.measuring import peers
from adaline_xp.measuring.agreement import checks_for, run_check
from adaline_xp.measuring.case import OURS, Case, release
from adaline_xp.measuring.cases import shrunk, sized
from adaline_xp.measuring.timing import Entry, Row, entries, in_rounds
from adaline_xp.measuring.workers import Failure, Job, Worker, share

#: It is told what has ended: a check, or a round of a row.
Changed = Callable[[str], object]
#: What a worker takes with its libraries loaded: on the host, and on a GPU.
_HOST_BYTES, _GPU_BYTES = 3 << 30, 1 << 30
#: On a GPU: the seconds after which nothing more is compiled ahead, and no further round may end.
_COMPILE_SECONDS, _GPU_SECONDS = 130, 340
_QUICK_SECONDS = 55


def standard_rows(cases: Sequence[Case], backends: Sequence[str], quick: bool) -> list[Row]:
    """If some backends are on a GPU, only those are timed."""
    gpus = [name for name in backends if machine.on_gpu(name)]
    timed = gpus or backends

    def wanted(entry: Entry) -> bool:
        if entry.name == peers.TORCH:  # It compiles for longer than a quick report takes.
            return not quick
        if entry.name == peers.eager_name("cupy") and not quick:  # Compiled, it is never slower.
            return peers.TORCH not in entry.case.names("cupy")
        if entry.name.startswith(OURS) and entry.backend == "jax" and len(timed) > 1:
            # On a GPU it runs CuPy's kernels, so a few cases show what it adds.
            return not quick and (entry.case.quick or not gpus)
        return True

    found = (entries(sized(case, timed[0], quick), timed) for case in cases)
    return [Row(entry) for own in found for entry in own if wanted(entry)]


def _probe(backends: Sequence[str]) -> None:
    for backend in backends:
        float(load(backend).moved(np.ones(1, np.float32)).sum())


def _strictly[Result](task: Callable[[], Result]) -> Result:
    with warnings.catch_warnings(action="error", category=KernelWarning):
        return task()


def _beside_others[Result](task: Callable[[], Result]) -> Result:
    """Two threads, so that a check still shares its rows."""
    try:
        with threadpool_limits(min(2, thread_limit()), "blas"):
            return task()
    finally:
        release()


def _compile(entry: Entry) -> None:
    """Leave an entry's code in its compiler's cache on disk."""
    trial = entry.case.trial(entry.backend, entry.name)
    (trial.warm_up or trial.call)()
    if entry.name == OURS and entry.case.home == "cupy":  # CuPy compiles the judge's kernels too.
        trial.judge(trial.call())


def _to_compile(rows: Sequence[Row]) -> list[Entry]:
    """XLA and PyTorch compile for the number of rows. Our own kernels do not."""
    found = []
    for case, backend, name in (row.entry for row in rows):
        if name == peers.TORCH or (backend == "jax" and machine.on_gpu(backend)):
            found.append(Entry(case, backend, name))
        elif backend == "cupy" and name in (OURS, peers.eager_name(backend)):
            found.append(Entry(shrunk(case, 8), backend, name))
    return found


class Report:
    def __init__(self, backends: Sequence[str], rows: Sequence[Row], quick: bool) -> None:
        self.backends, self.rows, self.quick = backends, rows, quick
        self.gpu = next((name for name in backends if machine.on_gpu(name)), None)
        self.checks: list[dict[str, Any]] = []
        self.machine, self.start = machine.describe(backends), time.monotonic()
        self.complete = False

    def as_json(self) -> dict[str, Any]:
        return self.machine | {
            "command": "report --quick" if self.quick else "report",
            "complete": self.complete,
            "elapsed_seconds": time.monotonic() - self.start,
            "checks": self.checks,
            "results": [row.as_json() for row in self.rows if row.rounds or row.failure],
        }

    def run(self, timeout: float | None, changed: Changed) -> None:
        timeout = timeout or (90 if self.gpu else 600)
        probe = functools.partial(_probe, [name for name in self.backends if name != "numpy"])
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            # A pool of compilers in each worker would only crowd the others.
            environment = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
            if self.gpu:
                environment["JAX_COMPILATION_CACHE_DIR"] = cache
                environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
            # With this allocator, XLA gives memory back for the other workers.
            sharing = environment | {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}
            self._check_and_compile(functools.partial(Worker, sharing, probe), timeout, changed)
            with contextlib.closing(Worker(environment, probe)) as worker:
                self._time(worker, timeout, changed)
        self.complete = True

    def _check_and_compile(
        self, new_worker: Callable[[], Worker], timeout: float, changed: Changed
    ) -> None:
        lock, deadline = threading.Lock(), self.start + (_COMPILE_SECONDS if self.gpu else math.inf)

        def check(name: str, backend: str, worker: Worker) -> None:
            task = functools.partial(_beside_others, functools.partial(run_check, name, backend))
            try:
                found = worker.run(task, timeout)
            except Failure as failure:
                found = {"failure": str(failure)}
            with lock:
                if not worker.closed:
                    self.checks.append({"check": name, "backend": backend} | found)
                    changed(f"checking {name} on {backend}")

        def compile_ahead(entry: Entry, worker: Worker) -> None:
            """What fails here fails again when it is timed, and is reported there."""
            task = functools.partial(_beside_others, functools.partial(_compile, entry))
            if (left := deadline - time.monotonic()) > 0:
                with contextlib.suppress(Failure):
                    worker.run(task, min(timeout, left))

        checks = [
            Job(functools.partial(check, name, backend))
            for backend in self.backends
            for name in checks_for(backend)
        ]
        compiles = [
            Job(functools.partial(compile_ahead, entry), entry.case.footprint)
            for entry in _to_compile(self.rows)
        ]
        memory, each = machine.memory(self.gpu or "numpy"), _GPU_BYTES if self.gpu else _HOST_BYTES
        most = thread_limit(), machine.memory("numpy") // _HOST_BYTES, memory // (2 * each)
        workers = [new_worker() for _ in range(max(1, min(most)))]
        # Memory lets only a few large jobs run at once, so they start first.
        large = [job for job in compiles if job.n_bytes > memory / len(workers) / 2]
        jobs = [*large, *checks, *(job for job in compiles if job not in large)]
        share(jobs, workers, memory - (2 + len(workers)) * each)

    def _time(self, worker: Worker, timeout: float, changed: Changed) -> None:
        budget = _QUICK_SECONDS if self.quick else _GPU_SECONDS if self.gpu else math.inf
        for row in in_rounds(
            self.rows,
            3 if self.quick else 5,
            lambda task: worker.run(functools.partial(_strictly, task), timeout),
            drops_peers=True,
            deadline=self.start + budget,
        ):
            changed(f"timing {row.entry.case.name}, round {max(1, len(row.rounds))}")

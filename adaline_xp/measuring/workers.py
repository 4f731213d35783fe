"""Processes that can be killed, so that a crash or a hang costs only the task that met it."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import psutil
from tqdm import tqdm

_SPAWN = multiprocessing.get_context("spawn")  # A forked process cannot use a GPU.


class Failure(Exception):
    """A task raised, crashed or hung."""


def _end_with_the_parent() -> None:
    """One that is killed cannot kill us, and a task that hangs would keep the device."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(pipe: Any, environment: Mapping[str, str], probe: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears it, and kills us.
    # By this name, `serial_blas` knows that the thread calls no BLAS.
    threading.Thread(target=_end_with_the_parent, name="adaline_xp watch", daemon=True).start()
    os.environ.update(environment)
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a killed process would leak.
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            task = pipe.recv()
            try:
                reply = task(), "", True
            except Exception as error:
                cause, sound = " ".join(f"{type(error).__name__}: {error}".split())[:300], False
                with contextlib.suppress(Exception):
                    probe()
                    sound = True
                reply = None, cause, sound
            pipe.send(reply)


class Worker:
    """It starts when first used, and again after a crash or a hang.

    After an error it goes on unless `probe` fails too, as all does once CUDA has met a fault.
    """

    def __init__(self, environment: Mapping[str, str], probe: Callable[[], object]) -> None:
        self._given = environment, probe
        self._process: Any = None
        self.closed, self._lock = False, threading.RLock()

    def run[Result](self, task: Callable[[], Result], timeout: float) -> Result:
        with self._lock:
            if self.closed:
                raise Failure("it was interrupted")
            if self._process is None:
                self._pipe, theirs = _SPAWN.Pipe()
                process = _SPAWN.Process(target=_serve, args=(theirs, *self._given), daemon=True)
                process.start()
                self._process = process
                theirs.close()
            process = self._process
        try:
            self._pipe.send(task)
            if not self._pipe.poll(timeout):
                self._kill()
                raise Failure(f"it did not end within {timeout:g} s")
            result: Result
            result, cause, sound = self._pipe.recv()
        except (EOFError, OSError):
            process.join(1)
            self._kill()
            code = process.exitcode or 0
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise Failure(f"its process died ({how})") from None
        if not sound:
            self._kill()
        if cause:
            raise Failure(cause)
        return result

    def _kill(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(psutil.Error):
                for compiler in psutil.Process(process.pid).children(recursive=True):
                    compiler.kill()
            process.kill()
            process.join(30)

    def close(self) -> None:
        self.closed = True
        self._kill()


class Job(NamedTuple):
    run: Callable[[Worker], object]
    n_bytes: int = 0


def share(jobs: Sequence[Job], workers: Sequence[Worker], n_bytes: int) -> None:
    """Each worker takes the first job for which there is memory. All are closed at the end."""
    waiting, held, changed = list(jobs), dict[Worker, int](), threading.Condition()

    def next_job() -> Job | None:
        free = n_bytes - sum(held.values())
        alone = not any(held.values())
        return next((job for job in waiting if alone or job.n_bytes <= max(free, 0)), None)

    def work(worker: Worker) -> None:
        while True:
            with changed:
                changed.wait_for(lambda: next_job() or not waiting)
                if (job := next_job()) is None:
                    return worker.close()
                waiting.remove(job)
                held[worker] = job.n_bytes
            try:
                job.run(worker)
            finally:
                with changed:
                    del held[worker]
                    changed.notify_all()

    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            list(threads.map(work, workers))
        finally:
            with changed:
                waiting.clear()
                changed.notify_all()
            for worker in workers:
                worker.close()

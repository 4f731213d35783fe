"""What the simulated device has been asked to do, and how much of its memory is in use."""

import collections
import contextlib
import sys
import weakref

import numpy as np

CARD_BYTES = 80 << 30


class OutOfMemoryError(MemoryError):
    pass


class Pool:
    """CuPy's memory pool. An array's bytes are in use until its last view has gone."""

    def __init__(self):
        self.limit = self.used = self.peak = 0
        self._owners = set()

    def hold(self, array):
        while isinstance(array.base, np.ndarray):
            array = array.base
        if id(array) in self._owners:
            return
        if self.used + array.nbytes > (self.limit or CARD_BYTES):
            raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
        self._owners.add(id(array))
        self.used += array.nbytes
        self.peak = max(self.peak, self.used)
        weakref.finalize(array, self._release, id(array), array.nbytes)

    def _release(self, owner, n_bytes):
        self._owners.discard(owner)
        self.used -= n_bytes

    def used_bytes(self):
        return self.used

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass

    def get_limit(self):
        return self.limit

    def set_limit(self, size=None):
        self.limit = size or 0


POOL = Pool()


class Ledger:
    def __init__(self):
        #: The times that the host stood still for the device, by the line that made it.
        self.waits = collections.Counter()
        self.bytes_to_host = self.bytes_to_device = 0
        #: The most memory in use, beyond what was at the start.
        self.scratch_bytes = 0


_open = []


@contextlib.contextmanager
def recording():
    ledger, before = Ledger(), POOL.used
    POOL.peak = before
    _open.append(ledger)
    try:
        yield ledger
    finally:
        _open.remove(ledger)
        ledger.scratch_bytes = POOL.peak - before


def _caller():
    frame, fetchers = sys._getframe(), ("to_host", "fetch", "get", "get_all", "numbers")
    while frame.f_back and (
        not frame.f_globals["__name__"].startswith("adaline_xp") or frame.f_code.co_name in fetchers
    ):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}.{frame.f_code.co_name}:{frame.f_lineno}"


def wait(bytes_to_host=0):
    for ledger in _open:
        ledger.waits[_caller()] += 1
        ledger.bytes_to_host += bytes_to_host


def send(n_bytes):
    for ledger in _open:
        ledger.bytes_to_device += n_bytes

"""Keeps Ctrl-C out of code that it would leave broken."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends.

    A library that is cut off in mid-import cannot be imported again in that process.
    """
    handler = signal.getsignal(signal.SIGINT)
    # Python runs its handlers in the main thread alone.
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    heard: list[int] = []
    signal.signal(signal.SIGINT, lambda number, frame: heard.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if heard:
            handler(signal.SIGINT, None)

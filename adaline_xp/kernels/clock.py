"""Tells the time that compilers take apart from the time that training does."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from adaline_xp.data.interrupts import uninterrupted
from adaline_xp.data.jax_settings import imported_jax

Spans = list[tuple[float, float]]
_spans: ContextVar[Spans | None] = ContextVar("compile_spans", default=None)


def _note(start: float, end: float) -> None:
    if (spans := _spans.get()) is not None:
        spans.append((start, end))


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Ctrl-C waits for it: a compiler goes on importing and registering its parts as it works."""
    start = time.time()
    with uninterrupted():
        yield
    _note(start, time.time())


@contextlib.contextmanager
def compile_spans() -> Iterator[Spans]:
    """Collects the times at which Numba, JAX or Triton compiled, or read their caches."""

    def on_jax(name: str, start: float, end: float, **_: Any) -> None:
        if name.startswith("/jax/core/compile/"):
            _note(start, end)

    spans: Spans = []
    with contextlib.ExitStack() as stack:
        stack.callback(_spans.reset, _spans.set(spans))
        if jax := imported_jax():
            jax.monitoring.register_event_time_span_listener(on_jax)
            stack.callback(jax.monitoring.unregister_event_time_span_listener, on_jax)
        yield spans


def covered(spans: Spans) -> float:
    """The seconds that lie in any span. Compilations nest."""
    total = reached = 0.0
    for start, end in sorted(spans):
        total, reached = total + max(end - max(start, reached), 0.0), max(reached, end)
    return total

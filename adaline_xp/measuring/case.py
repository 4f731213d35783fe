"""What every timed case provides, and the rows of the one that is being timed."""

from __future__ import annotations

import abc
import contextlib
import functools
import gc
import math
import sys
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.placement import load
from adaline_xp.measuring.data import Shape, clouds, waited

OURS = "adaline_xp"


class Verdict(NamedTuple):
    """How a result stands to float64's. A call that has no exact answer has no error."""

    error: float | None = None
    accurate: bool = True
    epochs: int = 0
    algorithm: str = ""
    #: The two parts of the textbook rule's error, and its costs.
    gradient_error: float | None = None
    cost_error: float | None = None
    costs: tuple[float, ...] = ()


class Trial(NamedTuple):
    """One contestant, ready to run."""

    #: It waits for the device.
    call: Callable[[], Any]
    judge: Callable[[Any], Verdict] = lambda _: Verdict()
    #: What compiles it, if that is not `call`.
    warm_up: Callable[[], object] | None = None


@dataclass(frozen=True)
class Case(abc.ABC):
    name: str
    shape: Shape
    _: KW_ONLY
    #: Whether `--quick` times it.
    quick: bool = False
    #: The backend on which its rows are made.
    home: str = "numpy"

    #: What a time is quoted for.
    unit: ClassVar[str] = "call"
    #: The matrix products in a unit that reads X once. It has no ceiling without.
    products: ClassVar[int] = 0

    def make(self) -> tuple[Array, Array]:
        return clouds(self.shape, self.home)

    def names(self, backend: str) -> list[str]:
        """Its contestants on a backend."""
        return [OURS]

    @abc.abstractmethod
    def trial(self, backend: str, name: str) -> Trial: ...

    def units(self, name: str) -> int:
        """In a call."""
        return 1

    @property
    def footprint(self) -> int:
        """The bytes that the greediest peer needs: for copies of X, and several of the scores."""
        elements = self.shape.rows * (2.5 * self.shape.features + 4 * self.shape.n_outputs)
        return int(elements * np.dtype(self.shape.working_dtype).itemsize)

    def rows(self, backend: str | None = None) -> tuple[Array, Array]:
        """X and y, by default where they were made."""
        return _made(self) if backend is None else _placed(self, backend)[0]

    def transfer_seconds(self, backend: str) -> float:
        return _placed(self, backend)[1]


def relative_error(found: Any, true: Any) -> float:
    """Infinite where it would be NaN, which passes no bound and sorts nowhere."""
    error = float(np.linalg.norm(found - true) / np.linalg.norm(true))
    return math.inf if math.isnan(error) else error


def release() -> None:
    """Give back the last case's memory, which each library's pool would keep from the others."""
    _placed.cache_clear()
    _made.cache_clear()
    gc.collect()
    with contextlib.suppress(RuntimeError):  # CuPy may have been imported, and found no GPU.
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


@functools.lru_cache(1)
def _made(case: Case) -> tuple[Array, Array]:
    release()
    X, y = case.make()
    return waited(X), y


@functools.lru_cache(1)
def _placed(case: Case, backend: str) -> tuple[tuple[Array, Array], float]:
    made, move = _made(case), load(backend).moved
    _placed.cache_clear()  # Another backend's copy must go before this one is made.
    waited(move(np.zeros(1)))  # Starts the device.
    start = time.perf_counter()
    X, y = (waited(move(part)) for part in made)
    return (X, y), time.perf_counter() - start

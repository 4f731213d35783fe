"""Compiles a loop for the programs and the kind of data that it will meet."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Hashable
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from numba import config, njit

from adaline_xp.kernels.numba.cache import ForgivingCache
from adaline_xp.kernels.numba.simd import ProgramType
from adaline_xp.kernels.tracing import Program

OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
helper = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
#: A helper whose sums may be taken in any order, and so in vectors.
summing = njit(
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    fastmath={"reassoc", "contract"},
    **OPTIONS,
)
#: For a thin layer around large helpers, which LLVM would otherwise optimise once more.
inlined = njit(inline="always", **OPTIONS)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


# Numba's cache notices an edit to a function's own file, but not to the files that it calls into.
_SOURCES = _digest([path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))])


class _Argument:
    """Numba takes the program as its type, and the program's parameter as its value."""

    def __init__(self, program: Program) -> None:
        self.parameter, shape = program.parameter, program.with_open_parameter()
        self._numba_type_ = ProgramType(shape, f"program_{_digest(shape)}")

    def __float__(self) -> float:
        return self.parameter


_argument = functools.lru_cache(maxsize=256)(_Argument)


def compiled(
    loop: Callable[..., Any], programs: tuple[Program, ...], kinds: Hashable, on_disk: bool
) -> Callable[..., Any]:
    """`loop` with its leading arguments bound to `programs`. `kinds` tells argument types apart."""
    arguments = list(map(_argument, programs))
    names = tuple(argument._numba_type_.name for argument in arguments)
    return functools.partial(_dispatcher(loop, names, kinds, on_disk), *arguments)


def _kind(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        flags = value.flags
        layout = "C" if flags.c_contiguous else flags.f_contiguous
        return value.dtype.char, layout, flags.aligned, flags.writeable
    return tuple(map(_kind, value)) if isinstance(value, tuple) else value is None


class Loop:
    """A function of arrays and numbers, compiled for each kind of arrays that it is given."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def bound(self, *leading: Any) -> Callable[..., Any]:
        """Quicker to call. The arguments that follow must not be arrays."""
        return functools.partial(_dispatcher(self._function, (), _kind(leading), True), *leading)

    def __call__(self, *arguments: Any) -> Any:
        return self.bound(*arguments)()


@functools.lru_cache(maxsize=256)
def _dispatcher(
    loop: Callable[..., Any], programs: tuple[str, ...], kinds: Hashable, on_disk: bool
) -> Any:
    if config.DISABLE_JIT:
        raise RuntimeError("NUMBA_DISABLE_JIT is set.")
    copy = FunctionType(loop.__code__, loop.__globals__)
    # A cache file for each variant: processes that add to one shared index can mix up its entries.
    copy.__qualname__ = f"{loop.__name__}_{_digest((programs, kinds, _SOURCES))}"
    dispatcher = njit(no_cfunc_wrapper=True, **OPTIONS)(copy)
    if on_disk:
        with contextlib.suppress(RuntimeError, OSError):  # No folder can be written to.
            dispatcher._cache = ForgivingCache(copy)
    return dispatcher

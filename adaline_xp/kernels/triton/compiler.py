"""Compiles a Triton kernel for its arguments. This needs neither a GPU nor PyTorch."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from adaline_xp._types import Array, CupyNamespace, Host
from adaline_xp.kernels.clock import compiling
from adaline_xp.kernels.triton.spec import Source, Spec

type Launch = Callable[[], None]
#: From arguments and a grid.
type Binder = Callable[[tuple[Any, ...], tuple[int, ...]], Launch]
#: Triton appends two pointers to scratch that we never use.
_SCRATCH = np.uint64(0), np.uint64(0)


class Call(NamedTuple):
    """A kernel's arguments: the arrays and integers, then the constants, the last a tile."""

    kernel: Any
    arguments: tuple[Any, ...]
    constants: tuple[Any, ...]
    warps: int = 4
    stages: int = 1
    #: The most that a thread may use, so that more programs fit on a multiprocessor.
    registers: int | None = None
    #: Whether programs wait for one another. The grid must then be within the device's capacity.
    cooperative: bool = False


class Gpu(Protocol):
    """One device. It must be the current one whenever a method is called."""

    xp: CupyNamespace
    capability: int
    processors: int
    shared_bytes: int

    def get(self, array: Array) -> Host: ...

    def address(self, array: Array) -> int: ...

    def idle(self) -> bool: ...

    def fits(self, call: Call) -> bool:
        """Whether the device has the shared memory that a kernel needs."""

    def capacity(self, call: Call) -> int:
        """How many programs of a kernel the device runs at once."""

    def bind(self, call: Call, *grid: int) -> Launch:
        """A function that launches the kernel on the current stream."""

    def binder(self, call: Call) -> Binder:
        """`bind`, for any arguments of the same types as the call's, with no more looking up."""

    def repeat(self, launches: Sequence[Launch], count: int) -> object:
        """Run the launches `count` times over. Keep the result until they have finished."""


class _Record:
    """The attributes of a spec, a tile or a program, as Triton's constants."""

    def __init__(self, value: Any) -> None:
        public = (name for name in dir(value) if not name.startswith("_"))
        fields = {name: item for name in public if not callable(item := getattr(value, name))}
        vars(self).update({name: constant(item) for name, item in fields.items()})
        self._digest = hashlib.sha256(repr(fields).encode()).hexdigest()[:24]

    def __repr__(self) -> str:
        return self._digest  # Triton's cache key, and part of each helper's name.


def constant(value: Any) -> Any:
    if type(value) is tuple:
        return tl.tuple([constant(item) for item in value])
    return tl.constexpr(value if isinstance(value, int | float | str | None) else _Record(value))


@functools.cache
def _pointer(dtype: np.dtype[Any]) -> str:
    if dtype.name in ("bfloat16", "bool"):
        return "*bf16" if dtype.name == "bfloat16" else "*u8"
    return f"*{'fp' if dtype.kind == 'f' else dtype.kind}{8 * dtype.itemsize}"


def type_of(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return type(argument)(*map(type_of, argument))
    return "i64" if isinstance(argument, int) else _pointer(argument.dtype)


def parameters(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """What the compiled function takes."""
    values = [
        value for part in arguments for value in (part if isinstance(part, tuple) else [part])
    ]
    return *[np.int64(value) if type(value) is int else value for value in values], *_SCRATCH


def _aligned(kinds: tuple[Any, ...], spec: Spec) -> Iterator[tuple[int, ...]]:
    """The pointers that start on 16 bytes: our own arrays, and X if the spec says so."""
    for at, kind in enumerate(kinds):
        if isinstance(kind, Source):
            yield from [(at, 0)] * spec.aligned
        elif isinstance(kind, tuple):
            yield from ((at, inner) for inner, part in enumerate(kind) if part[0] == "*")
        elif kind[0] == "*":
            yield (at,)


@functools.lru_cache(maxsize=512)
def _compile(call: Call, capability: int) -> Any:
    names, n_arguments = call.kernel.arg_names, len(call.arguments)
    constants = dict(zip(names[n_arguments:], call.constants, strict=True))
    signature = dict(zip(names, call.arguments, strict=False)) | dict.fromkeys(
        constants, "constexpr"
    )
    hints = {
        path: [["tt.divisibility", 16]] for path in _aligned(call.arguments, constants["spec"])
    }
    records = {name: value and _Record(value) for name, value in constants.items()}
    with compiling():
        return triton.compile(
            ASTSource(call.kernel, signature, records, hints),
            target=GPUTarget("cuda", capability, 32),
            options={
                "num_warps": call.warps,
                "num_stages": call.stages,
                "maxnreg": call.registers,
                "enable_fp_fusion": True,
            },
        )


def typed(call: Call) -> Call:
    """The call with its arguments' types in their place: all that compiling depends on."""
    return call._replace(arguments=tuple(map(type_of, call.arguments)))


def compiled(call: Call, capability: int) -> Any:
    """Triton's compiled kernel. Triton keeps it on disk, keyed by its source and constants."""
    return _compile(typed(call), capability)

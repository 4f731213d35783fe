"""Stands in for a GPU: runs the kernels in Triton's interpreter, on NumPy arrays.

TRITON_INTERPRET=1 must be set before Triton is imported, so this runs in a process of its own.
"""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder

from adaline_xp.kernels.triton import compiler


def _splat(kind, scalar):
    return TensorHandle(np.full(kind.shape, scalar.data.item(), scalar.data.dtype), kind.scalar)


# The interpreter's own gives a comparison of two scalars the type of the operands.
interpreter_builder.create_splat = _splat
_call, _called = InterpretedFunction.__call__, set()


def _call_quickly(function, *arguments, **options):
    """The interpreter patches all of `tl` at each call of a helper. Once a launch is enough."""
    if function.fn.__module__ in _called:
        return function.rewrite()(*arguments, **options)
    _called.add(function.fn.__module__)
    return _call(function, *arguments, **options)


#: The first and last address of each array of the present launch.
_arrays = []


def _bounded(access, mask_at):
    """A load or a store that stays within the kernel's arrays."""

    def checked(pointers, *rest, **options):
        mask = np.broadcast_to(rest[mask_at].data.astype(bool), pointers.data.shape)
        used, (low, high) = pointers.data[mask][:, None], np.array(_arrays, np.uint64).T
        assert ((low <= used) & (used < high)).any(axis=1).all(), "an access is out of bounds"
        return access(pointers, *rest, **options)

    return checked


_program, _atomic = threading.local(), interpreter_builder.create_atomic_rmw


def _atomic_then_dawdle(*arguments):
    """Programs that wait for one another go on in any order, and one that waits for ever fails."""
    assert time.monotonic() < _program.deadline, "a program waits for ever"
    result = _atomic(*arguments)
    time.sleep(_program.delays.choice([0.001] * 9 + [0.2]))
    return result


def _at_once(kernel, n_programs, arguments):
    """A cooperative launch: each program has a thread."""
    function = kernel.rewrite()

    def run(number):
        _program.deadline, _program.delays = time.monotonic() + 60, np.random.default_rng(number)
        interpreter_builder.set_grid_idx(number, 0, 0)
        function(*arguments)

    patches = interpreter._patch_lang(function)
    interpreter_builder.set_grid_dim(n_programs, 1, 1)
    with ThreadPoolExecutor(n_programs) as pool:
        list(pool.map(run, range(n_programs)))
    patches.restore()


if os.environ.get("TRITON_INTERPRET"):
    type(interpreter_builder).grid_idx = property(
        lambda _: _program.place, lambda _, place: setattr(_program, "place", place)
    )
    interpreter_builder.create_atomic_rmw = _atomic_then_dawdle
    interpreter_builder.create_masked_load = _bounded(interpreter_builder.create_masked_load, 0)
    interpreter_builder.create_masked_store = _bounded(interpreter_builder.create_masked_store, 1)
    InterpretedFunction.__call__ = _call_quickly


def _argument(value):
    if isinstance(value, tuple):
        return type(value)(*map(_argument, value))
    if not isinstance(value, int):
        _arrays.append(np.lib.array_utils.byte_bounds(value))
    kind = tl.str_to_ty(compiler.type_of(value), None)
    number = (
        np.array([value]) if isinstance(value, int) else np.array([value.ctypes.data], np.uint64)
    )
    return tl.tensor(TensorHandle(number, kind), kind)


class _Dirty:
    """NumPy, but fresh memory holds NaN, as a GPU's may."""

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype=float):
        return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 1, dtype)


class Interpreter:
    xp, capability, processors, shared_bytes = _Dirty(), 90, 1, 227 * 1024
    get = staticmethod(np.asarray)

    def __init__(self):
        self.launched = set()

    def fits(self, call):
        return True

    def address(self, array):
        return array.ctypes.data

    def idle(self):
        return True

    def capacity(self, call):
        return 11 if call.cooperative else 2

    def bind(self, call, *grid):
        def launch():
            _called.clear()
            _arrays.clear()
            self.launched.add(call.kernel.__name__ + ", split" * call.cooperative)
            arguments = *map(_argument, call.arguments), *call.constants
            if call.cooperative:
                assert grid[0] <= self.capacity(call)
                _at_once(call.kernel, *grid, arguments)
            else:
                call.kernel[grid](*arguments)

        return launch

    def binder(self, call):
        return lambda arguments, grid: self.bind(call._replace(arguments=arguments), *grid)

    def repeat(self, launches, count):
        for launch in [*launches] * count:
            launch()

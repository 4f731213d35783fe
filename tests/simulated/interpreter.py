"""The faithful way to run kernels: in Triton's interpreter, with every access checked for bounds.

TRITON_INTERPRET=1 must be set before Triton is imported, so this needs a process of its own.
"""

import dataclasses
import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder

from adaline_xp.kernels.triton import compiler
from tests.simulated import cuda


def _splat(kind, scalar):
    """The interpreter's own gives a comparison of two scalars the type of the operands."""
    return TensorHandle(np.full(kind.shape, scalar.data.item(), scalar.data.dtype), kind.scalar)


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


def _execute(call, grid):
    _called.clear()
    _arrays.clear()
    arguments = *map(_argument, call.arguments), *call.constants
    with np.errstate(all="ignore"):
        if call.cooperative:
            _at_once(call.kernel, *grid, arguments)
        else:
            call.kernel[grid](*arguments)


def _spare_repeated_work():
    """Most of an operation's time goes on its types, and on a check whose result is dropped."""
    options = interpreter_builder.options
    interpreter_builder.options = dataclasses.replace(options, sanitize_overflow=options.debug)
    numpy_type = interpreter._get_np_dtype
    of_scalar = functools.cache(numpy_type)
    interpreter._get_np_dtype = lambda kind: (of_scalar if type(kind) is tl.dtype else numpy_type)(
        kind
    )
    build, fields = tl.tensor.__init__, {}

    def build_once(tensor, handle, type):
        key = tuple(type.shape) if type.is_block() else ()
        if key not in fields:
            build(tensor, handle, type)
            fields[key] = dict(vars(tensor))
        vars(tensor).update(fields[key], handle=handle, type=type, dtype=type.scalar)

    tl.tensor.__init__ = build_once


def install():
    _spare_repeated_work()
    builder = interpreter_builder
    type(builder).grid_idx = property(
        lambda _: _program.place, lambda _, place: setattr(_program, "place", place)
    )
    builder.create_splat, builder.create_atomic_rmw = _splat, _atomic_then_dawdle
    builder.create_masked_load = _bounded(builder.create_masked_load, 0)
    builder.create_masked_store = _bounded(builder.create_masked_store, 1)
    InterpretedFunction.__call__ = _call_quickly
    cuda.compile_to(_execute)

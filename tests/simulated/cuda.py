"""`cupy.cuda`. Work is done as it is queued, except while a graph is captured."""

import functools
import os
import types
from pathlib import Path

import numpy as np

from adaline_xp.kernels.triton import compiler
from tests import simulated
from tests.simulated import ledger
from tests.simulated.arrays import Device, ndarray

#: The programs that a multiprocessor runs at once. Those that wait need room for a whole group.
_OCCUPANCY, _COOPERATIVE_OCCUPANCY = 1, 6


class CUDARuntimeError(RuntimeError):
    pass


def _count_devices():
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return 1


#: The length of each pinned range, by its address.
PINNED = {}


def _pin(address, size, flags):
    if any(start < address + size and address < start + n for start, n in PINNED.items()):
        raise CUDARuntimeError("cudaErrorHostMemoryAlreadyRegistered")
    PINNED[address] = size


class Event:
    def record(self, stream=None):
        pass

    def synchronize(self):
        ledger.wait()


class Stream(Event):
    done = True

    def __init__(self, non_blocking=False):
        self._captured = None

    def __enter__(self):
        _current.append(self)
        return self

    def __exit__(self, *_):
        _current.pop()

    def record(self, event=None):
        return event or Event()

    def wait_event(self, event):
        assert isinstance(event, Event)

    def begin_capture(self):
        self._captured = []

    def end_capture(self):
        launches, self._captured = self._captured, None
        return types.SimpleNamespace(launch=lambda: [launch() for launch in launches])

    def queue(self, launch):
        launch() if self._captured is None else self._captured.append(launch)


_current = [Stream()]


class Compiled:
    """Stands for Triton's compiled kernel. Its cubin is its number."""

    def __init__(self, call, execute):
        #: The call has the types of its arguments in their place.
        self.call, self.execute = call, execute
        self.asm = {"cubin": str(len(_compiled)).encode()}
        self.metadata = types.SimpleNamespace(name=call.kernel.__name__, shared=0)
        _compiled.append(self)


_compiled = []


def compile_to(execute):
    """From now on, a launch calls `execute(call, grid)`, with NumPy's views of its arrays."""
    from adaline_xp.kernels.triton import device

    once = functools.cache(lambda call: Compiled(call, execute))
    device.compiled = lambda call, capability: once(compiler.typed(call))


class RawModule:
    """It is its one function too."""

    def __init__(self, *, path, enable_cooperative_groups=False):
        self._compiled = _compiled[int(Path(path).read_bytes())]
        assert enable_cooperative_groups == self._compiled.call.cooperative
        self.kernel = types.SimpleNamespace(ptr=self._compiled.call)

    def get_function(self, name):
        assert name == self._compiled.metadata.name
        return self

    def __call__(self, grid, block, args, *, shared_mem=0):
        call = self._compiled.call
        assert block == (32 * call.warps,)
        assert all(type(n) is int and n > 0 for n in grid) and max((0, *grid[1:])) < 1 << 16
        most = _occupancy(call) * Device.attributes["MultiProcessorCount"]
        assert grid[0] <= most or not call.cooperative, "cudaErrorCooperativeLaunchTooLarge"
        assert all(isinstance(value, ndarray | np.int64 | np.uint64) for value in args)
        values = (value.memory if isinstance(value, ndarray) else int(value) for value in args)
        arguments = tuple(
            type(kind)(*[next(values) for _ in kind]) if isinstance(kind, tuple) else next(values)
            for kind in call.arguments
        )
        sent = call._replace(arguments=arguments)
        assert compiler.typed(sent) == call, "the arguments are not those it was compiled for"
        assert list(values) == [0, 0]
        _current[-1].queue(functools.partial(self._compiled.execute, sent, grid))


def _occupancy(call, threads=0, shared=0):
    return _COOPERATIVE_OCCUPANCY if call.cooperative else _OCCUPANCY


MODULES = {
    "cupy.cuda": {
        "Device": Device,
        "Event": Event,
        "Stream": Stream,
        "get_current_stream": lambda: _current[-1],
    },
    "cupy.cuda.device": {"Device": Device},
    "cupy.cuda.driver": {"occupancyMaxActiveBlocksPerMultiprocessor": _occupancy},
    "cupy.cuda.memory": {"OutOfMemoryError": ledger.OutOfMemoryError},
    "cupy.cuda.runtime": {
        "CUDARuntimeError": CUDARuntimeError,
        "getDeviceCount": _count_devices,
        "getDeviceProperties": lambda number: {"name": simulated.NAME.encode()},
        "memGetInfo": lambda: (ledger.CARD_BYTES - ledger.POOL.used, ledger.CARD_BYTES),
        "driverGetVersion": lambda: 0,
        "hostRegister": _pin,
        "hostUnregister": PINNED.pop,
    },
    "cupyx": {"empty_pinned": np.empty, "zeros_pinned": np.zeros},
}

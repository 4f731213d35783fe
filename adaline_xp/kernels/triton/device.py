"""Loads compiled kernels into CuPy and launches them. Only this file needs a GPU to run them."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence
from typing import Any

import cupy

from adaline_xp._types import Array
from adaline_xp.kernels.triton.compiler import Binder, Call, Launch, compiled, parameters

#: The launches in one graph.
_GRAPH = 64


@functools.lru_cache(maxsize=512)
def _loaded(kernel: Any, device: int, cooperative: bool) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        module = cupy.RawModule(path=file.name, enable_cooperative_groups=cooperative)
        function = module.get_function(kernel.metadata.name)
    function.max_dynamic_shared_size_bytes = kernel.metadata.shared
    return function


class CupyGpu:
    """A `Gpu`."""

    xp = cupy
    get = staticmethod(cupy.asnumpy)

    def __init__(self, number: int) -> None:
        device = cupy.cuda.Device(number)
        self.number, self.capability = number, int(device.compute_capability)
        self.processors = device.attributes["MultiProcessorCount"]
        self.shared_bytes = device.attributes["MaxSharedMemoryPerBlockOptin"]

    @staticmethod
    def address(array: Array) -> int:
        return int(array.data.ptr)

    @staticmethod
    def idle() -> bool:
        return bool(cupy.cuda.get_current_stream().done)

    def fits(self, call: Call) -> bool:
        return bool(compiled(call, self.capability).metadata.shared <= self.shared_bytes)

    def capacity(self, call: Call) -> int:
        kernel = compiled(call, self.capability)
        each = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            _loaded(kernel, self.number, call.cooperative).kernel.ptr,
            32 * call.warps,
            kernel.metadata.shared,
        )
        return int(self.processors * max(each, 1))

    def binder(self, call: Call) -> Binder:
        kernel, threads = compiled(call, self.capability), (32 * call.warps,)
        function, shared = _loaded(kernel, self.number, call.cooperative), kernel.metadata.shared
        return lambda arguments, grid: functools.partial(
            function, grid, threads, parameters(arguments), shared_mem=shared
        )

    def bind(self, call: Call, *grid: int) -> Launch:
        return self.binder(call)(call.arguments, grid)

    def repeat(self, launches: Sequence[Launch], count: int) -> object:
        graph, together = None, max(1, _GRAPH // len(launches))
        if count >= 4 * together:  # A graph spares Python's cost, which exceeds a small kernel's.
            with cupy.cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                try:
                    for launch in [*launches] * together:
                        launch()
                finally:
                    graph = stream.end_capture()
            for _ in range(count // together):
                graph.launch()
            count %= together
        for launch in [*launches] * count:
            launch()
        return graph

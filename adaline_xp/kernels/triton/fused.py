"""The Triton kernels, each held against the plain rule before its first use in a process."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums
from adaline_xp.data.dataset import InMemory
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job
from adaline_xp.kernels.reference import ReferenceKernel
from adaline_xp.kernels.triton import check, engine
from adaline_xp.kernels.triton.spec import Spec
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.rule.update import Hyperparameters, State

#: The kernels that have agreed with the plain rule in this process.
_checked: set[Hashable] = set()


def gpu_of(data: InMemory) -> Any:
    from adaline_xp.kernels.triton.device import gpu

    return gpu(data.device.handle.id)


def _once(key: Hashable, test: Callable[[], None]) -> None:
    if key not in _checked:
        test()
        _checked.add(key)


class _Triton(ReferenceKernel):
    algorithm = "fused"

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        gpu, job = gpu_of(data), job._replace(batch_size=job.rows_per_batch(self.n_rows))
        spec = Spec.of_data(data, job, centre is not None, gpu.address(data.arrays.X))
        self.engine = own = engine.Engine(gpu, spec, data.arrays, self.centre, job)
        own.prepare()
        _once((gpu, spec, own.small_updates, job.update), lambda: check.check(gpu, spec, job))


class TritonGradient(_Triton):
    """For a full batch."""

    def _of_batch(self, W: Array, batch: slice | Array) -> Sums:
        return self.engine.value_and_grad(W)


class TritonEpochs(_Triton):
    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        return self.engine.run_epochs(state, hyper, chunk)


def feature_moments(data: InMemory, shift: Host) -> Sums:
    """`statistics.feature_moments`, from one read."""
    gpu = gpu_of(data)
    spec = Spec.of_data(data, Job(LEAST_SQUARES), False, gpu.address(data.arrays.X))
    _once((gpu, spec, "moments"), lambda: check.check_moments(gpu, spec))
    return engine.feature_moments(gpu, spec, data.arrays, shift)

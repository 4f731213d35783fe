"""Builds the kernel that a plan names. One that fails gives way to the plain rule at once."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Dataset, Shape
from adaline_xp.data.placement import load
from adaline_xp.data.streamed import StreamedDataset
from adaline_xp.dispatch.choose import (
    KernelName,
    Plan,
    choose,
    compiles_shuffle,
    kernel_job,
    plain_kernel,
    shuffle_seconds,
)
from adaline_xp.dispatch.loading import for_kernels, fused_or_plain, or_plain, resolved
from adaline_xp.kernels.partitioned import RemoteKernel, StreamedKernel
from adaline_xp.kernels.protocol import Job, Kernel, Scorer
from adaline_xp.rule.losses import LEAST_SQUARES

#: By name, so that no compiler is imported before it is needed.
_KERNELS: dict[KernelName, str] = {
    "reference": "reference:ReferenceKernel",
    "block form": "block_form:BlockFormKernel",
    "xla": "xla:XlaKernel",
    "numba gradient": "numba.dense:DenseGradient",
    "numba batches": "numba.dense:DenseBatches",
    "numba samples": "numba.dense:DenseSamples",
    "numba around blas": "numba.dense:AroundBlas",
    "numba sparse gradient": "numba.sparse:SparseGradient",
    "numba sparse batches": "numba.sparse:SparseBatches",
    "triton gradient": "triton.fused:TritonGradient",
    "triton epochs": "triton.fused:TritonEpochs",
}
#: The seconds that each kind of job has had on the plain rule, on a CPU.
_spent: dict[tuple[Any, ...], float] = collections.defaultdict(float)
_SHUFFLING = ("shuffling",)


def make_plan(data: Dataset, job: Job) -> Plan:
    """`choose`, with the account of the work so far."""
    shape, loss = data.shape, getattr(job.loss.function, "__code__", type(job.loss.function))
    size = job.rows_per_batch(shape.n_rows)
    kind = loss, shape.dtype, shape.sparse, job.update, job.predicts, job.watched, size == 1
    plan = choose(shape, job, _spent[kind])
    if shape.platform == "cpu" and plan.solver == "gradient descent" and job.algorithm != "plain":
        _spent[kind] += (
            job.n_epochs * plan.epoch_seconds if plan.kernel == "reference" else math.inf
        )
    return plan


def _in_memory(name: KernelName, centre: Host | None, data: Dataset, job: Job) -> Any:
    def plain() -> Any:
        return resolved(_KERNELS[plain_kernel(data.shape)])(data, job, centre)

    # A Dask chunk's card is known only once it is there.
    if name in ("reference", "xla") or (
        name.startswith("triton") and data.shape.platform != "cuda"
    ):
        return plain()
    return or_plain(lambda: resolved(_KERNELS[name])(for_kernels(data), job, centre), plain)


def make_kernel(plan: Plan, data: Dataset, job: Job, centre: Host | None = None) -> Kernel:
    """`data` is the plan's table."""
    job = kernel_job(data.shape, job, plan.solver)
    build = functools.partial(_in_memory, plan.kernel, centre)
    if data.shape.remote:
        return RemoteKernel(data, job, build)
    if isinstance(data, StreamedDataset):
        # A batch that comes in several pieces needs each one's gradient.
        gradient = (
            "triton gradient" if plan.kernel in ("triton epochs", "block form") else plan.kernel
        )
        return StreamedKernel(data, job, build, functools.partial(_in_memory, gradient, centre))
    kernel: Kernel = build(data, job)
    return kernel


def permutation_for(data: Dataset, job: Job) -> Callable[[np.random.RandomState, int], Host]:
    """`RandomState.permutation`, or a quicker one that gives the same."""
    plain: Callable[[np.random.RandomState, int], Host] = np.random.RandomState.permutation
    _spent[_SHUFFLING] += shuffle_seconds(data.shape, job)
    if not compiles_shuffle(data.shape, job, _spent[_SHUFFLING]):
        return plain
    return or_plain(lambda: resolved("numba.shuffle:compiled_permutation")(), lambda: plain)


def kernel_for(data: Dataset, job: Job, centre: Host | None = None) -> Kernel:
    """For a job that is no fit."""
    return make_kernel(make_plan(data, job), data, job, centre)


class _TritonScorer(NamedTuple):
    """What is compiled depends on `finish`, so it can fail only once that is known."""

    data: Any
    job: Job

    def scores(self, W: Host, finish: Callable[..., Array], **options: Any) -> tuple[Array, bool]:
        def plain() -> Any:
            kernel = _in_memory(plain_kernel(self.data.shape), None, self.data, self.job)
            return kernel.scores(W, finish, **options)

        result, finite = fused_or_plain("scores", self.data, plain, W, finish, **options)
        if self.data.shape.jitted:
            result = load("jax").moved(result, self.data.arrays.X.sharding)
        return result, finite


@functools.lru_cache(256)
def _scoring(shape: Shape, algorithm: str) -> tuple[Job, KernelName]:
    """The kernel for when compiling is paid for. Choosing takes longer than scoring a row."""
    job = Job(LEAST_SQUARES, algorithm=algorithm, predicts=True)
    return job, choose(shape, job, math.inf).kernel


def scorer_for(data: Dataset, algorithm: str) -> Scorer:
    job, kernel = _scoring(data.shape, algorithm)
    if kernel == "triton scores":
        return _TritonScorer(data, job)
    if kernel.startswith("numba"):
        kernel = make_plan(data, job).kernel
    scorer: Scorer = _in_memory(kernel, None, data, job)
    return scorer

"""The Triton kernels, each held against the plain rule before its first use in a process."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums
from adaline_xp.data.dataset import InMemory
from adaline_xp.kernels.protocol import EpochChunk, EpochResult, Job, Unsuitable
from adaline_xp.kernels.reference import ReferenceKernel
from adaline_xp.kernels.triton import check, prediction, ranges, set_up, tiles
from adaline_xp.kernels.triton.compiler import Gpu
from adaline_xp.kernels.triton.engine import Engine
from adaline_xp.kernels.triton.set_up import ColumnStatistics
from adaline_xp.kernels.triton.spec import Source, Spec, source_of
from adaline_xp.rule.gradient import recentred, uncentred
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.rule.prediction import BY_CLASS, by_class
from adaline_xp.rule.update import Hyperparameters, State

#: A read to learn the range of X pays if each element will meet so many slots, and all so many.
_LEAST_USES, _LEAST_PRODUCTS = 64, 1 << 31
#: The kernels that have agreed with the plain rule in this process, or do not suit their device.
_suitable: dict[tuple[Any, ...], bool] = {}
#: What a fit's set-up has found already, so that its kernel need not read X again.
_columns: weakref.WeakKeyDictionary[InMemory, ColumnStatistics] = weakref.WeakKeyDictionary()
#: The latest small models that have predicted, so that the next call is one launch.
_predictors: OrderedDict[Hashable, prediction.Predictor] = OrderedDict()
_MOST_KEPT, _MOST_KEPT_BYTES = 32, 1 << 18


def gpu_of(data: InMemory) -> Gpu:
    return _gpu(data.device.handle.id)


@functools.cache
def _gpu(number: int) -> Gpu:
    from adaline_xp.kernels.triton.device import CupyGpu

    return CupyGpu(number)


def _once(
    gpu: Gpu, spec: Spec, test: Callable[..., None], *given: Any, key: Hashable = None
) -> None:
    """`key` stands for what is `given`, if that tells kernels apart too finely."""
    if (known := (gpu, spec, test, key or given)) not in _suitable:
        try:
            test(gpu, spec, *given)
            _suitable[known] = True
        except Unsuitable:
            _suitable[known] = False
    if not _suitable[known]:
        raise Unsuitable


def _whole(data: InMemory, centre: Host | None = None) -> tuple[Gpu, Spec, Source]:
    """For a kernel that reads all rows, and has no loss."""
    gpu = gpu_of(data)
    spec = Spec.of_data(data, Job(LEAST_SQUARES), False, gpu.address(data.arrays.X))
    placed = None if centre is None else gpu.xp.asarray(centre, spec.dtype)
    return gpu, spec, source_of(gpu.xp, spec, data.arrays, data.shape.n_rows, placed)


def feature_moments(data: InMemory, shift: Host) -> Sums:
    gpu, spec, source = _whole(data)
    _once(gpu, spec, check.column_statistics)
    _columns[data] = found = set_up.column_statistics(gpu, spec, source, shift)
    return found.total_weight[0], found.first, found.second


def deviations(data: InMemory, centre: Host, scale: Host) -> tuple[Host, Array]:
    gpu, spec, source = _whole(data, centre)
    _once(gpu, spec, check.deviations)
    absolute, norms = set_up.deviations(gpu, spec, source, scale)
    return gpu.get(absolute), norms


def absolute_deviations(data: InMemory, centre: Host) -> Sums:
    return deviations(data, centre, np.zeros(1 + len(centre)))[:1]


def gram(data: InMemory, shift: Host) -> Sums:
    gpu, spec, source = _whole(data)
    _once(gpu, spec, check.gram)
    return (set_up.gram(gpu, spec, source, shift),)


def _predictor(
    data: InMemory, W: Host, function: Callable[..., Array], options: dict[str, Any]
) -> prediction.Predictor:
    gpu, spec, source = _whole(data)
    W = by_class(np, W.T).T if function in BY_CLASS else W
    spec = dataclasses.replace(spec, m=len(W), coupled=True)
    finish = prediction.finish_of(function, spec.m, spec.dtype, **options)
    _once(gpu, spec, check.prediction, function, options, key=finish)
    return prediction.Predictor(gpu, spec, source, W.astype(spec.dtype, copy=False), finish)


def scores(
    data: InMemory, W: Host, function: Callable[..., Array], **options: Any
) -> tuple[Array, bool]:
    gpu, X = gpu_of(data), data.arrays.X
    if W.nbytes > _MOST_KEPT_BYTES or data.arrays.y is not None:
        return _predictor(data, W, function, options)(X)
    odd_rows = X.shape[0] % 16 * (X.strides[1] != X.itemsize)  # Columns are read in whole vectors.
    layout = X.dtype, X.shape[1], X.strides, gpu.address(X) % 16, odd_rows
    # By the weights' values, since a user may change them in place.
    key = gpu, layout, data.dtype, W.dtype, W.tobytes(), function, *options.items()
    # While a predictor is in use it is not in the cache, so no other thread or stream can meet it.
    predictor = _predictors.pop(key, None) or _predictor(data, W, function, options)
    result, finite = predictor(X)
    if finite:
        _predictors[key] = predictor
        if len(_predictors) > _MOST_KEPT:
            _predictors.popitem(last=False)
    return result, finite


class _Triton(ReferenceKernel):
    algorithm = "fused"

    def __init__(self, data: InMemory, job: Job, centre: Host | None) -> None:
        super().__init__(data, job, centre)
        gpu, job = gpu_of(data), job._replace(batch_size=job.rows_per_batch(self.n_rows))
        known = _columns.get(data) if job.update is None else None
        #: Whether the centre is folded into the bias, outside the kernel.
        self.folds = bool(known and centre is not None and ranges.is_mild(known, centre))
        centre = None if self.folds else centre
        spec = Spec.of_data(data, job, centre is not None, gpu.address(data.arrays.X))
        spec, scale = self._scaled(gpu, spec, job, centre)
        placed = data.device.put_all([centre, scale])
        source = source_of(gpu.xp, spec, data.arrays, job.rows_per_batch(self.n_rows), *placed)
        self.engine = Engine(gpu, spec, source, job)
        whole = source.batch_size == self.n_rows
        _once(gpu, spec, check.training, job, whole, key=(self.engine.prepare(), job.update))

    def _scaled(
        self, gpu: Gpu, spec: Spec, job: Job, centre: Host | None
    ) -> tuple[Spec, Host | None]:
        data, size = self.data, job.rows_per_batch(self.n_rows)
        small = job.update and tiles.small_updates(spec, size, job.records)
        if spec.double or small or any(tiles.long_rows(spec, gpu.shared_bytes)):
            return spec, None
        if spec.short and spec.itemsize == 1:
            return dataclasses.replace(spec, parts="float16"), None
        if data not in _columns:
            uses = job.n_epochs * max(16, spec.slots)
            if uses < _LEAST_USES or uses * data.shape.n_stored < _LEAST_PRODUCTS:
                return spec, None
            feature_moments(data, np.zeros(spec.n))
        return ranges.scaled(spec, _columns[data], centre)


class TritonGradient(_Triton):
    """For a full batch."""

    def _of_batch(self, W: Array, batch: slice | Array) -> Sums:
        if not self.folds:
            return self.engine.value_and_grad(W)
        cost, G = self.engine.value_and_grad(uncentred(self.xp, W, self.centre))
        return cost, recentred(self.xp, G, self.centre)


class TritonEpochs(_Triton):
    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        return self.engine.run_epochs(state, hyper, chunk)

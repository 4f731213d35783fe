"""Holds a kernel against the plain rule, on a few made-up rows, before it meets real ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host, MaybeNone
from adaline_xp.data import host
from adaline_xp.data.blocks import round_up
from adaline_xp.data.dataset import Arrays
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.kernels.reference import ReferenceKernel
from adaline_xp.kernels.triton import set_up, tiles
from adaline_xp.kernels.triton.compiler import Gpu
from adaline_xp.kernels.triton.engine import Engine
from adaline_xp.kernels.triton.prediction import Predictor, finish_of
from adaline_xp.kernels.triton.spec import Source, Spec, source_of
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Coding, scores
from adaline_xp.rule.update import Hyperparameters, State

_ROWS = 37


class _Trial:
    """Rows of the kind that a spec describes."""

    def __init__(self, gpu: Gpu, spec: Spec, n_rows: int = _ROWS) -> None:
        self.gpu, self.spec, self.random = gpu, spec, np.random.default_rng(0)
        self.n_rows = n_rows = self.whole_units(n_rows)
        values = self.random.uniform(0, 2, (n_rows, spec.n))
        X = (values > 1 if spec.stored == "bool" else values).astype(spec.stored)
        labels = self.random.integers(max(spec.m, 2), size=n_rows, dtype=np.int32)
        y = labels if spec.labelled else self.drawn(n_rows, spec.m)
        self.arrays = Arrays(X, y, self.drawn(n_rows, wanted=spec.weighted))
        self.data = host.place(self.arrays, Coding(spec.m, spec.off), np.dtype(float))
        self.block = self.data.read(slice(0, n_rows))
        shape = spec.n_models, spec.m, 1 + spec.n
        self.W = self.random.normal(0, spec.n**-0.5, shape).astype(spec.held)

    def whole_units(self, n_rows: int) -> int:
        return round_up(n_rows, self.spec.unit) if self.spec.dense_axis == 0 else n_rows

    def drawn(self, *shape: int, wanted: bool = True, scale: float = 1.0) -> Any:
        values = scale * self.random.uniform(0.1, 0.9, shape)
        return np.asarray(values, self.spec.dtype) if wanted else None

    def put(self, *arrays: Any) -> list[Array | MaybeNone]:
        return [None if array is None else self.gpu.xp.asarray(array) for array in arrays]

    def _laid_out(self) -> Array:
        """X on the device, with strides that the spec's kernels can read."""
        spec, transposed = self.spec, self.spec.dense_axis == 0
        lines = self.arrays.X.T if transposed else self.arrays.X
        padded = np.pad(lines, [(0, 0), (0, -lines.shape[1] % spec.unit)])
        view = self.gpu.xp.asarray(padded, order="C")[:, : lines.shape[1]]
        return view.T if transposed else view

    def source(self, size: int | None = None, centre: Host | None = None) -> Source:
        spec, placed = self.spec, Arrays(self._laid_out(), *self.put(*self.arrays[1:]))
        scale = np.float32(2 ** self.random.integers(8, 13, spec.n))
        terms = self.put(centre, scale if spec.common_scale is None else None)
        return source_of(self.gpu.xp, spec, placed, size or self.n_rows, *terms)

    def agree(self, results: Iterable[Array], references: Iterable[Array]) -> None:
        for result, reference in zip(results, references, strict=True):
            found = self.gpu.get(self.put(result)[0])
            expected: Host = np.asarray(reference, float)
            finite = np.isfinite(expected)
            gap, size = np.linalg.norm((found - expected)[finite]), np.linalg.norm(expected[finite])
            if not gap <= (1e-10 if self.spec.double else 3e-5) * size:
                raise ArithmeticError(f"its result is off by {gap / size:.1e} of the plain rule's")


def column_statistics(gpu: Gpu, spec: Spec) -> None:
    trial = _Trial(gpu, spec)
    shift = trial.drawn(spec.n)
    found = set_up.column_statistics(gpu, spec, trial.source(), shift)
    trial.agree(found[1:3], statistics.feature_moments(np, trial.block, shift)[1:])
    if not spec.double:
        trial.agree([found.largest], [trial.block.X.max(axis=0)])


def deviations(gpu: Gpu, spec: Spec) -> None:
    trial = _Trial(gpu, spec)
    centre, scale = trial.drawn(spec.n), trial.drawn(1 + spec.n)
    expected = (
        *statistics.absolute_deviations(np, trial.block, centre),
        statistics.row_norms(np, trial.block, centre, scale),
    )
    trial.agree(set_up.deviations(gpu, spec, trial.source(centre=centre), scale), expected)


def gram(gpu: Gpu, spec: Spec) -> None:
    trial = _Trial(gpu, spec)
    shift = np.concatenate([[0], trial.drawn(spec.n + spec.m)])
    found = set_up.gram(gpu, spec, trial.source(), shift)
    trial.agree([found], statistics.gram(np, trial.block, shift))


def prediction(
    gpu: Gpu, spec: Spec, function: Callable[..., Array], options: Mapping[str, Any]
) -> None:
    trial = _Trial(gpu, spec)
    finish, W = finish_of(function, spec.m, spec.dtype, **options), trial.W[0]
    source = trial.source()
    found, _ = Predictor(gpu, spec, source, W, finish)(source.X)
    trial.agree([found], [function(np, scores(np, trial.block.X, W), **options)])


def training(gpu: Gpu, spec: Spec, job: Job, whole: bool) -> None:
    """A gradient or, for a job that makes updates, a few of those. `whole` is a full batch."""
    terms, batch_size = job.update, job.batch_size or _ROWS
    size = min(batch_size, _ROWS)
    trial = _Trial(gpu, spec, size if whole else min(2 * size + 1, _ROWS))
    size, W, put, drawn = trial.whole_units(size), trial.W, trial.put, trial.drawn
    small, centre = job._replace(batch_size=size), drawn(spec.n, wanted=spec.centred)
    plain = ReferenceKernel(trial.data, small, centre)
    engine = Engine(gpu, spec, trial.source(size, centre), small)
    if terms is None:
        trial.agree(engine.value_and_grad(*put(W)), plain.value_and_grad(W))
        return
    engine.small_updates = tiles.small_updates(spec, batch_size, job.records)
    shape = spec.n_models, 1, 1 + spec.n
    hyper = Hyperparameters(
        rate=drawn(*shape, scale=1 / (size * spec.n)),
        l2=drawn(*shape, wanted=terms.l2, scale=0.1 / size),
        l1=drawn(*shape, wanted=terms.l1, scale=0.1 / size),
        momentum=drawn(wanted=terms.momentum),
    )
    state = State(W, W / 8 if terms.momentum else None)
    order = trial.random.random((2, trial.n_rows)).argsort() if spec.ordered else None
    chunk = EpochChunk(2, drawn(1, 1, 2), order)
    ours = engine.run_epochs(State(*put(*state)), Hyperparameters(*put(*hyper)), chunk)
    theirs = plain.run_epochs(state, hyper, chunk)
    trial.agree((ours.state.W, ours.costs), (theirs.state.W, theirs.costs))

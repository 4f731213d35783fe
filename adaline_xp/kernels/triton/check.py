"""Holds a kernel against the plain rule, on a few made-up rows, before it meets real ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data import host
from adaline_xp.data.dataset import Arrays
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.kernels.reference import ReferenceKernel
from adaline_xp.kernels.triton import tiles
from adaline_xp.kernels.triton.engine import Engine, feature_moments
from adaline_xp.kernels.triton.spec import Spec
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block, Coding
from adaline_xp.rule.update import Hyperparameters, State

_ROWS = 37


def _laid_out(xp: Any, X: Host, spec: Spec) -> Array:
    """X on the device, with strides that the spec's kernels can read."""
    transposed = spec.dense_axis == 0
    lines = X.T if transposed else X
    padded = np.pad(lines, [(0, 0), (0, -lines.shape[1] % spec.unit)]).astype(spec.stored)
    view = xp.asarray(padded, order="C")[:, : lines.shape[1]]
    return view.T if transposed else view


def _agree(found: Host, expected: Host, spec: Spec) -> None:
    finite = np.isfinite(expected)
    gap, size = np.linalg.norm((found - expected)[finite]), np.linalg.norm(expected[finite])
    if not gap <= (1e-10 if spec.double else 1e-4) * size:
        raise ArithmeticError(f"its result is off by {gap / size:.1e} of the plain rule's")


def check_moments(gpu: Any, spec: Spec) -> None:
    random = np.random.default_rng(0)
    X, shift = random.integers(2, size=(_ROWS, spec.n)), random.random(spec.n)
    weight = random.random(_ROWS).astype(spec.dtype) if spec.weighted else None
    data = Arrays(
        _laid_out(gpu.xp, X, spec), None, None if weight is None else gpu.xp.asarray(weight)
    )
    expected = statistics.feature_moments(np, Block(X, X, weight), shift)
    for part, reference in zip(feature_moments(gpu, spec, data, shift), expected, strict=True):
        _agree(np.asarray(part), np.asarray(reference), spec)


def check(gpu: Any, spec: Spec, job: Job) -> None:
    """Raise unless a gradient is right or, for a job that makes updates, a few of those."""
    xp, random, dtype = gpu.xp, np.random.default_rng(0), np.dtype(spec.dtype)
    terms, batch_size = job.update, job.batch_size or _ROWS
    size = min(batch_size, _ROWS)
    n_rows = min(2 * size + 1, _ROWS) if terms else size

    def drawn(*shape: int, wanted: bool = True, scale: float = 1.0) -> Any:
        return np.asarray(scale * random.uniform(0.1, 0.9, shape), dtype) if wanted else None

    X, centre = random.integers(2, size=(n_rows, spec.n)), drawn(spec.n, wanted=spec.centred)
    labels = random.integers(max(spec.m, 2), size=n_rows, dtype=np.int32)
    data = Arrays(
        X, labels if spec.labelled else drawn(n_rows, spec.m), drawn(n_rows, wanted=spec.weighted)
    )
    W = random.normal(0, spec.n**-0.5, (spec.n_models, spec.m, 1 + spec.n)).astype(spec.held)
    small = job._replace(batch_size=size)
    plain = ReferenceKernel(
        host.place(data, Coding(spec.m, spec.off), np.dtype(float)), small, centre
    )

    def put(*arrays: Any) -> list[Array]:
        return [None if array is None else xp.asarray(array) for array in arrays]

    placed = Arrays(_laid_out(xp, X, spec), *put(data.y, data.weight))
    engine = Engine(gpu, spec, placed, put(centre)[0], small)
    if terms is None:
        found, expected = engine.value_and_grad(*put(W)), plain.value_and_grad(W)
    else:
        engine.small_updates = tiles.small_updates(spec, batch_size, job.records)
        shape = spec.n_models, 1, 1 + spec.n
        hyper = Hyperparameters(
            rate=drawn(*shape, scale=1 / (size * spec.n)),
            l2=drawn(*shape, wanted=terms.l2, scale=0.1 / size),
            l1=drawn(*shape, wanted=terms.l1, scale=0.1 / size),
            momentum=drawn(wanted=terms.momentum),
        )
        state = State(W, W / 8 if terms.momentum else None)
        order = random.random((2, n_rows)).argsort() if spec.ordered else None
        chunk = EpochChunk(2, drawn(1, 1, 2), order)
        ours = engine.run_epochs(State(*put(*state)), Hyperparameters(*put(*hyper)), chunk)
        theirs = plain.run_epochs(state, hyper, chunk)
        found, expected = (ours.state.W, xp.asarray(ours.costs)), (theirs.state.W, theirs.costs)
    for part, reference in zip(found, expected, strict=True):
        _agree(gpu.get(part), reference, spec)

"""Holds a kernel against the plain rule, on a few made-up rows, before it meets real ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.backends.cpu.rows import NumpyRows
from adaline_xp.backends.gpu import tiles
from adaline_xp.backends.gpu.engine import Engine, feature_moments
from adaline_xp.backends.gpu.spec import Spec
from adaline_xp.backends.rows import Data, Job, Stretch
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block, Coding
from adaline_xp.rule.update import State, Steps

Fit = tuple[State, Steps]
_ROWS = 37


def _laid_out(xp: Any, X: Host, spec: Spec) -> Array:
    """X on the device, with strides that the spec's kernels can read."""
    turned = spec.dense_axis == 0
    lines = X.T if turned else X
    padded = np.pad(lines, [(0, 0), (0, -lines.shape[1] % spec.unit)]).astype(spec.stored)
    view = xp.asarray(padded, order="C")[:, : lines.shape[1]]
    return view.T if turned else view


def _agree(found: Host, expected: Host, spec: Spec) -> None:
    finite = np.isfinite(expected)
    gap, size = np.linalg.norm((found - expected)[finite]), np.linalg.norm(expected[finite])
    if not gap <= (1e-10 if spec.double else 1e-4) * size:
        raise ArithmeticError(f"its result is off by {gap / size:.1e} of the plain rule's")


def check_moments(gpu: Any, spec: Spec) -> None:
    random = np.random.default_rng(0)
    X, shift = random.integers(2, size=(_ROWS, spec.n)), random.random(spec.n)
    weight = random.random(_ROWS).astype(spec.dtype) if spec.weighted else None
    data = Data(
        _laid_out(gpu.xp, X, spec), None, None if weight is None else gpu.xp.asarray(weight)
    )
    expected = statistics.feature_moments(np, Block(X, X, weight), shift)
    for part, reference in zip(feature_moments(gpu, spec, data, shift), expected, strict=True):
        _agree(np.asarray(part), np.asarray(reference), spec)


def check(gpu: Any, spec: Spec, job: Job, fit: Fit | None) -> None:
    """Raise unless a gradient is right or, given a `fit`, a few updates like its own."""
    xp, random, dtype = gpu.xp, np.random.default_rng(0), np.dtype(spec.dtype)
    size = min(job.batch_size, _ROWS)
    n_rows = min(2 * size + 1, _ROWS) if fit else size

    def drawn(*shape: int, wanted: bool = True, scale: float = 1.0) -> Any:
        return np.asarray(scale * random.uniform(0.1, 0.9, shape), dtype) if wanted else None

    X, centre = random.integers(2, size=(n_rows, spec.n)), drawn(spec.n, wanted=spec.centred)
    labels = random.integers(max(spec.m, 2), size=n_rows, dtype=np.int32)
    data = Data(
        X, labels if spec.labelled else drawn(n_rows, spec.m), drawn(n_rows, wanted=spec.weighted)
    )
    W = random.normal(0, spec.n**-0.5, (spec.n_models, spec.m, 1 + spec.n)).astype(spec.held)
    plain = NumpyRows(data, Coding(spec.m, spec.off), np.dtype(float))

    def put(*arrays: Any) -> list[Array]:
        return [None if array is None else xp.asarray(array) for array in arrays]

    small = job._replace(batch_size=size)
    engine = Engine(gpu, spec, Data(_laid_out(xp, X, spec), *put(*data[1:])), put(centre)[0], small)
    engine.resident = tiles.resident(spec, job.batch_size, job.records)
    if fit is None:
        found, expected = engine.gradient(*put(W)), plain.gradient(job.loss, W, centre)
    else:
        like, steps = fit
        l2, l1 = (
            drawn(spec.n_models, 1, 1 + spec.n, wanted=term is not None, scale=0.1 / size)
            for term in steps[1:3]
        )
        rate = drawn(spec.n_models, 1, 1 + spec.n, scale=1 / (size * spec.n))
        steps = Steps(rate, l2, l1, drawn(wanted=steps.momentum is not None))
        state = State(W, None if like.velocity is None else W / 8)
        stretch = Stretch(
            2, drawn(1, 1, 2), random.random((2, n_rows)).argsort() if spec.ordered else None
        )
        ours = engine.run(State(*put(*state)), Steps(*put(*steps)), stretch)
        theirs = plain.run(small, state, steps, centre, stretch)
        found, expected = (ours.state.W, xp.asarray(ours.costs)), (theirs.state.W, theirs.costs)
    for part, reference in zip(found, expected, strict=True):
        _agree(gpu.get(part), reference, spec)

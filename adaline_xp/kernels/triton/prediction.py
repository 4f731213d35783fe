"""Launches the kernel that predicts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.kernels.protocol import Unsuitable
from adaline_xp.kernels.tracing import Program, Symbol, Tracer, trace
from adaline_xp.kernels.triton import passes, tiles
from adaline_xp.kernels.triton.compiler import Call, Gpu
from adaline_xp.kernels.triton.programs import predict as program
from adaline_xp.kernels.triton.spec import Source, Spec
from adaline_xp.rule import prediction


class Finish(NamedTuple):
    """What becomes of each row's scores."""

    #: None is the argmax.
    program: Program | None
    dtype: str
    #: That of a row's result.
    shape: tuple[int, ...]


@functools.lru_cache(256)
def finish_of(function: Callable[..., Array], m: int, dtype: str, **options: Any) -> Finish:
    if function is prediction.class_numbers:
        lone = finish_of(prediction.above, m, dtype, **options).program if m == 1 else None
        return Finish(lone, "int32", ())

    def traced(xp: Tracer, z: Symbol) -> list[Symbol]:
        vars(z)["shape"] = None, m
        return [function(xp, z, **options)]

    example = function(np, np.zeros((1, m), dtype), **options)
    return Finish(trace(traced, 1), example.dtype.name, example.shape[1:])


def predict(gpu: Gpu, spec: Spec, source: Source, W: Host, finish: Finish) -> tuple[Array, bool]:
    """Each row's result, and whether the scores were finite."""
    xp, n_rows = gpu.xp, source.n_rows
    out = xp.empty((n_rows, *finish.shape), finish.dtype)
    for tile in tiles.prediction(spec, gpu.capability):
        planes, split = passes.split_weights(gpu, spec, source, xp.asarray(W, order="C"), tile.m)
        constants = finish.program, spec, tile
        call = Call(
            program.predict,
            (source, planes, out, out.size // n_rows),
            constants,
            tile.warps,
            tile.stages[0],
        )
        if gpu.fits(call):
            split()
            gpu.bind(call, -(-n_rows // tile.side))()
            return out, not gpu.get(source.counter)[0]
    raise Unsuitable

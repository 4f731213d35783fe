"""Launches the kernel that predicts."""

from __future__ import annotations

import functools
import math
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
        return Finish(lone, "int64", ())

    def traced(xp: Tracer, z: Symbol) -> list[Symbol]:
        vars(z)["shape"] = None, m
        return [function(xp, z, **options)]

    example = function(np, np.zeros((1, m), dtype), **options)
    return Finish(trace(traced, 1), example.dtype.name, example.shape[1:])


class Predictor:
    """One model on the device, ready for any X that is laid out as the source's is."""

    def __init__(self, gpu: Gpu, spec: Spec, source: Source, W: Host, finish: Finish) -> None:
        self.gpu, self.finish, self.width = gpu, finish, math.prod(finish.shape)
        xp, self.source = gpu.xp, source._replace(X=None)
        for tile in tiles.prediction(spec, gpu.capability):
            planes, split = passes.split_weights(
                gpu, spec, source, xp.asarray(W, order="C"), tile.m
            )
            arguments = source, planes, xp.empty(1, finish.dtype), self.width
            constants = finish.program, spec, tile
            call = Call(program.predict, arguments, constants, tile.warps, tile.stages[0])
            if gpu.fits(call):
                split()
                self.planes, self.bind, self.rows = planes, gpu.binder(call), tile.side
                return
        raise Unsuitable

    def __call__(self, X: Array) -> tuple[Array, bool]:
        """Each row's result, and whether all scores have been finite, in this call and before."""
        n_rows, finish = X.shape[0], self.finish
        out = self.gpu.xp.empty((n_rows, *finish.shape), finish.dtype)
        arguments = self.source._replace(X=X, n_rows=n_rows), self.planes, out, self.width
        self.bind(arguments, (-(-n_rows // self.rows),))()
        return out, not self.gpu.get(self.source.counter)[0]

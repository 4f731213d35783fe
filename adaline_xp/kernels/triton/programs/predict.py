"""A prediction from one read of X, with the activation or the argmax inside."""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import evaluate, whole_units, within
from adaline_xp.kernels.triton.programs.two_pass import strip_scores


@triton.jit
def predict(
    source: tl.tuple,
    planes: tl.tuple,
    out: tl.tensor,
    width: tl.tensor,
    finish: tl.constexpr,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """`finish` is a program of Z, of which `width` columns are kept, or None for the argmax.

    The counter is set if some row's first score is not finite.
    """
    first, slot = tl.program_id(0).to(tl.int64) * tile.side, tl.arange(0, tile.slots)
    remaining, present = whole_units(source.n_rows, spec) - first, (slot < spec.m)[None, :]
    z = strip_scores(source, planes, 0, first, remaining, slot, spec, tile)[0]
    local = tl.arange(0, tile.side)
    real = within(local, remaining)
    bad = real[:, None] & (slot == 0)[None, :] & ~(tl.abs(z) < float("inf"))
    tl.store(source.counter + tl.zeros(z.shape, tl.int32), 1, bad)
    if finish is None:
        tl.store(out + first + local, tl.argmax(tl.where(present, z, -float("inf")), 1), real)
    else:
        result = evaluate(finish, (z,), present, tile.slots)[0]
        at = out + (first + local)[:, None] * width + slot[None, :]
        tl.store(at, result, real[:, None] & (slot < width)[None, :])

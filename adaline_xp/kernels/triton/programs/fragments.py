"""Loads operands straight into the registers from which the tensor cores read them.

A tensor core takes a tile spread over a warp as 8 × 4 lanes. Triton would load a tile in another
layout and rearrange it through shared memory, which costs more than memory does. So the addresses
here are computed for each lane, and the values are then only relabelled. The order of the features
is free, as long as W and the gradient follow it, so a lane can load a whole vector of them.

Going forward, 4 lanes lie along the features and 8 along the rows; going back, the other way round.
Places beyond the edges of X repeat its last rows or columns. They meet a zero weight or a zero Δ.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import address, centred, outputs_at, rows_at, working


@triton.jit
def _threads(size: tl.constexpr, tile: tl.constexpr) -> tl.tuple:
    """For each of `size` loads: its lane of 4, its lane of 8, its warp, and its turn."""
    load = tl.arange(0, size)
    return load & 3, load >> 2 & 7, load >> 5 & (tile.slices - 1), load >> (5 + tile.levels)


@triton.jit
def _vector(
    warp: tl.tensor,
    lane: tl.tensor,
    turn: tl.tensor,
    piece: tl.constexpr,
    lanes: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tensor:
    """The first feature of a vector that a lane loads."""
    vector: tl.constexpr = min(tile.vector, tile.widths[piece] // lanes)
    return tile.starts[piece] + warp * tile.widths[piece] + (turn * lanes + lane) * vector


@triton.jit
def _column(
    warp: tl.tensor,
    lane: tl.tensor,
    k: tl.tensor,
    piece: tl.constexpr,
    lanes: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tensor:
    """The feature that is a lane's k-th in a piece."""
    vector: tl.constexpr = min(tile.vector, tile.widths[piece] // lanes)
    return _vector(warp, lane, k // vector, piece, lanes, tile) + (k & (vector - 1))


@triton.jit
def gradient_columns(piece: tl.constexpr, tile: tl.constexpr) -> tl.tensor:
    """The features of a piece, `(slices, width)`, in the order of the product going back."""
    k = tl.arange(0, tile.widths[piece])[None, :]
    return _column(tl.arange(0, tile.slices)[:, None], k % 8, k // 8, piece, 8, tile)


@triton.jit
def places(span: tl.tuple, first: tl.tensor, local: tl.tensor, tile: tl.constexpr) -> tl.tuple:
    """The position of a tile, and of some rows in it. The last tile moves back, to stay whole."""
    _, _, start, count = span
    return start + tl.maximum(tl.minimum(first, count - tile.rows), 0), tl.minimum(
        local, tl.minimum(count, tile.rows).to(tl.int32) - 1
    )


@triton.jit
def _load(
    source: tl.tuple,
    span: tl.tuple,
    first: tl.tensor,
    local: tl.tensor,
    column: tl.tensor,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tensor:
    position, local = places(span, first, local, tile)
    if spec.ordered:
        return tl.load(
            address(
                source.X,
                source,
                rows_at(source, span[0], position + local, local >= 0, spec),
                column,
                spec,
            )
        )
    else:  # In two steps, so that the second is the same for every tile.
        return tl.load(
            address(address(source.X, source, position, 0, spec), source, local, column, spec)
        )


@triton.jit
def features(
    source: tl.tuple,
    span: tl.tuple,
    first: tl.tensor,
    piece: tl.constexpr,
    lanes: tl.constexpr,
    spec: tl.constexpr,
    tile: tl.constexpr,
) -> tl.tensor:
    """A piece of X − centre as `(slices, rows, width)`, with `lanes` lanes along the features."""
    width: tl.constexpr = tile.widths[piece]
    vector: tl.constexpr = min(tile.vector, width // lanes)
    downs: tl.constexpr = tile.rows * lanes // 32
    four, eight, warp, turn = _threads(tile.slices * tile.rows * width // vector, tile)
    local = (turn & (downs - 1)) * (32 // lanes) + (eight if lanes == 4 else four)
    column = _vector(warp, four if lanes == 4 else eight, turn // downs, piece, lanes, tile)
    if tile.starts[piece + 1] > spec.n:
        column = tl.minimum(column, spec.n - vector)
    column = column[:, None] + tl.arange(0, vector)[None, :]
    x = centred(
        source, _load(source, span, first, local[:, None], column, spec, tile), column, spec
    )
    if spec.stored != spec.dtype:
        # This hides the narrow load from Triton, which would pick another layout for its product.
        x = tl.max(tl.reshape(x, (x.shape[0], vector, 1)), 2)
    x = tl.reshape(x, (width // (lanes * vector), downs, tile.slices, 8, 4, vector))
    x = tl.permute(x, (2, 1, 3, 0, 5, 4)) if lanes == 4 else tl.permute(x, (2, 1, 4, 0, 5, 3))
    return tl.reshape(x, (tile.slices, tile.rows, width))


@triton.jit
def weights(W: tl.tensor, piece: tl.constexpr, spec: tl.constexpr, tile: tl.constexpr) -> tl.tensor:
    """A piece of W as `(slices, width, slots)`, for the product going forward."""
    width: tl.constexpr = tile.widths[piece]
    four, eight, warp, turn = _threads(tile.slices * width * tile.slots, tile)
    column = _column(warp, four, turn // (tile.slots // 8), piece, 4, tile)
    line, present = outputs_at((turn & (tile.slots // 8 - 1)) * 8 + eight, spec)
    w = tl.load(W + line * (spec.n + 1) + 1 + column, present & (column < spec.n), 0.0)
    w = tl.reshape(working(w, spec), (width // 4, tile.slots // 8, tile.slices, 8, 4))
    return tl.reshape(tl.permute(w, (2, 0, 4, 1, 3)), (tile.slices, width, tile.slots))


@triton.jit
def touch(
    source: tl.tuple, span: tl.tuple, first: tl.tensor, spec: tl.constexpr, tile: tl.constexpr
) -> tl.tensor:
    """Loads one element of each 32 bytes of a tile, which brings all of it into the L1 cache."""
    downs: tl.constexpr = tile.rows // tile.touch_rows
    load = tl.arange(0, tile.touches * downs)
    if spec.dense_axis == 0:
        down, across = load & (downs - 1), load // downs
    else:
        down, across = load // tile.touches, load & (tile.touches - 1)
    column = tl.minimum(across * tile.touch_columns, spec.n - 1)
    return _load(source, span, first, down * tile.touch_rows, column, spec, tile)

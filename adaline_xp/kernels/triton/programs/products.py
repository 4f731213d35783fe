"""Products on the tensor cores that are as accurate as the working dtype.

A float32 is split into a high and a low part, and a product is the sum of three. Float16 parts take
half the work of TF32's, but X, W and Δ must first be scaled into their range, by powers of two.
"""

from __future__ import annotations

import triton
import triton.language as tl

from adaline_xp.kernels.triton.programs.common import outputs_at, working, zeros

#: The scale of a Δ that is known to be under 2.
_SMALL_DELTA = tl.constexpr(2.0**14)


@triton.jit
def split(a: tl.tensor, spec: tl.constexpr, rounded: tl.constexpr = True) -> tl.tuple:
    """The high and low parts. If one operand's are `rounded`, the other's need not be."""
    if spec.parts == "float16":
        high = a.to(tl.float16)
        return high, (a - high.to(tl.float32)).to(tl.float16)
    elif spec.parts == "tf32":
        bits = a.to(tl.int32, bitcast=True) + (0x1000 if rounded else 0)
        high = (bits & -0x2000).to(tl.float32, bitcast=True)
        return high, a - high
    else:
        return a, a


@triton.jit
def product(
    a: tl.tuple, b: tl.tuple, total: tl.tensor, x_is_left: tl.constexpr, spec: tl.constexpr
) -> tl.tensor:
    """total + a @ b, of X and another operand, both split.

    The tensor cores truncate as they add, so small terms come first, and a long sum must be made
    outside them.
    """
    if spec.double:
        return tl.dot(a[0], b[0], total, out_dtype=tl.float64)
    else:
        if x_is_left or not spec.short:
            total = tl.dot(a[0], b[1], total, input_precision="tf32")
        if not x_is_left or not spec.short:
            total = tl.dot(a[1], b[0], total, input_precision="tf32")
        return tl.dot(a[0], b[0], total, input_precision="tf32")


@triton.jit
def scales(largest: tl.tensor, spec: tl.constexpr) -> tl.tuple:
    """The power of two that brings `largest` to between 2¹⁴ and 2¹⁵, and its reciprocal."""
    if spec.parts == "float16":
        exponent = tl.maximum((largest.to(tl.int32, bitcast=True) >> 23) & 0xFF, 15)
        scale, unscale = (268 - exponent) << 23, (exponent - 14) << 23
        return scale.to(tl.float32, bitcast=True), unscale.to(tl.float32, bitcast=True)
    else:
        one = tl.full(largest.shape, 1.0, largest.dtype)
        return one, one


@triton.jit
def delta_scales(largest: tl.tensor, spec: tl.constexpr) -> tl.tuple:
    """`scales` for Δ. Unless the spec `scales_delta` they are constants, and cost nothing."""
    if spec.scales_delta:
        return scales(largest, spec)
    else:
        scale: tl.constexpr = _SMALL_DELTA if spec.parts == "float16" else 1.0
        return tl.full(largest.shape, scale, largest.dtype), tl.full(
            largest.shape, 1 / scale, largest.dtype
        )


@triton.jit
def as_float64(x: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    """Triton cannot compile a float64 product that it traces to a narrow load. A sum hides it."""
    x = x.to(tl.float64)
    return tl.sum(tl.expand_dims(x, -1), -1) if spec.itemsize < 4 else x


@triton.jit
def is_feature(column: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    return (column >= 0) & (column < spec.n)


@triton.jit
def column_scales(source: tl.tuple, column: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    """What X is multiplied by. A place that holds no feature of this row has 0."""
    if spec.common_scale is None:
        return tl.load(source.scale + column, is_feature(column, spec), 0.0)
    else:
        return spec.common_scale


@triton.jit
def unscaled(source: tl.tuple, a: tl.tensor, column: tl.tensor, spec: tl.constexpr) -> tl.tensor:
    """W as it applies to the scaled features, or the gradient from that for them."""
    if spec.common_scale is None:
        return a / tl.load(source.scale + column, is_feature(column, spec), 1.0).to(tl.float64)
    else:
        return a * (1 / spec.common_scale)


@triton.jit
def split_features(
    source: tl.tuple, x: tl.tensor, column: tl.tensor, spec: tl.constexpr
) -> tl.tuple:
    """The parts of (x − centre) · scale.

    Work with constants stays in the products' own layouts. A centre, or a scale for each column,
    sends the tile through shared memory once more.
    """
    if spec.parts == "float16" and spec.short and spec.common_scale == 1:
        return x.to(tl.float16), x.to(tl.float16)
    else:
        x = as_float64(x, spec) if spec.double else x.to(tl.float32)
        if spec.centred:
            x -= tl.load(source.centre + column, is_feature(column, spec), 0.0)
        if spec.parts == "float16":
            x *= column_scales(source, column, spec)
        return split(x, spec, False)


@triton.jit
def load_parts(at: tl.tensor, pitch: tl.constexpr, mask: tl.tensor, spec: tl.constexpr) -> tl.tuple:
    """A line's low parts follow its high ones, `pitch` elements on."""
    other: tl.constexpr = None if mask is None else 0.0
    return tl.load(at, mask, other), tl.load(at + (spec.n_parts - 1) * pitch, mask, other)


@triton.jit
def store_parts(
    at: tl.tensor, pitch: tl.constexpr, scaled: tl.tensor, mask: tl.tensor, spec: tl.constexpr
) -> None:
    high, low = split(scaled, spec)
    tl.store(at, high, mask)
    if spec.n_parts == 2:
        tl.store(at + pitch, low, mask)


@triton.jit
def _slopes(
    source: tl.tuple, W: tl.tensor, slot: tl.tensor, column: tl.tensor, spec: tl.constexpr
) -> tl.tensor:
    line, present = outputs_at(slot, spec)
    at = W + line.to(tl.int64)[:, None] * (spec.n + 1) + 1 + column
    w = tl.load(at, present[:, None] & (column < spec.n), 0.0)
    return working(unscaled(source, w, column, spec), spec)


@triton.jit
def split_weights(
    source: tl.tuple, W: tl.tensor, planes: tl.tuple, spec: tl.constexpr, tile: tl.constexpr
) -> None:
    """Each program lays out the weights of a few slots. The padding is zero."""
    slot = tl.program_id(0) * tile.rows + tl.arange(0, tile.rows)
    line, present = outputs_at(slot, spec)
    tl.store(planes.bias + slot, tl.load(W + line.to(tl.int64) * (spec.n + 1), present, 0.0))
    most, local = zeros((tile.rows, tile.features), spec), tl.arange(0, tile.features)[None, :]
    for first in range(0, spec.pitch, tile.features):
        most = tl.maximum(most, tl.abs(_slopes(source, W, slot, first + local, spec)))
    scale, unscale = scales(tl.max(most, 1), spec)
    tl.store(planes.unscale + slot, unscale)
    lines = planes.w + slot.to(tl.int64)[:, None] * (spec.n_parts * spec.pitch)
    for first in range(0, spec.pitch, tile.features):
        column = first + local
        scaled = _slopes(source, W, slot, column, spec) * scale[:, None]
        store_parts(lines + column, spec.pitch, scaled, column < spec.pitch, spec)

"""The statistics of a fit's set-up, each in one read of float rows. They end in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.blocks import Sums, combined, round_up, spans
from adaline_xp.data.dataset import InMemory
from adaline_xp.data.threads import count_tasks, in_parallel
from adaline_xp.kernels.clock import compiling
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba.compiler import compiled, helper, summing
from adaline_xp.kernels.numba.launch import aligned_zeros, frozen
from adaline_xp.kernels.numba.loops import RUN
from adaline_xp.kernels.protocol import Unsuitable

#: The rows of a Gram matrix's tile, and the columns beyond which BLAS is as fast.
_TILE_ROWS, _MOST_WIDTH = 128, 1200
_GROUP = (0,) * simd.GROUPS[0]


@helper
def _weight_at(weight: Host, row: int) -> Any:
    return np.float64(weight[row]) if row < len(weight) else 0.0


@summing
def _add_four(
    p: Host, q: Host, r: Host, t: Host, s: Any, shift: Host, first: Host, second: Host
) -> None:
    for k in range(len(shift)):
        a, b, c, d = p[k] - shift[k], q[k] - shift[k], r[k] - shift[k], t[k] - shift[k]
        first[k] += s[0] * a + s[1] * b + s[2] * c + s[3] * d
        second[k] += s[0] * a * a + s[1] * b * b + s[2] * c * c + s[3] * d * d


def add_moments(X: Host, weight: Host, shift: Host, first: Host, second: Host) -> None:
    """Four rows at a time, or long sums would take more reading and writing than X."""
    last = len(X) - 1
    for row in range(0, len(X), 4):
        rows = X[row], X[min(row + 1, last)], X[min(row + 2, last)], X[min(row + 3, last)]
        s = _weight_at(weight, row), _weight_at(weight, row + 1)
        t = _weight_at(weight, row + 2), _weight_at(weight, row + 3)
        _add_four(rows[0], rows[1], rows[2], rows[3], s + t, shift, first, second)


@summing
def _add_row(x: Host, s: float, centre: Host, scale: Host, absolute: Host) -> float:
    norm = 0.0
    for k in range(len(x)):
        deviation = x[k] - centre[k]
        absolute[k] += s * abs(deviation)
        norm += (deviation * scale[k]) ** 2
    return norm


def add_deviations(
    X: Host, weight: Host, centre: Host, scale: Host, absolute: Host, norms: Host
) -> None:
    for row in range(len(X)):
        s = np.float64(weight[row])
        norms[row] = s * (scale[0] ** 2 + _add_row(X[row], s, centre, scale[1:], absolute))


@summing
def _fill_row(line: Host, x: Host, shift: Host, root: Any) -> None:
    for k in range(len(x)):
        line[k] = (x[k] - shift[k]) * root


def add_gram(X: Host, weight: Host, Y: Host, shift: Host, scratch: Any, H: Host) -> None:
    """Add to the lower triangle of H. The scratch is a tile, its transpose, and a sum like it."""
    (tile, transposed, G), n, width = scratch, X.shape[1], len(H)
    lanes = simd.VECTOR_BYTES // tile.itemsize
    for start in range(0, len(X), len(tile)):
        count = min(len(tile), len(X) - start)
        for r in range(count):
            tile[r, 0] = root = tile.dtype.type(np.sqrt(np.float64(weight[start + r])))
            _fill_row(tile[r, 1:], X[start + r], shift[1:], root)
            _fill_row(tile[r, 1 + n :], Y[start + r], shift[1 + n :], root)
        first, ahead = 0, X.ctypes.data + (start + count) * X.strides[0]
        while first < width:
            whole = first + (simd.VECTORS - 1) * lanes < width
            for line in range(first, width, len(_GROUP)):
                place = first, line, count, np.intp(ahead), 0
                if whole:
                    simd.backward_vectors(tile, G, transposed, place, _GROUP)
                else:
                    simd.backward_vector(tile, G, transposed, place, _GROUP)
            first += lanes * (simd.VECTORS if whole else 1)
        if (start + count) % RUN == 0 or start + count == len(X):
            for i in range(width):
                _flush(H[i, : i + 1], G[i])


@summing
def _flush(total: Host, part: Host) -> None:
    for k in range(len(total)):
        total[k] += part[k]
        part[k] = 0


def _over_rows(
    loop: Callable[..., None],
    part: InMemory,
    task: Callable[[Callable[..., None], slice], Sums],
    n_products: int = 0,
    kind: str = "",
) -> Sums:
    """`task` gets the loop with some rows and their weights bound to it, and their place."""
    X, _, weight = part.arrays
    if X.dtype != part.dtype or not (X.flags.c_contiguous and X.flags.aligned):
        raise Unsuitable
    found: Any = compiled(loop, (), (X.dtype.str, kind), True)

    def run(at: slice) -> Sums:
        own = np.ones(at.stop - at.start) if weight is None else weight[at]
        return task(lambda *rest: found(frozen(X[at]), frozen(own, X.dtype), *rest), at)

    if not found.func.signatures:
        with compiling():
            run(slice(0, 0))
    n_tasks = min(
        count_tasks(X.size * (3e-10 + 1e-11 * n_products)), 1 + len(X) // max(128, 4 * n_products)
    )
    return combined(in_parallel(run, spans(0, len(X), -(-len(X) // n_tasks))))


def feature_moments(part: InMemory, shift: Host) -> Sums:
    def task(loop: Callable[..., None], at: slice) -> Sums:
        first, second = np.zeros((2, len(shift)))
        loop(frozen(shift, float), first, second)
        return first, second

    weight = part.arrays.weight
    total = part.shape.n_rows if weight is None else weight.sum(dtype=float)
    return np.float64(total), *_over_rows(add_moments, part, task)


def gram(part: InMemory, shift: Host) -> Sums:
    """Its products are in the dtype of `shift`."""
    width, dtype = len(shift), shift.dtype
    # One more vector, so that a group may end beyond the last column, and rows miss one cache set.
    padded = round_up(width, 16) + 16

    def task(loop: Callable[..., None], at: slice) -> Sums:
        tile, G = (aligned_zeros((n_rows, padded), dtype) for n_rows in (_TILE_ROWS, padded))
        H, Y = np.zeros((width, width)), frozen(part.read(at).Y, part.dtype)
        loop(Y, frozen(shift, dtype), (tile, tile.T, G), H)
        return (H,)

    if width > _MOST_WIDTH:
        raise Unsuitable
    (H,) = _over_rows(add_gram, part, task, width, dtype.str)
    return (H + np.tril(H, -1).T,)


def deviations(part: InMemory, centre: Host, scale: Host) -> tuple[Host, Host]:
    norms = np.empty(part.shape.n_rows, part.dtype)

    def task(loop: Callable[..., None], at: slice) -> Sums:
        absolute = np.zeros(len(centre))
        loop(frozen(centre, float), frozen(scale, float), absolute, norms[at])
        return (absolute,)

    return _over_rows(add_deviations, part, task)[0], norms

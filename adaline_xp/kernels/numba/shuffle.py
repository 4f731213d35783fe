"""`RandomState.permutation`, number for number, but without its branch for each rejected draw."""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Host
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba.compiler import compiled

#: The draws that are made at a time, and how many swaps ahead memory is asked for a place.
_DRAWS, _AHEAD = 1 << 14, 24


def _swap(order: Host, last: int, draws: Host) -> int:
    """Fisher and Yates's shuffle, from the place `last` down. Gives the next place to fill.

    NumPy masks each draw to the bits of its place, and rejects one that lies beyond that place.
    """
    mask, count = (1 << 32) - 1, 0
    for draw in draws:
        while mask >> 1 >= last - count:
            mask >>= 1
        draws[count] = draw & mask
        count += draw & mask <= last - count
    for at in range(count):
        simd.prefetch(np.intp(order.ctypes.data) + 8 * np.intp(draws[min(at + _AHEAD, count - 1)]))
        here, there = np.uintp(last - at), draws[at]
        order[here], order[there] = order[there], order[here]
    return last - count


def permutation(generator: np.random.RandomState, n_rows: int) -> Host:
    order, last = np.arange(n_rows, dtype=np.int64), n_rows - 1
    swap = compiled(_swap, (), None, True)
    while _DRAWS < last < 1 << 32:
        last = swap(order, last, generator.randint(1 << 32, size=_DRAWS, dtype=np.uint32))
    generator.shuffle(order[: last + 1])
    return order

"""`RandomState.permutation`, number for number, with draws made in bulk and no wait for memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.kernels.clock import compiling
from adaline_xp.kernels.numba import simd
from adaline_xp.kernels.numba.compiler import compiled, helper

#: The Mersenne Twister's state, and its middle word (Matsumoto and Nishimura, 1998).
_WORDS, _MIDDLE = 624, 397
#: The draws that are made at a time, and how many swaps ahead memory is asked for a place.
_DRAWS, _AHEAD = 16 * _WORDS, 32
_u = np.uint32


@helper
def _draw(words: Host, draws: Host) -> None:
    """The next draws after the state in `words[:624]`, which is then replaced by the new one."""
    for at in range(np.uintp(_DRAWS)):
        joined = _u(words[at] & _u(0x80000000) | words[at + _u(1)] & _u(0x7FFFFFFF))
        twisted = _u(joined >> _u(1)) ^ (_u(0x9908B0DF) if joined & _u(1) else _u(0))
        words[at + _u(_WORDS)] = words[at + _u(_MIDDLE)] ^ twisted
    for at in range(np.uintp(_DRAWS)):
        word = words[at + _u(_WORDS)]
        word = _u(word ^ word >> _u(11))
        word = _u(word ^ word << _u(7) & _u(0x9D2C5680))
        word = _u(word ^ word << _u(15) & _u(0xEFC60000))
        draws[at] = word ^ word >> _u(18)
    for at in range(np.uintp(_WORDS)):
        words[at] = words[at + _u(_DRAWS)]


@helper
def _swap(order: Host, last: int, draws: Host) -> int:
    """Fisher and Yates's shuffle, from the place `last` down. Gives the next place to fill.

    NumPy masks each draw to the bits of its place, and rejects one that lies beyond that place.
    """
    mask, place = (1 << 32) - 1, last
    for draw in draws:
        while mask >> 1 >= place:
            mask >>= 1
        draws[np.uintp(last - place)] = draw & mask
        place -= draw & mask <= place
    for at in range(last - place):
        coming = draws[np.uintp(min(at + _AHEAD, len(draws) - 1))]
        simd.prefetch(np.intp(order.ctypes.data) + order.itemsize * np.intp(coming))
        here, there = np.uintp(last - at), draws[np.uintp(at)]
        order[here], order[there] = order[there], order[here]
    return place


def _shuffle_most(order: Host, words: Host, draws: Host, n_given: int) -> int:
    """Use the draws that are given, and then new ones, for as long as none can be left over."""
    last: int = _swap(order, len(order) - 1, draws[:n_given])
    while last > _DRAWS:
        _draw(words, draws)
        last = _swap(order, last, draws[:_DRAWS])
    return last


def _permutation(loop: Callable[..., int], generator: np.random.RandomState, n_rows: int) -> Host:
    state: Any = generator.get_state(legacy=False)
    if state["bit_generator"] != "MT19937" or not _DRAWS < n_rows <= 1 << 32:
        return generator.permutation(n_rows)
    twister, words, draws = state["state"], np.empty(_WORDS + _DRAWS, _u), np.empty(_DRAWS, _u)
    n_given, order = _WORDS - twister["pos"], np.arange(n_rows, dtype=np.int64)
    words[:_WORDS], draws[:n_given] = (
        twister["key"],
        generator.randint(1 << 32, size=n_given, dtype=_u),
    )
    last = loop(order, words, draws, n_given)
    generator.set_state(state | {"state": {"key": words[:_WORDS], "pos": _WORDS}})
    generator.shuffle(order[: last + 1])
    return order


@functools.cache
def compiled_permutation() -> Callable[[np.random.RandomState, int], Host]:
    loop = compiled(_shuffle_most, (), None, True)
    with compiling():
        loop(np.zeros(1, np.int64), np.zeros(0, _u), np.zeros(0, _u), 0)
    return functools.partial(_permutation, loop)

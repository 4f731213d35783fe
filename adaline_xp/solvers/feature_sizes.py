"""The size of each feature, in whose units the default penalty treats all alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.solvers.sample import TINY, Entries

#: Past this E x²/(E|x|)², a few rows make up a column's size.
_PEAKED = 4
#: A cell is wild if its log lies so many standard deviations above those of its column, and it
#: makes the size so many times that of the other cells.
_WILD_DEVIATIONS, _WILD_RATIO = 3, 10
#: The evidence needs a prior for every weight, so one that is to be free gets this factor.
_LEAST_FACTOR = 1e-6


class Sizes(NamedTuple):
    #: In the solver's coordinates. The bias and held weights have 0.
    values: Host
    #: The mean squared length of a row, in those units.
    length: float


def measure(
    second: Host,
    absolute: Host,
    scale: Host,
    entries: Callable[[Host], Entries] | None,
    factors: Host | float,
) -> Sizes:
    """From each centred column's E x² and E|x|.

    The size is their ratio: a standard deviation would blow up rare words, and the tails of skewed
    columns. But one wild cell would make it so large as to silence its column, so that is left out.
    `entries` gives those of some columns of a sample. It is None if no row can saturate.
    """
    sizes = np.divide(second, absolute, np.zeros(len(second)), where=absolute > 0)
    (peaked,) = np.nonzero(np.r_[False, sizes > _PEAKED * absolute] & (scale > 0))
    sizes = np.r_[0, sizes] * scale
    if entries and len(peaked):
        cells = entries(peaked)
        logs = np.log(cells.magnitude)
        logs -= cells.mean(logs)[cells.column]
        spread = np.sqrt(cells.mean(logs * logs))
        usual = cells.magnitude * (logs <= _WILD_DEVIATIONS * spread[cells.column] + 1)
        tame = cells.total(usual * usual) / (cells.total(usual) + TINY)
        wild = (tame > 0) & (sizes[peaked] > _WILD_RATIO * tame)
        sizes[peaked[wild]] = tame[wild]
    moves = scale[1:] > 0
    sizes[1:] *= np.sqrt(np.maximum(factors, _LEAST_FACTOR))
    return Sizes(sizes, float(np.sum(absolute[moves] ** 2 / second[moves])))

"""Chooses how X reaches the tensor cores, from the range of each of its columns.

Float16 parts are the quickest, and quickest of all with one scale for every column and no centre.
TF32 parts take twice the work, but suit any values.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from adaline_xp._types import Host
from adaline_xp.kernels.triton.set_up import ColumnStatistics
from adaline_xp.kernels.triton.spec import Spec

#: Float16 parts hold float32's digits of a value between these powers of two.
_LOWEST, _HIGHEST = -2, 15
#: Each is compiled apart, so they are few.
_COMMON_EXPONENTS = (12, 8, 4, 0)
#: Folding a centre of so many standard deviations into the bias cancels two bits.
_MILD = 4


def is_mild(columns: ColumnStatistics, centre: Host) -> bool:
    """Whether the centre can be folded into the bias, instead of being taken off each row."""
    variance = columns.second / columns.total_weight - (columns.first / columns.total_weight) ** 2
    return bool(np.all(centre.astype(float) ** 2 <= _MILD**2 * variance))


def scaled(spec: Spec, columns: ColumnStatistics, centre: Host | None) -> tuple[Spec, Host | None]:
    """The spec with the quickest parts that keep float32's accuracy, and each column's scale."""
    # The centre counts in full, since the rows that pad a tile are zero.
    top = np.log2(columns.largest + (0 if centre is None else np.abs(centre)))
    typical = np.where(columns.nonzero > 0, columns.exponents / columns.nonzero, top)
    used = top != -np.inf
    highest, lowest = top.max(), typical[used].min(initial=np.inf)
    in_halves = dataclasses.replace(spec, parts="float16")
    if spec.short and spec.stored != "bfloat16":  # Exact as they are. Only W's range matters.
        if highest - lowest <= _HIGHEST - _LOWEST:
            return in_halves, None
    else:
        for exponent in _COMMON_EXPONENTS:
            if highest + exponent <= _HIGHEST and lowest + exponent >= _LOWEST:
                return dataclasses.replace(in_halves, common_scale=2.0**exponent), None
    exponents = np.minimum(np.floor(_HIGHEST - top), 126)
    if np.all((typical + exponents >= _LOWEST)[used]):
        return dataclasses.replace(in_halves, common_scale=None), np.float32(2) ** exponents.astype(
            np.float32
        )
    return spec, None  # Outliers dwarf some column's usual values.

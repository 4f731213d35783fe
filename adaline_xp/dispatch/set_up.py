"""The statistics of a fit's set-up: by a Triton kernel on a GPU, and otherwise by the data."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums, combined
from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.data.dense import holding
from adaline_xp.dispatch import gpu
from adaline_xp.dispatch.loading import fused_or_plain


def _of_part(function: Callable[..., Sums], origin: Host, part: InMemory) -> Sums:
    return fused_or_plain(function.__name__, part, lambda: part.reduce(function, origin), origin)


def reduce(data: Dataset, function: Callable[..., Sums], origin: Host, algorithm: str) -> Sums:
    """`data.reduce`, for `feature_moments`, `absolute_deviations` and `gram` of `statistics`."""
    if not gpu.repays_a_kernel(data.shape, algorithm):
        return data.reduce(function, origin)
    return combined(data.map_parts(functools.partial(_of_part, function, origin)))


def row_norms(part: InMemory, centre: Host | None, scale: Host, algorithm: str) -> Array:
    plain = functools.partial(part.row_norms, centre, scale)
    fits = holding(scale, part.dtype).dtype == part.dtype
    if part.shape.jitted or not (fits and gpu.repays_a_kernel(part.shape, algorithm)):
        return plain()
    centre = np.zeros(part.shape.n_features) if centre is None else centre
    return fused_or_plain("row_norms", part, plain, centre, scale)

"""The statistics of a fit's set-up: by a kernel where that repays, and otherwise by the data."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums, combined
from adaline_xp.data.dataset import Dataset, InMemory
from adaline_xp.data.dense import DenseDataset, holding
from adaline_xp.dispatch import gpu
from adaline_xp.dispatch.loading import fused_or_plain, or_plain, resolved
from adaline_xp.rule import statistics


def _compiles(data: Dataset, algorithm: str) -> bool:
    if data.shape.platform != "cpu":
        return gpu.repays_a_kernel(data.shape, algorithm)
    return algorithm == "fused" and not data.shape.sparse and isinstance(data, DenseDataset)


def _fused_or_plain[Result](
    name: str, part: InMemory, plain: Callable[[], Result], *given: Host
) -> Result:
    if part.shape.platform == "cpu" and name in ("feature_moments", "deviations", "gram"):
        return or_plain(lambda: resolved(f"numba.set_up:{name}")(part, *given), plain)
    return fused_or_plain(name, part, plain, *given)


def _of_part(function: Callable[..., Sums], origin: Host, part: InMemory) -> Sums:
    return _fused_or_plain(function.__name__, part, lambda: part.reduce(function, origin), origin)


def reduce(data: Dataset, function: Callable[..., Sums], origin: Host, algorithm: str) -> Sums:
    """`data.reduce`, for `feature_moments`, `absolute_deviations` and `gram` of `statistics`."""
    if not _compiles(data, algorithm):
        return data.reduce(function, origin)
    return combined(data.map_parts(functools.partial(_of_part, function, origin)))


def _fuses_norms(data: Dataset, scale: Host, algorithm: str) -> bool:
    fits = holding(scale, data.dtype).dtype == data.dtype
    return fits and not data.shape.jitted and _compiles(data, algorithm)


def row_norms(part: InMemory, centre: Host | None, scale: Host, algorithm: str) -> Array:
    plain = functools.partial(part.row_norms, centre, scale)
    if not _fuses_norms(part, scale, algorithm):
        return plain()
    centre = np.zeros(part.shape.n_features) if centre is None else centre
    return _fused_or_plain("deviations", part, lambda: (None, plain()), centre, scale)[1]


def deviations(
    data: Dataset, centre: Host, scale: Host, algorithm: str
) -> tuple[Host, Array | None]:
    """`statistics.absolute_deviations`, and the `row_norms` if the same read can give them."""

    def alone() -> tuple[Host, None]:
        return reduce(data, statistics.absolute_deviations, centre, algorithm)[0], None

    if isinstance(data, DenseDataset) and _fuses_norms(data, scale, algorithm):
        return _fused_or_plain("deviations", data, alone, centre, scale)
    return alone()

"""Dense rows in the memory of one device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import Sums, spans
from adaline_xp.data.dataset import Arrays, InMemory, Shape
from adaline_xp.data.device import Device
from adaline_xp.rule import gradient as rule
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block, Coding


def holding(scale: Host, dtype: np.dtype[Any]) -> Host:
    """Factors in the working dtype, unless some would overflow it."""
    return scale.astype(dtype) if scale.max() < 1e30 else scale


class DenseDataset:
    def __init__(
        self, arrays: Arrays, coding: Coding, dtype: np.dtype[Any], device: Device
    ) -> None:
        self.arrays, self.coding, self.dtype = arrays, coding, dtype
        self.device, self.algebra, self.backend = device, device, device.backend
        N, n = map(int, arrays.X.shape)
        self.shape = Shape(
            N, n, coding.n_outputs, f"float{8 * dtype.itemsize}", device.platform, N * n
        )

    def active(self) -> AbstractContextManager[Any]:
        return self.device.active()

    def map_parts[Result](self, task: Callable[[InMemory], Result]) -> Sequence[Result]:
        return [task(self)]

    def like(self, arrays: Arrays) -> InMemory:
        return DenseDataset(arrays.map(self.device.put), self.coding, np.dtype(float), self.device)

    def features(self, at: slice | Array) -> Array:
        xp, rows = self.device.xp, self.device.select(self.arrays.X, at)
        return xp.astype(rows, getattr(xp, self.shape.dtype), copy=False)

    def read(self, at: slice | Array, targets: bool = True) -> Block:
        X, (_, y, weight), device = self.features(at), self.arrays, self.device
        weight = None if weight is None else device.select(weight, at)
        if y is None or not targets:
            return Block(X, None, weight)
        return Block(X, rule.targets(device.xp, device.select(y, at), self.coding, X.dtype), weight)

    def take(self, at: slice | Array) -> Block:
        return self.read(at)

    def block_rows(self, n_outputs: int, copies_features: bool) -> int:
        return self.device.block_rows(self.shape.n_features, n_outputs, copies_features)

    def reduce(
        self,
        function: Callable[..., Sums],
        *arrays: Host,
        sample: int | None = None,
        **options: Any,
    ) -> tuple[Host, ...]:
        device, n_rows, placed = self.device, self.shape.n_rows, self.device.put_all(arrays)
        stride = 1 if sample is None else max(1, n_rows // sample)
        function, size = self._adapted(function)

        def part(at: slice) -> Sums:
            at = slice(at.start * stride, min(at.stop * stride, n_rows), stride)
            return tuple(function(device.xp, self.read(at), *placed, **options))

        return device.get_all(*device.sum_blocks(part, spans(0, -(-n_rows // stride), size)))

    def _adapted(self, function: Callable[..., Any]) -> tuple[Callable[..., Any], int]:
        """A statistic as it applies to these rows, and the size of its blocks."""
        size = self.block_rows(self.shape.n_outputs, True)
        if function is statistics.gram and self.shape.platform == "cpu":
            size = max(size, min(4 * self.shape.n_features, 4096))  # To repay adding each one up.
        return function, size

    def _norm_terms(self, centre: Host | None, scale: Host) -> list[Array]:
        centre = np.zeros(self.shape.n_features, self.dtype) if centre is None else centre
        return self.device.put_all([centre, holding(scale, self.dtype)])

    def row_norms(self, centre: Host | None, scale: Host) -> Array:
        xp, terms = self.device.xp, self._norm_terms(centre, scale)
        norms, size = self._adapted(statistics.row_norms)
        blocks = spans(0, self.shape.n_rows, size)
        found = self.device.map_blocks(lambda at: norms(xp, self.read(at, False), *terms), blocks)
        return (
            xp.concat(found) if self.algebra is self.device else self.device.get(xp.concat(found))
        )

"""The loss of some rows, as a term of the objective: through a kernel, or from a small table."""

from __future__ import annotations

import copy
import functools
import math
from typing import Literal, NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data import sparse
from adaline_xp.data.device import Device
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.kernels.protocol import Kernel
from adaline_xp.rule.gradient import Block, uncentred
from adaline_xp.rule.losses import LEAST_SQUARES, Loss, OutputHessian
from adaline_xp.solvers.column_store import sparse_design
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.drawing import Importance, RowSampler
from adaline_xp.solvers.sample import MOST_FLOAT64, InPlace, Sample, design

_FEW_ROWS = 2048
#: A copy in the solver's coordinates, the NumPy array itself, or a copy of a CSR matrix as CSC.
type Layout = Literal["copy", "in place", "by column"]


class Scored(NamedTuple):
    theta: Array
    z: Array
    delta: Array
    cost: Array


class Table:
    """Rows that are multiplied directly."""

    def __init__(
        self,
        algebra: Device,
        block: Block,
        coordinates: Coordinates,
        loss: Loss,
        total_weight: float,
        float64: bool = True,
        layout: Layout = "copy",
    ) -> None:
        xp, (X, Y, weight) = algebra.xp, block
        assert weight is not None
        in_place = layout == "in place"
        small = X.shape[0] * (X.shape[1] + Y.shape[1]) <= MOST_FLOAT64
        dtype = X.dtype if in_place else xp.float64 if float64 or small else xp.float32
        self.Y = xp.astype(Y, dtype, copy=False)
        if not is_sparse(X):
            self.Y = xp.empty(Y.shape[::-1], dtype=dtype, device=algebra.handle).T
            self.Y[...] = xp.astype(Y, dtype, copy=False)
        share = xp.astype(weight, xp.float64) / total_weight
        if in_place:
            self.sample: Sample = InPlace(X, coordinates, share)
        elif layout == "by column":
            X = X if coordinates.centre is None else sparse.centred(X, coordinates.centre)
            self.sample = Sample(np, sparse_design(X, coordinates.scale, dtype), share)
        else:
            self.sample = Sample(xp, design(algebra, X, coordinates, dtype), share)
        self._weight = xp.astype(share, dtype)[:, None]
        self.loss, self.eps = loss, float(xp.finfo(dtype).eps)
        self.has_biases = bool(coordinates.scale[0])
        #: That of its own arithmetic, where `eps` may be that of the data.
        self.rounding = self.eps
        #: No column's root mean square is larger.
        self.longest = math.inf
        #: Whether it is more than a sample.
        self.complete = True
        self._recent: list[Scored] = []
        self._constant: Curvature | None = None

    @property
    def whole(self) -> Table:
        return self

    def with_loss(self, loss: Loss) -> Table:
        twin = copy.copy(self)
        twin.loss, twin._recent, twin._constant = loss, [], None
        return twin

    def at(self, theta: Array) -> Scored:
        """The last two are kept, for the curvature and for a dual point."""
        for own in self._recent:
            if own.theta is theta:
                return own
        xp, z = self.sample.xp, self.sample.scores(theta)
        delta, costs = self.loss.function(xp, z, self.Y)
        self._recent = [
            *self._recent[-1:],
            Scored(theta, z, delta, xp.sum(self.sample.weight @ costs)),
        ]
        return self._recent[-1]

    def _scores(self, theta: Array) -> Array:
        known = (own.z for own in self._recent if own.theta is theta)
        return self.sample.scores(theta) if (z := next(known, None)) is None else z

    def value_and_grad(self, theta: Array) -> tuple[Array, Array]:
        scored = self.at(theta)
        return scored.cost, self.sample.sums(scored.delta * self._weight)

    def curvature(self, theta: Array, n_rows: int) -> Curvature:
        found = self._constant or self._measured(theta)
        self._constant = found if self.loss is LEAST_SQUARES else None
        return found

    def _measured(self, theta: Array) -> Curvature:
        assert self.loss.hessian is not None
        sample, xp = self.sample, self.sample.xp
        # Always float64: a saturated softmax's curvature is a difference of numbers near 1.
        z, Y = (xp.astype(a, xp.float64, copy=False) for a in (self._scores(theta), self.Y))
        (diagonal, coupling), weight = self.loss.hessian(xp, z, Y), sample.weight[:, None]
        # Where Δ has rounded to zero, a far-out row's curvature would hold its column still.
        if self.loss.bounded and (xp is not np or diagonal.min() <= self.eps):
            live = OutputHessian(diagonal, coupling).variances() > self.eps
            live = live if coupling is None else xp.any(live, axis=1, keepdims=True)
            weight = xp.where(live, weight, 0.0)
        coupling = None if coupling is None else coupling * xp.sqrt(weight)
        z = z if self.loss.bend_width is None else (z - Y) / self.loss.bend_width
        return Curvature(sample, OutputHessian(diagonal * weight, coupling), None, self.complete, z)

    def attend_to(self, direction: Array) -> None:
        """It has every row already."""

    def some_rows(self) -> Table:
        return self


class KernelRows:
    """Rows that a kernel reads in each pass. Their curvature is that of a sample."""

    def __init__(
        self,
        kernel: Kernel,
        algebra: Device,
        coordinates: Coordinates,
        loss: Loss,
        total_weight: float,
        sampler: RowSampler,
        layout: Layout = "copy",
    ) -> None:
        self.kernel, self.algebra, self.coordinates = kernel, algebra, coordinates
        self.loss, self.total_weight, self.sampler = loss, total_weight, sampler
        self.layout = layout
        self._scale = algebra.put(coordinates.scale[:, None])
        #: A sample that serves at any weights, and the rows that were asked of it.
        self._kept: tuple[Table, float] | None = None
        self._unsampled: list[Host] = []

    def value_and_grad(self, theta: Array) -> tuple[Array, Array]:
        device, W = self.kernel.data.device, (theta * self._scale).T[None, ...]
        if device is self.algebra:
            total, G = self.kernel.value_and_grad(W)
        else:
            total, G = device.get_all(*self.kernel.value_and_grad(device.put(W)))
        return total[0] / self.total_weight, G[0, ...].T * (self._scale / self.total_weight)

    def _of_raw_rows(self, theta: Array) -> Host:
        """The weights that score X itself."""
        centre, W = self.coordinates.centre, self.coordinates.weights(to_host(theta))
        return W if centre is None else np.asarray(uncentred(np, W, centre))

    def draw(self, theta: Array | None, n_rows: int) -> Block:
        """About so many rows, by their length and their curvature at theta, with new weights."""
        assert self.loss.hessian is not None
        share, importance = n_rows / self.kernel.data.shape.n_rows, None
        if share < 1:
            by_scores = self.loss is not LEAST_SQUARES and self.loss.bend_width is None
            W = self._of_raw_rows(theta) if theta is not None and by_scores else None
            importance = Importance(
                W if W is not None and W[:, 1:].any() else None,
                self.loss.hessian,
                np.concatenate(self._unsampled) if self._unsampled else None,
            )
        block = self.sampler.draw(importance, share)
        return block if self.algebra is self.kernel.data.algebra else Block(*map(to_host, block))  # type: ignore[arg-type]

    def table(self, theta: Array | None, n_rows: int) -> Table:
        if self._kept and self._kept[1] >= n_rows:
            return self._kept[0]
        block = self.draw(theta, n_rows)
        where, total = self.coordinates, self.total_weight
        table = Table(self.algebra, block, where, self.loss, total, False, self.layout)
        table.eps = float(np.finfo(self.kernel.data.dtype).eps)
        table.complete = n_rows >= self.kernel.data.shape.n_rows
        if table.complete:
            self._kept = table, math.inf
        elif self.loss is LEAST_SQUARES or self.loss.bend_width is not None:
            self._kept = table, n_rows
        return table

    @property
    def whole(self) -> Table | None:
        """All its rows, if a sample has held them."""
        return self._kept[0] if self._kept and self._kept[1] == math.inf else None

    def some_rows(self) -> Table:
        """A small sample."""
        size = self.kernel.data.shape.n_rows
        return self.table(None, size if size <= 2 * _FEW_ROWS else _FEW_ROWS)

    def curvature(self, theta: Array, n_rows: int) -> Curvature:
        return self.table(theta, n_rows).curvature(theta, n_rows)

    def attend_to(self, direction: Array) -> None:
        """Later samples give some of their places to the rows that this step moves most."""
        if self.whole is None:
            W = self._of_raw_rows(direction @ self.algebra.put(_mixture(direction.shape[1])))
            size = float(np.abs(W[0, 1:] / (self.coordinates.scale[1:] + 1e-300)).max())
            self._unsampled, self._kept = [*self._unsampled, W / (size or 1.0)], None


@functools.cache
def _mixture(n_outputs: int) -> Host:
    return np.random.default_rng(0).normal(size=(n_outputs, 1))

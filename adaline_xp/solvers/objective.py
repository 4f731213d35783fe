"""What `eta="auto"` minimises: a loss, a penalty and, in a stream, a quadratic for past rows.

Every value is for a unit of sample weight, and in the solver's coordinates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from adaline_xp._types import Array, Namespace
from adaline_xp.data.device import HOST, Device
from adaline_xp.rule.losses import Loss
from adaline_xp.solvers import curvature
from adaline_xp.solvers.cost import Size
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.penalties import Penalty, inner
from adaline_xp.solvers.rows import Table


class Term(Protocol):
    """A smooth part of the objective."""

    @property
    def whole(self) -> Table | None:
        """All its rows, if it has them as a table."""

    def value_and_grad(self, theta: Array) -> tuple[Array, Array]: ...

    def curvature(self, theta: Array, n_rows: int) -> Curvature:
        """From about `n_rows` rows, or more."""

    def attend_to(self, direction: Array) -> None:
        """Have later curvatures hold the rows that vary along a direction."""


class Point(NamedTuple):
    theta: Array
    #: Without the penalty, and with it.
    cost: float
    value: float
    #: It leaves out the penalty's kink.
    gradient: Array
    #: Its product with the direction that was asked for.
    along: float = 0.0


class Step(NamedTuple):
    """A direction to subtract from the weights."""

    direction: Array
    #: The rate at which the objective falls along it, and the decrease that the model predicts.
    slope: float
    predicted: float
    #: The part of that rate which is the kink's, and the length up to which it holds.
    kink_slope: float = 0.0
    longest: float = math.inf


@dataclass
class Objective:
    algebra: Device
    loss: Loss
    terms: Sequence[Term]
    penalty: Penalty
    size: Size
    #: Roughly the cost of a model that says nothing.
    null_cost: float
    #: The relative rounding error of a pass.
    eps: float
    n_passes: int = 0

    @property
    def xp(self) -> Namespace:
        return self.algebra.xp

    @property
    def table(self) -> Table | None:
        """The rows, if they are all of its loss and are held as one."""
        return self.terms[0].whole if len(self.terms) == 1 else None

    def numbers(self, *scalars: Array) -> list[float]:
        """On the host, with one wait for the device."""
        return list(map(float, scalars if self.algebra is HOST else self.algebra.get_all(*scalars)))

    def at(self, theta: Array, direction: Array | None = None) -> Point:
        """One pass over X."""
        self.n_passes += 1
        theta = theta if self.penalty.floor is None else self.xp.maximum(theta, self.penalty.floor)
        cost, gradient = self.terms[0].value_and_grad(theta)
        for term in self.terms[1:]:
            more = term.value_and_grad(theta)
            cost, gradient = cost + more[0], gradient + more[1]
        if self.loss.shift_invariant and self.penalty.kink:
            # Only rounding gives that shift a slope, and no ridge would stop a step along it.
            gradient = gradient - self.xp.mean(gradient, axis=1, keepdims=True)
        return self._penalised(theta, cost, gradient, direction)

    def along(self, theta: Array, direction: Array) -> list[float]:
        """The value, and its slope along a direction, from the `table`'s scores alone."""
        table = self.table
        assert table is not None
        scored, moves = table.at(theta), table.sample.scores(direction)
        penalty, slope = self.penalty.value_and_grad(theta)
        of_loss = self.xp.sum(table.sample.weight @ (scored.delta * moves))
        return self.numbers(scored.cost + penalty, of_loss + inner(self.xp, slope, direction))

    def _penalised(self, theta: Array, cost: Array, G: Array, direction: Array | None) -> Point:
        penalty, slope = self.penalty.value_and_grad(theta)
        slope += G
        along = 0.0 if direction is None else inner(self.xp, slope, direction)
        cost, penalty, along = self.numbers(cost, penalty, along)
        return Point(theta, cost, cost + penalty, slope, along)

    def adopted(self, point: Point, penalty: Penalty) -> Point:
        """A point that was taken under another penalty, with no pass over X."""
        G = penalty.loss_gradient(point.theta, point.gradient)
        return self._penalised(point.theta, point.cost, G, None)

    def curvature(self, theta: Array, n_rows: int) -> Curvature:
        parts = [term.curvature(theta, n_rows) for term in self.terms]
        return curvature.added(parts) if len(parts) > 1 else parts[0]

    def noise(self, point: Point) -> float:
        """The rounding error of the value."""
        scale = max(abs(point.value), self.null_cost)
        size = abs(point.value) if self.loss.least == 0 else scale  # Other costs may cancel.
        return 4 * self.eps * math.sqrt(size * scale) + self.eps**2 * scale

"""What a preconditioner does, and what it says of its cost beforehand."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from adaline_xp._types import Array
from adaline_xp.solvers.curvature import Curvature


class Preconditioner(Protocol):
    """An approximation P to the inverse of a curvature plus a ridge."""

    def apply(self, G: Array) -> Array:
        """P times a gradient, `(1 + n, m)`."""

    def determined(self) -> Array:
        """γ: the number of slopes less tr(P·ridge), or how many directions the loss determines."""

    def with_ridge(self, ridge: Array) -> Preconditioner | None:
        """For another ridge, if that costs next to nothing."""


class Inputs(NamedTuple):
    curvature: Curvature
    ridge: Array
    #: The share of the diagonal below which a curvature is lost in the rounding of the gradient.
    rounding: float
    #: The last one, whose parts that age slowly may serve again.
    previous: Preconditioner | None = None
    #: Whether it must follow any multiple of this ridge exactly.
    scalable: bool = False


class Recipe(NamedTuple):
    name: str
    #: In the operations of `cost.work`, and the rows that it wants.
    cost: float
    n_rows: int
    build: Callable[[Inputs], Preconditioner]
    #: If not, it may miss a direction in which columns nearly cancel.
    sees_every_direction: bool = False
    #: Whether it is Newton's own, so that L-BFGS has nothing to correct while it is fresh.
    exact: bool = False

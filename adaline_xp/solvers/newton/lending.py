"""Lets a fit use the curvature that was measured for another fold, or at a nearby strength.

Only the curvature goes from fold to fold. It sets how fast a fit moves, but not where to. Weights
never do: a fit remembers its start to within its `tol`, and so would remember its held-out rows.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.solvers.newton.curvature import Curvature
from adaline_xp.solvers.newton.objective import Objective
from adaline_xp.solvers.newton.schedule import Form

#: The most numbers that a lender holds.
_MOST_ELEMENTS = 1 << 27
#: A curvature serves strengths within this ratio of its own.
_NEAR = 1.6


class Loan(NamedTuple):
    curvature: Curvature
    form: Form
    sees_every_direction: bool
    #: The lender's coordinates, and the loss's mean curvature along a feature of unit size.
    scale: Host
    typical: float

    def converted(self, objective: Objective, l2: float) -> Curvature:
        """In the borrower's coordinates. In doubt it overstates a step, which a search detects."""
        theirs, ours = self.scale, objective.scaling.scale
        shared, penalty = (theirs > 0) & (ours > 0), l2 * (np.arange(len(ours)) > 0)
        own = self.typical + penalty * ours**2
        alike = np.sqrt((self.typical + penalty * theirs**2) / own)
        factors = objective.array(np.where(shared, np.maximum(theirs / ours, alike), 0)[:, None])
        # A feature that is constant on the lender's rows has no curvature there.
        rest = objective.array(np.where(~shared & (ours > 0), 1 / own, 0)[:, None])

        def apply(G: Array) -> Array:
            return factors * self.curvature.apply(factors * G) + rest * G

        return self.curvature._replace(apply=apply)


class Lender:
    """The curvatures near the optima of `n_folds` like problems, by the strength of L2."""

    def __init__(self, n_folds: int = 1) -> None:
        self.n_folds = n_folds
        self._loans: dict[float, Loan] = {}
        self._room = _MOST_ELEMENTS

    def near(self, l2: float) -> Loan | None:
        ratios = {abs(math.log(l2 / own)): own for own in self._loans}
        least = min(ratios, default=math.inf)
        return self._loans[ratios[least]] if least < math.log(_NEAR) else None

    def offer(self, l2: float, loan: Loan, n_elements: int) -> None:
        """It replaces one that did not serve."""
        if l2 in self._loans or n_elements <= self._room:
            self._room -= 0 if l2 in self._loans else n_elements
            self._loans[l2] = loan

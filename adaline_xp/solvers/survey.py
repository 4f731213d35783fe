"""Measures an objective's curvature, and mends it when a step shows it to be too low.

That has two causes. A sample may lack the few rows that have some category, or that tell two
columns apart. And rows that lie far on the wrong side have a slope but no curvature. Either
direction then swamps every step.
"""

from __future__ import annotations

import math

from adaline_xp._types import Array
from adaline_xp.solvers.cost import Size
from adaline_xp.solvers.curvature import Curvature
from adaline_xp.solvers.objective import Objective, Step

#: By what the damping falls after a whole step, and the least that counts.
_EASING, _LEAST_DAMPING = 4, 1e-15
#: How often a fit may ask for other rows, and how many more it then takes.
_MOST_REDRAWS, _OVERSAMPLING = 16, 4
#: What rounding leaves of the diagonal of a float64 Hessian.
_LEAST_ROUNDING = 1e-13


class Survey:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        #: What is added to the curvature of each score (Levenberg and Marquardt).
        self.damping = 0.0
        self.rounding = max(objective.eps, _LEAST_ROUNDING)
        self._redraws = 0

    @property
    def size(self) -> Size:
        size = self.objective.size
        return size._replace(oversampling=_OVERSAMPLING) if self._redraws else size

    def at(self, theta: Array, n_rows: int) -> Curvature:
        found = self.objective.curvature(theta, n_rows)
        return found.damped(self.damping) if self.damping else found

    def redraw(self, direction: Array, curvature: Curvature) -> bool:
        """Have later samples hold the rows that vary along a direction. False if they cannot."""
        if (curvature.complete and self._redraws) or self._redraws == _MOST_REDRAWS:
            return False
        self._redraws += 1
        for term in self.objective.terms:
            term.attend_to(direction)
        return True

    def mend(self, step: Step, length: float, curvature: Curvature) -> None:
        """After a line search that took only this share of the step that a new curvature gave."""
        if not step.predicted < math.inf:  # Rounding has left the Hessian indefinite.
            self.rounding = min(100 * self.rounding, 1.0)
        elif (self._redraws or curvature.complete) and (
            bend := curvature.barrier_along(step.direction)
        ):
            # As much as would have given this length (Fletcher, 1971).
            added = step.slope * (1 / max(length, _LEAST_DAMPING) - 1) / bend
            self.damping = min(self.damping + added, 1.0)
        self.redraw(step.direction, curvature)

    def ease(self, factor: float = 1.0) -> None:
        self.damping = self.damping / (_EASING * factor) if self.damping > _LEAST_DAMPING else 0.0

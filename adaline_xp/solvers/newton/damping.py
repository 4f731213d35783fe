"""Levenberg–Marquardt damping, for a fit whose steps have shrunk to nothing.

Under a weak penalty, a step may throw the few rows of some rare direction far to the wrong side.
They then have a slope but no curvature, and that direction swamps every later step.
"""

from __future__ import annotations

from typing import NamedTuple

#: So many steps in a row, each cut to under this share of its length, start the damping.
_PATIENCE, _SHORT = 2, 0.02
_FIRST, _MOST, _LEAST = 1e-4, 0.1, 1e-9


class Damping(NamedTuple):
    #: What is added to the curvature of each score.
    strength: float = 0.0
    n_short_steps: int = 0

    def after(self, length: float) -> Damping:
        """After a line search that took this share of its step."""
        if length >= _SHORT:
            return self.eased(4 if length > 0.99 else 1)
        stuck = self.strength or self.n_short_steps + 1 >= _PATIENCE
        strength = min(max(30 * self.strength, _FIRST), _MOST) if stuck else 0.0
        return Damping(strength, self.n_short_steps + 1)

    def eased(self, factor: float) -> Damping:
        return Damping(self.strength / factor if self.strength > _LEAST else 0.0)

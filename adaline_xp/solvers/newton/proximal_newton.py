"""With L1, each step minimises the quadratic model plus that penalty."""

from __future__ import annotations

from adaline_xp.solvers.driver import Report
from adaline_xp.solvers.newton import active_set, outliers
from adaline_xp.solvers.newton.base import BlindSpot, Iterate, Newton
from adaline_xp.solvers.newton.schedule import Form

#: By how much the true gap may exceed the decrease that the model predicts.
_CAUTION = 8


class ProximalNewton(Newton):
    def init(self) -> Iterate:
        return Iterate(self.first_point())

    def step(self, state: Iterate, most_epochs: int) -> tuple[Iterate, Report]:
        objective, point, size = self.objective, state.point, self.prepared.size
        n_rows = max(size.sample_rows(Form.DIAGONAL), size.sample_rows(Form.WHOLE))
        local = self.prepared.sampler.at(objective, point.theta, n_rows)
        step, zeros_settled, exact = active_set.newton_step(objective, local, point)
        gap = self.allowed_gap(point)
        small = zeros_settled and _CAUTION * self.caution * step.predicted <= gap
        small &= exact or self.recent_gain(state, 2) <= gap / 2
        if small or self.at_rounding_level(state, step):
            G = active_set.steepest(objective, point)
            if not outliers.hide_progress(objective, local.sample, point, G, step, gap):
                return state, self.report(point, converged=True)
        try:
            found = None if self.stagnant(state) else self.search(point, step, True, local)
        except BlindSpot:
            return self.step(state, most_epochs)
        if found is None:
            return state, self.report(
                point, converged=self.is_negligible(point, step), stalled=True
            )
        state.advance(found, step)
        return state, self.report(point)

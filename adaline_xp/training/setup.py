"""All that is fixed before the first epoch: the rows to run on, the steps and the first state."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from adaline_xp._types import Host
from adaline_xp.rule import update as rule
from adaline_xp.rule.gradient import uncentred
from adaline_xp.rule.update import State, Steps
from adaline_xp.training.batches import Batches
from adaline_xp.training.plan import WHITENED_EPOCHS, Problem, make_job, make_plan
from adaline_xp.training.settings import Settings
from adaline_xp.training.start import Start, cold_start


class Setup:
    def __init__(
        self, problem: Problem, runs: Sequence[Settings], starts: Sequence[Start], online: bool
    ) -> None:
        self.problem, self.runs, self.starts, self.online = problem, runs, starts, online
        first = runs[0]
        self.plan = plan = make_plan(problem, runs, online, starts[0].carry.largest_norm)
        self.n_epochs = 1 if online else first.n_iter
        if plan.whitener is not None and plan.tol is not None:
            self.n_epochs = min(self.n_epochs, WHITENED_EPOCHS)
        self.job = job = make_job(plan, runs, self.n_epochs)
        self.rows = rows = plan.rows if first.plain else plan.rows.tuned(job)
        self.full = job.batch_size == rows.n_rows
        # Automatic steps span the square of the range of the features.
        orders = np.abs(np.log10(plan.rate[plan.rate > 0])).max(initial=0)
        extreme = plan.idle is not None and orders > 30
        self.dtype = np.dtype(float) if plan.accelerated or extreme else rows.dtype
        (self.centre,) = rows.put_all([None if plan.on_factor else plan.centre])
        cold, self.initial, self.generator = self._starting_weights()
        self.steps = self._steps(cold)
        penalised = self.steps.l1 is not None or self.steps.l2 is not None
        self.batches = Batches(
            rows, job, first, problem.total_weight, penalised, self.generator, starts[0].carry.t
        )

    def _starting_weights(self) -> tuple[Host, Host, np.random.RandomState | None]:
        """The cold start and the actual one, in the plan's coordinates, and the shuffler."""
        plan, first = self.plan, self.runs[0]
        shape = self.rows.coding.n_outputs, 1 + self.rows.n_features
        shuffles = first.shuffle and not self.full
        drawn = [
            cold_start(run, start, shape, shuffles, start.coef is None or plan.tol is not None)
            for run, start in zip(self.runs, self.starts, strict=True)
        ]
        cold = np.stack([W for W, _ in drawn])
        if plan.idle is not None:  # Random weights should suit the scaled features.
            cold *= np.sqrt(plan.rate / np.maximum(plan.eta[:, None], 1e-300))[:, None, :]
        if plan.bias is not None:
            cold[..., 0] = plan.bias
        initial = cold.copy()
        for W, start in zip(initial, self.starts, strict=True):
            if start.coef is not None:
                W[:, 1:] = start.coef
            if start.coef is not None or start.intercept is not None:
                W[:, 0] = 0 if start.intercept is None else start.intercept
                W[...] = W if plan.centre is None else uncentred(np, W, -plan.centre)
        for W in (cold, initial):
            W[..., 0] *= first.fit_intercept
            if plan.idle is not None:
                W[..., plan.idle] = 0
        return cold.astype(self.dtype), initial.astype(self.dtype), drawn[0][1]

    def _steps(self, cold: Host) -> Steps:
        """The `Steps`, on the host."""
        plan, momentum = self.plan, self.runs[0].momentum
        slopes = np.arange(plan.rate.shape[1]) > 0
        strengths = (np.array([getattr(run, name) for run in self.runs]) for name in ("l2", "l1"))
        l2, l1 = (
            (s[:, None, None] * slopes).astype(self.dtype) if s.any() else None for s in strengths
        )
        rate = plan.rate[:, None, :].astype(self.dtype)
        steps = Steps(
            rate, l2, l1, np.asarray(momentum, self.dtype) if momentum else None, plan.whitener
        )
        if plan.tol is None:
            return steps
        eps = float(np.finfo(self.rows.dtype).eps)
        limit = plan.tol**2 * self.progress_at(cold, steps)
        if plan.accelerated:  # A gradient that starts at rounding level cannot fall further.
            limit = np.maximum(limit, eps**2 * self.problem.idle_cost / 4)
        return steps._replace(limit=limit, rounding=np.asarray(eps / 2, self.dtype))

    def gradient_at(self, W: Host) -> list[Host]:
        rows = self.rows
        return [rows.get(part) for part in rows.gradient(self.job.loss, rows.put(W), self.centre)]

    def progress_at(self, W: Host, steps: Steps) -> Host:
        gradient = self.gradient_at(W)[0]
        return np.asarray(rule.progress(np, W, gradient, steps, self.problem.total_weight))

    def first_state(self) -> State:
        W, n_models = self.initial, len(self.runs)
        state = State(W)
        if self.plan.accelerated:
            state = State(W, W, np.zeros((n_models, 1, 1)))
        elif self.steps.momentum is not None:
            kept = (start.carry.velocity for start in self.starts)
            velocities = [np.zeros_like(W[0]) if v is None else v for v in kept]
            state = State(W, np.array(velocities, self.dtype))
        if self.full and self.plan.tol is not None:
            state = state._replace(
                running=np.ones((n_models, 1, 1), bool),
                updates=np.zeros((n_models, 1, 1), np.int32),
            )
        return state

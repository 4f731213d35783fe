"""The delta rule as written: a step of fixed size after each batch, for a stack of models."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.rule import update as rule
from adaline_xp.rule.losses import PERCEPTRON
from adaline_xp.rule.update import State, Steps
from adaline_xp.solvers.driver import Report, Solution
from adaline_xp.training.batches import Batches
from adaline_xp.training.plan import Problem, make_job, make_plan
from adaline_xp.training.settings import Settings
from adaline_xp.training.start import Carry, Start, cold_start, given_weights, raw_weights

#: The length of a step, between which the driver looks for divergence and hears Ctrl-C.
_STEP_SECONDS = 0.25


class Descent(NamedTuple):
    on_device: State
    #: A copy of the weights, and the models that have converged and so stand still.
    W: Host
    converged: Host


class GradientDescent:
    def __init__(
        self, problem: Problem, runs: Sequence[Settings], starts: Sequence[Start], online: bool
    ) -> None:
        self.problem, self.runs, self.starts, first = problem, runs, starts, runs[0]
        self.plan = plan = make_plan(problem, runs, online, starts[0].carry.largest_norm)
        self.tol = None if online else first.tol
        self.job = job = make_job(plan, runs, 1 if online else first.n_iter)
        self.rows = rows = plan.rows if first.plain else plan.rows.tuned(job)
        self.full = job.batch_size == rows.n_rows
        # Automatic steps span the square of the range of the features.
        extreme = plan.scaled and np.abs(np.log10(plan.rate[plan.rate > 0])).max(initial=0) > 30
        self.dtype = np.dtype(float) if extreme else rows.dtype
        (self.centre,) = rows.put_all([plan.centre])
        self.cold, self.initial, self.generator = self._starting_weights()
        self.steps = steps = self._steps()
        self.placed_steps = Steps(*rows.put_all(steps))
        penalised = steps.l1 is not None or steps.l2 is not None
        self.batches = Batches(
            rows, job, first, problem.total_weight, penalised, self.generator, starts[0].carry.t
        )
        self.ends_without_mistakes = job.loss is PERCEPTRON and first.eta is None

    def _starting_weights(self) -> tuple[Host, Host, np.random.RandomState | None]:
        """The cold start and the actual one, in the plan's coordinates, and the shuffler."""
        plan, first = self.plan, self.runs[0]
        shape = self.rows.coding.n_outputs, 1 + self.rows.n_features
        shuffles = first.shuffle and not self.full
        drawn = [
            cold_start(run, start, shape, shuffles, start.coef is None or self.tol is not None)
            for run, start in zip(self.runs, self.starts, strict=True)
        ]
        cold = np.stack([W for W, _ in drawn])
        if plan.scaled:  # Random weights should suit the scaled features.
            cold *= np.sqrt(plan.rate / np.maximum(plan.eta[:, None], 1e-300))[:, None, :]
        if plan.bias is not None:
            cold[..., 0] = plan.bias
        initial = np.stack(
            [
                given_weights(W, start, plan.centre)
                for W, start in zip(cold, self.starts, strict=True)
            ]
        )
        for W in (cold, initial):
            W[..., 0] *= first.fit_intercept
            if plan.scaled:
                W[..., plan.rate[0] == 0] = 0
        return cold.astype(self.dtype), initial.astype(self.dtype), drawn[0][1]

    def _steps(self) -> Steps:
        rate, momentum = self.plan.rate[:, None, :].astype(self.dtype), self.runs[0].momentum
        slopes = np.arange(rate.shape[2]) > 0
        strengths = (np.array([getattr(run, name) for run in self.runs]) for name in ("l2", "l1"))
        l2, l1 = (
            (s[:, None, None] * slopes).astype(self.dtype) if s.any() else None for s in strengths
        )
        return Steps(rate, l2, l1, np.asarray(momentum, self.dtype) if momentum else None)

    def _gradient(self, W: Host) -> list[Host]:
        rows = self.rows
        return [rows.get(part) for part in rows.gradient(self.job.loss, rows.put(W), self.centre)]

    def _norms(self, W: Host, gradient: Host) -> Host:
        total = self.problem.total_weight
        return np.asarray(rule.squared_gradient_norm(np, W, gradient, self.steps, total))

    @functools.cached_property
    def _limit(self) -> Host:
        return (self.tol or 0) ** 2 * self._norms(self.cold, self._gradient(self.cold)[0])

    def _within_tol(self, W: Host, gradient: Host) -> Host:
        """Whether each model's gradient is within the limit, or too small to move its weights."""
        norms, rate = self._norms(W, gradient), self.steps.rate
        size = np.sum(W * (W / np.where(rate > 0, rate, np.inf)), axis=(1, 2))
        rounding = size * (np.finfo(self.rows.dtype).eps / 2) ** 2
        return np.asarray((norms <= self._limit) | ((norms <= rounding) & (size < np.inf)))

    def init(self) -> Descent:
        W, velocity = self.initial, None
        if self.steps.momentum is not None:
            kept = (start.carry.velocity for start in self.starts)
            velocity = np.array([np.zeros_like(W[0]) if v is None else v for v in kept], self.dtype)
        return Descent(State(*self.rows.put_all([W, velocity])), W, np.zeros(len(W), bool))

    def _epochs(self, n_epochs: int) -> Any:
        stretch = self.batches.take(n_epochs)
        return stretch._replace(pace=stretch.pace.astype(self.dtype, copy=False))

    def _watched_epoch(self, state: Descent) -> tuple[Descent, Host]:
        """A full batch with a `tol`, whose gradient serves both the test and the update."""
        rows, (gradient, costs) = self.rows, self._gradient(state.W)
        old = State(*(None if part is None else rows.get(part) for part in state.on_device))
        new = rule.update(
            np, old, gradient, self.steps, self._epochs(1).pace[0, 0], self.job.nesterov
        )
        still = state.converged[:, None, None]
        kept: list[Any] = [
            None if a is None else np.where(still, a, b) for a, b in zip(old, new, strict=True)
        ]
        converged = state.converged | self._within_tol(old.W, gradient)
        return Descent(State(*rows.put_all(kept)), kept[0], converged), costs[None, :]

    def step(self, state: Descent, most_epochs: int) -> tuple[Descent, Report]:
        rows, before = self.rows, state.W
        if self.tol is not None and self.full:
            state, costs = self._watched_epoch(state)
        else:
            length = min(
                int(_STEP_SECONDS / rows.epoch_seconds(self.job)), self.batches.most_epochs
            )
            length = 1 if self.tol is not None or self.ends_without_mistakes else max(length, 1)
            epochs = self._epochs(min(length, most_epochs))
            moved, costs, _ = rows.run(
                self.job, state.on_device, self.placed_steps, self.centre, epochs
            )
            W = rows.get(moved.W)
            converged = (
                state.converged if self.tol is None else self._within_tol(W, self._gradient(W)[0])
            )
            state = Descent(moved, W, converged)
        reached = np.flatnonzero(state.converged).tolist()
        if self.ends_without_mistakes and costs[0, 0] == 0:
            # A tie is a mistake that costs nothing, but it moves the weights.
            decays = before.any() and (self.runs[0].l1 or self.runs[0].l2)
            reached = [0] if decays or np.array_equal(before, state.W) else reached
        overflowed = np.flatnonzero(~np.isfinite(state.W).all(axis=(1, 2))).tolist()
        return state, Report(costs, reached, overflowed)

    @functools.cached_property
    def _starting_costs(self) -> Host:
        return self._gradient(self.initial)[1]

    def first_cost(self, model: int) -> float:
        known = self.starts[model].carry.first_cost
        if known is None:
            return float(self._starting_costs[model])
        return known * self.problem.total_weight

    def solution(self, state: Descent, model: int, costs: Host) -> Solution:
        plan, run, carry = self.plan, self.runs[model], self.starts[model].carry
        dtype, velocity = self.problem.rows.dtype, state.on_device.velocity
        key, position = carry.shuffle_key, carry.shuffle_position
        if self.generator:
            twister: Any = self.generator.get_state()
            key, position = twister[1:3]
        first_cost = float(costs[0]) / self.problem.total_weight
        carry = Carry(
            t=carry.t + len(costs) * self.batches.per_epoch,
            velocity=None if velocity is None else self.rows.get(velocity)[model].astype(dtype),
            shuffle_key=key,
            shuffle_position=position,
            largest_norm=max(plan.largest_norm, carry.largest_norm),
            first_cost=first_cost if carry.first_cost is None else carry.first_cost,
        )
        algorithm = "factor" if plan.on_factor else self.rows.algorithm
        W = raw_weights(state.W[model], plan.centre, dtype)
        return Solution(W, float(plan.eta[model]), run.alpha, algorithm, carry)

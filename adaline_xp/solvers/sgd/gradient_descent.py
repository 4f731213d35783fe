"""The delta rule as written: a step of fixed size after each batch, for a stack of models."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.libraries import to_host
from adaline_xp.dispatch.build import make_kernel
from adaline_xp.dispatch.choose import Plan, rounding_adds_up
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.rule import update as rule
from adaline_xp.rule.losses import PERCEPTRON
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms
from adaline_xp.settings import Settings
from adaline_xp.solvers import factor
from adaline_xp.solvers.checkpoints import Checkpoints
from adaline_xp.solvers.driver import Report, Solution
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.sgd.batches import Batches
from adaline_xp.solvers.sgd.step_sizes import StepSizes
from adaline_xp.solvers.start import Carry, Start, cold_start, given_weights, raw_weights

#: The length of a step, between which the driver looks for divergence and hears Ctrl-C.
_STEP_SECONDS = 0.25


class Descent(NamedTuple):
    on_device: State
    #: A copy of the weights, and the models that have converged and so stand still.
    W: Host
    converged: Host


class GradientDescent:
    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        job: Job,
        runs: Sequence[Settings],
        starts: Sequence[Start],
        sizes: StepSizes,
        checkpoints: Checkpoints[Any] | None,
    ) -> None:
        self.checkpoints = checkpoints
        self.problem, self.runs, self.starts, self.sizes = problem, runs, starts, sizes
        first, data = runs[0], problem.data
        # Automatic steps span the square of the range of the features.
        extreme = sizes.scaled and np.abs(np.log10(sizes.rate[sizes.rate > 0])).max(initial=0) > 30
        if extreme or rounding_adds_up(data.shape, job, plan):
            job = job._replace(wide_weights=data.dtype == np.float32)
        if plan.table == "factor":
            table = problem.factor() if problem.factor else factor.reduce_rows(data)
            data = data.like(table.data(None))
        self.plan, self.job, self.tol = plan, job, first.tol if job.watched else None
        self.kernel = make_kernel(plan, data, job, sizes.centre)
        self.device, self.eps = self.kernel.data.device, np.finfo(data.dtype).eps
        self.dtype = np.dtype(float) if job.wide_weights else data.dtype
        self.cold, self.initial, self.generator = self._starting_weights()
        self.hyper = hyper = self._hyperparameters()
        self.placed_hyper = Hyperparameters(*self.device.put_all(hyper))
        penalised = hyper.l1 is not None or hyper.l2 is not None
        self.batches = Batches(
            data, job, first, problem.total_weight, penalised, self.generator, starts[0].carry.t
        )
        self.ends_without_mistakes = job.loss is PERCEPTRON and job.automatic

    def _starting_weights(self) -> tuple[Host, Host, np.random.RandomState | None]:
        """The cold start and the actual one, for X − centre, and the shuffler."""
        sizes, first = self.sizes, self.runs[0]
        shape = self.problem.data.shape.n_outputs, 1 + self.problem.data.shape.n_features
        shuffles = self.job.shuffled
        drawn = [
            cold_start(run, start, shape, shuffles, start.coef is None or self.tol is not None)
            for run, start in zip(self.runs, self.starts, strict=True)
        ]
        cold = np.stack([W for W, _ in drawn])
        if sizes.scaled:  # Random weights should suit the scaled features.
            cold *= np.sqrt(sizes.rate / np.maximum(sizes.eta[:, None], 1e-300))[:, None, :]
        if sizes.bias is not None:
            cold[..., 0] = sizes.bias
        initial = np.stack(
            [
                given_weights(W, start, sizes.centre)
                for W, start in zip(cold, self.starts, strict=True)
            ]
        )
        for W in (cold, initial):
            W[..., 0] *= first.fit_intercept
            if sizes.scaled:
                W[..., sizes.rate[0] == 0] = 0
        return cold.astype(self.dtype), initial.astype(self.dtype), drawn[0][1]

    def _hyperparameters(self) -> Hyperparameters:
        rate, momentum = self.sizes.rate[:, None, :].astype(self.dtype), self.runs[0].momentum
        strengths = np.zeros((2, *rate.shape))
        strengths[..., 1:] = np.array([[run.l2, run.l1] for run in self.runs]).T[..., None, None]
        strengths[..., 1:] *= self.runs[0].factors
        strengths[0, ..., 1:] *= self.sizes.l2_scale
        if self.runs[0].positive:
            strengths[1, ..., 1:] = rule.non_negative(np, strengths[1, ..., 1:])
        terms = self.job.update or UpdateTerms()
        l2, l1 = (
            part.astype(self.dtype) if used else None
            for part, used in zip(strengths, (terms.l2, terms.l1), strict=True)
        )
        return Hyperparameters(rate, l2, l1, np.asarray(momentum, self.dtype) if momentum else None)

    def value_and_grad(self, W: Host) -> list[Host]:
        return list(map(self.device.get, self.kernel.value_and_grad(self.device.put(W))))

    def _norms(self, W: Host, gradient: Host) -> Host:
        total = self.problem.total_weight
        return np.asarray(rule.squared_gradient_norm(np, W, gradient, self.hyper, total))

    @functools.cached_property
    def _limit(self) -> Host:
        return (self.tol or 0) ** 2 * self._norms(self.cold, self.value_and_grad(self.cold)[1])

    def _within_tol(self, W: Host, gradient: Host) -> Host:
        """Whether each model's gradient is within the limit, or too small to move its weights."""
        norms, rate = self._norms(W, gradient), self.hyper.rate
        size = np.sum(W * (W / np.where(rate > 0, rate, np.inf)), axis=(1, 2))
        rounding = size * (self.eps / 2) ** 2
        return np.asarray((norms <= self._limit) | ((norms <= rounding) & (size < np.inf)))

    def init(self) -> Descent:
        W, velocity = self.initial, None
        if self.hyper.momentum is not None:
            kept = (start.carry.velocity for start in self.starts)
            velocity = np.array([np.zeros_like(W[0]) if v is None else v for v in kept], self.dtype)
        return Descent(State(*self.device.put_all([W, velocity])), W, np.zeros(len(W), bool))

    def _epochs(self, n_epochs: int) -> EpochChunk:
        chunk = self.batches.take(n_epochs)
        return chunk._replace(factors=chunk.factors.astype(self.dtype, copy=False))

    def _watched_epoch(self, state: Descent) -> tuple[Descent, Host]:
        """A full batch with a `tol`, whose gradient serves both the test and the update."""
        device, (costs, gradient) = self.device, self.value_and_grad(state.W)
        old = State(*(None if part is None else device.get(part) for part in state.on_device))  # type: ignore[arg-type]
        new = rule.update(
            np,
            old,
            gradient,
            self.hyper,
            self._epochs(1).factors[0, 0],
            self.runs[0].nesterov and old.velocity is not None,
        )
        still = state.converged[:, None, None]
        kept: list[Any] = [
            None if a is None else np.where(still, a, b)  # type: ignore[arg-type]
            for a, b in zip(old, new, strict=True)
        ]
        converged = state.converged | self._within_tol(old.W, gradient)
        return Descent(State(*device.put_all(kept)), kept[0], converged), costs[None, :]

    def _due(self, done: int, last: int) -> Sequence[int]:
        return self.checkpoints.after(done, last) if self.checkpoints else ()

    def _record(self, n_updates: int, W: Host) -> None:
        assert self.checkpoints is not None
        raw = [raw_weights(own, self.sizes.centre, self.problem.data.dtype) for own in W]
        self.checkpoints.record(n_updates, np.stack(raw))

    def _run(self, state: State, n_epochs: int) -> tuple[State, Host]:
        """So many epochs, in pieces that end at the checkpoints and at the budget."""
        batches = self.batches
        done, chunk = batches.t - batches.first, self._epochs(n_epochs)
        last = min(batches.t, batches.last) - batches.first
        due, costs = self._due(done, last), np.zeros((n_epochs, len(self.runs)))
        if not (self.checkpoints or self.runs[0].max_updates):
            return self.kernel.run_epochs(state, self.placed_hyper, chunk)[:2]
        for start, stop in itertools.pairwise(dict.fromkeys([done, *due, last])):
            piece = chunk._replace(only=range(start - done, stop - done))
            state, own, _ = self.kernel.run_epochs(state, self.placed_hyper, piece)
            costs += own
            if stop in due:
                self._record(stop, self.device.get(state.W))
        if n_rows := last % batches.per_epoch * batches.size:  # Its cost stands for a whole epoch.
            weight, seen = self.problem.data.arrays.weight, float(n_rows)
            if weight is not None:
                rows = slice(n_rows) if chunk.order is None else chunk.order[-1, :n_rows]
                seen = float(to_host(weight)[rows].sum(dtype=float))
            costs[-1] *= self.problem.total_weight / (seen or math.inf)
        return state, costs

    def step(self, state: Descent, most_epochs: int) -> tuple[Descent, Report]:
        device, before, batches = self.device, state.W, self.batches
        if self.tol is not None and self.job.batch_size is None:
            state, costs = self._watched_epoch(state)
            if self._due((done := batches.t - batches.first) - 1, done):
                self._record(done, state.W)
        else:
            length = min(int(_STEP_SECONDS / self.plan.epoch_seconds), batches.most_epochs)
            length = 1 if self.tol is not None or self.ends_without_mistakes else max(length, 1)
            moved, costs = self._run(state.on_device, min(length, most_epochs, batches.epochs_left))
            W = device.get(moved.W)
            converged = (
                state.converged
                if self.tol is None
                else self._within_tol(W, self.value_and_grad(W)[1])
            )
            state = Descent(moved, W, converged)
        reached = np.flatnonzero(state.converged).tolist()
        if self.ends_without_mistakes and costs[0, 0] == 0:
            # A tie is a mistake that costs nothing, but it moves the weights.
            decays = before.any() and (self.runs[0].l1 or self.runs[0].l2)
            reached = [0] if decays or np.array_equal(before, state.W) else reached
        if (
            batches.t - batches.first >= (self.runs[0].max_updates or math.inf)
            and not self.job.online
        ):
            reached = list(range(len(self.runs)))
        overflowed = np.flatnonzero(~np.isfinite(state.W).all(axis=(1, 2))).tolist()
        return state, Report(costs, reached, overflowed)

    @functools.cached_property
    def _starting_costs(self) -> Host:
        return self.value_and_grad(self.initial)[0]

    def first_cost(self, model: int) -> float:
        known = self.starts[model].carry.first_cost
        if known is None:
            return float(self._starting_costs[model])
        return known * self.problem.total_weight

    def solution(self, state: Descent, model: int, costs: Host) -> Solution:
        sizes, run, carry = self.sizes, self.runs[model], self.starts[model].carry
        dtype, velocity = self.problem.data.dtype, state.on_device.velocity
        key, position = carry.shuffle_key, carry.shuffle_position
        if self.generator:
            key, position = self.batches.generator_state[1:3]
        first_cost = float(costs[0]) / self.problem.total_weight
        carry = Carry(
            t=min(carry.t + len(costs) * self.batches.per_epoch, self.batches.last),
            velocity=None if velocity is None else self.device.get(velocity)[model].astype(dtype),
            shuffle_key=key,
            shuffle_position=position,
            total_weight=self.problem.total_weight + carry.total_weight * self.job.online,
            first_cost=first_cost if carry.first_cost is None else carry.first_cost,
        )
        algorithm = "factor" if self.plan.table == "factor" else self.kernel.algorithm
        W = raw_weights(state.W[model], sizes.centre, dtype)
        return Solution(W, float(sizes.eta[model]), run.alpha, algorithm, carry)

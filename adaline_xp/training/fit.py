"""Trains a stack of models, a stretch of epochs at a time."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.errors import DivergenceError
from adaline_xp.rule import update as rule
from adaline_xp.rule.gradient import uncentred
from adaline_xp.rule.losses import PERCEPTRON
from adaline_xp.rule.update import State, Steps
from adaline_xp.training import diagnosis, survey
from adaline_xp.training.plan import WHITENED_EPOCHS, Problem
from adaline_xp.training.settings import Settings
from adaline_xp.training.setup import Setup
from adaline_xp.training.start import Carry, Start

#: Between stretches the host looks for divergence, draws the progress bar and hears Ctrl-C.
_STRETCH_SECONDS = 0.25


class Outcome(NamedTuple):
    W: Host  # (m, 1 + n)
    costs: Host
    eta: float
    algorithm: str
    carry: Carry
    error: DivergenceError | None = None
    warning: str | None = None


def stacking_key(settings: Settings, n_rows: int) -> object | None:
    """Runs with equal keys can share their passes over X. None means that this one runs alone."""
    in_batches = settings.rows_per_batch(n_rows) < n_rows
    if (in_batches and settings.tol is not None) or (
        settings.loss is PERCEPTRON and not settings.eta
    ):
        return None
    automatic = settings.eta is None
    shares_order = in_batches and settings.shuffle
    if shares_order and not isinstance(settings.random_state, int | np.integer):
        return None
    return settings._replace(
        eta=automatic,
        # With "auto", whether a penalty is on chooses the method.
        l1=automatic and settings.l1 > 0,
        l2=automatic and settings.l2 > 0,
        random_state=settings.random_state if shares_order else None,
    )


def train(
    problem: Problem, runs: Sequence[Settings], starts: Sequence[Start], online: bool = False
) -> list[Outcome]:
    """Train one model for each of `runs`, which share a `stacking_key`.

    `online` is `partial_fit`.
    """
    rows, first = problem.rows, runs[0]
    if rows.scattered and first.rows_per_batch(rows.n_rows) < rows.n_rows:
        raise ValueError(
            f"batch_size={first.batch_size} needs the rows in one order, but {rows.scattered}. "
            "Use batch_size=None, or call partial_fit on one piece after another."
        )
    with rows.active():
        diagnosis.check_loss(first.loss, rows)
        return _Fit(problem, runs, starts, online).run()


@contextlib.contextmanager
def _progress(n_epochs: int, shown: bool) -> Iterator[Callable[[Host], None]]:
    if not shown:
        yield lambda costs: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=n_epochs, unit="epoch") as bar:

        def advance(costs: Host) -> None:
            bar.set_postfix(cost=f"{np.fmin.reduce(costs[-1]):.6g}", refresh=False)
            bar.update(len(costs))

        yield advance


class _Fit(Setup):
    @property
    def _stops_without_mistakes(self) -> bool:
        return self.job.loss is PERCEPTRON and self.runs[0].eta is None

    def _settled(self, before: Host, W: Host, cost: float) -> bool:
        """The tests that need the host after every epoch. They apply to a lone model."""
        # A tie is a mistake that costs nothing, but it moves the weights.
        still = np.array_equal(before, W) or (before.any() and (self.runs[0].l1 or self.runs[0].l2))
        if self._stops_without_mistakes and cost == 0 and still:
            return True
        if self.full or self.plan.tol is None:
            return False
        return bool(rule.converged(np, W, self.progress_at(W, self.steps), self.steps).all())

    @functools.cached_property
    def _starting_costs(self) -> Host:
        return self.gradient_at(self.initial)[1]

    def _first_cost(self, model: int) -> float:
        known = self.starts[model].carry.first_cost
        return (
            float(self._starting_costs[model])
            if known is None
            else known * self.problem.total_weight
        )

    def run(self) -> list[Outcome]:
        rows, plan, n_models = self.rows, self.plan, len(self.runs)
        watched = self._stops_without_mistakes or (plan.tol is not None and not self.full)
        length = min(
            max(1, int(_STRETCH_SECONDS / rows.epoch_seconds(self.job))), self.batches.most_epochs
        )
        length = 1 if watched else length if plan.tol is None else min(length, rows.patience)
        state, steps = State(*rows.put_all(self.first_state())), Steps(*rows.put_all(self.steps))
        history: list[Host] = []
        failed: dict[int, int] = {}
        done, W, converged = 0, self.initial, np.zeros(n_models, bool)
        with _progress(self.n_epochs, self.runs[0].verbose and not self.online) as advance:
            while done < self.n_epochs and not all(
                converged[k] or k in failed for k in range(n_models)
            ):
                stretch = self.batches.take(min(length, self.n_epochs - done))
                stretch = stretch._replace(pace=stretch.pace.astype(self.dtype, copy=False))
                state, costs, _ = rows.run(self.job, state, steps, self.centre, stretch)
                before, W = W, rows.get(state.W)
                ends = np.full(n_models, done + len(costs))
                if state.running is not None:
                    converged = ~rows.get(state.running).ravel()
                    ends = rows.get(state.updates).ravel()
                for k, run in enumerate(self.runs):
                    if k not in failed and ends[k] > done:
                        own = costs[: ends[k] - done, k]
                        first_cost = functools.partial(self._first_cost, k)
                        if (
                            at := diagnosis.diverged_at(own, W[k], run, self.problem, first_cost)
                        ) is not None:
                            failed[k] = done + at + 1
                if watched and not failed:
                    converged = converged | self._settled(before, W, costs[0, 0])
                history.append(costs[: ends.max() - done])
                advance(history[-1])
                done += len(costs)
        if failed:
            survey.require_finite(self.problem.rows)
        costs = np.concatenate(history)
        memory = None if state.memory is None else rows.get(state.memory)
        return [
            self._outcome(
                k, W, memory, costs[: failed.get(k, ends[k]), k], k in failed, converged[k]
            )
            for k in range(n_models)
        ]

    def _outcome(
        self, k: int, stack: Host, memory: Host | None, costs: Host, failed: bool, converged: bool
    ) -> Outcome:
        plan, problem, run, carry = self.plan, self.problem, self.runs[k], self.starts[k].carry
        dtype = problem.rows.dtype
        W = (memory if plan.accelerated and memory is not None else stack)[k].astype(dtype)
        if (
            plan.centre is not None
        ):  # Fold with the rounded slopes, which are the ones that predict.
            exact = (stack if memory is None else memory)[k, :, :1]
            W = uncentred(np, np.hstack([exact, W[:, 1:]], dtype=float), plan.centre).astype(dtype)
        key, position = (carry.shuffle_key, carry.shuffle_position)
        if self.generator:
            twister: Any = self.generator.get_state()
            key, position = twister[1:3]
        first_cost = carry.first_cost
        carry = Carry(
            t=carry.t + len(costs) * self.batches.per_epoch,
            velocity=None if memory is None or plan.accelerated else memory[k].astype(dtype),
            shuffle_key=key,
            shuffle_position=position,
            largest_norm=max(plan.largest_norm, carry.largest_norm),
            first_cost=float(costs[0]) / problem.total_weight if first_cost is None else first_cost,
        )
        algorithm = "factor" if plan.on_factor else self.rows.algorithm
        outcome = Outcome(W, costs.copy(), float(plan.eta[k]), algorithm, carry)
        if failed or not np.isfinite(W).all():
            return outcome._replace(
                error=diagnosis.divergence(len(costs), run, problem, len(self.runs) == 1)
            )
        if self.online:
            return outcome
        warning = diagnosis.saturation(W, costs[-1], run, problem)
        solved = converged or (plan.whitener is not None and len(costs) == WHITENED_EPOCHS)
        if warning is None and plan.tol is not None and not solved:
            warning = (
                f"The gradient was still above tol={plan.tol:g} after n_iter={len(costs)} "
                "epochs. Raise n_iter or tol."
            )
        return outcome._replace(warning=warning)

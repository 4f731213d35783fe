"""Runs any solver to its end: stopping, divergence, the progress bar and Ctrl-C."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from adaline_xp._types import Host
from adaline_xp.errors import DivergenceError
from adaline_xp.settings import Settings
from adaline_xp.solvers import diagnosis, feature_statistics
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Carry

#: Is told how many runs are done, counting fractions of one.
Progress = Callable[[float], None]


class Report(NamedTuple):
    """What one call of `Solver.step` did to each of its K models."""

    costs: Host  # (epochs, K)
    #: The models that are within their `tol`, and those whose weights have overflowed.
    converged: Sequence[int] = ()
    overflowed: Sequence[int] = ()
    #: Whether no step can be found that lowers the objective.
    stalled: bool = False


class Solution(NamedTuple):
    W: Host  # (m, 1 + n), for X as the user gave it
    eta: float
    alpha: float
    algorithm: str
    carry: Carry
    #: The relative gap to the optimum, if the solver knows it.
    gap: float | None = None


class Solver[State](Protocol):
    """Trains one model for each of `runs`."""

    @property
    def runs(self) -> Sequence[Settings]: ...

    @property
    def tol(self) -> float | None:
        """What a model must reach, if it is not to be warned of."""

    def init(self) -> State: ...

    def step(self, state: State, most_epochs: int) -> tuple[State, Report]:
        """At least one epoch, and no more than take about a quarter of a second."""

    def first_cost(self, model: int) -> float:
        """The cost against which its growth is judged."""

    def solution(self, state: State, model: int, costs: Host) -> Solution: ...


class Outcome(NamedTuple):
    solution: Solution
    costs: Host
    error: DivergenceError | None = None
    warning: str | None = None
    #: After each epoch, if there were held-out rows.
    eval_costs: Host | None = None
    eval_scores: Host | None = None


class Monitor(Protocol):
    """Sees each epoch of one model."""

    def stops(self, epoch: int, cost: float, solution: Solution) -> bool: ...

    def finished(self, outcome: Outcome) -> Outcome:
        """The outcome with what it has recorded, and the weights that it would keep."""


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


def _shortfall(tol: float, n_epochs: int, stalled: bool) -> str:
    if stalled:
        return (
            f"The fit stopped short of tol={tol:g} after {n_epochs} epochs: no step lowered the "
            "objective any more. Use a stronger penalty, or float64 data."
        )
    return f"The fit was short of tol={tol:g} after n_iter={n_epochs} epochs. Raise n_iter or tol."


def drive[State](
    solver: Solver[State],
    problem: Problem,
    online: bool,
    monitor: Monitor | None = None,
    progress: Progress | None = None,
) -> list[Outcome]:
    """`online` is `partial_fit`: one epoch, and no warning. Ctrl-C is heard between steps."""
    runs, state = solver.runs, solver.init()
    n_epochs, done, stalled = 1 if online else runs[0].n_iter, 0, False
    history = np.empty((0, len(runs)))
    #: The epoch at which a model converged or was told to stop, and at which one diverged.
    ended: dict[int, int] = {}
    diverged: dict[int, int] = {}
    with _progress(n_epochs, runs[0].verbose and not online) as advance:
        while done < n_epochs and len(ended) + len(diverged) < len(runs) and not stalled:
            most_epochs = 1 if monitor else n_epochs - done
            state, (costs, reached, overflowed, stalled) = solver.step(state, most_epochs)
            for k, run in enumerate(runs):
                if k in ended or k in diverged:
                    continue
                first_cost = functools.partial(solver.first_cost, k)
                at = diagnosis.diverged_at(costs[:, k], k in overflowed, run, problem, first_cost)
                if at is not None:
                    diverged[k] = done + at + 1
                elif k in reached:
                    ended[k] = done + len(costs)
            if done + len(costs) > len(history):
                history = np.concatenate([history, np.empty((done + len(costs), len(runs)))])
            history[done : done + len(costs)] = costs
            advance(costs)
            done += len(costs)
            if progress:
                progress(len(runs) * done / n_epochs)
            if monitor and not diverged:
                solution = solver.solution(state, 0, history[:done, 0])
                if monitor.stops(done, float(costs[-1, 0]), solution):
                    ended[0] = done
    if diverged:
        feature_statistics.require_finite(problem.data)
    outcomes = []
    for k, run in enumerate(runs):
        own = history[: (ended | diverged).get(k, done), k].copy()
        outcome = Outcome(solver.solution(state, k, own), own)
        outcome = monitor.finished(outcome) if monitor else outcome
        if k in diverged or not np.isfinite(outcome.solution.W).all():
            error = diagnosis.divergence(len(own), run, problem, len(runs) == 1)
            outcome = outcome._replace(error=error)
        elif not online:
            warning = diagnosis.saturation(outcome.solution.W, own[-1], run, problem)
            if warning is None and solver.tol is not None and k not in ended:
                warning = _shortfall(solver.tol, done, stalled)
            outcome = outcome._replace(warning=warning)
        outcomes.append(outcome)
    return outcomes

"""Trains the runs of a sweep: each set of rows is placed once, and like runs share their passes."""

from __future__ import annotations

import copy
import functools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import is_sparse, library_of, to_host
from adaline_xp.data.placement import load
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs import arrays
from adaline_xp.kernels import clock
from adaline_xp.machine import versions_line
from adaline_xp.settings import Settings
from adaline_xp.solvers import feature_statistics, safe_step
from adaline_xp.solvers.driver import Outcome
from adaline_xp.solvers.problem import Problem
from adaline_xp.solvers.start import Start
from adaline_xp.solvers.train import stacking_key, train
from adaline_xp.studies.grid import Run

#: Bounds the memory of a stack, and what a killed study loses.
_MOST_OUTPUTS = 512


class Study(NamedTuple):
    X: Array
    y: Array
    order: Host | None
    eval_set: tuple[Array, Array] | None


class Finished(NamedTuple):
    row: dict[str, Any]
    model: Adaline


def _grouped(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> Iterable[list[Run]]:
    groups: dict[Hashable, list[Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return groups.values()


def _take(array: Array, at: Host) -> Array:
    if library_of(array) == "other":
        return arrays.beside(to_host(array)[at], array)
    return array[arrays.beside(at, array) if library_of(array) == "cupy" else at]


def _cell(value: Any) -> Any:
    """A value as a table and JSON hold it."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else getattr(value, "__name__", repr(value))


class _Placed:
    """One set of rows and targets on one backend."""

    def __init__(self, X: Array, y: Array, model: Adaline) -> None:
        start, self.template = time.perf_counter(), copy.copy(model)
        self.problem: Problem = self.template._problem(X, y, None)
        self.data = data = self.problem.data
        # A sparse matrix that JAX trains on, and rows that are streamed, remain the host's.
        self.X, self.y = data.arrays.X, y
        if library_of(self.X) != "dask" and not is_sparse(self.X):
            to_host(self.X[-1:, -1:])
        self.transfer_seconds = time.perf_counter() - start
        self.eigenvalues: dict[Hashable, float] = {}

    def curvature(self, settings: Settings, whole: bool) -> float:
        """λ for the batches of a run, or λmax for all rows."""
        settings, data = settings._replace(batch_size=None) if whole else settings, self.data
        key = settings.batch_size, settings.batch_size and settings.shuffle, settings.fit_intercept
        if key not in self.eigenvalues:
            with data.active():
                found = safe_step.batch_eigenvalue(
                    data, settings, None, safe_step.unscaled(data, settings)
                )
                feature_statistics.require_in_range(data, np.array(found))
            self.eigenvalues[key] = found
        return self.eigenvalues[key]

    def prepare(self, run: Run) -> Settings:
        """Give the run's model what the template learnt about y, and its step."""
        learnt = {k: v for k, v in vars(self.template).items() if k not in vars(run.model)}
        run.model.__dict__ |= learnt
        settings = run.model._settings(self.problem)
        if "eta_rel" in run.point:
            limit = safe_step.step_limit(
                self.data, settings, self.problem.total_weight, self.curvature(settings, False)
            )
            run.model.eta = run.point["eta_rel"] * limit / (2 * safe_step.MARGIN)
        return run.model._settings(self.problem)

    def finish(
        self, run: Run, settings: Settings, outcome: Outcome, study: Study
    ) -> dict[str, Any]:
        model, data, scores = run.model, self.data, [None, None]
        if not outcome.error:
            model._adopt(outcome, self.problem, outcome.costs)
            scores = [pair and model.score(*pair) for pair in ((self.X, self.y), study.eval_set)]
        return {
            "run": run.number,
            **run.point,
            "n_samples": data.shape.n_rows,
            "status": "diverged" if outcome.error else "warned" if outcome.warning else "ok",
            "message": str(outcome.error or outcome.warning or ""),
            "final_cost": None if outcome.error else float(outcome.costs[-1]),
            "train_score": scores[0],
            "eval_score": scores[1],
            "epochs": len(outcome.costs),
            "eta_": outcome.solution.eta,
            "lambda_max": self.curvature(settings, True),
            "backend_": data.backend,
            "algorithm_": outcome.solution.algorithm,
            "dtype": data.dtype.name,
            "device": "dask" if data.shape.remote else _device(data.backend),
            "versions": versions_line(),
            "transfer_seconds": self.transfer_seconds,
        }

    def _train_stack(self, stack: list[Run], own: list[Settings], study: Study) -> list[Finished]:
        with clock.compile_spans() as compiled:
            start = time.perf_counter()
            outcomes = train(self.problem, own, [Start()] * len(stack))
        seconds, compiling = time.perf_counter() - start, clock.covered(compiled)
        times = {"compile_seconds": compiling, "run_seconds": seconds - compiling}
        finished = []
        for run, settings, outcome in zip(stack, own, outcomes, strict=True):
            row = self.finish(run, settings, outcome, study) | times | {"shared_by": len(stack)}
            row = {key: _cell(value) for key, value in row.items()}
            row["costs"] = list(map(_cell, outcome.costs.tolist()))
            finished.append(Finished(row, run.model))
        return finished

    def train(self, runs: list[Run], study: Study) -> Iterator[list[Finished]]:
        settings = {run.number: self.prepare(run) for run in runs}
        keys = {
            number: stacking_key(own, self.data.shape.n_rows) for number, own in settings.items()
        }
        size = max(1, _MOST_OUTPUTS // self.data.coding.n_outputs)
        for alike in _grouped(runs, lambda run: keys[run.number] or run.number):
            for stack in (alike[at] for at in spans(0, len(alike), size)):
                yield self._train_stack(stack, [settings[run.number] for run in stack], study)


@functools.cache
def _device(backend: str) -> str:
    return "cpu" if backend == "array_api_strict" else str(load(backend).devices()[0])


def train_all(runs: list[Run], study: Study) -> Iterator[list[Finished]]:
    """The runs of each stack, as it finishes."""
    for on_backend in _grouped(runs, lambda run: run.model.backend):
        whole = _Placed(study.X, study.y, on_backend[0].model)
        for alike in _grouped(on_backend, _rows_key):
            X, y = whole.X, study.y
            if study.order is not None and (n_samples := alike[0].point["n_samples"]) < X.shape[0]:
                at = np.sort(study.order[:n_samples])
                X, y = _take(X, at), _take(y, at)
            same = X is whole.X and _rows_key(alike[0])[1:] == _rows_key(on_backend[0])[1:]
            placed = whole if same else _Placed(X, y, alike[0].model)
            placed.transfer_seconds += 0 if same else whole.transfer_seconds
            yield from placed.train(alike, study)


def _rows_key(run: Run) -> tuple[Any, ...]:
    """What the rows, their targets and their weights depend on."""
    return (
        run.point.get("n_samples"),
        run.model.activation,
        repr(getattr(run.model, "class_weight", None)),
    )

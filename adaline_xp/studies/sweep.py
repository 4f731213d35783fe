"""`sweep`."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from adaline_xp import checks
from adaline_xp.data.digests import digest_arrays
from adaline_xp.estimators.base import Adaline
from adaline_xp.estimators.validation import held_out_rows, require_evaluable
from adaline_xp.inputs import arrays, labels
from adaline_xp.solvers.checkpoints import schedule_of
from adaline_xp.solvers.held_out import blaming
from adaline_xp.studies import grid as grids
from adaline_xp.studies import tables
from adaline_xp.studies.best import model_of
from adaline_xp.studies.completion import complete, first_of_each
from adaline_xp.studies.design import Design, splits_of_repeats
from adaline_xp.studies.grid import Grid
from adaline_xp.studies.identity import identities
from adaline_xp.studies.journal import Journal, locked
from adaline_xp.studies.result import Place, SweepResult
from adaline_xp.studies.scoring import Scoring
from adaline_xp.studies.splits import Folds
from adaline_xp.studies.tables import Table
from adaline_xp.studies.trainer import Trainer


def _data_digest(rows: Table, eval_set: Table | None) -> str:
    parts = [*rows[:2], *(eval_set[:2] if eval_set else ())]
    weights = [rows.weight, eval_set and eval_set.weight]
    if any(weight is not None for weight in weights):
        parts += [
            np.empty(0) if weight is None else np.asarray(weight, float) for weight in weights
        ]
    return digest_arrays(parts)


def _check_held_out(
    grid: Grid, estimator: Adaline, eval_set: Any, cv: Any, groups: Any, evaluated: bool
) -> None:
    if eval_set is not None and cv is not None:
        raise ValueError("cv and eval_set both name the rows to score on. Give one of them.")
    if groups is not None and cv is None:
        raise ValueError("groups only shapes the folds, so it needs cv.")
    stops = any(grid.get("n_iter_no_change", [estimator.n_iter_no_change]))
    if evaluated:
        require_evaluable(eval_set is not None or cv is not None, stops)
    if stops and eval_set is None:
        raise ValueError(
            "n_iter_no_change needs an eval_set. With cv, put n_iter in the grid instead: a fold "
            "that chose its own epoch would score too well."
        )


def _is_n_jobs(value: float) -> bool:
    return value != 0 and value == int(value)


def sweep(
    estimator: Adaline,
    X: Any,
    y: Any,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    cv: Any = None,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    repeats: int | None = None,
    eval_set: tuple[Any, ...] | None = None,
    eval_every: int | Sequence[int] | None = None,
    n_jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
) -> SweepResult:
    """Fit a copy of `estimator` for every combination of the lists in `grid`.

    Runs that differ only in step, penalty strength, start or fold share their work on X. A run
    that diverges is a row with that status. docs/studies.md is the reference.

    Parameters
    ----------
    estimator : AdalineClassifier or AdalineRegressor
    X, y, sample_weight : as for `fit`
        The weights count in the scores too, unless metadata routing says otherwise.
    grid : dict of lists, or a list of such grids
        Its keys are the estimator's parameters, `n_samples` and `n_features` (nested random
        subsets) and `eta_rel` (the step, as a multiple of the safe one).
    cv : int, splitter or list of (train, test), optional
        As in `GridSearchCV`. Each fold is a run, and `best_estimator_` is fitted on all rows.
    scoring : str, function, list or dict, optional
        As in `GridSearchCV`. Of several, or of a function's dict, the first chooses the best.
    groups : array of shape (rows,), optional
        For the splitter. A number of folds keeps each group in one.
    repeats : int, optional
        So many draws of the subsets, the start, the order, and the folds if `cv` is a number.
    eval_set : (X, y) or (X, y, sample_weight), optional
        Held-out rows, on which each run is scored.
    eval_every : int or list of int, optional
        Score the held-out rows after every so many updates too, or at these counts.
    n_jobs : int, optional
        The workers of joblib that train, as in scikit-learn.
    out : path, optional
        A JSON Lines file of the finished runs. A later call trains only those that it lacks.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from adaline_xp import AdalineClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> result = sweep(AdalineClassifier(), X, y, {"alpha": [1e-3, 0.1, 10]}, cv=5)
    >>> result.best_params_, len(result.rows)
    ({'alpha': 0.001}, 15)
    """
    if not isinstance(estimator, Adaline):
        raise ValueError(
            f"estimator must be an AdalineClassifier or an AdalineRegressor; got {estimator!r}."
        )
    unfitted, named, schedule = clone(estimator), clone(estimator), schedule_of(eval_every)
    several = grids.listed(grid, estimator)
    lists = grids.merged(several, unfitted)
    if n_jobs is not None:
        n_jobs = int(checks.number("n_jobs", n_jobs, "a whole number but 0, or None", _is_n_jobs))
    n_repeats = 1 if repeats is None else checks.count("repeats", repeats, ", or None")
    n_runs = n_repeats * sum(math.prod(map(len, own.values())) for own in several)
    grids.require_few_runs(n_runs)
    _check_held_out(lists, estimator, eval_set, cv, groups, schedule is not None)
    with contextlib.ExitStack() as stack:
        stack.enter_context(arrays.working_on(X))
        rows, held_out = tables.checked(named, X, y, sample_weight, groups), None
        if validation := held_out_rows(eval_set):
            with blaming(validation.name):
                held_out = tables.checked(named, *validation[:3], held_out=True)
        metadata = {
            name for own in (rows, held_out) if own and own.given for name in own.given.metadata
        }
        scorers = Scoring(scoring, named, metadata)
        labelled = is_classifier(named) and rows.y.ndim == 1
        codes = labels.encode(rows.y, labels.find_classes(rows.y)) if labelled else None
        design = Design(len(rows.y), int(rows.X.shape[1]), codes)
        folds = None if cv is None else Folds(cv, rows, codes)
        grids.require_few_runs(n_runs * (folds.count if folds else 1))
        splits = splits_of_repeats(folds, n_repeats, estimator.random_state)
        sizes = (split.n_train for own in splits for split in own or ())
        most_rows = min(sizes, default=design.n_rows)
        for own in several:
            grids.check(own, estimator, most_rows, design.n_features, bool(folds))
        stack.enter_context(arrays.working_on(X))  # Anew: a backend may have imported JAX.
        runs = design.runs(grids.expand(several, unfitted), splits, repeats is not None)
        known, journal = list(identities(runs, scoring)), None
        firsts = first_of_each(runs, [identity.key() for identity in known])
        if out is not None:
            file, data = stack.enter_context(locked(out)), _data_digest(rows, held_out)
            journal = Journal(file, data, unfitted, lists, known, scorers.opaque, schedule)
        trainer = Trainer(rows, held_out, design, splits, scorers, schedule)
        table, kept = complete(runs, firsts, trainer, journal, n_jobs)
        result = SweepResult.of(table, list(map(Place.of, runs)), design)
        if result.best_index_ is not None:
            best = runs[result.best_index_]
            result.best_params_ = dict(best.point.values)
            result.best_estimator_ = model_of(best, kept, trainer)
    if result.best_estimator_ is not None and hasattr(named, "feature_names_in_"):
        result.best_estimator_.feature_names_in_ = named.feature_names_in_
    return result

"""`sweep`."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from adaline_xp import checks
from adaline_xp.data.digests import digest_arrays
from adaline_xp.estimators.base import Adaline
from adaline_xp.estimators.validation import held_out_rows
from adaline_xp.inputs import arrays, labels
from adaline_xp.plot.curves import mean_and_error
from adaline_xp.solvers.held_out import blaming
from adaline_xp.studies import grid as grids
from adaline_xp.studies import tables
from adaline_xp.studies.design import Design, Draw, Run, splits_of_repeats
from adaline_xp.studies.grid import Grid
from adaline_xp.studies.identity import Identity, identities
from adaline_xp.studies.journal import Journal, locked
from adaline_xp.studies.result import SweepResult
from adaline_xp.studies.rows import Row, relabelled
from adaline_xp.studies.scoring import Scoring
from adaline_xp.studies.splits import Folds
from adaline_xp.studies.stacks import Finished
from adaline_xp.studies.tables import Table
from adaline_xp.studies.trainer import Trainer

#: The seconds before a bar appears, and between its updates anywhere but in a terminal.
_BAR_DELAY, _LOG_INTERVAL = 2, 10


def _merit(rows: Sequence[Row], held_out: bool) -> tuple[float, ...]:
    """Of the runs of one point. Empty if it cannot be the best."""
    # Without held-out rows, scores on different rows cannot be compared, so the most rows win.
    columns = "eval_score" if held_out else "n_samples", "train_score", "final_cost"
    first, score, cost = (mean_and_error([row[key] for row in rows])[0] for key in columns)
    if math.isnan(first) or math.isnan(cost):
        return ()
    ties = () if "fold" in rows[0] else (-math.inf if math.isnan(score) else score, -cost)
    return first, *ties, -rows[0]["run"]


def _complete(
    runs: list[Run], known: list[Identity], trainer: Trainer, journal: Journal | None
) -> tuple[list[Row], Finished | None]:
    """Train the runs that the journal lacks. Gives every row, and the best one that was trained."""
    from tqdm.auto import tqdm

    keys = [identity.key() for identity in known]
    firsts = dict(zip(reversed(keys), reversed(runs), strict=True))
    if runs[-1].repeat and not any(run.repeat for run in firsts.values()):
        raise ValueError(
            "repeats would only repeat the same fits: the automatic solver draws nothing. Add "
            "n_samples or n_features to the grid, or give cv as a number or a repeated splitter."
        )
    done, kept, held_out = journal.resume(runs, known) if journal else {}, None, trainer.eval_set
    todo = [
        run for run, key in zip(runs, keys, strict=True) if firsts[key] is run and key not in done
    ]
    finished = len(firsts) - len(todo)
    with tqdm(
        total=len(firsts),
        initial=finished,
        delay=_BAR_DELAY,
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else _LOG_INTERVAL,
        miniters=0,
        bar_format="{l_bar}{bar}| {n:.0f}/{total} runs [{elapsed}<{remaining}]",
    ) as bar:

        def progress(in_stack: float) -> None:
            bar.update(finished + in_stack - bar.n)

        for stack in trainer.train(todo, progress):
            if journal:
                journal.append((known[run.number], row) for run, row, _ in stack)
            done |= {keys[run.number]: row for run, row, _ in stack}
            rivals = [
                own for own in [kept, *stack] if own and not (own.run.split or own.run.repeat)
            ]
            kept = max(rivals, key=lambda own: _merit([own.row], bool(held_out)), default=None)
            finished += len(stack)
            progress(0)
            del stack, rivals  # Only the best model outlives its stack.
    rows = [relabelled(done[key], run) for run, key in zip(runs, keys, strict=True)]
    for row, key in zip(rows, keys, strict=True):
        row["same_as"] = None if firsts[key].number == row["run"] else firsts[key].number
    return rows, kept


def _best(
    runs: list[Run], rows: list[Row], kept: Finished | None, trainer: Trainer
) -> tuple[Run | None, Adaline | None]:
    """The first run of the best point, and the model to hand over."""
    held_out = bool(trainer.eval_set or runs[0].split)
    points = (list(own) for _, own in itertools.groupby(runs, lambda run: id(run.point)))
    merit, best = max(
        ((_merit([rows[run.number] for run in own], held_out), own[0]) for own in points),
        key=lambda pair: pair[0],
    )
    if not merit:
        return None, None
    run = best
    if best.split:
        draw = best.draw._replace(n_samples=None) if best.draw.n_features else Draw()
        run = best._replace(fold=None, split=None, draw=draw)
    # The file holds no weights, and one model is all that is kept in memory.
    model = kept.model if kept and kept.run is run else trainer.fit(run)
    return best, model and trainer.widened(model, run)


def _data_digest(rows: Table, eval_set: Table | None) -> str:
    parts = [*rows[:2], *(eval_set[:2] if eval_set else ())]
    weights = [rows.weight, eval_set and eval_set.weight]
    if any(weight is not None for weight in weights):
        parts += [
            np.empty(0) if weight is None else np.asarray(weight, float) for weight in weights
        ]
    return digest_arrays(parts)


def _check_held_out(grid: Grid, estimator: Adaline, eval_set: Any, cv: Any, groups: Any) -> None:
    if eval_set is not None and cv is not None:
        raise ValueError("cv and eval_set both name the rows to score on. Give one of them.")
    if groups is not None and cv is None:
        raise ValueError("groups only shapes the folds, so it needs cv.")
    stops = any(grid.get("n_iter_no_change", [estimator.n_iter_no_change]))
    if stops and eval_set is None:
        raise ValueError(
            "n_iter_no_change needs an eval_set. With cv, put n_iter in the grid instead: a fold "
            "that chose its own epoch would score too well."
        )


def sweep(
    estimator: Adaline,
    X: Any,
    y: Any,
    grid: Mapping[str, Any],
    *,
    cv: Any = None,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    repeats: int | None = None,
    eval_set: tuple[Any, ...] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> SweepResult:
    """Fit a copy of `estimator` for every combination of the lists in `grid`.

    Runs that differ only in step, penalty strength, start or fold share their work on X. A run
    that diverges is a row with that status. docs/studies.md is the reference.

    Parameters
    ----------
    estimator : AdalineClassifier or AdalineRegressor
    X, y, sample_weight : as for `fit`
        The weights count in the scores too.
    grid : dict of lists
        Its keys are the estimator's parameters, `n_samples` and `n_features` (nested random
        subsets) and `eta_rel` (the step, as a multiple of the safe one).
    cv : int, splitter or list of (train, test), optional
        As in `GridSearchCV`. Each fold is a run, and `best_estimator_` is fitted on all rows.
    scoring : str, function, list or dict, optional
        As in `GridSearchCV`. Of several, the first chooses the best.
    groups : array of shape (rows,), optional
        For the splitter. A number of folds keeps each group in one.
    repeats : int, optional
        So many draws of the subsets, the start, the order, and the folds if `cv` is a number.
    eval_set : (X, y) or (X, y, sample_weight), optional
        Held-out rows, on which each run is scored.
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
    lists, named, scorers = grids.listed(grid, estimator), clone(estimator), Scoring(scoring)
    n_repeats = 1 if repeats is None else checks.count("repeats", repeats, ", or None")
    grids.require_few_runs(n_runs := n_repeats * math.prod(map(len, lists.values())))
    _check_held_out(lists, estimator, eval_set, cv, groups)
    with contextlib.ExitStack() as stack:
        stack.enter_context(arrays.working_on(X))
        rows, held_out = tables.checked(named, X, y, sample_weight, True), None
        if validation := held_out_rows(eval_set):
            with blaming(validation.name):
                held_out = tables.checked(named, *validation[:3], False)
        labelled = is_classifier(named) and rows.y.ndim == 1
        codes = labels.encode(rows.y, labels.find_classes(rows.y)) if labelled else None
        design = Design(len(rows.y), int(rows.X.shape[1]), codes)
        folds = (
            None if cv is None else Folds(cv, rows.y if codes is None else codes, groups, labelled)
        )
        grids.require_few_runs(n_runs * (folds.count if folds else 1))
        splits = splits_of_repeats(folds, n_repeats, estimator.random_state)
        sizes = (split.n_train for own in splits for split in own or ())
        most_rows = min(sizes, default=design.n_rows)
        grids.check(lists, estimator, most_rows, design.n_features, bool(folds))
        stack.enter_context(arrays.working_on(X))  # Anew: a backend may have imported JAX.
        runs = design.runs(grids.expand(lists, clone(estimator)), splits, repeats is not None)
        journal = None
        if out is not None:
            file = stack.enter_context(locked(out))
            journal = Journal(file, _data_digest(rows, held_out), clone(estimator), lists)
        trainer = Trainer(rows, held_out, design, splits, scorers)
        known = list(identities(runs, journal and scoring))
        table, kept = _complete(runs, known, trainer, journal)
        best, model = _best(runs, table, kept, trainer)
    if model is not None and hasattr(named, "feature_names_in_"):
        model.feature_names_in_ = named.feature_names_in_
    return SweepResult.of(runs, table, design, best, model)

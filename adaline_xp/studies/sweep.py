"""`sweep`."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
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
from adaline_xp.studies.identity import identities
from adaline_xp.studies.journal import Journal, locked
from adaline_xp.studies.result import SweepResult
from adaline_xp.studies.rows import Row, relabelled, scores, with_scores
from adaline_xp.studies.scoring import Scoring
from adaline_xp.studies.splits import Folds
from adaline_xp.studies.stacks import Finished
from adaline_xp.studies.tables import Table
from adaline_xp.studies.trainer import Trainer

#: The seconds before a bar appears, and between its updates anywhere but in a terminal.
_BAR_DELAY, _LOG_INTERVAL = 2, 10
#: A scorer that has failed in so many runs, and worked in none, is taken to be unable to.
_TRIALS = 32


def _rank(
    run: Run, rows: Sequence[Row], held_out: bool, left_out: Collection[Any] = ()
) -> tuple[float, ...]:
    """Of a run's point, from its rows outside the folds `left_out`. Empty if it cannot be best."""
    # Without held-out rows, scores on different rows cannot be compared, so the most rows win.
    columns = "eval_score" if held_out else "n_samples", "train_score", "final_cost"
    counted = [row for row in rows if _fold(row) not in left_out]
    first, score, cost = (
        mean_and_error([row[key] for row in own] or [None])[0]
        for key, own in zip(columns, (counted, rows, rows), strict=True)
    )
    if math.isnan(first) or math.isnan(cost):
        return ()
    ties = () if run.split else (-math.inf if math.isnan(score) else score, -cost)
    # Of equals, `GridSearchCV` takes the first, and it sorts the keys of its grid.
    return first, *ties, *(-at for _, at in sorted(run.point.places.items()))


def _fold(row: Row) -> tuple[Any, Any]:
    return row.get("repeat"), row.get("fold")


def _recorded(
    stacks: Iterator[list[Finished]], scoring: Scoring, journal: Journal | None, proven: bool
) -> Iterator[list[Finished]]:
    """Writes each stack to the file, once every scorer has been `proven` able to work."""
    waiting: list[Finished] = []
    for stack in stacks:
        waiting += stack
        if proven or not scoring.error():
            if journal:
                journal.append(waiting)
            waiting.clear()
        elif len(waiting) >= _TRIALS:
            break
        yield stack
        del stack  # Only the best model outlives its stack.
    if waiting and (error := scoring.error()):
        raise error


def _complete(
    runs: list[Run], firsts: list[Run], trainer: Trainer, journal: Journal | None
) -> tuple[list[Row], Finished | None]:
    """Train the runs that the journal lacks. Gives every row, and the best one that was trained.

    `firsts` has, for each run, the first that is the same fit.
    """
    from tqdm.auto import tqdm

    distinct = [run for run in runs if firsts[run.number] is run]
    done, kept = journal.resume(runs, distinct) if journal else {}, None
    todo = [run for run in distinct if run.number not in done]
    stale = [run for run in distinct if journal and journal.has_model(run)]
    finished, held_out = len(done) - len(stale), bool(trainer.eval_set)
    with tqdm(
        total=len(distinct),
        initial=finished,
        delay=_BAR_DELAY,
        mininterval=0.1 if sys.stderr and sys.stderr.isatty() else _LOG_INTERVAL,
        miniters=0,
        bar_format="{l_bar}{bar}| {n:.0f}/{total} runs [{elapsed}<{remaining}]",
    ) as bar:

        def progress(in_stack: float) -> None:
            bar.update(finished + in_stack - bar.n)

        stacks = itertools.chain(
            trainer.score_again(stale, journal.stored) if journal else (),
            trainer.train(todo, progress),
        )
        proven = bool(done) and not trainer.scoring.opaque
        for stack in _recorded(stacks, trainer.scoring, journal, proven):
            rivals = [own for own in stack if own.run.number not in done]
            rivals = [
                own for own in [kept, *rivals] if own and not (own.run.split or own.run.repeat)
            ]
            kept = max(rivals, key=lambda own: _rank(own.run, [own.row], held_out), default=None)
            done |= {run.number: row for run, row, _ in stack}
            finished += len(stack)
            progress(0)
            del stack, rivals
    # A scorer that gives a dict names its scores only when it works.
    blank = dict.fromkeys(key for row in done.values() for key in scores(row))
    rows = []
    for run, first in zip(runs, firsts, strict=True):
        row = relabelled(done[first.number], run)
        row = row if blank.keys() <= row.keys() else with_scores(row, blank | scores(row))
        rows.append(row | {"same_as": None if first is run else first.number})
    return rows, kept


def _firsts(runs: list[Run], keys: list[str]) -> list[Run]:
    firsts = dict(zip(reversed(keys), reversed(runs), strict=True))
    if runs[-1].repeat and not any(run.repeat for run in firsts.values()):
        raise ValueError(
            "repeats would only repeat the same fits: the automatic solver draws nothing. Add "
            "n_samples or n_features to the grid, or give cv as a number or a repeated splitter."
        )
    return [firsts[key] for key in keys]


def _best(
    runs: list[Run], rows: list[Row], kept: Finished | None, trainer: Trainer
) -> tuple[Run | None, Adaline | None]:
    """The first run of the best point, and the model to hand over."""
    held_out = bool(trainer.eval_set or runs[0].split)
    points = (list(own) for _, own in itertools.groupby(runs, lambda run: id(run.point)))
    # A fold on which no point has a score, as for a class that it lacks, tells none from another.
    scored = {_fold(row) for row in rows if row["eval_score"] is not None}
    left_out = set(map(_fold, rows)) - scored if runs[0].split else ()
    merit, best = max(
        (
            (_rank(own[0], [rows[run.number] for run in own], held_out, left_out), own[0])
            for own in points
        ),
        key=lambda pair: pair[0],
    )
    if not merit:
        return None, None
    run = best
    if best.split:
        draw = best.draw._replace(n_samples=None) if best.draw.n_features else Draw()
        run = best._replace(fold=None, split=None, draw=draw)
    # A file's model cannot train on, and one model is all that is kept in memory.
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
    lists, named = grids.listed(grid, estimator), clone(estimator)
    n_repeats = 1 if repeats is None else checks.count("repeats", repeats, ", or None")
    grids.require_few_runs(n_runs := n_repeats * math.prod(map(len, lists.values())))
    _check_held_out(lists, estimator, eval_set, cv, groups)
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
        grids.check(lists, estimator, most_rows, design.n_features, bool(folds))
        stack.enter_context(arrays.working_on(X))  # Anew: a backend may have imported JAX.
        runs = design.runs(grids.expand(lists, clone(estimator)), splits, repeats is not None)
        known, journal = list(identities(runs, scoring)), None
        firsts = _firsts(runs, [identity.key() for identity in known])
        if out is not None:
            file, data = stack.enter_context(locked(out)), _data_digest(rows, held_out)
            journal = Journal(file, data, clone(estimator), lists, known, scorers.opaque)
        trainer = Trainer(rows, held_out, design, splits, scorers)
        table, kept = _complete(runs, firsts, trainer, journal)
        best, model = _best(runs, table, kept, trainer)
    if model is not None and hasattr(named, "feature_names_in_"):
        model.feature_names_in_ = named.feature_names_in_
    return SweepResult.of(runs, table, design, best, model)

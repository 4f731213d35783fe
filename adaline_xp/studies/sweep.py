"""`sweep`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from adaline_xp._types import Array
from adaline_xp.estimators.base import Adaline
from adaline_xp.inputs import arrays, labels
from adaline_xp.inputs.problem import as_targets, matched
from adaline_xp.studies import grid as grids
from adaline_xp.studies.identity import settings_digest
from adaline_xp.studies.journal import Journal, digest_arrays
from adaline_xp.studies.result import SweepResult
from adaline_xp.studies.stacks import Study, train_all


def _checked(model: Adaline, X: Any, y: Any, reset: bool) -> tuple[Array, Array]:
    y = labels.as_labels(y) if is_classifier(model) else as_targets(y)
    return matched(model._features(X, reset), y, None)[:2]


def _merit(row: Mapping[str, Any]) -> tuple[float, ...]:
    """Without an eval_set, scores on different rows cannot be compared, so the most rows win."""
    first = row["n_samples"] if row["eval_score"] is None else row["eval_score"]
    return (
        first,
        -np.inf if row["train_score"] is None else row["train_score"],
        -row["final_cost"],
        -row["run"],
    )


def _complete(
    runs: list[grids.Run], study: Study, journal: Journal | None
) -> tuple[list[dict[str, Any]], int | None, Adaline | None]:
    """Train the runs that the journal lacks. Gives every row, and the best run and its model."""
    from tqdm.auto import tqdm

    rows, models = {row["run"]: row for row in journal.resume()} if journal else {}, {}
    with tqdm(total=len(runs), initial=len(rows), unit="run", delay=2, disable=None) as bar:
        for stack in train_all([run for run in runs if run.number not in rows], study):
            if journal:
                journal.append(row for row, _ in stack)
            for row, model in stack:
                rows[row["run"]], models[row["run"]] = row, model
            bar.update(len(stack))
    sound = [row for row in rows.values() if row["status"] != "diverged"]
    best = max(sound, key=_merit)["run"] if sound else None
    if best is not None and best not in models:  # The file holds no weights.
        models[best] = next(train_all([runs[best]], study))[0].model
    return [rows[run.number] for run in runs], best, models.get(best)


def sweep(
    estimator: Adaline,
    X: Any,
    y: Any,
    grid: Mapping[str, Any],
    *,
    eval_set: tuple[Any, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> SweepResult:
    """Fit a copy of `estimator` for every combination of the lists in `grid`.

    Runs that differ only in step, penalty strength or start share their work on X. A run that
    diverges is a row with that status.

    Parameters
    ----------
    estimator : AdalineClassifier or AdalineRegressor
    X, y : as for `fit`
    grid : dict of lists
        Its keys are the estimator's parameters, `n_samples` (nested random subsets) and `eta_rel`
        (the step, as a multiple of the safe one).
    eval_set : (X, y), optional
        Held-out rows, on which each run is scored.
    out : path, optional
        A JSON Lines file to which rows are appended. The same call later resumes from it.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from adaline_xp import AdalineClassifier
    >>> model = AdalineClassifier(activation="linear", n_iter=50)
    >>> result = sweep(model, *load_iris(return_X_y=True), {"eta_rel": [0.1, 1, 10]})
    >>> [row["status"] for row in result.rows], result.best_index_
    (['ok', 'ok', 'diverged'], 1)
    """
    if not isinstance(estimator, Adaline):
        raise ValueError(
            f"estimator must be an AdalineClassifier or an AdalineRegressor; got {estimator!r}."
        )
    if not (eval_set is None or (isinstance(eval_set, tuple | list) and len(eval_set) == 2)):
        raise ValueError("eval_set must be a pair, (X, y).")
    lists, named = grids.listed(grid, estimator), clone(estimator)
    with arrays.working_on(X):
        X, y = _checked(named, X, y, True)
        held_out = _checked(named, eval_set[0], eval_set[1], False) if eval_set else None
        order = grids.draw_order(estimator, y) if "n_samples" in lists else None
        runs, study = grids.expand(lists, estimator, X.shape[0]), Study(X, y, order, held_out)
        journal = None
        if out is not None:
            data = digest_arrays([X, y, *(held_out or ())])
            journal = Journal(out, data, settings_digest(estimator, lists, runs))
    with arrays.working_on(X):  # Anew, because a backend in the grid may have imported JAX.
        rows, best, model = _complete(runs, study, journal)
    if model is not None and hasattr(named, "feature_names_in_"):
        model.feature_names_in_ = named.feature_names_in_
    costs = [np.array(row.pop("costs"), float) for row in rows]
    return SweepResult(rows, costs, best, model, order)

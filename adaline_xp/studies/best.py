"""Which point of a grid is the best."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from typing import Any

from adaline_xp.estimators.base import Adaline
from adaline_xp.plot.curves import mean_and_error
from adaline_xp.studies.design import Draw, Run
from adaline_xp.studies.rows import Row
from adaline_xp.studies.stacks import Finished
from adaline_xp.studies.trainer import Trainer


def rank(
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


def best_of(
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
            (rank(own[0], [rows[run.number] for run in own], held_out, left_out), own[0])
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

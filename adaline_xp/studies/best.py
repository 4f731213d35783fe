"""Which point of a grid is the best."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

from adaline_xp.estimators.base import Adaline
from adaline_xp.plot.curves import mean_and_error
from adaline_xp.studies.design import Draw, Run
from adaline_xp.studies.rows import Row
from adaline_xp.studies.stacks import Finished
from adaline_xp.studies.summary import Entry, by_places
from adaline_xp.studies.trainer import Trainer


def rank(
    places: dict[str, int], rows: Sequence[Row], held_out: bool, left_out: Collection[Any] = ()
) -> tuple[float, ...]:
    """Of a point, from its rows outside the folds `left_out`. Empty if it cannot be best."""
    # Without held-out rows, scores on different rows cannot be compared, so the most rows win.
    columns = "eval_score" if held_out else "n_samples", "train_score", "final_cost"
    counted = [row for row in rows if _fold(row) not in left_out]
    first, score, cost = (
        mean_and_error([row[key] for row in own] or [None])[0]
        for key, own in zip(columns, (counted, rows, rows), strict=True)
    )
    if math.isnan(first) or math.isnan(cost):
        return ()
    ties = () if "fold" in rows[0] else (-math.inf if math.isnan(score) else score, -cost)
    # Of equals, `GridSearchCV` takes the first, and it sorts the keys of its grid.
    return first, *ties, *(-at for _, at in sorted(places.items()))


def _fold(row: Row) -> tuple[Any, Any]:
    return row.get("repeat"), row.get("fold")


def best_of(entries: Sequence[Entry]) -> list[Entry] | None:
    """The runs of the best point."""
    rows = [row for row, _ in entries]
    held_out = any(row[key] is not None for row in rows for key in ("eval_score", "eval_loss"))
    # A fold on which no point has a score, as for a class that it lacks, tells none from another.
    scored = {_fold(row) for row in rows if row["eval_score"] is not None}
    left_out = set(map(_fold, rows)) - scored if "fold" in rows[0] else ()
    keys = [key for key in entries[0].places if key not in ("repeat", "fold")]

    def merit(point: list[Entry]) -> tuple[float, ...]:
        places = {key: point[0].places[key] for key in keys}
        return rank(places, [row for row, _ in point], held_out or "fold" in rows[0], left_out)

    best = max(by_places(entries, keys), key=merit)
    return best if merit(best) else None


def model_of(best: Run, kept: Finished | None, trainer: Trainer) -> Adaline | None:
    """The one to hand over."""
    run = best
    if best.split:
        draw = best.draw._replace(n_samples=None) if best.draw.n_features else Draw()
        run = best._replace(fold=None, split=None, draw=draw)
    # A file's model cannot train on, and one model is all that is kept in memory.
    model = kept.model if kept and kept.run is run else trainer.fit(run)
    return model and trainer.widened(model, run)

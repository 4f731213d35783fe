"""A row of a sweep's table: the labels of its run, and what was measured."""

from __future__ import annotations

import math
from typing import Any

from adaline_xp.data.dataset import Shape
from adaline_xp.settings import Settings
from adaline_xp.studies.design import Run

type Row = dict[str, Any]
#: The columns that say what a run has used.
USAGE = ("updates", "examples", "flops")
_SIZES = ("n_parameters", "n_nonzero")


def cell(value: Any) -> Any:
    """A value as a table and JSON hold it."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else getattr(value, "__name__", repr(value))


def labels(run: Run) -> Row:
    own = {"repeat": run.repeat, "fold": run.fold}
    named = {"run": run.number, **run.point.labels} | {
        k: v for k, v in own.items() if v is not None
    }
    return {key: cell(value) for key, value in named.items()}


def usage(settings: Settings, shape: Shape, n_samples: int, n_updates: int) -> Row:
    """The flops are those of the rule's two products. The automatic solver's are not counted."""
    size, per_epoch = settings.rows_per_batch(n_samples), settings.per_epoch(n_samples)
    if settings.eta is None and per_epoch == 1:
        return {"updates": n_updates, "examples": None, "flops": None}
    examples = n_updates // per_epoch * n_samples + n_updates % per_epoch * size
    each = 4 * shape.n_outputs * (shape.n_stored / shape.n_rows + settings.fit_intercept)
    return {"updates": n_updates, "examples": examples, "flops": examples * each}


def alike(rows: list[Row]) -> list[Row]:
    """With the same columns. A scorer that fails names no scores, and old files have fewer."""
    blank = dict.fromkeys(key for row in rows for key in scores(row))
    rows = [r if blank.keys() <= r.keys() else with_scores(r, blank | scores(r)) for r in rows]
    others = dict.fromkeys([*(key for row in rows for key in row), *USAGE, *_SIZES])
    return [row | {key: None for key in others if key not in row} for row in rows]


def scores(row: Row) -> Row:
    """The columns that come from scoring a model."""
    own = (key for key in row if key.startswith(("train_", "eval_")) and key != "train_loss")
    return {key: row[key] for key in own}


def with_scores(row: Row, new: Row) -> Row:
    old = scores(row)
    others = [(key, value) for key, value in row.items() if key not in old]
    at = [key for key, _ in others].index("train_loss") + 1
    return dict(others[:at]) | new | dict(others[at:])


def verdict(warning: str, failure: str) -> Row:
    """`status` and `message` of a run that did not diverge, from its fit's and its scorers'."""
    message = " ".join(filter(None, (warning, failure)))
    return {"status": "warned" if message else "ok", "message": message}


def relabelled(row: Row, run: Run) -> Row:
    """The measurements of one run, for another that is the same but for its place in a grid."""
    keys = list(row)
    measured = {key: row[key] for key in keys[keys.index("status") :]}
    return labels(run) | {"n_samples": row["n_samples"]} | measured

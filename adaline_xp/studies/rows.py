"""A row of a sweep's table: the labels of its run, and what was measured."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from adaline_xp.studies.design import Run

Row: TypeAlias = dict[str, Any]


def cell(value: Any) -> Any:
    """A value as a table and JSON hold it."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else getattr(value, "__name__", repr(value))


def labels(run: Run) -> Row:
    own = {"repeat": run.repeat, "fold": run.fold}
    named = {"run": run.number, **run.point.values} | {
        k: v for k, v in own.items() if v is not None
    }
    return {key: cell(value) for key, value in named.items()}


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

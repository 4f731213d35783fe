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


def relabelled(row: Row, run: Run) -> Row:
    """The measurements of one run, for another that is the same but for its place in a grid."""
    keys = list(row)
    measured = {key: row[key] for key in keys[keys.index("status") :]}
    return labels(run) | {"n_samples": row["n_samples"]} | measured

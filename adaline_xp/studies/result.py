"""`SweepResult`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adaline_xp import plot
from adaline_xp._types import Host
from adaline_xp.estimators.base import Adaline


@dataclass(eq=False)
class SweepResult:
    """What `sweep` found. docs/reference.md describes the columns."""

    #: A dict for each run, in the order of the grid.
    rows: list[dict[str, Any]] = field(repr=False)
    #: Each run's `cost_`. That of a run which diverged ends where it did.
    costs: list[Host] = field(repr=False)
    #: The run with the best score, and its fitted model. Both are None if every run diverged.
    best_index_: int | None
    best_estimator_: Adaline | None
    _order: Host | None = field(repr=False)

    def to_frame(self) -> Any:
        """The rows, as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.rows).set_index("run")

    def subset(self, n_samples: int) -> Host:
        """The positions of the rows of X that the runs with this `n_samples` trained on."""
        if self._order is None:
            raise ValueError("The grid has no n_samples, so every run trained on all rows.")
        return np.sort(self._order[:n_samples])

    def plot(self, x: str, y: str = "final_cost", hue: str | None = None, ax: Any = None) -> Any:
        """One column against another, with a line for each value of `hue`. Gives the axes."""
        return plot.table(self.rows, x, y, hue, ax)

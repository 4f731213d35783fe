"""`SweepResult`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from adaline_xp import checks
from adaline_xp._types import Host
from adaline_xp.estimators.base import Adaline
from adaline_xp.plot.curves import draw_curves, mean_and_error
from adaline_xp.studies import curves
from adaline_xp.studies.design import Design, Draw, Run
from adaline_xp.studies.power_law import PowerLaw
from adaline_xp.studies.rows import Row
from adaline_xp.studies.splits import Split
from adaline_xp.studies.summary import Entry, distinct, summarise


class _Place(NamedTuple):
    """What a result keeps of a run. It holds no function, so that it can be pickled."""

    places: dict[str, int]
    draw: Draw
    split: Split | None


@dataclass(eq=False)
class SweepResult:
    """What `sweep` found. docs/studies.md describes the columns."""

    #: A dict for each run, in the order of the grid, then of the repeats, then of the folds.
    rows: list[Row] = field(repr=False)
    #: Each run's `cost_`. That of a run which diverged ends where it did.
    costs: list[Host] = field(repr=False)
    #: The first run of the best point of the grid, its values, its mean `eval_score` and its model.
    #: All are None if every point has a run that diverged, or that has no score.
    best_index_: int | None
    best_params_: dict[str, Any] | None
    best_score_: float | None
    best_estimator_: Adaline | None
    _design: Design = field(repr=False)
    _places: list[_Place] = field(repr=False)

    @classmethod
    def of(
        cls,
        runs: Sequence[Run],
        rows: list[Row],
        design: Design,
        best: Run | None,
        model: Adaline | None,
    ) -> Self:
        costs, places = [np.array(row.pop("costs"), float) for row in rows], []
        for run, row in zip(runs, rows, strict=True):
            own = run.point.places | {key: row[key] for key in ("repeat", "fold") if key in row}
            places.append(_Place(own, run.draw, run.split))
        if best is None:
            return cls(rows, costs, None, None, None, None, design, places)
        winners = distinct(Entry(rows[run.number], {}) for run in runs if run.point is best.point)
        score = mean_and_error([row["eval_score"] for row in winners])[0]
        found = best.number, dict(best.point.values), None if math.isnan(score) else score
        return cls(rows, costs, *found, model, design, places)

    def _entries(self, where: Mapping[str, Any] | None = None) -> Sequence[Entry]:
        entries = [Entry(row, own.places) for row, own in zip(self.rows, self._places, strict=True)]
        return curves.chosen(entries, where)

    def to_frame(self) -> Any:
        """The rows, as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.rows).set_index("run")

    def summary(self) -> Any:
        """A DataFrame with a row for each setting: means and standard errors of its runs.

        They are taken over folds, repeats and the values of `random_state`, which its column lists.
        """
        import pandas

        return pandas.DataFrame(summarise(self._entries()))

    def _drawn(self, key: str, size: int, where: Mapping[str, Any]) -> tuple[Draw, Split | None]:
        if key not in self._places[0].places:
            raise ValueError(f"The grid has no {key}, so no run drew a subset of that kind.")
        runs = (self._places[row["run"]] for row, _ in self._entries({key: size, **where}))
        return next(runs)[1:]

    def subset(self, n_samples: int, **where: Any) -> Host:
        """The positions of the rows of X that a run trained on.

        It is the first run with this `n_samples` and any other columns given, such as `repeat=2`.
        """
        at = self._design.rows(*self._drawn("n_samples", n_samples, where))
        return np.arange(self._design.n_rows) if at is None else at

    def features(self, n_features: int, **where: Any) -> Host:
        """The positions of the columns of X that a run trained on, chosen as in `subset`."""
        at = self._design.columns(self._drawn("n_features", n_features, where)[0])
        return np.arange(self._design.n_features) if at is None else at

    def _default_y(self, held_out: str) -> str:
        """A mean over rows, which unlike `final_cost` does not grow with their number."""
        return held_out if any(row[held_out] is not None for row in self.rows) else "train_loss"

    def power_law(
        self,
        x: str = "n_samples",
        y: str | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        floor: float | None = None,
        confidence: float = 0.95,
    ) -> PowerLaw:
        """Fit y = a·x^(−b) + c, with intervals from the repeats.

        Parameters
        ----------
        x, y : columns
            y is by default `eval_loss` or, with no held-out rows, `train_loss`.
        where : dict, optional
            A value, or a list of them, for some columns. Only the runs that have them count. It
            must fix every key of the grid that varies, but for x and `random_state`.
        floor : float, optional
            c, if it is known.
        confidence : float, default=0.95
        """
        entries, y = self._entries(where), y or self._default_y("eval_loss")
        checks.choice("x", x, list(self.rows[0]))
        curves.require_measure(entries, y)
        if len(lines := curves.lines(entries, x, None)) > 1:
            raise ValueError(
                f"The runs make {len(lines)} curves, such as {lines[0][0]}, and each has a law of "
                "its own. Choose one with where={key: value}."
            )
        return curves.law(entries, x, y, floor, confidence)

    def plot(
        self,
        x: str,
        y: str | None = None,
        hue: str | None = None,
        ax: Any = None,
        *,
        where: Mapping[str, Any] | None = None,
        power_law: bool = False,
        floor: float | None = None,
    ) -> Any:
        """One column against another, with bands of a standard error. Gives the axes.

        Each value of `hue`, and of any other key of the grid that varies, has a line. y is by
        default `eval_score`, or `eval_loss` under a `power_law`, or else `train_loss`. With
        `power_law`, the axes are logarithmic and each line has its fit. `where` and `floor` are
        as for that method.
        """
        entries = self._entries(where)
        y = y or self._default_y("eval_loss" if power_law else "eval_score")
        for name, column in (("x", x), ("hue", hue or x)):
            checks.choice(name, column, list(self.rows[0]))
        curves.require_measure(entries, y)
        drawn = []
        for name, line in curves.lines(entries, x, hue):
            law = curves.law(line, x, y, floor, 0.95) if power_law else None
            drawn.append(curves.curve(name, line, x, y)._replace(fit=law))
        named = not any(curve.name.startswith(f"{hue}=") for curve in drawn)
        caption = curves.caption(entries, curves.pooled(entries, x, hue))
        return draw_curves(drawn, x, y, hue if named else None, caption, ax)

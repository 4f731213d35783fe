"""`SweepResult`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from adaline_xp import checks
from adaline_xp._types import Host
from adaline_xp.estimators.base import Adaline
from adaline_xp.plot import studies
from adaline_xp.plot.curves import Fit, draw_curves, mean_and_error
from adaline_xp.studies import critical_batch, curves, learning_curves
from adaline_xp.studies.best import best_of
from adaline_xp.studies.critical_batch import CriticalBatchSize
from adaline_xp.studies.design import Design, Draw, Run
from adaline_xp.studies.learning_curves import Setting
from adaline_xp.studies.power_law import JointPowerLaw, PowerLaw
from adaline_xp.studies.rows import Row
from adaline_xp.studies.splits import Split
from adaline_xp.studies.summary import Entry, distinct, summarise


class _Place(NamedTuple):
    """What a result keeps of a run. It holds no function, so that it can be pickled."""

    places: dict[str, int]
    draw: Draw
    split: Split | None

    @classmethod
    def of(cls, run: Run) -> Self:
        own = {"repeat": run.repeat, "fold": run.fold}
        places = run.point.places | {key: at for key, at in own.items() if at is not None}
        return cls(places, run.draw, run.split)


#: Pickles know it by the first name.
Place = _Place


def _frame(rows: Iterable[Row]) -> Any:
    import pandas

    return pandas.DataFrame(list(rows))


def _target(value: Any) -> float:
    return checks.number("target", value, "a number", math.isfinite)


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
    #: None if the result came from files.
    _design: Design | None = field(repr=False)
    _places: list[Place] = field(repr=False)
    #: For each run, a list for each column of `curves`.
    _curves: Sequence[Row] = field(default=(), repr=False)

    @classmethod
    def of(cls, rows: list[Row], places: list[Place], design: Design | None) -> Self:
        """With no `best_estimator_`, and with `best_params_` as the rows have them."""
        costs = [np.array(row.pop("costs"), float) for row in rows]
        own = [row.pop("curve", None) or {} for row in rows]
        result = cls(rows, costs, None, None, None, None, design, places, own)
        if winners := best_of([Entry(r, at.places) for r, at in zip(rows, places, strict=True)]):
            first, keys = winners[0]
            score = mean_and_error([row["eval_score"] for row in distinct(winners)])[0]
            result.best_index_ = first["run"]
            result.best_params_ = {key: first[key] for key in keys if key not in ("repeat", "fold")}
            result.best_score_ = None if math.isnan(score) else score
        return result

    def _entries(self, where: Mapping[str, Any] | None = None) -> Sequence[Entry]:
        entries = [Entry(row, own.places) for row, own in zip(self.rows, self._places, strict=True)]
        return curves.chosen(entries, where)

    def to_frame(self) -> Any:
        """The rows, as a pandas DataFrame."""
        return _frame(self.rows).set_index("run")

    def summary(self) -> Any:
        """A DataFrame with a row for each setting: means and standard errors of its runs.

        They are taken over folds, repeats and the values of `random_state`, which its column lists.
        """
        return _frame(summarise(self._entries()))

    def _drawn(
        self, key: str, size: int, where: Mapping[str, Any]
    ) -> tuple[Design, Draw, Split | None]:
        if self._design is None:
            raise ValueError(
                "Subsets are drawn from the data. Resume the study with sweep for them."
            )
        if key not in self._places[0].places:
            raise ValueError(f"The grid has no {key}, so no run drew a subset of that kind.")
        runs = (self._places[row["run"]] for row, _ in self._entries({key: size, **where}))
        return self._design, *next(runs)[1:]

    def subset(self, n_samples: int, **where: Any) -> Host:
        """The positions of the rows of X that a run trained on.

        It is the first run with this `n_samples` and any other columns given, such as `repeat=2`.
        """
        design, draw, split = self._drawn("n_samples", n_samples, where)
        return np.arange(design.n_rows) if (at := design.rows(draw, split)) is None else at

    def features(self, n_features: int, **where: Any) -> Host:
        """The positions of the columns of X that a run trained on, chosen as in `subset`."""
        design, draw, _ = self._drawn("n_features", n_features, where)
        return np.arange(design.n_features) if (at := design.columns(draw)) is None else at

    def _evaluated(self, where: Mapping[str, Any] | None) -> Sequence[Entry]:
        if not any(curve.get("updates") for curve in self._curves):
            raise ValueError(
                "No run was evaluated on its way. Give sweep an eval_every that it reaches."
            )
        return self._entries(where)

    def _settings(self, y: str, where: Mapping[str, Any] | None) -> list[Setting]:
        return learning_curves.settings_of(self._evaluated(where), self._curves, y)

    def curves(self) -> Any:
        """A DataFrame with a row for each run and each evaluation that `eval_every` asked for."""
        return _frame(learning_curves.long_rows(self._evaluated(None), self._curves))

    def time_to(
        self, target: float, y: str = "eval_loss", *, where: Mapping[str, Any] | None = None
    ) -> Any:
        """A DataFrame of the updates, examples and flops at which each setting reached a target.

        They are means over its runs, and NaN unless all `reached` it.
        """
        return _frame(learning_curves.time_to(self._settings(y, where), y, _target(target)))

    def critical_batch_size(
        self,
        target: float,
        y: str = "eval_loss",
        *,
        where: Mapping[str, Any] | None = None,
        confidence: float = 0.95,
    ) -> CriticalBatchSize:
        """Fit (S/S₀ − 1)(E/E₀ − 1) = 1 to the best setting at each `batch_size` of the grid."""
        settings = self._settings(y, where)
        return critical_batch.of_settings(settings, y, _target(target), curves.level(confidence))

    def frontier(
        self, x: str = "flops", y: str = "eval_loss", *, where: Mapping[str, Any] | None = None
    ) -> Any:
        """A DataFrame of the evaluations that no other beats for as little x."""
        return _frame(learning_curves.frontier(self._settings(y, where), x, y))

    def plot_frontier(
        self,
        x: str = "flops",
        y: str = "eval_loss",
        hue: str | None = None,
        ax: Any = None,
        *,
        where: Mapping[str, Any] | None = None,
    ) -> Any:
        """The `frontier`, of all and of each `hue`, which is by default the grid's first key."""
        settings, colours = self._settings(y, where), dict[Any, list[Setting]]()

        def envelope(some: list[Setting]) -> tuple[Host, Host]:
            points = learning_curves.frontier(some, x, y)
            return np.array([p[x] for p in points]), np.array([p[y] for p in points])

        if not len((best := envelope(settings))[0]):
            raise ValueError(f"No evaluation has both {x} and {y}.")
        keys = list(settings[0].values)
        hue = checks.choice("hue", hue, [None, *keys]) or next(iter(keys), None)
        for setting in settings:
            colours.setdefault(setting.values[hue] if hue else "all runs", []).append(setting)
        runs = {
            name: ([(own.mean(x), own.mean(y)) for own in some], envelope(some))
            for name, some in colours.items()
        }
        return studies.frontier(runs, best, (x, y, hue), ax)

    def _default_y(self, held_out: str) -> str:
        """A mean over rows, which unlike `final_cost` does not grow with their number."""
        return held_out if any(row[held_out] is not None for row in self.rows) else "train_loss"

    def power_law(
        self,
        x: str | Sequence[str] = "n_samples",
        y: str | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        floor: float | None = None,
        confidence: float = 0.95,
    ) -> PowerLaw | JointPowerLaw:
        """Fit y = a·x^(−b) + c, or y = Σ aᵢ·xᵢ^(−bᵢ) + c for a list of two x.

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
        xs = [x] if isinstance(x, str) else list(x)
        if len({checks.choice("x", own, list(self.rows[0])) for own in xs}) not in (1, 2):
            raise ValueError(f"x must be a column, or a list of two; got {x!r}.")
        curves.require_measure(entries, y)
        if len(lines := curves.lines(entries, xs, None)) > 1:
            raise ValueError(
                f"The runs make {len(lines)} curves, such as {lines[0][0]}, and each has a law of "
                "its own. Choose one with where={key: value}."
            )
        law = curves.law(entries, xs, y, floor, confidence)
        return law.alone() if isinstance(x, str) else law

    def plot(
        self,
        x: str,
        y: str | None = None,
        hue: str | None = None,
        ax: Any = None,
        *,
        where: Mapping[str, Any] | None = None,
        power_law: bool | JointPowerLaw = False,
        floor: float | None = None,
    ) -> Any:
        """One column against another, with bands of a standard error. Gives the axes.

        Each value of `hue`, and of any other key of the grid that varies, has a line. y is by
        default `eval_score`, or `eval_loss` under a `power_law`, or else `train_loss`. With
        `power_law`, the axes are logarithmic and each line has its fit. It may also be a law in
        x and `hue`, to draw beside every line. `where` and `floor` are as for that method.
        """
        entries = self._entries(where)
        y = y or self._default_y("eval_loss" if power_law else "eval_score")
        for name, column in (("x", x), ("hue", hue or x)):
            checks.choice(name, column, list(self.rows[0]))
        curves.require_measure(entries, y)
        joint, drawn = power_law if isinstance(power_law, JointPowerLaw) else None, []
        if joint and set(joint.x) != {x, hue}:
            raise ValueError(f"The law is in {joint.x}, so x and hue must be those two.")
        for name, line in curves.lines(entries, [x], hue):
            law: Fit | None = None
            if joint and hue:
                law = joint.at(hue, line[0].row[hue])
            elif power_law:
                law = curves.law(line, [x], y, floor, 0.95).alone()
            drawn.append(curves.curve(name, line, x, y)._replace(fit=law))
        named = not any(curve.name.startswith(f"{hue}=") for curve in drawn)
        notes = (
            joint and f"dashed: {joint}",
            curves.caption(entries, curves.pooled(entries, x, hue)),
        )
        return draw_curves(drawn, x, y, hue if named else None, "\n".join(filter(None, notes)), ax)

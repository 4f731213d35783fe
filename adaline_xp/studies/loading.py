"""`load_sweep`: the result that some files hold, with no data."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.estimators.regressor import AdalineRegressor
from adaline_xp.studies import lines
from adaline_xp.studies.design import Draw
from adaline_xp.studies.identity import described_parameters
from adaline_xp.studies.result import Place, SweepResult
from adaline_xp.studies.rows import Row, alike
from adaline_xp.studies.summary import REPLICATES

_KINDS = {kind.__name__: kind for kind in (AdalineClassifier, AdalineRegressor)}
#: A file holds the numbers among its settings as floats.
_COUNTS = ("n_iter", "max_updates", "batch_size", "n_iter_no_change", "random_state")
#: Their labels may not tell two values apart.
_DESCRIBED = ("loss", "schedule", "penalty_factor", "class_weight")


class _Stored(NamedTuple):
    file: str
    data: str
    #: Empty in version 1, which has only their hash.
    settings: Row
    hash: str | None
    keys: list[str]
    draw: Row
    row: Row

    def label(self, key: str) -> Any:
        value = self.row.get(key, self.settings.get(key, self.draw.get(key)))
        value = 0 if key == "repeat" and value is None else value
        value = int(value) if key in _COUNTS and isinstance(value, float) else value
        return json.dumps(value) if isinstance(value, list) else value

    def identity(self, key: str) -> Any:
        detail = self.draw.get("split") if key == "fold" else None
        return self.label(key), json.dumps(self.settings.get(key) if key in _DESCRIBED else detail)


def _read(path: str | os.PathLike[str]) -> Iterator[_Stored]:
    with open(path, "rb") as file:
        for stamp, row, _ in lines.read(file):
            if stamp["format_version"] == 1:
                keys = list(row)[1 : list(row).index("status")]
                row |= {"train_loss": None, "eval_loss": None}
                yield _Stored(file.name, stamp["data"], {}, stamp["settings"], keys, {}, row)
                continue
            kind = _KINDS.get(stamp["settings"].get("estimator"))
            settings = described_parameters(kind().get_params() if kind else {}) | stamp["settings"]
            keys, continues = stamp["grid"], stamp["continues"]
            yield _Stored(file.name, stamp["data"], settings, continues, keys, stamp["draw"], row)


def _require_one_study(stored: Sequence[_Stored], keys: Sequence[str]) -> None:
    described = next((own for own in stored if own.settings), stored[0])
    varied, folds = {*keys, "random_state", *["eta"] * ("eta_rel" in keys)}, dict[Any, _Stored]()
    for own in stored:
        other, why = described, None
        names = (name for name in own.settings if name not in varied)
        name = next(
            (name for name in names if own.settings[name] != other.settings.get(name)), None
        )
        if own.data != other.data:
            why = "they were made from other data"
        elif name:
            why = f"{name} was {other.settings.get(name)!r} in one and {own.settings[name]!r}"
        elif not own.settings and own.file != other.file and own.hash != other.hash:
            why = "one has version 1, and its settings cannot be compared"
        elif own.settings:
            seed = own.label("random_state") if own.label("repeat") else None
            other = folds.setdefault((seed, own.label("repeat"), own.label("fold") or 0), own)
            same = own.file == other.file or own.draw["split"] == other.draw["split"]
            why = None if same else "their folds differ"
        if why:
            raise ValueError(f"{other.file} and {own.file} hold different studies: {why}.")


def _in_order(values: Sequence[Any]) -> list[Any]:
    """Numbers rise, and anything else stays as it came."""
    found = list(dict.fromkeys(values))
    numbers = all(isinstance(label, int | float) for label, _ in found)
    return sorted(found) if numbers else found


def load_sweep(*paths: str | os.PathLike[str]) -> SweepResult:
    """The runs in the `out` files of one study, which separate jobs may have written.

    The jobs may differ in their grids, repeats and `random_state`. Of a run that stands twice, the
    last counts. With no data, the result has no `best_estimator_`, `subset` or `features`.
    """
    if not (stored := [own for path in paths for own in _read(path)]):
        raise ValueError(f"load_sweep needs a file with a finished run; got {list(paths)}.")
    keys = list(dict.fromkeys(key for own in stored for key in own.keys))
    _require_one_study(stored, keys)
    seeds = {own.label("random_state") for own in stored if own.settings}
    keys += ["random_state"] * (len(seeds) > 1 and "random_state" not in keys)
    keys += [key for key in ("repeat", "fold") if any(key in own.row for own in stored)]
    keys.sort(key=lambda key: key in REPLICATES)
    runs = {tuple(map(own.identity, keys)): own for own in stored}
    n_fixed = sum(key not in REPLICATES for key in keys)
    replicates = {place[n_fixed:]: own.draw.get("split") for place, own in runs.items()}
    for place, own in list(runs.items()):  # A fit that draws nothing was written only once.
        if own.draw and own.draw["seed"] is None and own.draw["start"] is None:
            for replicate in (k for k, split in replicates.items() if split == own.draw["split"]):
                runs.setdefault(place[:n_fixed] + replicate, own)
    axes = [
        {value: at for at, value in enumerate(_in_order(values))}
        for values in zip(*runs, strict=True)
    ]
    numbers = {place: [axis[v] for axis, v in zip(axes, place, strict=True)] for place in runs}
    rows, places, firsts = [], [], dict[int, int]()
    for number, place in enumerate(sorted(runs, key=numbers.__getitem__)):
        own = runs[place]
        labels = {key: label for key, (label, _) in zip(keys, place, strict=True)}
        first = firsts.setdefault(id(own), number)
        same_as = None if first == number else first
        rows.append({"run": None} | labels | own.row | labels | {"run": number, "same_as": same_as})
        places.append(Place(dict(zip(keys, numbers[place], strict=True)), Draw(), None))
    return SweepResult.of(alike(rows), places, None)

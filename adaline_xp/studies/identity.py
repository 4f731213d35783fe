"""What makes two runs the same, within a study or between a study and its file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from adaline_xp.settings import penalty_factors
from adaline_xp.studies.design import Run
from adaline_xp.studies.grid import Point

#: These change no result.
_IGNORED = ("verbose", "warm_start")
#: Describes code whose results say nothing of it.
FUNCTION = "function"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def fingerprint(name: str, value: np.random.RandomState | Callable[..., Any]) -> Any:
    """A sample of what a function returns. It tells studies apart, but proves no two the same."""
    if isinstance(value, np.random.RandomState):
        return [np.asarray(part).tolist() for part in value.get_state()]
    if name == "schedule":
        values: Any = [value(t) for t in (*range(1, 200), *(2**k for k in range(8, 32)))]
    else:
        z, y = np.random.RandomState(0).normal(size=(2, 200, 3))
        with np.errstate(all="ignore"):
            values = value(np, z * np.geomspace(1e-3, 1e3, 200)[:, None], np.abs(y))
    return np.asarray(values, np.float32).tolist()


def _described(name: str, value: Any) -> Any:
    """A parameter as JSON holds it. Twelve digits are the same in any `logspace`."""
    value = value.item() if isinstance(value, np.generic) else value
    if callable(value) or isinstance(value, np.random.RandomState):
        try:
            return digest(fingerprint(name, value))
        except Exception:  # It may be defined only for the updates or the outputs of its own fit.
            return FUNCTION
    if name == "penalty_factor" and value is not None:
        return digest([_described("", factor) for factor in penalty_factors(value)])
    if isinstance(value, Mapping):
        return sorted([str(key), _described(name, item)] for key, item in value.items())
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(f"{float(value):.12g}")
    return value if isinstance(value, str | bool | None) else repr(value)


def described_scoring(scoring: Any) -> Any:
    """Names as they are. Nothing describes a function, so its runs are always scored again."""
    named = scoring.items() if isinstance(scoring, Mapping) else ()
    if named and all(isinstance(own, str | None) for _, own in named):
        return [[str(key), own] for key, own in named]
    if isinstance(scoring, list | tuple):
        return list(scoring)
    return scoring if isinstance(scoring, str | None) else FUNCTION


def described_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {k: _described(k, v) for k, v in parameters.items() if k not in _IGNORED}


class Identity(NamedTuple):
    #: The model's parameters, with its class, `eta_rel` and the scoring.
    settings: dict[str, Any]
    #: The subsets, the fold, and the seed of the start and the order if the fit uses one.
    draw: dict[str, Any]

    def key(self) -> str:
        """Runs with one key give one result."""
        settings = {name: value for name, value in self.settings.items() if name != "random_state"}
        return digest([sorted(settings.items()), sorted(self.draw.items())])


def _is_random(point: Point) -> bool:
    run = point.settings
    in_batches = run.batch_size is not None and (run.shuffle or not run.activation.starts_at_zero)
    return run.eta is not None or in_batches


def identities(runs: Iterable[Run], scoring: Any) -> Iterable[Identity]:
    """The runs of a point stand together."""
    point, described = None, described_scoring(scoring)
    alike: dict[str, list[int]] = {}
    names: list[str] = []
    for run in runs:
        if run.point is not point:
            point, random = run.point, _is_random(run.point)
            step = {"eta": None} if "eta_rel" in point.values else {}
            names = names or list(point.model.get_params(deep=False))
            own = {name: getattr(point.model, name) for name in names} | step
            settings = described_parameters(own | {"eta_rel": point.values.get("eta_rel")})
            settings |= {"estimator": type(point.model).__name__, "scoring": described}
            for name in [name for name in ("loss", "schedule") if callable(own[name])]:
                # Two functions of one grid may differ only where their samples do not look.
                seen = alike.setdefault(settings[name], [])
                seen += [] if id(own[name]) in seen else [id(own[name])]
                settings[name] += "'" * seen.index(id(own[name]))
        start = [_described("random_state", run.random_state)] if random else None
        split = run.split and run.split.digest
        yield Identity(settings, run.draw._asdict() | {"split": split, "start": start})

"""What makes two runs the same, within a study or between a study and its file."""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from adaline_xp.data.digests import digest_arrays
from adaline_xp.studies.design import Run
from adaline_xp.studies.grid import Point

#: These change no result.
_IGNORED = ("verbose", "warm_start")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def fingerprint(name: str, value: np.random.RandomState | Callable[..., Any]) -> Any:
    """A function is known by what it returns: its name says little, and its address changes."""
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
        return digest(fingerprint(name, value))
    if isinstance(value, Mapping):
        return sorted([str(key), _described(name, item)] for key, item in value.items())
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(f"{float(value):.12g}")
    return value if isinstance(value, str | bool | None) else repr(value)


def described_scoring(scoring: Any, depth: int = 8) -> Any:
    """A scorer needs a model to run on, so it is known by its code and by what that refers to."""
    within = functools.partial(described_scoring, depth=depth - 1)
    if isinstance(scoring, str | bool | int | None) or not depth:
        return scoring if depth else type(scoring).__name__
    if isinstance(scoring, float | np.generic):
        return repr(scoring)
    if isinstance(scoring, np.ndarray):
        return digest_arrays([scoring.ravel()])
    if isinstance(scoring, Mapping):
        return [[str(key), within(item)] for key, item in scoring.items()]
    if isinstance(scoring, list | tuple):
        return list(map(within, scoring))
    if isinstance(scoring, functools.partial):
        return within([scoring.func, scoring.args, scoring.keywords])
    if inspect.iscode(scoring):
        return [scoring.co_code.hex(), within(scoring.co_names), within(scoring.co_consts)]
    if not inspect.isfunction(scoring):
        return [type(scoring).__name__, within(getattr(scoring, "__dict__", None))]
    if (scoring.__module__ or "").startswith("sklearn."):
        return scoring.__name__
    cells = [cell.cell_contents for cell in scoring.__closure__ or ()]
    return [scoring.__name__, digest(within([scoring.__code__, scoring.__defaults__, cells]))]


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
    run = point.settings()
    in_batches = run.batch_size is not None and (run.shuffle or not run.activation.starts_at_zero)
    return run.eta is not None or in_batches


def identities(runs: Iterable[Run], scoring: Any) -> Iterable[Identity]:
    """The runs of a point stand together."""
    point, described = None, described_scoring(scoring)
    for run in runs:
        if run.point is not point:
            point, random = run.point, _is_random(run.point)
            step = {"eta": None} if "eta_rel" in point.values else {}
            own = point.model.get_params(deep=False) | step
            settings = described_parameters(own | {"eta_rel": point.values.get("eta_rel")})
            settings |= {"estimator": type(point.model).__name__, "scoring": described}
        start = [_described("random_state", run.random_state)] if random else None
        split = run.split and run.split.digest
        yield Identity(settings, run.draw._asdict() | {"split": split, "start": start})

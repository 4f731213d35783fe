"""The `.npz` file of a fitted model. The docs specify the format."""

from __future__ import annotations

import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from adaline_xp import checks, settings
from adaline_xp._types import Host
from adaline_xp.estimators import archive, integrity
from adaline_xp.estimators.integrity import EVALUATIONS
from adaline_xp.solvers.start import Carry
from adaline_xp.solvers.stream import state as streams
from adaline_xp.solvers.stream import version_2
from adaline_xp.solvers.stream.eviction import without_rows
from adaline_xp.solvers.stream.state import UNSAVED, Stream

FORMAT, VERSION = "adaline_xp", 4
_FITTED = ("n_iter_", "eta_", "backend_", "algorithm_", "n_features_in_")
#: A model from an earlier release may lack these.
_RESOLVED = ("activation_", "alpha_", "gap_", "epsilon_")
_STREAM_ARRAYS = tuple(streams.shapes(0, 0, 0, 0))
_ENTRIES = {1: {"header", "coef", "intercept", "cost", "classes", "velocity", "shuffle_key"}}
for _version, _names in ((2, version_2.ARRAYS), (3, _STREAM_ARRAYS), (4, _STREAM_ARRAYS)):
    _ENTRIES[_version] = _ENTRIES[1] | {
        *(name.removesuffix("_") for name in EVALUATIONS),
        *(f"stream_{name}" for name in _names),
    }
#: What NumPy, JSON and ZIP raise on bytes that they cannot parse.
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    OSError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a saved model, with those that its release did not have."""
    if "coef_" not in state:
        return state
    alpha = state["alpha"] if state["penalty"] else 0.0
    carry = {name: value for name, value in state["_carry"].items() if name != "largest_norm"}
    if (stream := carry.get("stream")) and "n_observations" not in stream:
        carry["stream"] = version_2.upgraded(stream, float(np.sum(state["cost_"])))
    state = state | {"_carry": Carry(**carry)._asdict()}
    unknown = {"gap_": None, "epsilon_": None}
    return {"activation_": state["activation"], "alpha_": alpha} | unknown | state


def _plain(name: str, value: Any) -> Any:
    """A parameter or label as JSON holds it."""
    value = value.item() if isinstance(value, np.generic) else checks.scalar(value)
    if name == "penalty_factor" and value is not None:
        return settings.penalty_factors(value).tolist()
    if isinstance(value, np.random.RandomState):
        _, key, *rest = value.get_state()
        return {"mt19937": [np.asarray(key).tolist(), *rest]}
    if isinstance(value, Mapping):
        return {"pairs": [[_plain(name, key), _plain(name, item)] for key, item in value.items()]}
    if callable(value):
        raise ValueError(
            f"This model cannot be saved: {name} is a function, and the file holds no code. Pickle "
            f"the model, or replace the function through set_params({name}=...) first."
        )
    if not isinstance(value, str | int | float | None):
        raise ValueError(
            f"This model cannot be saved: {name} holds a {type(value).__name__}. Pickle it instead."
        )
    return value


def _restored(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "pairs" in value:
        return dict(value["pairs"])
    integrity.check_twister("random_state", *value["mt19937"][:2])
    generator = np.random.RandomState(0)
    state: Any = ("MT19937", *value["mt19937"])
    generator.set_state(state)
    return generator


def _split(fields: Mapping[str, Any], prefix: str = "") -> tuple[dict[str, Any], dict[str, Host]]:
    """The fields that go into the header, and the entries for the others."""
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    plain = {name: _plain(name, value) for name, value in fields.items() if name not in arrays}
    return plain, {prefix + name: array for name, array in arrays.items()}


def carry_without_rows(model: Any) -> dict[str, Any]:
    """What training needs to resume, without the rows of a stream's window."""
    carry: dict[str, Any] = model._carry
    if carry["stream"] is None:
        return carry
    W = model._weights()
    try:
        run = settings.resolve(
            settings.parameters_of(model),
            model._classifies,
            model._independent(len(W)),
            automatic_epsilon=lambda: model.epsilon_,
        )
    except ValueError:  # No stream can go on under such parameters, but they must pickle.
        return carry | {"stream": None}
    stream = streams.continues(carry["stream"], run, W)
    return carry | {"stream": stream and without_rows(stream, run)._asdict()}


def _stream(plain: dict[str, Any], arrays: Mapping[str, Host], version: int) -> dict[str, Any]:
    entries = {name.removeprefix("stream_"): array for name, array in arrays.items()}
    if version == 2:
        return plain | entries
    if set(plain) != set(Stream._fields) - {*_STREAM_ARRAYS, *UNSAVED}:
        raise ValueError(f"its stream has the fields {sorted(plain)}")
    return Stream._field_defaults | plain | entries


def save(model: Any, path: str | os.PathLike[str]) -> None:
    carry, arrays = _split({k: value for k, value in model._carry.items() if k != "stream"})
    arrays |= {"coef": model.coef_, "intercept": model.intercept_, "cost": model.cost_}
    arrays |= {name[:-1]: getattr(model, name) for name in EVALUATIONS if hasattr(model, name)}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": model.__sklearn_tags__().estimator_type,
        "parameters": {name: _plain(name, value) for name, value in model.get_params().items()},
        "fitted": {name: _plain(name, getattr(model, name)) for name in _FITTED + _RESOLVED},
        "carry": carry,
    }
    try:
        integrity.check(model)
    except ValueError as error:
        raise ValueError(f"This model cannot be saved, as it would not load: {error}") from error
    if stream := carry_without_rows(model)["stream"]:
        kept = {k: value for k, value in stream.items() if k not in UNSAVED and value is not None}
        header["stream"], entries = _split(kept, "stream_")
        arrays |= entries
    if hasattr(model, "_total_weights"):
        header["total_weights"] = model._total_weights
    if hasattr(model, "feature_names_in_"):
        header["feature_names"] = model.feature_names_in_.tolist()
    if hasattr(model, "classes_"):
        header["multilabel"] = model._multilabel
        if model.classes_.dtype.kind in "OT":  # NumPy would pickle these.
            header["classes"] = [_plain("classes_", label) for label in model.classes_]
        else:
            arrays["classes"] = model.classes_
    archive.write(path, arrays | {"header": np.array(json.dumps(header))})


def _build(header: dict[str, Any], arrays: dict[str, Host], kinds: Mapping[str, Any]) -> Any:
    model = kinds[header["estimator"]](
        **{name: _restored(value) for name, value in header["parameters"].items()}
    )
    fitted = header["fitted"]
    vars(model).update({name: fitted[name] for name in _FITTED})
    vars(model).update({name: fitted[name] for name in _RESOLVED if name in fitted})
    vars(model).update({name: arrays[name[:-1]] for name in EVALUATIONS if name[:-1] in arrays})
    model.coef_, model.intercept_ = arrays["coef"], arrays["intercept"][()]
    model.cost_ = arrays["cost"]
    absent = {"stream"} if header["version"] > 1 else {"stream", "total_weight"}
    given = header["carry"] | arrays
    if any(isinstance(given[name], list) for name in ("velocity", "shuffle_key")):
        raise ValueError("its velocity or shuffle_key is not an entry")
    model._carry = {name: given[name] for name in Carry._fields if name not in absent}
    entries = {name: array for name, array in arrays.items() if name.startswith("stream_")}
    if entries or "stream" in header:
        model._carry["stream"] = _stream(header["stream"], entries, header["version"])
    if "total_weights" in header:
        trained, tested = header["total_weights"]
        model._total_weights = trained, tested
    if "feature_names" in header:
        model.feature_names_in_ = np.array(header["feature_names"], object)
    if header["estimator"] == "classifier":
        model._multilabel = header["multilabel"]
        model.classes_ = (
            np.array(header["classes"], object) if "classes" in header else arrays["classes"]
        )
    model.__dict__ = upgraded(vars(model))
    integrity.check(model)
    return model


def load(path: str | os.PathLike[str], kinds: Mapping[str, Any]) -> Any:
    with open(path, "rb") as file:
        try:
            entries = archive.Archive(file)
            header = json.loads(entries.read("header").item())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if not header["version"] > VERSION:
                return _build(header, entries.read_all(_ENTRIES[header["version"]]), kinds)
        except _DAMAGE as error:
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not an adaline_xp model: {cause}"
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {header['version']}, which is newer than this "
        f"release reads ({VERSION}). Upgrade adaline_xp."
    )

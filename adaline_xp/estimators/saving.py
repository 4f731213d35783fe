"""The `.npz` file of a fitted model. docs/reference.md specifies the format."""

from __future__ import annotations

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.solvers.start import Carry

FORMAT, VERSION = "adaline_xp", 1
_FITTED = ("n_iter_", "eta_", "backend_", "algorithm_", "n_features_in_")
#: A model from release 0.1 lacks these.
_RESOLVED = ("activation_", "alpha_")


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a saved model, with those that its release did not have."""
    if "coef_" not in state:
        return state
    alpha = state["alpha"] if state["penalty"] else 0.0
    carry = {name: value for name, value in state["_carry"].items() if name != "largest_norm"}
    state = state | {"_carry": Carry(**carry)._asdict()}
    return {"activation_": state["activation"], "alpha_": alpha} | state


def _plain(name: str, value: Any) -> Any:
    """A parameter or label as JSON holds it."""
    if isinstance(value, np.generic):
        value = value.item()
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
    generator = np.random.RandomState(0)
    state: Any = ("MT19937", *value["mt19937"])
    generator.set_state(state)
    return generator


def save(model: Any, path: str | os.PathLike[str]) -> None:
    arrays = {"coef": model.coef_, "intercept": model.intercept_, "cost": model.cost_}
    arrays |= {name: value for name, value in model._carry.items() if isinstance(value, np.ndarray)}
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": model.__sklearn_tags__().estimator_type,
        "parameters": {name: _plain(name, value) for name, value in model.get_params().items()},
        "fitted": {name: _plain(name, getattr(model, name)) for name in _FITTED + _RESOLVED},
        "carry": {
            name: _plain(name, value) for name, value in model._carry.items() if name not in arrays
        },
    }
    if hasattr(model, "feature_names_in_"):
        header["feature_names"] = model.feature_names_in_.tolist()
    if hasattr(model, "classes_"):
        header["multilabel"] = model._multilabel
        if model.classes_.dtype.kind in "OT":  # NumPy would pickle these.
            header["classes"] = [_plain("classes_", label) for label in model.classes_]
        else:
            arrays["classes"] = model.classes_
    arrays["header"] = np.array(json.dumps(header))
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _build(header: dict[str, Any], arrays: dict[str, Host], kinds: Mapping[str, Any]) -> Any:
    model = kinds[header["estimator"]](
        **{name: _restored(value) for name, value in header["parameters"].items()}
    )
    vars(model).update({name: header["fitted"][name] for name in _FITTED})
    model.coef_, model.intercept_, model.cost_ = (
        arrays["coef"],
        arrays["intercept"][()],
        arrays["cost"],
    )
    model._carry = {
        name: arrays[name] if name in arrays else header["carry"][name] for name in Carry._fields
    }
    if "feature_names" in header:
        model.feature_names_in_ = np.array(header["feature_names"], object)
    n_outputs = len(np.atleast_2d(model.coef_))
    if header["estimator"] == "classifier":
        model._multilabel = header["multilabel"]
        model.classes_ = (
            np.array(header["classes"], object) if "classes" in header else arrays["classes"]
        )
        if len(model.classes_) != max(n_outputs, 2):
            raise ValueError("its classes do not match its weights")
    if model.coef_.shape[-1] != model.n_features_in_ or model.intercept_.size != n_outputs:
        raise ValueError("the shapes of its weights do not match")
    resolved = {name: header["fitted"][name] for name in _RESOLVED if name in header["fitted"]}
    model.__dict__ = upgraded(vars(model) | resolved)
    return model


def load(path: str | os.PathLike[str], kinds: Mapping[str, Any]) -> Any:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].item())
                if header["format"] != FORMAT:
                    raise ValueError(f"its format is {header['format']!r}")
                if header["version"] <= VERSION:
                    if archive.zip.testzip():  # type: ignore[union-attr]
                        raise ValueError("a checksum is wrong")
                    return _build(header, dict(archive), kinds)
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OSError,
            EOFError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not an adaline_xp model: {error}"
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {header['version']}, which is newer than this "
        f"release reads ({VERSION}). Upgrade adaline_xp."
    )

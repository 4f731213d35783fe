"""A run's fitted attributes as JSON, so that it can be scored again without being trained."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np

from adaline_xp.estimators.base import Adaline

#: These come from the data, and may hold Python objects.
_OF_THE_DATA = ("classes_", "feature_names_in_")


def _encoded(value: Any) -> Any:
    if isinstance(value, str | int | None):
        return value
    np.save(file := io.BytesIO(), value, allow_pickle=False)
    return {"npy": base64.b64encode(file.getvalue()).decode()}


def encoded(model: Adaline) -> dict[str, Any]:
    fitted = (name for name in vars(model) if name.endswith("_") and name not in _OF_THE_DATA)
    return {name: _encoded(getattr(model, name)) for name in fitted}


def decoded(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: np.load(io.BytesIO(base64.b64decode(value["npy"])))[()]
        if isinstance(value, dict)
        else value
        for name, value in stored.items()
    }

"""The names of X's columns, which a model keeps and checks."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from adaline_xp._types import Array
from adaline_xp.inputs import arrays


def named_features(model: Any, X: Any, reset: bool) -> Array:
    """X as a matrix. With `reset` the model takes its columns' names, and else checks them."""
    matrix = arrays.features(X)
    # The check of names costs more than a small prediction, and an array has none to check.
    if type(X) is np.ndarray and not hasattr(model, "feature_names_in_"):
        if reset:
            model.n_features_in_ = X.shape[1]
        if model.n_features_in_ == X.shape[1]:
            return matrix
    if not reset and (expected := getattr(model, "feature_names_in_", None)) is not None:
        names = list(getattr(X, "columns", ()))
        if names != list(expected) and set(names) == set(expected):
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"The model expects {list(expected)}, but X has {names}."
            )
    validate_data(model, X if hasattr(X, "columns") else matrix, reset=reset, skip_check_array=True)
    return matrix

"""The names of X's columns, which a model keeps and checks."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from adaline_xp._types import Array
from adaline_xp.data.libraries import library_of
from adaline_xp.inputs import arrays, columns


def named_features(model: Any, X: Any, reset: bool) -> Array:
    """X as a matrix. With `reset` the model takes its columns' names, and else checks them."""
    is_array = type(X) is np.ndarray or library_of(X) in ("cupy", "jax", "torch")
    X = X if is_array else columns.as_frame(X)
    matrix = arrays.features(X)
    # The check of names costs more than a small prediction, and an array has none to check.
    if is_array and not hasattr(model, "feature_names_in_"):
        if reset:
            model.n_features_in_ = X.shape[1]
        if model.n_features_in_ == X.shape[1]:
            return matrix
    names, expected = columns.names(X), list(getattr(model, "feature_names_in_", ()))
    if not reset and names and names != expected and set(names) == set(expected):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"The model expects {expected}, but X has {names}."
        )
    # scikit-learn reads no names from a Dask frame, but does from its empty example.
    named = matrix if names is None else X._meta if hasattr(X, "to_dask_array") else X
    validate_data(model, named, reset=reset, skip_check_array=True)
    return matrix

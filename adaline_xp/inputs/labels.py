"""Class labels of any type, as the numbers 0, 1, 2 and so on."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from sklearn.exceptions import DataConversionWarning

from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import is_sparse, is_tracer, library_of, to_host
from adaline_xp.inputs import chunks
from adaline_xp.inputs.arrays import as_dtype, beside, dtype_name, require_finite, unwrap

_FIRST_ROWS = 1 << 13
#: Several times the classes of ImageNet-21k. Every epoch scores every class for every row.
_MOST_CLASSES = 1 << 17


def as_labels(y: Any, name: str = "y") -> Array:
    """A vector of labels, or a matrix of several 0/1 columns."""
    y = unwrap(y, name)
    if is_sparse(y):
        y = y.toarray()
    elif library_of(y) in ("numpy", "other"):
        mixed = isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1
        y = np.asarray(y, object) if mixed else to_host(y)  # NumPy would turn 1 and "1" into one.
    if dtype_name(y) == "bfloat16":  # NumPy does not count it among the floats.
        y = as_dtype(y, np.float32)
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=2)
        return y[:, 0]
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(
            f"{name} should be a 1d array of labels or a 0/1 matrix; got shape {tuple(y.shape)}."
        )
    return y


def _distinct(y: Array) -> Host:
    if y.shape[0] > _FIRST_ROWS and "int" in dtype_name(y):
        # Usually the first rows show every number in the range, and nothing has to be sorted.
        xp = array_namespace(y)
        early = np.unique(to_host(xp.concat([y[:_FIRST_ROWS], xp.stack([xp.min(y), xp.max(y)])])))
        if len(early) == int(early[-1]) - int(early[0]) + 1:
            return early
    y = to_host(y)
    if y.dtype.kind not in "OUST":
        return np.unique(y)
    try:
        found = set(y.tolist())
        missing = any(label is None or label != label for label in found)
    except TypeError as error:  # pandas' NA refuses to be compared.
        raise ValueError(
            f"y contains a missing value, or a label that cannot be compared: {error}"
        ) from error
    if missing:
        raise ValueError("y contains a missing value (None or NaN). Drop those rows.")
    try:
        return np.fromiter(sorted(found), object, len(found)).astype(y.dtype)
    except TypeError as error:
        raise ValueError(
            f"Unknown label type: y mixes labels that cannot be sorted: {error}"
        ) from error


def find_classes(y: Array) -> Host:
    classes = _distinct(np.concatenate(chunks.summaries(_distinct, y)))
    values = classes
    if classes.dtype == object and all(isinstance(label, float | int) for label in classes):
        values = classes.astype(float)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y is complex.")
    if values.dtype.kind in "mM" and np.isnat(values).any():
        raise ValueError("y contains a missing value (NaT). Drop those rows.")
    if values.dtype.kind == "f":
        require_finite(values, "y")
        if len(fractions := values[values != np.round(values)]):
            raise ValueError(
                f"Unknown label type: continuous. y holds values such as "
                f"{fractions[0]:g}, which are "
                "not classes. Use AdalineRegressor for numbers."
            )
    if len(classes) > _MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} distinct labels, and the limit is {_MOST_CLASSES:,} classes. "
            "If they are quantities, use AdalineRegressor. If not, merge the rare ones."
        )
    return classes


def _are_numbers_from_zero(classes: Host) -> bool:
    return classes.dtype.kind in "iu" and classes.tolist() == list(range(len(classes)))


def _numbered(y: Array, classes: Host) -> Array:
    if "int" in dtype_name(y) and _are_numbers_from_zero(classes):
        return as_dtype(y, np.int32)
    y = to_host(y)
    if y.dtype.kind in "OT" or classes.dtype.kind in "OT":
        numbers = {label: number for number, label in enumerate(classes.tolist())}
        return np.fromiter(map(numbers.__getitem__, y.tolist()), np.int32, len(y))
    return np.searchsorted(classes, y).astype(np.int32)


def encode(y: Array, classes: Host) -> Array:
    """Each label's position in `classes`, which holds them all."""
    return chunks.mapped(functools.partial(_numbered, classes=classes), np.int32, y)


def _is_binary(Y: Array) -> bool:
    return bool(((Y == 0) | (Y == 1)).all())


def indicator_targets(Y: Array, off: float, dtype: np.dtype[Any]) -> Array:
    """The targets of a multilabel matrix."""
    if not all(chunks.summaries(_is_binary, Y)):
        raise ValueError(
            "y has several columns, so it must hold only 0 and 1 (multilabel), with no NaN. "
            "Use AdalineRegressor for several numeric targets."
        )
    xp = array_namespace(Y)
    return as_dtype(xp.where(Y == 1, 1.0, off) if off else Y, dtype)


def _traced_labels(numbers: Array, classes: Host) -> Array:
    import jax

    if classes.dtype.kind in "biuf":
        held = classes.astype(jax.dtypes.canonicalize_dtype(classes.dtype))
        if np.array_equal(held, classes):
            # A mesh with explicit axes must be told where a gather's result lies.
            where = jax.typeof(numbers).sharding
            explicit = where if where.mesh.explicit_axes else None
            return jax.numpy.asarray(held).at[numbers].get(out_sharding=explicit)
    raise TypeError(
        f"JAX cannot hold labels such as {classes[-1]!r}, so predict cannot be traced. Trace "
        "decision_function or predict_proba, and look the labels up in classes_ afterwards."
    )


def _looked_up(numbers: Array, classes: Host) -> Array:
    if is_tracer(numbers):
        return _traced_labels(numbers, classes)
    library = library_of(numbers)
    if library in ("numpy", "cupy", "jax") and _are_numbers_from_zero(classes):
        return numbers.astype(classes.dtype, copy=False)
    if library == "numpy" or classes.dtype.kind not in "biuf":
        return classes[to_host(numbers)]
    xp = array_namespace(numbers)
    return xp.take(beside(classes, numbers), numbers)


def decode(numbers: Array, classes: Host) -> Array:
    """The labels at some positions of `classes`: beside them, if their library can hold labels."""
    return chunks.mapped(functools.partial(_looked_up, classes=classes), classes.dtype, numbers)

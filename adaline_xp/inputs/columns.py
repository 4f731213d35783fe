"""Frames and series of any library, whose columns must hold numbers."""

from __future__ import annotations

from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from sklearn.utils import check_array

from adaline_xp._types import Array


def _is_query(value: Any) -> bool:
    return hasattr(value, "collect") and dependencies.is_polars_lazyframe(value)


def as_frame(value: Any) -> Any:
    """The value, or the frame that it stands for if it is a lazy query or an Arrow batch."""
    if _is_query(value):
        return value.collect()
    arrow = dependencies.get_pyarrow()
    return arrow.table(value) if arrow and isinstance(value, arrow.RecordBatch) else value


def collected(*values: Any) -> list[Any]:
    """Each `as_frame`. Lazy queries run as one, since a join or a grouping has no fixed order."""
    lazy = [value for value in values if _is_query(value)]
    frames = iter(dependencies.get_polars().collect_all(lazy) if lazy else ())
    return [next(frames) if _is_query(v) else as_frame(v) for v in values]


def is_frame(value: Any) -> bool:
    """Whether it is a frame or a series in memory."""
    return dependencies.is_into_dataframe(value) or dependencies.is_into_series(value)


def names(X: Any) -> list[Any] | None:
    if dependencies.is_pyarrow_table(X):
        return list(X.column_names)
    return list(X.columns) if hasattr(X, "columns") else None


def _pandas_dtypes(value: Any) -> list[Any]:
    return list(value.dtypes) if value.ndim == 2 else [value.dtype]


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype == nw.Boolean)


def _holds_numbers(column: nw.Series[Any]) -> bool:
    """Of a column that is not of a numeric type. Objects may still be numbers."""
    if column.dtype.is_temporal() or column.dtype in (nw.String, nw.Categorical, nw.Enum):
        return False
    kinds = set(map(type, column.drop_nulls().to_list()))
    return all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds)


def _require_numbers(value: Any, name: str) -> None:
    """NumPy would take dates in whatever unit they have, and text or categories as quantities."""
    if isinstance(value, list | tuple | np.ndarray):
        return
    from_pandas = dependencies.is_pandas_dataframe(value) or dependencies.is_pandas_series(value)
    if from_pandas and all(dtype.kind in "biuf" for dtype in _pandas_dtypes(value)):
        return  # narwhals would take longer than a small prediction.
    found = nw.from_native(value, allow_series=True, pass_through=True)
    frame = found.to_frame() if isinstance(found, nw.Series) else found
    if not isinstance(frame, nw.DataFrame):
        return
    for label, dtype in frame.schema.items():
        if not (_is_number(dtype) or _holds_numbers(frame.get_column(label))):
            where = f"{name}'s column {label!r}" if frame is found else name
            raise ValueError(
                f"{where} must hold real numbers, but is of type {dtype}. Drop it, or convert it: "
                "dates and durations to a unit of your choice, and text and categories with an "
                "encoder."
            )


def _without_pandas_sparsity(frame: Any) -> Any:
    """A sparse matrix, if every column leaves out zeros. Otherwise the frame with no gaps."""
    sparse = [hasattr(dtype, "fill_value") for dtype in frame.dtypes]
    if not any(sparse):
        return frame
    na = dependencies.get_pandas().NA
    if all(sparse) and all(
        dtype.fill_value is not na and dtype.fill_value == 0 for dtype in frame.dtypes
    ):
        return frame.sparse.to_coo()
    return frame.astype({k: own.subtype for k, own in frame.dtypes[sparse].items()})


def as_numbers(value: Any, name: str) -> Array:
    """A NumPy array or a SciPy matrix, from a list, a frame or a series."""
    _require_numbers(value, name)
    if dependencies.is_pandas_dataframe(value):
        value = _without_pandas_sparsity(value)
    try:
        value = check_array(
            value,
            accept_sparse=True,
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            ensure_min_features=0,
        )
        return value.astype(float) if value.dtype == object else value
    except ValueError as error:
        raise ValueError(
            f"{name} must hold real numbers, in rows of equal length: {error}"
        ) from error

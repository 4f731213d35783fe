"""Frames and series of any library, whose columns must hold numbers."""

from __future__ import annotations

from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies


def as_frame(value: Any) -> Any:
    """The value, or the frame that it stands for if it is a lazy query or an Arrow batch."""
    if dependencies.is_polars_lazyframe(value):
        return value.collect()
    arrow = dependencies.get_pyarrow()
    return arrow.table(value) if arrow and isinstance(value, arrow.RecordBatch) else value


def names(X: Any) -> list[Any] | None:
    if dependencies.is_pyarrow_table(X):
        return list(X.column_names)
    return list(X.columns) if hasattr(X, "columns") else None


def _pandas_dtypes(value: Any) -> list[Any]:
    return list(value.dtypes) if value.ndim == 2 else [value.dtype]


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_numeric() or dtype == nw.Boolean)


def _holds_numbers(column: nw.Series[Any]) -> bool:
    """Of a column that is not of a numeric type. Objects and categories may still be numbers."""
    if column.dtype.is_temporal() or column.dtype == nw.String:
        return False
    kinds = set(map(type, column.drop_nulls().to_list()))
    return all(issubclass(kind, Real | Decimal | np.bool_) for kind in kinds)


def require_numbers(value: Any, name: str) -> None:
    """NumPy would turn dates into counts of whatever unit they have, and text into its digits."""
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
                "dates and durations to a unit of your choice, and text with an encoder."
            )


def of_one_dtype(lazy: Any, name: str) -> Any:
    """A Dask frame or series whose columns share a NumPy type. No partition is read."""
    example = lazy._meta_nonempty
    require_numbers(example, name)
    dtypes = _pandas_dtypes(example)
    plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in dtypes)
    return lazy.astype(np.result_type(*dtypes) if plain else np.float64)

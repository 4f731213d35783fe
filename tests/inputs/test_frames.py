"""Frames of every library keep their names, and refuse by name a column that is not numbers."""

import datetime
from decimal import Decimal

import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.data.libraries import to_host
from adaline_xp.inputs import arrays
from tests.reference import clouds

pa, pl, dask, dd = map(pytest.importorskip, ("pyarrow", "polars", "dask", "dask.dataframe"))
X, y = clouds(60, 3, 3)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
LIBRARIES = {
    "pandas": lambda frame: frame,
    "pandas on Arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow table": pa.table,
    "Arrow batch": pa.RecordBatch.from_pandas,
    "Dask": lambda frame: dd.from_pandas(frame, 2),
}
DAYS = pd.date_range("2020-01-01", periods=60)
NOT_NUMBERS = {
    "timestamps": DAYS,
    "with a zone": DAYS.tz_localize("UTC"),
    "dates": DAYS.date,
    "times": [datetime.time(1, minute) for minute in range(60)],
    "durations": DAYS - DAYS[0],
    "text": ["x", "y"] * 30,
    "digits": ["01234", "99501"] * 30,
    "categories": pd.Categorical(["1", "2"] * 30),
    "lists": [[1.0]] * 60,
}
NUMBERS = {
    "booleans": y == 1,
    "uint8": y.astype("uint8"),
    "nullable": pd.array(y, "Int64"),
    "nullable booleans": pd.array(y == 1, "boolean"),
}


@pytest.fixture(params=LIBRARIES)
def held(request):
    with dask.config.set(scheduler="sync"):
        yield LIBRARIES[request.param]


def regressor():
    return AdalineRegressor(eta=1e-3, n_iter=2)


def test_names_are_kept_and_checked(held):
    model = AdalineClassifier(eta=1e-3, n_iter=2).fit(held(FRAME), y)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    assert_array_equal(to_host(model.predict(held(FRAME))), model.predict(FRAME))
    with pytest.raises(ValueError, match=r"expects \['a', 'b', 'c'\], but X has \['b', 'a', 'c'\]"):
        model.score(held(FRAME[["b", "a", "c"]]), y)
    with pytest.raises(ValueError, match="unseen at fit time:\n- d"):
        model.partial_fit(held(FRAME.rename(columns={"c": "d"})), y)


@pytest.mark.parametrize("kind", NOT_NUMBERS)
def test_a_column_that_is_not_numbers_is_named(held, kind):
    frame, model = held(FRAME.assign(b=NOT_NUMBERS[kind])), regressor().fit(FRAME, y)
    with pytest.raises(ValueError, match="X's column 'b' must hold real numbers"):
        model.fit(frame, y)
    with pytest.raises(ValueError, match="X's column 'b'"):
        model.predict(frame)
    with pytest.raises(ValueError, match="y's column 'b'"):
        model.fit(X, frame)


@pytest.mark.parametrize("name", ["pandas", "polars", "Arrow table", "Dask"])
@pytest.mark.parametrize("kind", ["with a zone", "durations", "digits"])
def test_a_series_that_is_not_numbers(name, kind):
    with pytest.raises(ValueError, match="y must hold real numbers"):
        regressor().fit(X, LIBRARIES[name](FRAME.assign(b=NOT_NUMBERS[kind]))["b"])


@pytest.mark.parametrize("name", [name for name in LIBRARIES if "polars" not in name])
def test_categories_of_integers_are_no_quantities(name):
    """polars has none: it takes them for their integers."""
    frame = LIBRARIES[name](FRAME.assign(b=pd.Categorical([1234, 99501] * 30)))
    with pytest.raises(ValueError, match=r"X's column 'b' must hold real numbers.*encoder"):
        regressor().fit(frame, y)
    assert AdalineClassifier().fit(X, frame["b"]).classes_.tolist() == [1234, 99501]


@pytest.mark.parametrize("dtype", [bool, float])
@pytest.mark.parametrize("name", ["pandas", "Dask"])
def test_sparse_dummies(name, dtype):
    dummies = pd.get_dummies(pd.Series(y), prefix="is", sparse=True, dtype=dtype)
    dense, frame = dummies.sparse.to_dense(), LIBRARIES[name](dummies)
    for data, targets in ((frame, X), (X, frame)):
        model = regressor().fit(data, targets)
        expected = regressor().fit(*(dense if own is frame else own for own in (data, targets)))
        assert_allclose(model.coef_, expected.coef_, rtol=1e-5)
    assert scipy.sparse.issparse(arrays.features(dummies))


@pytest.mark.parametrize("fill", [1.0, float("nan")])
def test_sparse_columns_that_leave_out_another_value(fill):
    dense = FRAME.mask(FRAME > 0, fill)
    assert_array_equal(arrays.features(dense.astype(pd.SparseDtype(float, fill))), dense)


@pytest.mark.parametrize("kind", NUMBERS)
def test_columns_of_mixed_numeric_types(held, kind):
    frame = FRAME.assign(b=NUMBERS[kind])
    expected = regressor().fit(frame.to_numpy(float), y).coef_
    assert_allclose(regressor().fit(held(frame), y).coef_, expected, rtol=1e-12)


@pytest.mark.parametrize("name", [name for name in LIBRARIES if name != "Dask"])
def test_decimals(name):
    frame = LIBRARIES[name](FRAME.assign(b=[Decimal(int(label)) / 4 for label in y]))
    expected = regressor().fit(FRAME.assign(b=y / 4), y).coef_
    assert_allclose(regressor().fit(frame, y).coef_, expected, rtol=1e-12)


@pytest.mark.parametrize(
    "dtype", [object, pd.SparseDtype(float, 0), pd.SparseDtype(float, 1)], ids=str
)
@pytest.mark.filterwarnings("error")
def test_numbers_in_pandas_own_containers(dtype):
    frame = FRAME.assign(b=y).astype({"b": dtype})
    assert_allclose(
        regressor().fit(frame, y).coef_, regressor().fit(frame.to_numpy(float), y).coef_
    )


@pytest.mark.parametrize("dtype", ["Int64", "boolean"])
def test_a_missing_value(held, dtype):
    with pytest.raises(ValueError, match="X contains NaN"):
        regressor().fit(held(FRAME.assign(b=pd.array([None] + [1] * 59, dtype))), y)


def test_lazy_polars_queries_keep_their_rows_together():
    rows = pl.DataFrame({"key": range(2000), "x": range(2000), "y": range(0, 4000, 2)})
    means = rows.lazy().group_by("key").mean()
    data, targets = means.select("x"), means.select("y")
    assert AdalineRegressor().fit(data, targets).score(data, targets) == pytest.approx(1)
    assert sweep(AdalineRegressor(), data, targets, {}, cv=2).best_score_ == pytest.approx(1)


def test_a_column_is_named_by_its_number():
    with pytest.raises(ValueError, match="X's column 3 must"):
        regressor().fit(pd.concat([FRAME, pd.Series(DAYS)], axis=1, ignore_index=True), y)


def test_a_dask_array_of_dates():
    with pytest.raises(ValueError, match="X holds dates"):
        regressor().fit(dask.array.from_array(DAYS.to_numpy()[:, None]), y)

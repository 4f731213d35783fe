"""Data as users hold it gives the result of clean data."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from adaline_xp import AdalineClassifier, AdalineRegressor, LMSFilter
from adaline_xp.data.libraries import library_of, to_host
from adaline_xp.datasets import make_multiclass
from tests.reference import assert_follows_the_rule, clouds, lines, weights_of

pytestmark = pytest.mark.filterwarnings("ignore:JAX has no fast sparse")
X, y = clouds(60, 4, 3)
WHOLE = np.round(np.abs(X) * 3)


def classifier(**options):
    return AdalineClassifier(**{"eta": 0.005, "n_iter": 6} | options)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda a: pd.DataFrame(a).astype("Int64"),
    "polars": lambda a: pytest.importorskip("polars").DataFrame(a),
    "objects": lambda a: a.astype(object),
    "uint16": lambda a: a.astype("uint16"),
    "int16": lambda a: a.astype("int16"),
    "big-endian": lambda a: a.astype(">f8"),
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a[::-1], 2, axis=1)[::-1, ::2],
    "CSR": scipy.sparse.csr_array,
    "COO of integers": lambda a: scipy.sparse.coo_matrix(a.astype(int)),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_x(backend, always_compiled, form):
    held = FORMS[form](WHOLE)
    model = classifier(backend=backend.name).fit(held, y)
    assert model.coef_.dtype == np.float64
    assert_follows_the_rule(model, WHOLE, y)
    assert_allclose(
        model.decision_function(held), WHOLE @ model.coef_.T + model.intercept_, atol=1e-14
    )


@pytest.mark.parametrize(
    ("stored", "working"),
    [
        ("bool", "float32"),
        ("uint8", "float32"),
        ("int8", "float32"),
        ("int16", "float64"),
        ("float16", "float32"),
        ("bfloat16", "float32"),
    ],
)
def test_narrow_types_on_the_device(backend, always_compiled, stored, working):
    pytest.importorskip("ml_dtypes")
    narrow = (X if "float" in stored else WHOLE).astype(stored)
    model = classifier().fit(backend.put(narrow), y)
    assert_array_equal(
        backend.get(model.predict(backend.put(narrow))), model.predict(narrow.astype(working))
    )
    assert model.coef_.dtype == working
    assert_follows_the_rule(model, narrow, y)


def test_inputs_are_left_unchanged(always_compiled):
    parts = [*lines(30, 3, 2), np.arange(30.0), np.ones((2, 3)), np.ones(2)]
    awkward = [read_only(np.repeat(a, 2, axis=0))[::2] for a in parts]
    clean, model = (AdalineRegressor(eta=1e-3, n_iter=5).fit(*given) for given in (parts, awkward))
    assert_allclose(model.coef_, clean.coef_, rtol=1e-13)
    assert (parts[3] == 1).all()


@pytest.mark.parametrize(
    "names",
    [
        ["b", "c", "d"],
        [-5, 0, 10**12],
        [1.0, 2.0, 7.0],
        np.array(["2020", "2021", "2022"], "datetime64[Y]"),
        np.array([b"a", b"b", b"c"]),
        np.array(["x", "y", "z"], object),
    ],
    ids=str,
)
def test_labels_of_any_type(library, names):
    labels = np.asarray(names)[y]
    model = classifier().fit(library.put(X), labels)
    assert_array_equal(model.classes_, names)
    expected = np.asarray(names)[classifier().fit(X, y).predict(X)]
    assert_array_equal(to_host(model.predict(library.put(X))), expected)
    assert model.score(library.put(X), labels) == (expected == labels).mean()


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_series_counts_by_position(library, dtype):
    labels = pd.Series(np.array(["a", "b", "c"])[y], index=np.arange(60)[::-1], dtype=dtype)
    model = classifier().fit(library.put(X), labels)
    assert_follows_the_rule(model, X, y)
    assert type(model.predict(library.put(X))) is np.ndarray


def test_outputs_are_in_the_library_of_x(library):
    data = library.put(X.astype("float32"))
    model = classifier().fit(data, library.put(y))
    z = X @ model.coef_.T + model.intercept_
    a = 1 / (1 + np.exp(-z))
    for method, expected in (
        ("decision_function", z),
        ("activations", a),
        ("predict_proba", a / a.sum(1)[:, None]),
    ):
        found = library.get(getattr(model, method)(data))
        assert found.dtype == np.float32
        assert_allclose(found, expected, atol=1e-6)
    assert_array_equal(library.get(model.predict(data)), z.argmax(1))
    assert type(model.predict(X)) is np.ndarray


@pytest.mark.parametrize(
    ("activation", "threshold"), [("sigmoid", 0), ("tanh", 0), ("relu", 0.5), ("softmax", 0)]
)
def test_multilabel(library, activation, threshold):
    Y = (X[:, :3] > 0).astype(int)
    model = AdalineClassifier(activation=activation, n_iter=50, tol=None).fit(
        library.put(X), library.put(Y)
    )
    predicted = library.get(model.predict(library.put(X)))
    assert_array_equal(predicted, model.decision_function(X) > threshold)
    assert model.score(X, Y) == (predicted == Y).all(axis=1).mean() > 0.7


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_extreme_scores(library, activation):
    model = classifier(activation=activation).fit(X, y)
    model.coef_, model.intercept_ = np.zeros((3, 4)), np.array([-1000.0, -1001, -1002])
    assert_allclose(
        library.get(model.predict_proba(library.put(X)))[0], [0.665, 0.245, 0.090], atol=5e-4
    )


def test_balanced_classes_are_sample_weights(library):
    skewed = np.minimum(np.arange(60) // 10, 2)
    model = classifier(class_weight="balanced").fit(library.put(X), library.put(skewed))
    assert_follows_the_rule(model, X, skewed, np.array([2, 2, 0.5])[skewed])


@pytest.mark.parametrize(
    "options",
    [
        {"eta": 0.01},
        {"eta": 0.01, "batch_size": 1},
        {"eta": 0.01, "batch_size": 3, "penalty": "l2"},
        {},
        {"batch_size": 3},
        {"activation": "linear"},
    ],
    ids=str,
)
def test_sparse_equals_dense(backend, always_compiled, options):
    dense = np.where(np.abs(X) > 0.8, X, 0) + np.array([0, 0, 0, 5])
    dense[7] = 0
    model = AdalineClassifier(n_iter=6, tol=None, backend=backend.name, **options)
    held = scipy.sparse.csr_array(dense)
    assert_allclose(weights_of(model.fit(held, y)), weights_of(model.fit(dense, y)), atol=1e-9)


def test_sparse_rows_on_jax_say_where_they_train(jax):
    with pytest.warns(UserWarning, match='trains on backend="numpy"'):
        assert classifier(backend="jax").fit(scipy.sparse.csr_array(X), y).backend_ == "numpy"


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "options", [{}, {"eta": 0.1, "batch_size": 1}, {"activation": "linear"}], ids=str
)
def test_sparse_is_never_made_dense(always_compiled, options):
    wide = scipy.sparse.random_array((5000, 20_000), density=5e-4, rng=0, format="csr")
    model = AdalineClassifier(n_iter=3, tol=None, **options)
    assert (
        peak_bytes(lambda: model.fit(wide, np.arange(5000) % 3).predict(wide))
        < 5000 * 20_000 * 8 / 20
    )


@pytest.mark.parametrize("model", [classifier(), AdalineClassifier(), AdalineRegressor()], ids=str)
def test_no_full_size_copy(always_compiled, model):
    from threadpoolctl import threadpool_limits

    data, labels = make_multiclass(100_000, 50, 3)
    with threadpool_limits(2):
        assert peak_bytes(lambda: model.fit(data, labels).predict(data)) < data.nbytes * 0.6
    assert model.coef_.dtype == np.float32


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_torch_tensors(dtype):
    torch = pytest.importorskip("torch")
    where = "cuda" if torch.cuda.is_available() else "cpu"
    data = torch.tensor(WHOLE, dtype=getattr(torch, dtype), device=where, requires_grad=True)
    model = classifier().fit(data, torch.tensor(y, device=where))
    assert_follows_the_rule(model, WHOLE, y)
    assert model.backend_ == ("cupy" if where == "cuda" else "numpy")
    for result in (model.predict(data), model.predict_proba(data)):
        assert (library_of(result), result.device) == ("torch", data.device)
    assert_array_equal(to_host(model.predict(data)), model.predict(WHOLE))


def test_bfloat16_tensors_in_every_role():
    torch = pytest.importorskip("torch")
    where = "cuda" if torch.cuda.is_available() else "cpu"
    parts = WHOLE, y, y + 1
    narrow = [torch.tensor(part, dtype=torch.bfloat16, device=where) for part in parts]
    for model in (classifier(), AdalineRegressor(eta=1e-4, n_iter=3)):
        expected = model.fit(*parts).predict(WHOLE)
        assert_allclose(to_host(model.fit(*narrow).predict(narrow[0])), expected, atol=1e-5)
    output, _ = LMSFilter(2, 0.5, normalized=True).process(*narrow[1:])
    assert_allclose(to_host(output), LMSFilter(2, 0.5, normalized=True).process(y, y + 1)[0], 1e-5)


def test_swapped_columns_are_refused_after_a_pickle():
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"])
    model = pickle.loads(pickle.dumps(classifier().fit(frame, y)))
    with pytest.raises(ValueError, match=r"expects \['a', 'b'\], but X has \['b', 'a'\]"):
        model.predict(frame[["b", "a"]])


def test_synthetic_data_is_the_same_everywhere(backend):
    data, labels = make_multiclass(40_000, 9, 4, backend=backend.name)
    first, firsts = make_multiclass(100, 9, 4)
    data, labels = backend.get(data), backend.get(labels)
    assert_array_equal(data[:100], first)
    assert_array_equal(labels[:100], firsts)
    assert_allclose(np.cov(data[labels == 0].T), np.eye(9), atol=0.06)
    assert not np.array_equal(make_multiclass(100, 9, 4, random_state=1)[0], first)


def assert_scalars_are_numbers(held):
    options = {"eta": 2**-7, "n_iter": 3, "tol": 2**-20, "batch_size": 7, "shuffle": False}
    options |= {"momentum": 0.5, "power_t": 0.25, "alpha": 0.125, "l1_ratio": 0.5}
    named = {"schedule": "invscaling", "penalty": "elasticnet"}
    weights = []
    for make in (held, lambda value: value):
        own = {name: make(value) for name, value in options.items()}
        model = AdalineClassifier(**own, **named, class_weight={0: make(2.0)})
        lms = LMSFilter(make(3), make(0.5), normalized=make(True), eps=make(0.25))
        with pytest.warns(ConvergenceWarning):
            weights.append(np.append(model.fit(X, y).coef_, lms.process(X[:, 0], X[:, 1])[0]))
    assert_array_equal(*weights)


def test_parameters_as_0d_arrays(library):
    assert_scalars_are_numbers(library.put)


@pytest.mark.parametrize(
    ("module", "maker"), [("torch", "tensor"), ("pyarrow", "scalar"), ("dask.array", "asarray")]
)
def test_parameters_as_scalars_of_other_libraries(module, maker):
    assert_scalars_are_numbers(getattr(pytest.importorskip(module), maker))


@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.csr_array])
def test_sparse_vectors(kind):
    data, labels = clouds(30, 2, 2)
    model, vectors = AdalineRegressor(eta=0.01, n_iter=2), (labels, np.arange(30) % 3, [0, 1])
    expected = model.fit(data, *vectors).coef_
    assert_allclose(model.fit(data, *(kind(np.array(own)) for own in vectors)).coef_, expected)

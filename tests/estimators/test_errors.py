"""Bad input and bad steps get a clear error, and change nothing."""

import pickle
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning

from adaline_xp import AdalineClassifier, AdalineRegressor, BackendError, DivergenceError
from adaline_xp.data import host
from tests.reference import clouds

X, y = clouds(40, 3, 3)
SEPALS, TWO_SPECIES = load_iris().data[:100, [0, 2]], load_iris().target[:100]


def spoilt(array, value):
    array = array.astype(float)
    array.flat[5] = value
    return array


@pytest.mark.parametrize("n_iter", [50, 300])
def test_divergence_names_the_limit(library, n_iter):
    model = AdalineClassifier(activation="linear", eta=0.01, n_iter=n_iter)
    with pytest.raises(DivergenceError, match=r"at epoch \d with eta=0.01.*below 4.9e-4") as caught:
        model.fit(library.put(SEPALS), TWO_SPECIES)
    assert pickle.loads(pickle.dumps(caught.value)).epoch == caught.value.epoch > 0
    assert not hasattr(model, "classes_")
    assert (
        np.diff(model.set_params(eta=4e-4).fit(library.put(SEPALS), TWO_SPECIES).cost_) < 0
    ).all()


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": 8}, {"n_iter": 1000}])
def test_divergence_in_every_mode(backend, options):
    with pytest.raises(DivergenceError, match="must stay below"):
        AdalineRegressor(eta=5.0, **{"n_iter": 5} | options).fit(backend.put(X), y)


def test_saturation_warns(backend):
    pixels, digits = load_digits(return_X_y=True)
    with pytest.warns(ConvergenceWarning, match="(?i)saturat"):
        AdalineClassifier(eta=0.01, n_iter=20, backend=backend.name).fit(pixels * 16, digits)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"eta": 0.01},
        {"eta": 0.01, "activation": "linear", "loss": "perceptron", "batch_size": 1},
    ],
    ids=str,
)
def test_x_that_is_not_finite(library, always_compiled, value, options):
    message = f"X contains {'NaN' if np.isnan(value) else 'infinity'}"
    model = AdalineClassifier(n_iter=1, tol=None, **options)
    with pytest.raises(ValueError, match=message):
        model.fit(library.put(spoilt(X, value)), y)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y).predict(library.put(spoilt(X, value)))


@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, spoilt(y, np.nan)), "y contains NaN"),
        ((X, spoilt(y, np.inf)), "y contains infinity"),
        ((X, y, spoilt(y, np.nan)), "sample_weight contains NaN"),
        ((X, y, spoilt(y, -1)), "sample_weight must not be negative"),
        ((X, y, 0 * y), "weight is zero"),
        ((X[:0], y[:0]), "X has 0 sample"),
        ((X[:, 0], y), "X must be 2D"),
        ((X, y[1:]), "X and y .* 40 and 39"),
        ((X, y, y[1:]), "X and sample_weight"),
        ((X * 1j, y), "Complex"),
        ((X, y, None, np.zeros(7)), "coef_init must have shape"),
    ],
)
def test_bad_data(library, kind, data, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(*(None if part is None else library.put(part) for part in data))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (0 * y, "only one class"),
        (np.array([0.1, 0.7, 1.3])[y], "AdalineRegressor"),
        ([None, *"ab" * 19, "a"], "missing value"),
        ([1, "1"] * 20, "cannot be sorted"),
        (np.column_stack([y, y]), "only 0 and 1"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        AdalineClassifier().fit(X, labels)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("activation", "gelu"),
        ("loss", "hinge"),
        ("epsilon", 0),
        ("positive", "yes"),
        ("backend", "torch"),
        ("eta", 0),
        ("eta", np.nan),
        ("n_iter", 2.5),
        ("tol", -1),
        ("batch_size", 0),
        ("shuffle", "no"),
        ("reduction", "max"),
        ("schedule", "optimal"),
        ("momentum", 1),
        ("penalty", "l0"),
        ("l1_ratio", 2),
        ("algorithm", "fast"),
        ("class_weight", "even"),
        ("random_state", "1"),
    ],
)
def test_bad_options(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*{re.escape(repr(value))}"):
        AdalineClassifier(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    "options", [{"momentum": 0.5}, {"schedule": "invscaling"}, {"loss": lambda xp, z, y: (z, z)}]
)
def test_what_needs_a_numeric_eta(options):
    with pytest.raises(ValueError, match="eta as a number"):
        AdalineRegressor(**options).fit(X, y)


@pytest.mark.parametrize(
    "loss",
    [
        lambda xp, z, y: z - y,
        lambda xp, z, y: (z - y, xp.sum(z, axis=1)),
        lambda xp, z, y: (z - y, xp.sum(z, axis=1, keepdims=True)),
    ],
)
def test_a_loss_of_the_wrong_shape(library, always_compiled, loss):
    with pytest.raises(ValueError, match=r"loss must return \(delta, cost\)"):
        AdalineRegressor(eta=0.01, loss=loss).fit(library.put(X), X)


@pytest.mark.parametrize(("name", "module"), [("cupy", "cuda"), ("jax", "xla")])
def test_a_missing_backend_names_its_install_command(monkeypatch, name, module):
    def find_spec(wanted, *_):
        if wanted == name:
            raise ModuleNotFoundError(f"No module named {name!r}")

    # A None in `sys.modules` would break every library that looks there for the backend's types.
    monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])
    monkeypatch.delitem(sys.modules, f"adaline_xp.data.{module}", raising=False)
    with pytest.raises(BackendError, match="pip install"):
        AdalineClassifier(backend=name).fit(X, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.partial_fit(X, np.where(y == 2, 7, y)), r"labels \[7\]"),
        (lambda model: model.partial_fit(X[:, :2], y), "has 2 features"),
        (lambda model: model.fit(spoilt(X, np.nan)[:, 1:], y + 5), "NaN"),
        (lambda model: model.partial_fit(X * 1e200, y), "without bound"),
    ],
)
def test_a_failed_call_leaves_the_model_as_it_was(call, message):
    model = AdalineClassifier(
        activation="linear", eta=0.01, momentum=0.5, batch_size=4
    ).partial_fit(X, y, [0, 1, 2])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "call",
    [
        lambda many: AdalineClassifier().fit(many[:, None], many),
        lambda many: AdalineClassifier().fit(many[:, None], many.astype(str)),
        lambda many: AdalineClassifier().partial_fit(X, y, classes=many),
    ],
)
def test_too_many_classes(call):
    with pytest.raises(ValueError, match=r"131,073 distinct labels.*limit is 131,072 classes"):
        call(np.arange(2**17 + 1))


@pytest.mark.parametrize(
    ("kind", "targets"),
    [(AdalineClassifier, np.arange(1000)), (AdalineRegressor, np.eye(1000))],
)
def test_too_many_weights(kind, targets):
    with pytest.raises(
        ValueError, match="1,000,000,000,000 weights, and the limit is 2,147,483,648"
    ):
        kind().fit(scipy.sparse.eye_array(1000, 10**9, format="csr"), targets)


def test_weights_that_outgrow_the_machine(monkeypatch):
    monkeypatch.setattr("adaline_xp.inputs.problem.memory_limit", lambda: 2**29)
    with pytest.raises(
        MemoryError, match=r"at least 1.0 GiB for them, and this process may use 0.5"
    ):
        AdalineClassifier().fit(scipy.sparse.eye_array(32, 2**20, format="csr"), np.arange(32))


@pytest.mark.parametrize(
    ("listing", "limits"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 4096, "memory.max": 8192}),
        ("0::/as/the/host/knows/it", {"memory.max": 4096}),
        ("3:cpu:/a\n2:memory:/a", {"memory/a/memory.limit_in_bytes": 4096, "a/memory.max": 1}),
    ],
)
def test_a_containers_limit_counts(tmp_path, listing, limits):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in (files | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert host.memory_limit(tmp_path) == 4096


@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_the_limit_of_the_process_counts(monkeypatch, kind):
    resource = pytest.importorskip("resource")
    limits = {getattr(resource, kind): 2**29}
    monkeypatch.setattr(resource, "getrlimit", lambda own: (limits.get(own, -1), -1))
    with pytest.raises(MemoryError, match=r"may use 0\.5 GiB"):
        AdalineClassifier().fit(scipy.sparse.eye_array(32, 2**20, format="csr"), np.arange(32))


@pytest.mark.parametrize("value", [True, 1j, np.nan, [0.1]], ids=str)
def test_an_array_that_is_no_number(library, value):
    with pytest.raises(ValueError, match="eta must be"):
        AdalineClassifier(eta=library.put(value)).fit(X, y)

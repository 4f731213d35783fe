import copy
import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss

import adaline_xp
from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.estimators import saving
from adaline_xp.solvers.stream import state, window
from tests.processes import FILES
from tests.reference import clouds, huber, lines, weights_of

X, y = clouds(50, 3, 3)
FRAME, NAMES = pd.DataFrame(X, columns=["a", "b", "größe"]), np.array(["x", "y", "zoë"], object)[y]


def resumable():
    return AdalineClassifier(
        eta=0.05,
        n_iter=3,
        batch_size=8,
        momentum=0.5,
        schedule="invscaling",
        class_weight={"x": 2.0},
    )


@pytest.mark.parametrize(
    ("model", "data", "targets"),
    [
        (resumable(), FRAME, NAMES),
        (AdalineClassifier(class_weight={0: 2}, random_state=None), X.astype("float32"), y % 2),
        (AdalineClassifier(tol=0.1), X, (X > 0).astype(int)),
        (AdalineRegressor(), X, X[:, 0]),
        (AdalineRegressor(), X, X[:, :2]),
    ],
)
def test_everything_comes_back(tmp_path, model, data, targets):
    model.fit(data, targets).save(tmp_path / "model")
    loaded = adaline_xp.load(tmp_path / "model")
    assert type(loaded) is type(model)
    for name, value in vars(model).items():
        if name != "_flat":
            kept = saving.carry_without_rows(model) if name == "_carry" else value
            np.testing.assert_equal(getattr(loaded, name), kept)
    assert_array_equal(loaded.predict(data), model.predict(data), strict=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_training_resumes_exactly_on_any_backend(tmp_path, backend):
    resumable().fit(FRAME, NAMES).save(tmp_path / "model.npz")
    resumed = adaline_xp.load(tmp_path / "model.npz").set_params(
        backend=backend.name, warm_start=True
    )
    whole = resumable().set_params(n_iter=6).fit(FRAME, NAMES)
    assert_allclose(weights_of(resumed.fit(FRAME, NAMES)), weights_of(whole), atol=1e-14)


def test_a_file_of_format_1_opens_and_resumes():
    loaded = adaline_xp.load(FILES / "model-1.npz")
    assert loaded.get_params().items() >= {"batch_size": 8, "class_weight": {"x": 2.0}}.items()
    assert (list(loaded.classes_), list(loaded.feature_names_in_)) == (
        ["x", "y", "zoë"],
        list(FRAME),
    )
    whole = resumable().set_params(n_iter=4).fit(FRAME, NAMES)
    assert_allclose(loaded.partial_fit(FRAME, NAMES).cost_, whole.cost_, rtol=1e-12)
    assert_allclose(weights_of(loaded), weights_of(whole), atol=1e-13)


def test_a_file_of_format_2_opens_and_resumes():
    loaded = adaline_xp.load(FILES / "model-2.npz")
    assert (loaded.half_life, loaded._carry["stream"]["form"]) == (500, "dense")
    whole = AdalineClassifier(half_life=500).partial_fit(FRAME[:40], NAMES[:40], NAMES)
    assert_allclose(loaded.predict_proba(FRAME), whole.predict_proba(FRAME), atol=0.01)
    found, expected = (
        m.partial_fit(FRAME[40:], NAMES[40:]).predict_proba(FRAME) for m in (loaded, whole)
    )
    assert np.abs(found - expected).mean() < 0.03


@pytest.mark.parametrize("name", ["model-1.npz", "model-1.pickle"])
def test_a_model_of_release_0_1_keeps_its_meaning(name):
    path = FILES / name
    model = adaline_xp.load(path) if name.endswith("npz") else pickle.loads(path.read_bytes())
    assert (model.activation_, model.alpha_, model.penalty) == ("sigmoid", 0, None)
    a = 1 / (1 + np.exp(-(X @ model.coef_.T + model.intercept_)))
    assert_allclose(model.predict_proba(FRAME), a / a.sum(1, keepdims=True))
    assert model.fit(FRAME, NAMES).alpha_ == 0


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    model, path = resumable().fit(FRAME, NAMES), tmp_path / "model.npz"
    model.save(path)
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 37):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x5A]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                np.testing.assert_equal(vars(adaline_xp.load(path)), vars(model))
            except ValueError as error:
                refused += "is damaged" in str(error)
    assert refused > 1.8 * len(whole) / 37


def test_a_newer_file_is_refused(tmp_path):
    np.savez(tmp_path / "new.npz", header=json.dumps({"format": "adaline_xp", "version": 5}))
    with pytest.raises(ValueError, match=r"version 5.*Upgrade"):
        adaline_xp.load(tmp_path / "new.npz")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model.npz").write_text("old")
    with pytest.raises(ValueError, match="loss is a function"):
        AdalineRegressor(loss=huber, eta=0.01, n_iter=1).fit(X, y).save(path)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        AdalineRegressor().fit(X, y).save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.fixture
def small_window(monkeypatch):
    monkeypatch.setattr(window, "_LEAST_ROWS", 32)
    monkeypatch.setattr(window, "_MOST_ROWS", 32)


@pytest.mark.parametrize("form", ["factor", "dense", "diagonal", "after fit", "inherited"])
def test_a_stream_goes_on_from_its_file(tmp_path, monkeypatch, form):
    monkeypatch.setattr(state, "MOST_ELEMENTS", 1 if form == "diagonal" else 1000)
    monkeypatch.setattr(window, "MOST_ELEMENTS", 1000)
    X, y = clouds(400, 3, 3)
    model = AdalineClassifier(activation="linear" if form == "factor" else "auto", half_life=999)
    data = scipy.sparse.csr_array(X) if form == "diagonal" else X
    if form in ("after fit", "inherited"):
        model.fit(X, y).coef_ *= 1.1 if form == "inherited" else 1
    resumed = copy.deepcopy(model)
    for start in range(0, 400, 20):
        chunk = data[start : start + 20], y[start : start + 20], [0, 1, 2]
        model.partial_fit(*chunk)
        resumed.partial_fit(*chunk).save(tmp_path / "model")
        pickled, resumed = pickle.loads(pickle.dumps(resumed)), adaline_xp.load(tmp_path / "model")
    assert resumed._carry["stream"]["form"] == (form if form in ("factor", "diagonal") else "dense")
    found, twin, expected = (
        m.partial_fit(*chunk).activations(X) for m in (resumed, pickled, model)
    )
    assert_array_equal(found, twin)
    assert np.abs(found - expected).mean() < (1e-12 if form == "factor" else 0.03)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("kind", "n"), [("classifier", 5), ("classifier", 3000), ("regressor", 300)]
)
def test_no_file_or_pickle_holds_a_streams_rows(tmp_path, kind, n, sparse):
    X, y = clouds(90, n, 3)
    model = AdalineRegressor() if kind == "regressor" else AdalineClassifier()
    for rows in np.split(np.arange(90), [80, 85]):
        chunk = scipy.sparse.csr_array(X[rows]) if sparse else X[rows]
        model.partial_fit(chunk, y[rows], *[[0, 1, 2]] * (kind == "classifier"))
    model.save(tmp_path / "model")
    assert X[-1, 0].tobytes() in pickle.dumps(copy.deepcopy(model)._carry)
    for saved in (pickle.dumps(model), (tmp_path / "model").read_bytes()):
        assert not any(value.tobytes() in saved for value in X[:, 0])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_sample_that_a_fit_keeps_is_its_own_and_is_never_saved(tmp_path, n_classes):
    X, y = clouds(5000, 120, n_classes)
    given = X.copy()
    model, twin = (AdalineClassifier().fit(rows, y) for rows in (given, X))
    given[...] = np.nan
    sample = model._carry["stream"]["sampled"].rows
    model.save(tmp_path / "model")
    for saved in (pickle.dumps(model), (tmp_path / "model").read_bytes()):
        assert len(saved) < sample.nbytes / 4 and sample[0, 1:3].tobytes() not in saved
    expected = twin.partial_fit(X[:50], y[:50]).coef_
    for own in (pickle.loads(pickle.dumps(model)), adaline_xp.load(tmp_path / "model"), model):
        assert_array_equal(own.partial_fit(X[:50], y[:50]).coef_, expected)
    assert model._carry["stream"]["sampled"] is None


@pytest.mark.parametrize("name", ["model-1.npz", "model-1.pickle"])
def test_a_model_of_release_0_1_becomes_an_automatic_stream(tmp_path, name):
    path = FILES / name
    model = adaline_xp.load(path) if name.endswith("npz") else pickle.loads(path.read_bytes())
    before = model.set_params(eta="auto", momentum=0, schedule="constant").coef_
    model.partial_fit(FRAME[:2], NAMES[:2]).save(tmp_path / "model")
    moved = np.linalg.norm(adaline_xp.load(tmp_path / "model").coef_ - before)
    assert 0 < moved < 0.2 * np.linalg.norm(before)


def test_what_an_eval_set_recorded_comes_back(tmp_path):
    model = AdalineRegressor().fit(X, y, eval_set=(X[:9], y[:9]))
    model.save(tmp_path / "model")
    loaded = adaline_xp.load(tmp_path / "model")
    assert loaded._total_weights == (50, 9)
    assert_array_equal(loaded.eval_cost_, model.eval_cost_, strict=True)
    assert_array_equal(loaded.eval_score_, model.eval_score_, strict=True)


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match=r"cannot be saved.*n_iter"):
        AdalineRegressor().fit(X, y).set_params(n_iter=-1).save(tmp_path / "model")


@pytest.fixture(params=["textbook", "stream"])
def entries(request, tmp_path, small_window):
    """Those of a good file."""
    if request.param == "stream":
        model = AdalineClassifier().partial_fit(X, y, [0, 1, 2]).partial_fit(X[:1], y[:1])
    else:
        model = resumable().set_params(class_weight=None).fit(FRAME, y)
    model.save(tmp_path / "good.npz")
    with np.load(tmp_path / "good.npz") as archive:
        return dict(archive)


def assert_refused(path, entries, what):
    np.savez(path, **entries)
    try:
        adaline_xp.load(path)
    except ValueError as error:
        assert "is damaged" in str(error)
    else:
        pytest.fail(f"The file loads with a bad {what}.")


def test_every_entry_is_checked(tmp_path, entries):
    for name, good in entries.items():
        if name == "header":
            continue
        spoilt = good.astype(float)
        spoilt.flat[-1] = np.nan
        bad = [spoilt, good[None], good[:0], good.astype(complex), good.astype("V8")]
        bad.append(good[::-1] if name == "classes" else good.astype(str))
        for array in bad:
            assert_refused(tmp_path / "bad.npz", entries | {name: array}, name)
        if name not in ("stream_inverse", "header"):
            assert_refused(
                tmp_path / "bad.npz", {k: v for k, v in entries.items() if k != name}, name
            )
    assert_refused(tmp_path / "bad.npz", entries | {"extra": np.zeros(1)}, "entry")


def test_every_field_of_the_header_is_checked(tmp_path, entries):
    header = json.loads(entries["header"].item())
    changes = [{key: bad} for key in header for bad in ([1], -1)]
    for part in ("parameters", "fitted", "carry", "stream"):
        for key in set(header.get(part, ())) - {"verbose"}:
            changes += [{part: header[part] | {key: bad}} for bad in ([1], float("nan"))]
    changes.append({"carry": header["carry"] | {"shuffle_position": 10**6}})
    twister = {"mt19937": [[1] * 624, 10**6, 0, 0.0]}
    changes.append({"parameters": header["parameters"] | {"random_state": twister}})
    for change in changes:
        assert_refused(
            tmp_path / "bad.npz", entries | {"header": json.dumps(header | change)}, change
        )


@pytest.mark.parametrize("name", ["coef", "header", "unknown"])
@pytest.mark.parametrize("filled", [False, True])
def test_a_huge_entry_is_refused_without_its_memory(tmp_path, name, filled):
    AdalineRegressor().fit(X, y).save(tmp_path / "good.npz")
    entry, size = io.BytesIO(), 1 << (22 if filled else 28)
    np.lib.format.write_array_header_1_0(
        entry, {"descr": "<f8", "fortran_order": False, "shape": (size,)}
    )
    with (
        zipfile.ZipFile(tmp_path / "good.npz") as good,
        zipfile.ZipFile(tmp_path / "bad.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bad,
    ):
        for other in set(good.namelist()) - {f"{name}.npy"}:
            bad.writestr(other, good.read(other))
        bad.writestr(f"{name}.npy", entry.getvalue() + bytes(8 * size * filled))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="is damaged"):
            adaline_xp.load(tmp_path / "bad.npz")
        assert tracemalloc.get_traced_memory()[1] < 1 << 21
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["npz", "pickle"])
@pytest.mark.parametrize("form", ["factor", "blocks", "shared", "diagonal", "inherited"])
def test_each_stream_of_release_0_2_trains_on(form, suffix):
    """Each has learnt the first 300 rows."""
    path, (X, y) = FILES / f"stream-2-{form}.{suffix}", clouds(600, 3, 3)
    model = adaline_xp.load(path) if suffix == "npz" else pickle.loads(path.read_bytes())
    whole = clone(model).fit(X, y)
    before = np.abs(weights_of(model) - weights_of(whole)).max()
    after = np.abs(weights_of(model.partial_fit(X[300:], y[300:])) - weights_of(whole)).max()
    assert after < (1e-12 if form == "factor" else before / 3)


def test_a_file_of_format_3_opens_and_resumes():
    model, (X, y) = (
        adaline_xp.load(FILES / "model-3.npz"),
        clouds(600, 3, 3),
    )
    assert 0 < model.gap_ < 1e-3
    found, whole = model.partial_fit(X[300:], y[300:]), clone(model).fit(X, y)
    assert log_loss(y, found.predict_proba(X)) < 1.002 * log_loss(y, whole.predict_proba(X))


def test_a_file_of_format_4_opens_and_resumes():
    model, (X, Y) = adaline_xp.load(FILES / "model-4.npz"), lines(300, 3, 1)
    assert (model.penalty_factor, model.eval_updates_[0]) == ([0, 1, 2], 1)
    epsilon, score = model.epsilon_, model.score(X, Y)
    assert model.partial_fit(X, Y[:, 0]).score(X, Y) == pytest.approx(score, abs=0.01)
    assert model.epsilon_ == epsilon > 0

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adaline_xp
from adaline_xp import AdalineClassifier, AdalineRegressor
from tests.reference import clouds, huber, weights_of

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
            np.testing.assert_equal(getattr(loaded, name), value)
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
    loaded = adaline_xp.load(Path(__file__).parent / "files" / "model-1.npz")
    assert loaded.get_params().items() >= {"batch_size": 8, "class_weight": {"x": 2.0}}.items()
    assert (list(loaded.classes_), list(loaded.feature_names_in_)) == (
        ["x", "y", "zoë"],
        list(FRAME),
    )
    whole = resumable().set_params(n_iter=4).fit(FRAME, NAMES)
    assert_allclose(loaded.partial_fit(FRAME, NAMES).cost_, whole.cost_, rtol=1e-12)
    assert_allclose(weights_of(loaded), weights_of(whole), atol=1e-13)


@pytest.mark.parametrize("name", ["model-1.npz", "model-1.pickle"])
def test_a_model_of_release_0_1_keeps_its_meaning(name):
    path = Path(__file__).parent / "files" / name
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
    np.savez(tmp_path / "new.npz", header=json.dumps({"format": "adaline_xp", "version": 3}))
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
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

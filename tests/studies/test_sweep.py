import contextlib
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.base import clone

from adaline_xp import AdalineClassifier, AdalineRegressor, sweep
from adaline_xp.studies import stacks
from tests.processes import FILES
from tests.reference import assert_same_costs, clouds, huber, lines

X, y = clouds(200, 5, 3)
MODEL = AdalineClassifier(activation="linear", n_iter=6)
GRID = {"n_samples": [50, 200], "eta": [1e-3, 2e-3, 9.0]}


def assert_equals_separate_fits(result, model, grid, X, y):
    for row, costs in zip(result.rows, result.costs, strict=True):
        at = result.subset(row["n_samples"]) if "n_samples" in grid else slice(None)
        alone = (
            clone(model)
            .set_params(**{key: row[key] for key in grid if key != "n_samples"})
            .fit(X[at], y[at])
        )
        assert_same_costs(costs, alone.cost_, alone.coef_.dtype)
        assert row["train_score"] == pytest.approx(alone.score(X[at], y[at]))


@pytest.mark.parametrize(
    ("options", "grid", "shared_by"),
    [
        ({"activation": "softmax"}, {"eta": [1e-3, 3e-3], "random_state": [0, 1]}, 4),
        ({"batch_size": 9, "penalty": "elasticnet"}, {"eta": [0.01, 0.02], "alpha": [0, 0.1]}, 4),
        ({"batch_size": 9, "eta": 0.01}, {"random_state": [0, 1]}, 1),
        ({"eta": 1e-3}, {"activation": ["tanh", "sigmoid"], "n_samples": [7, 100]}, 1),
        ({"tol": 0.2, "n_iter": 200, "activation": "tanh"}, {"alpha": [0.01, 1.0]}, 2),
    ],
    ids=str,
)
def test_each_run_equals_its_own_fit(library, always_compiled, options, grid, shared_by):
    model = AdalineClassifier(**{"n_iter": 5} | options)
    result = sweep(model, library.put(X), library.put(y), grid)
    assert {row["shared_by"] for row in result.rows} == {shared_by}
    assert_equals_separate_fits(result, model, grid, X, y)


@pytest.mark.parametrize("n_classes", [2, 30])
def test_a_run_that_diverges_harms_no_other(backend, always_compiled, n_classes):
    data, labels = clouds(3000, 200, n_classes, "float32")
    model = AdalineClassifier(activation="relu", n_iter=20, backend=backend.name)
    result = sweep(model.set_params(activation="linear"), data, labels, {"eta": [1e-5, 1e6, 1e-4]})
    assert [row["status"] for row in result.rows] == ["ok", "diverged", "ok"]
    assert result.rows[1]["final_cost"] is None
    assert_same_costs(
        result.costs[2], model.set_params(eta=1e-4).fit(data, labels).cost_, "float32"
    )


def test_the_frame(backend):
    frame = pd.DataFrame(X, columns=list("abcde"))
    grid = {"backend": ["numpy", backend.name], "eta_rel": [0.01, 1, 2.5]}
    result = sweep(
        clone(MODEL).set_params(n_iter=99),
        frame[:150],
        y[:150],
        grid,
        eval_set=(frame[150:], y[150:]),
    )
    table, A = result.to_frame(), np.column_stack([np.ones(150), X[:150]])
    assert list(table.status) == ["ok", "ok", "diverged"] * 2
    assert list(table.backend_) == list(table.backend)
    assert_allclose(table.lambda_max, np.linalg.eigvalsh(A.T @ A)[-1], rtol=0.01)
    assert_allclose(table.eta_, table.eta_rel / (1.05 * table.lambda_max))
    assert (table[["transfer_seconds", "compile_seconds", "run_seconds"]] >= 0).all(axis=None)
    assert (
        result.best_estimator_.score(frame[150:], y[150:])
        == table.eval_score.max()
        == table.eval_score[result.best_index_]
    )
    assert list(result.best_estimator_.feature_names_in_) == list("abcde")


def test_compile_time_is_told_apart(backend, always_compiled, request):
    if backend.name == "cupy":
        request.getfixturevalue("real_gpu")  # The simulated CuPy compiles nothing.

    def loss(xp, z, y):
        return huber(xp, z * 1.0625, y)

    first, second = (
        sweep(AdalineRegressor(loss=loss, n_iter=2), backend.put(X), y, {"eta": [1e-4]}).rows[0]
        for _ in range(2)
    )
    assert first["compile_seconds"] > second["compile_seconds"]


def test_subsets_are_nested_and_hold_every_class():
    rare = np.where(np.arange(200) == 123, 7, y)
    result = sweep(MODEL, scipy.sparse.csr_array(X), rare, {"n_samples": [4, 20], "eta": [1e-3]})
    assert set(result.subset(4)) < set(result.subset(20))
    assert set(rare[result.subset(4)]) == {0, 1, 2, 7}
    assert result.best_index_ == 1


@pytest.mark.parametrize("sparse", [False, True])
def test_a_path_of_few_nonzeros_scores_as_its_models_do(sparse):
    data = np.random.default_rng(0).normal(size=(80, 300))
    targets = data[:, [7, 200]] @ [2, -1] + 3
    data = scipy.sparse.csr_array(data) if sparse else data
    model, alphas = AdalineRegressor(penalty="l1"), np.geomspace(0.1, 5, 10)
    for row in sweep(model, data, targets, {"alpha": alphas}).rows:
        alone = model.set_params(alpha=row["alpha"]).fit(data, targets)
        assert row["train_score"] == pytest.approx(alone.score(data, targets), abs=1e-6)


def test_runs_of_hubers_loss_share_a_path():
    (data, targets), model = lines(300, 4, 1), AdalineRegressor(loss="huber", penalty="l2")
    result = sweep(model.set_params(epsilon=0.7), data, targets, {"alpha": [1e-3, 0.1, 1.0]})
    assert [row["shared_by"] for row in result.rows] == [3] * 3


def test_a_ridge_path():
    (data, targets), grid = lines(300, 4, 2), {"alpha": [1e-3, 1.0, 100.0]}
    model = AdalineRegressor(penalty="l2")
    result = sweep(model, data, targets, grid)
    assert_allclose(
        result.best_estimator_.coef_, clone(model).set_params(alpha=1e-3).fit(data, targets).coef_
    )
    assert [row["shared_by"] for row in result.rows] == [3] * 3


@pytest.mark.parametrize(("kept", "trained"), [(0.02, 6), (3, 3), (4.5, 2), (6, 0)])
def test_a_killed_study_resumes(tmp_path, monkeypatch, kept, trained):
    whole = sweep(MODEL, X, y, GRID, out=(path := tmp_path / "study.jsonl"))
    rows = [*path.read_text().splitlines(True), ""]
    path.write_text("".join(rows[: int(kept)]) + rows[int(kept)][: int(kept % 1 * 400)])
    resumed = sweep(MODEL, X, y, GRID, out=path)
    again = path.read_text().splitlines(True)
    assert len(set(again) - set(rows)) == trained
    assert sorted(json.loads(line)["run"] for line in again) == list(range(6))
    assert [row["status"] for row in resumed.rows] == [row["status"] for row in whole.rows]
    assert_allclose(resumed.costs[4], whole.costs[4], rtol=1e-13)
    assert_allclose(resumed.best_estimator_.coef_, whole.best_estimator_.coef_, atol=1e-14)


def measured(result):
    return {row["run_seconds"] for row in result.rows}


def test_a_study_grows(tmp_path):
    call = {"cv": 2, "out": (path := tmp_path / "study.jsonl")}
    small = sweep(MODEL, X, y, {"eta": np.logspace(-4, -3, 3), "n_samples": [50]}, **call)
    grid = {"n_samples": [20, 50], "n_iter": [3, 6], "eta": np.logspace(-5, -3, 5)}
    grown = sweep(MODEL, X, y, grid, repeats=2, **call)
    assert len(path.read_text().splitlines()) == len(grown.rows) == 80
    assert measured(small) < measured(grown)
    columns = ["n_samples", "n_iter", "eta", "repeat", "fold", "eval_loss"]
    fresh = sweep(MODEL, X, y, grid, repeats=2, cv=2)
    assert_allclose(grown.to_frame()[columns], fresh.to_frame()[columns], rtol=1e-9)
    assert measured(sweep(MODEL, X, y, {"eta": [1e-3], "n_samples": [20]}, **call)) < measured(
        grown
    )


def test_the_second_of_two_sweeps_on_one_file_is_refused(tmp_path):
    call, tries = {"grid": {"eta": [1e-3]}, "out": tmp_path / "study.jsonl"}, []

    def meanwhile(model, rows, labels):
        with pytest.raises(ValueError, match="Another sweep is writing") as refusal:
            sweep(MODEL, X, y, **call)
        tries.append(refusal)
        return 0.0

    sweep(MODEL, X, y, scoring=meanwhile, **call)
    assert len(tries) == len(call["out"].read_text().splitlines()) == 1


def test_stacks_are_sized_by_their_bytes(monkeypatch):
    monkeypatch.setattr(stacks, "_MOST_BYTES", 1 << 24)
    data = scipy.sparse.random_array((200, 1 << 14), density=1e-3, format="csr", rng=0)
    tracemalloc.start()
    grid, model = {"alpha": np.logspace(-4, 0, 50)}, clone(MODEL).set_params(eta=1e-3, n_iter=1)
    sweep(model.set_params(algorithm="plain"), data, y, grid)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 24  # The 50 models alone are larger.


def test_a_long_sweep_shows_its_progress(monkeypatch, capsys):
    sweep(MODEL, X, y, GRID)
    assert not capsys.readouterr().err
    for name in ("_BAR_DELAY", "_LOG_INTERVAL"):
        monkeypatch.setattr(f"adaline_xp.studies.completion.{name}", 0)
    sweep(AdalineClassifier(), X, y, {"alpha": [0.1, 1, 10]})
    assert "2/3 runs" in capsys.readouterr().err


def test_a_file_of_format_1_grows(tmp_path):
    path = shutil.copy(FILES / "sweep-1.jsonl", tmp_path)
    call = AdalineRegressor(n_iter=3), np.arange(24.0).reshape(8, 3) % 5, np.arange(8.0)
    old = json.loads(Path(path).read_text().splitlines()[0])
    for rates, repeats in (([0.002, 0.003, 0.001], None), ([0.004, 0.003, 0.001], 2)):
        row = sweep(*call, {"eta": rates}, repeats=repeats, out=path).rows[2 * (repeats or 1)]
        assert row["run_seconds"] == old["run_seconds"]
        assert row["train_loss"] == old["final_cost"] / 8
    assert len(Path(path).read_text().splitlines()) == 2 + 1 + 4


def test_seeds_of_format_1_that_shared_a_subset_are_drawn_again(tmp_path):
    path = shutil.copy(FILES / "sweep-1-seeds.jsonl", tmp_path)
    data, grid = np.arange(24.0).reshape(8, 3) % 5, {"n_samples": [5, 8], "random_state": [1, 2, 3]}
    old = [json.loads(line) for line in Path(path).read_text().splitlines()]
    assert len({row["train_score"] for row in old[:3]}) == 1
    result = sweep(AdalineRegressor(), data, np.arange(8.0) ** 2, grid, out=path)
    assert len({row["train_score"] for row in result.rows[:3]}) == 3
    assert result.rows[3]["run_seconds"] == old[3]["run_seconds"]
    assert list(result.summary().runs) == [3, 1]


def test_a_file_of_format_2_resumes(tmp_path):
    path = shutil.copy(FILES / "sweep-2.jsonl", tmp_path)
    data, grid = np.arange(24.0).reshape(8, 3) % 5, {"n_samples": [3], "alpha": [0.5]}
    sweep(AdalineRegressor(), data, np.arange(8.0), grid, cv=2, repeats=2, scoring="r2", out=path)
    assert Path(path).read_text() == (FILES / "sweep-2.jsonl").read_text()


def test_a_file_of_format_1_resumes(tmp_path, monkeypatch):
    path = shutil.copy(FILES / "sweep-1.jsonl", tmp_path)
    data = np.arange(24.0).reshape(8, 3) % 5
    result = sweep(
        AdalineRegressor(n_iter=3), data, np.arange(8.0), {"eta": [0.001, 0.002]}, out=path
    )
    assert [row["run_seconds"] for row in result.rows] == [
        json.loads(line)["run_seconds"] for line in Path(path).read_text().splitlines()
    ]
    assert len(Path(path).read_text().splitlines()) == 2


@pytest.mark.parametrize(
    ("model", "grid", "resumes"),
    [
        (AdalineClassifier(n_iter=3), {"eta": [1e-3]}, True),
        (AdalineClassifier(n_iter=3, activation="sigmoid", penalty=None), {"eta": [1e-3]}, True),
        (AdalineClassifier(n_iter=3, alpha=1e-4), {"eta": [1e-3]}, False),
        (AdalineClassifier(n_iter=3, eta=1e-3), {"alpha": [0.5]}, False),
        (AdalineClassifier(n_iter=3, eta=1e-3, penalty=None), {"alpha": [0.5]}, True),
        (AdalineClassifier(penalty="l2"), {"alpha": [0.5]}, False),
        (AdalineRegressor(penalty="l2"), {"alpha": [0.5]}, True),
        (AdalineRegressor(penalty="l1"), {"alpha": [0.5]}, False),
    ],
    ids=str,
)
def test_rows_of_release_0_1_resume_only_if_they_mean_the_same(tmp_path, model, grid, resumes):
    """That release wrote these rows for the same calls."""
    rows = json.loads((FILES / "sweep-1-calls.json").read_text())
    (path := tmp_path / "study.jsonl").write_text(
        before := rows[f"{type(model).__name__} {model.penalty or 'auto'} {list(grid)}"]
    )
    data, labels = np.arange(24.0).reshape(8, 3) % 5, np.arange(8) % 3
    with contextlib.nullcontext() if resumes else pytest.raises(ValueError, match="other settings"):
        sweep(model, data, labels, grid, out=path)
    assert path.read_text() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X + np.eye(200, 5) * 1e-9}, "other data"),
        ({"y": y[::-1]}, "other data"),
        ({"eval_set": (X, y)}, "other data"),
        ({"sample_weight": np.arange(200)}, "other data"),
        ({"scoring": "f1_macro"}, "scoring was None, and is 'f1_macro'"),
        ({"estimator": clone(MODEL).set_params(schedule=lambda t: 1 / t**2)}, "other settings"),
    ],
)
def test_another_study_is_refused(tmp_path, change, message):
    model = clone(MODEL).set_params(schedule=lambda t: 1 / t)
    call = {"estimator": model, "X": X, "y": y, "grid": GRID, "out": tmp_path / "study.jsonl"}
    sweep(**call)
    before = call["out"].read_bytes()
    with pytest.raises(ValueError, match=message):
        sweep(**call | change)
    assert call["out"].read_bytes() == before


@pytest.mark.parametrize("text", ["my notes", "my notes\n", '{"a": 1}\n'])
def test_another_file_is_left_alone(tmp_path, text):
    (path := tmp_path / "notes").write_text(text)
    with pytest.raises(ValueError, match="row of a sweep"):
        sweep(MODEL, X, y, GRID, out=path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"rate": [1]}, "'rate'"),
        ({"eta": 0.1}, "must be a list"),
        ({"eta": [0.1, -1]}, "eta must be"),
        ({"eta": [0.1], "eta_rel": [1]}, "not both"),
        ({"n_samples": [201]}, "more than the 200"),
        ({"n_features": [6]}, "more than the 5 columns"),
        (dict.fromkeys(["eta", "alpha", "n_iter", "power_t"], range(1, 101)), "at most 1,000,000"),
        ({"random_state": range(10**12)}, "at most 1,000,000"),
        ({"eta_rel": [1], "loss": ["perceptron"]}, "safe step"),
    ],
)
def test_a_bad_grid_fails_before_any_training(monkeypatch, grid, message):
    monkeypatch.setattr(stacks, "train", None)
    with pytest.raises(ValueError, match=message):
        sweep(MODEL, X, y, grid)

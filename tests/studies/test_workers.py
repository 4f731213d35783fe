"""`n_jobs`, and `load_sweep`."""

import os
import pickle
from pathlib import Path

import joblib
import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from pandas.testing import assert_frame_equal

from adaline_xp import AdalineClassifier, AdalineRegressor, load_sweep, sweep
from adaline_xp.studies import workers
from tests.reference import clouds

X, y = clouds(120, 5, 3)
TEST = clouds(40, 5, 3, seed=1)
FILES = Path(__file__).parent.parent / "files"
TEXTBOOK = AdalineClassifier(eta=0.01, max_updates=20)
STUDIES = {
    "steps": (
        TEXTBOOK,
        {"batch_size": [4, 20], "eta": [0.01, 0.05]},
        {"eval_set": TEST, "eval_every": 5, "repeats": 2},
    ),
    "one stack": (TEXTBOOK, {"eta": [0.01, 0.02, 0.03]}, {}),
    "paths": (AdalineClassifier(), {"alpha": [1e-3, 0.1, 1]}, {"cv": 3}),
    "ridge": (AdalineRegressor(), {"alpha": [0.1, 1]}, {"cv": 3}),
    "subsets": (
        AdalineClassifier(),
        {"n_samples": [20, 50, 120]},
        {"eval_set": TEST, "repeats": 3},
    ),
}


def assert_same_results(found, expected):
    varying = ["transfer_seconds", "compile_seconds", "run_seconds", "shared_by", "algorithm_"]
    frames = (own.to_frame().drop(columns=[*varying, "versions"]) for own in (found, expected))
    assert_frame_equal(*frames, rtol=1e-10, check_like=True)
    assert (found.best_index_, found.best_params_) == (expected.best_index_, expected.best_params_)
    assert_frame_equal(found.summary(), expected.summary(), rtol=1e-10)
    if expected._curves[0]:
        assert_frame_equal(found.curves(), expected.curves(), rtol=1e-10)


def run(name, **more):
    model, grid, options = STUDIES[name]
    return sweep(model, X, y, grid, **options | more)


@pytest.mark.parametrize("name", STUDIES)
def test_threads_give_the_serial_rows(name):
    with joblib.parallel_config("threading"):
        assert_same_results(run(name, n_jobs=2), run(name))


def test_each_backend_on_workers(backend):
    model, grid, options = STUDIES["steps"]
    with joblib.parallel_config("threading"):
        found = sweep(model, X, y, grid | {"backend": [backend.name]}, n_jobs=2, **options)
    np.testing.assert_allclose(
        found.curves().eval_loss, run("steps").curves().eval_loss, rtol=1e-10
    )


def test_a_killed_worker_loses_only_unfinished_runs(tmp_path):
    path, fatal = tmp_path / "study.jsonl", tmp_path / "fatal"

    def schedule(t):
        if t == 27 and fatal.exists() and os.getpid() != int(fatal.read_text()):
            while not path.stat().st_size:  # Until some other run has been written.
                pass
            os._exit(1)
        return 1.0

    model = AdalineClassifier(eta=0.01, n_iter=1, schedule=schedule)
    grid = {"batch_size": [4, 10, 20]}
    fatal.write_text(str(os.getpid()))
    try:
        with pytest.raises(Exception, match="unexpectedly terminated"):
            sweep(model, X, y, grid, n_jobs=2, out=path)
    finally:
        get_reusable_executor().shutdown(kill_workers=True)
    assert 0 < len(kept := path.read_text().splitlines()) < 3
    resumed = sweep(model, X, y, grid, out=path)
    assert path.read_text().splitlines()[: len(kept)] == kept
    assert len(path.read_text().splitlines()) == 3
    assert_same_results(resumed, sweep(model, X, y, grid))


def test_a_dask_cluster_is_sent_the_data_once(monkeypatch):
    distributed, sent = pytest.importorskip("distributed"), []
    scatter = distributed.Client.scatter

    def counted(client, data, *given, **options):
        sent.append(type(data))
        return scatter(client, data, *given, **options)

    monkeypatch.setattr(distributed.Client, "scatter", counted)
    options = {"processes": False, "n_workers": 2, "threads_per_worker": 1}
    with distributed.Client(dashboard_address=None, **options), joblib.parallel_config("dask"):
        found = run("steps", n_jobs=-1)
    assert sent.count(workers._Shipment) == 1
    assert_same_results(found, run("steps"))


def test_a_scorer_that_fails_on_workers():
    def scoring(model, X, y):
        return 1 / (model.eta > 0.015)

    with joblib.parallel_config("threading"):
        with pytest.warns(UserWarning, match="Scoring failed: division by zero"):
            assert run("one stack", n_jobs=3, scoring=scoring).best_params_ != {"eta": 0.01}
        with pytest.warns(UserWarning), pytest.raises(ZeroDivisionError):
            run("one stack", n_jobs=3, scoring=lambda *_: 1 / 0)


@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_a_bad_n_jobs(n_jobs):
    with pytest.raises(ValueError, match="n_jobs must be"):
        run("one stack", n_jobs=n_jobs)


@pytest.mark.parametrize("name", STUDIES)
def test_a_file_gives_the_result(tmp_path, name):
    expected = run(name, out=tmp_path / "study.jsonl")
    found = pickle.loads(pickle.dumps(load_sweep(tmp_path / "study.jsonl")))
    assert_same_results(found, expected)
    assert (found.best_score_, found.best_estimator_) == (expected.best_score_, None)
    with pytest.raises(ValueError, match="drawn from the data"):
        found.subset(20)


def test_the_files_of_separate_jobs_merge(tmp_path):
    _, grid, options = STUDIES["steps"]
    for size in (20, 4):
        sweep(TEXTBOOK, X, y, grid | {"batch_size": [size]}, out=tmp_path / str(size), **options)
    assert_same_results(load_sweep(tmp_path / "20", tmp_path / "4", tmp_path / "4"), run("steps"))


def test_jobs_with_their_own_seeds_are_repeats(tmp_path):
    for seed in range(3):
        model = AdalineClassifier(eta=0.01, n_iter=2, random_state=seed)
        sweep(model, X, y, {"batch_size": [4, 20]}, out=tmp_path / str(seed))
    summary = load_sweep(*sorted(tmp_path.iterdir())).summary()
    assert (list(summary.runs), summary.random_state[0]) == ([3, 3], (0, 1, 2))


@pytest.mark.parametrize(
    ("rows", "options", "cv", "message"),
    [(X + 1, {}, 3, "other data"), (X, {"tol": 0.1}, 3, "tol was"), (X, {}, 4, "folds differ")],
)
def test_the_files_of_different_studies_are_refused(tmp_path, rows, options, cv, message):
    run("paths", out=tmp_path / "a")
    sweep(AdalineClassifier(**options), rows, y, {"alpha": [2]}, cv=cv, out=tmp_path / "b")
    with pytest.raises(ValueError, match=f"different studies.*{message}"):
        load_sweep(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("path", sorted(FILES.glob("sweep-*.jsonl")), ids=lambda path: path.stem)
def test_files_of_every_version_load(path):
    result = load_sweep(path)
    assert sum(row["same_as"] is None for row in result.rows) == len(path.read_text().splitlines())
    assert result.best_index_ is not None
    assert result.summary().runs.min() >= 1


def test_a_curve_that_the_file_lacks_is_trained_for(tmp_path):
    path = tmp_path / "study.jsonl"
    for eval_every, n_lines in ((None, 8), (5, 16), (5, 16), (None, 16)):
        result = run("steps", eval_every=eval_every, out=path)
        assert len(path.read_text().splitlines()) == n_lines
    assert_same_results(result, run("steps"))


def test_no_file_and_an_empty_one(tmp_path):
    (tmp_path / "empty").touch()
    for paths in ([], [tmp_path / "empty"]):
        with pytest.raises(ValueError, match="needs a file with a finished run"):
            load_sweep(*paths)


def test_a_file_of_version_4_resumes(tmp_path):
    (path := tmp_path / "study.jsonl").write_bytes(old := (FILES / "sweep-4.jsonl").read_bytes())
    rows, model = clouds(30, 2, 2), AdalineClassifier(eta=0.01, max_updates=6)
    found = sweep(model, *rows, {"batch_size": [4, 8]}, eval_set=rows, eval_every=3, out=path)
    assert path.read_bytes() == old
    assert list(found.curves().examples) == [12, 24, 24, 46]

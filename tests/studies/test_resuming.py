"""A study never reuses a run that would now come out otherwise."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import make_scorer

from adaline_xp import AdalineRegressor, sweep
from adaline_xp.studies import stacks
from tests.processes import FILES
from tests.reference import lines

X, y = lines(40, 2, 1, noise=1)
y = y.ravel()
MODEL, GRID = AdalineRegressor(n_iter=3), {"eta": [1e-3, 2e-3]}
SMALL = np.arange(24.0).reshape(8, 3) % 5, np.arange(8.0)
GLOBAL = 1


@pytest.fixture
def trained(monkeypatch):
    """The runs that are fitted."""
    seen, fit = [], stacks.Stacks.fit
    monkeypatch.setattr(stacks.Stacks, "fit", lambda *a: seen.extend(a[1]) or fit(*a))
    return seen


def measures(result):
    return result.to_frame().filter(regex="^(train|eval)_").astype(float)


class Holder:
    def __init__(self, held):
        self.held = held

    def __call__(self, model, X, y):
        return model.score(X, y) * np.sum(list(self.held))

    def method(self, model, X, y):
        return self(model, X, y)


def by_global(factor):
    globals()["GLOBAL"] = factor
    return lambda model, X, y: GLOBAL * model.score(X, y)


def edited_call(factor):
    return type("Scorer", (), {"__call__": lambda _, model, X, y: factor * model.score(X, y)})()


SCORERS = {
    "a closure": lambda factor: lambda model, X, y: factor * model.score(X, y),
    "a bound method": lambda factor: Holder([factor]).method,
    "a keyword default": lambda factor: lambda model, X, y, *, k=factor: k * model.score(X, y),
    "a series": lambda factor: Holder(pd.Series([factor])),
    "a set": lambda factor: Holder({factor}),
    "a global": by_global,
    "an edited __call__": edited_call,
    "a metric": lambda factor: make_scorer(lambda y, said: factor * np.abs(y - said).mean()),
    "one run only": lambda factor: lambda model, X, y: factor if model.eta > 1e-3 else 1,
    "other names": lambda factor: lambda model, X, y: {f"by_{factor}": model.n_iter_},
    "beside a name": lambda factor: {"r2": "r2", "own": Holder([factor])},
}


@pytest.mark.parametrize("kind", SCORERS)
def test_a_changed_scorer_scores_the_stored_models(tmp_path, trained, kind):
    call, path = {"cv": 2, "grid": GRID}, tmp_path / "study.jsonl"
    for factor, n_lines in ((1, 4), (1, 4), (3, None)):
        trained.clear()
        found = sweep(MODEL, X, y, scoring=SCORERS[kind](factor), out=path, **call)
        assert n_lines in (None, len(path.read_text().splitlines()))
    assert [run.fold for run in trained] == [None]  # Only the best, on all rows.
    expected = sweep(MODEL, X, y, scoring=SCORERS[kind](3), **call)
    pd.testing.assert_frame_equal(measures(found), measures(expected))
    last = json.loads(path.read_text().splitlines()[-1])
    assert last["eval_score"] == pytest.approx(found.rows[last["run"]]["eval_score"])


def clipped(limit, traceable=True):
    """Its samples are the same for any limit above a million."""

    def loss(xp, z, y):
        error = z - y if traceable else xp.negative(y - z)
        return xp.clip(error, -limit, limit), error * error / 2

    return loss


def halved_at(update):
    return lambda t: 0.5 if t == update else 1.0


CHANGES = {
    "loss": lambda k: {"loss": clipped(k * 1e7)},
    "untraceable loss": lambda k: {"loss": clipped(k * 1e7, False)},
    "schedule": lambda k: {"schedule": halved_at(200 + k)},
}


@pytest.mark.filterwarnings("ignore:The loss cannot be traced")
@settings(max_examples=12)
@given(
    kind=st.sampled_from(list(CHANGES)),
    calls=st.lists(
        st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(1, 2)), min_size=2, max_size=3
    ),
)
def test_a_resumed_study_is_a_fresh_one(tmp_path_factory, kind, calls):
    """Whatever changes between the calls: the training's function, the scorer or the grid."""
    path = tmp_path_factory.mktemp("study") / "study.jsonl"
    for version, factor, size in calls:
        model = AdalineRegressor(
            n_iter=6, batch_size=1, algorithm="plain", **CHANGES[kind](version)
        )
        call = model, X, y * 1e8, {"eta": GRID["eta"][:size]}
        scoring = SCORERS["a set"](factor)
        found = sweep(*call, scoring=scoring, out=path)
    assert_allclose(measures(found), measures(sweep(*call, scoring=scoring)), rtol=1e-9)


@pytest.mark.parametrize("kind", CHANGES)
def test_only_a_function_that_may_have_changed_is_run_again(tmp_path, trained, recwarn, kind):
    counts = []
    for version in (1, 1, 2):
        model = AdalineRegressor(
            n_iter=6, batch_size=1, algorithm="plain", **CHANGES[kind](version)
        )
        sweep(model, X, y, {"eta": [1e-3]}, cv=[(range(40), [0])], out=tmp_path / "study.jsonl")
        counts.append(sum(run.fold == 0 for run in trained))
    assert counts == ([1, 2, 3] if "untraceable" in kind else [1, 1, 2])
    assert any("cannot be traced" in str(own.message) for own in recwarn) == ("untraceable" in kind)


def test_two_losses_of_a_grid_that_differ_only_on_large_errors():
    model = AdalineRegressor(eta=1e-3, n_iter=3)
    first, second = sweep(model, X, y * 1e8, {"loss": [clipped(1e7), clipped(2e7)]}).rows
    assert second["same_as"] is None
    assert second["final_cost"] < first["final_cost"]


def test_a_schedule_that_is_a_table(tmp_path):
    model = clone(MODEL).set_params(schedule=[None, 1, 0.5, 0.25].__getitem__)
    first, again = (sweep(model, X, y, GRID, out=tmp_path / "study.jsonl") for _ in range(2))
    assert first.rows == again.rows


def test_a_change_of_routing_is_seen(tmp_path):
    call = {"grid": GRID, "cv": 2, "sample_weight": np.arange(40)}
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(MODEL).set_score_request(sample_weight=False)
        unweighted = sweep(model, X, y, out=tmp_path / "study.jsonl", **call)
    found = sweep(MODEL, X, y, out=tmp_path / "study.jsonl", **call)
    assert_allclose(measures(found), measures(sweep(MODEL, X, y, **call)))
    assert found.best_score_ != pytest.approx(unweighted.best_score_)


def test_a_failure_of_the_old_scorer_is_forgotten(tmp_path):
    call = {"grid": {"eta": [1e-3, 1e9]}, "out": tmp_path / "study.jsonl"}
    with pytest.warns(UserWarning, match="Scoring failed"):
        sweep(MODEL, X, y, scoring=lambda *_: np.nan, **call)
    rows = sweep(MODEL, X, y, scoring=lambda *_: 1, **call).rows
    assert [(row["status"], row["train_score"]) for row in rows] == [("ok", 1), ("diverged", None)]


def largest_weight(model, X, y):
    return model.coef_.max()


def test_a_scoring_function_of_format_2_is_not_trusted(tmp_path):
    path = shutil.copy(FILES / "sweep-2-function.jsonl", tmp_path)
    call = {"grid": GRID, "scoring": lambda model, X, y: model.coef_.min()}
    found = sweep(MODEL, *SMALL, out=path, **call)
    assert_allclose(measures(found), measures(sweep(MODEL, *SMALL, **call)))
    assert Path(path).read_text().startswith((FILES / "sweep-2-function.jsonl").read_text())


def test_a_file_of_format_3_resumes(tmp_path, trained):
    path = Path(shutil.copy(FILES / "sweep-3.jsonl", tmp_path))
    model = clone(MODEL).set_params(schedule=halved_at(2))
    sweep(model, *SMALL, GRID, cv=2, scoring=largest_weight, out=path)
    assert [run.fold for run in trained] == [None]
    assert path.read_text() == (FILES / "sweep-3.jsonl").read_text()
    path.write_text(path.read_text().replace('"npy": "', '"npy": "AAAA', 1))
    with pytest.raises(ValueError, match="damaged model in line 1"):
        sweep(model, *SMALL, GRID, cv=2, scoring=largest_weight, out=path)

"""Life among scikit-learn's tools, threads and processes, and training that is continued."""

import copy
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import adaline_xp
from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.solvers.sgd.batches import Batches
from tests import simulated
from tests.processes import run_python
from tests.reference import clouds, weights_of

X, y = clouds(90, 4, 3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([AdalineClassifier(), AdalineRegressor()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_grid_search_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), AdalineClassifier(n_iter=20))
    grid = {"adalineclassifier__eta": [1e-6, 0.05]}
    one, two = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert two.best_params_ == {"adalineclassifier__eta": 0.05}
    assert_array_equal(one.cv_results_["mean_test_score"], two.cv_results_["mean_test_score"])


def test_fits_from_several_threads(backend, always_compiled):
    data, labels = clouds(20_000, 30, 3)

    def fit(eta):
        return AdalineClassifier(eta=eta, n_iter=20, backend=backend.name).fit(data, labels).cost_

    etas = np.linspace(1e-5, 1e-4, 8)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, etas)), list(map(fit, etas)))


@pytest.mark.parametrize(
    "options",
    [{"shuffle": False, "batch_size": 1}, {"batch_size": 7, "momentum": 0.5}, {}],
    ids=str,
)
def test_continued_training_equals_one_fit(backend, options):
    model = AdalineClassifier(
        eta=0.05, schedule="invscaling", n_iter=5, backend=backend.name, **options
    )
    stepped, warm = clone(model), clone(model).set_params(warm_start=True, n_iter=2).fit(X, y)
    for _ in range(5):
        stepped.partial_fit(X, y, classes=[0, 1, 2])
    warm.set_params(n_iter=3).fit(X, y)
    model.fit(X, y)
    for other, costs in ((stepped, model.cost_), (warm, model.cost_[2:])):
        assert_allclose(weights_of(other), weights_of(model), atol=1e-14)
        assert_allclose(other.cost_, costs, rtol=1e-13)


def test_partial_fit_keeps_the_declared_classes(library):
    model = AdalineClassifier().partial_fit(library.put(X), library.put(y), classes=[0, 1, 2, 3])
    assert model.partial_fit(library.put(X[:1]), library.put(y[:1])).coef_.shape == (4, 4)
    assert library.get(model.predict_proba(library.put(X))).shape == (90, 4)


def test_a_pickle_predicts_with_numpy_alone(backend, tmp_path):
    model = AdalineClassifier().fit(backend.put(X), backend.put(y))
    (tmp_path / "model").write_bytes(pickle.dumps((model, X)))
    code = """
        import pickle, sys
        model, X = pickle.load(open(sys.argv[1], "rb"))
        print(model.predict(X).tolist(), {"jax", "cupy", "triton"} & set(sys.modules))
    """
    assert run_python(code, tmp_path / "model") == f"{model.predict(X).tolist()} set()"


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
@pytest.mark.parametrize("batch_size", [None, 1])
def test_an_interrupt_ends_a_long_fit_and_changes_nothing(backend, monkeypatch, batch_size):
    model = AdalineClassifier(eta=1e-3, n_iter=2, batch_size=batch_size, backend=backend.name).fit(
        X, y
    )
    before, take = pickle.dumps(model.set_params(n_iter=10**12)), Batches.take

    def take_and_interrupt(self, n_epochs):
        if self.t and not signal.getitimer(signal.ITIMER_REAL)[0]:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
        return take(self, n_epochs)

    if backend.name == "cupy" and simulated.is_installed():  # Its updates are made in Python.
        monkeypatch.setattr("adaline_xp.solvers.sgd.gradient_descent._STEP_SECONDS", 0.005)
    monkeypatch.setattr(Batches, "take", take_and_interrupt)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert pickle.dumps(model) == before


def test_verbose_shows_the_cost(capsys):
    model = AdalineClassifier(eta=0.01, n_iter=7, verbose=True).fit(X, y)
    shown = capsys.readouterr().err
    assert "7/7" in shown
    assert f"cost={model.cost_[-1]:.6g}" in shown


def test_blocks_of_any_size_give_the_same_model(library, monkeypatch):
    whole = AdalineClassifier(algorithm="plain").fit(X, y)
    monkeypatch.setattr("adaline_xp.dispatch.choose.SMALL", 0)
    monkeypatch.setattr("adaline_xp.data.dense.DenseDataset.block_rows", lambda *_: 16)
    monkeypatch.setattr("adaline_xp.data.sharded.ShardedDataset.block_rows", lambda *_: 16)
    cut = clone(whole).fit(library.put(X), y)
    assert_allclose(cut.cost_[:10], whole.cost_[:10], rtol=1e-11)
    assert_allclose(
        library.get(whole.predict_proba(library.put(X))), whole.predict_proba(X), atol=1e-14
    )


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_select_from_model_keeps_what_it_keeps_of_an_elastic_net(l1_ratio):
    data = np.random.default_rng(0).normal(size=(200, 5))
    targets, options = data @ [9, 1, 0.3, 0, 0], {"alpha": 0.05, "l1_ratio": l1_ratio}
    model = AdalineRegressor(penalty="elasticnet", **options)
    found, expected = (
        SelectFromModel(own).fit(data, targets).get_support()
        for own in (model, ElasticNet(**options))
    )
    assert found.tolist() == expected.tolist()
    assert found.sum() == (3 if l1_ratio == 1 else 1)


def test_an_elastic_net_of_pure_l1_stays_an_elastic_net(tmp_path):
    model = AdalineRegressor(penalty="elasticnet", l1_ratio=1).fit([[0], [1]], [0, 1])
    model.save(tmp_path / "model.npz")
    assert "penalty='elasticnet'" in repr(model)
    assert b"PureL1" not in pickle.dumps((model, model.get_params()))
    for twin in (clone(model), adaline_xp.load(tmp_path / "model.npz"), copy.deepcopy(model)):
        assert twin.penalty == "elasticnet"
        assert repr(twin.set_params(l1_ratio=0.5).penalty) == "'elasticnet'"
        assert twin.penalty != "l1"

"""`adaline_xp.functional`, and fitted models inside JAX's transformations."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adaline_xp
from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp import functional as F
from tests.reference import LOSSES, assert_same_costs, clouds, huber, lines

pytestmark = pytest.mark.filterwarnings("error")
X, y = clouds(60, 4, 3, "float32")
WEIGHT = np.arange(60, dtype="float32") % 3


def fitted(n_classes=3, **options):
    return AdalineClassifier(eta=0.005, n_iter=6, **options).fit(X, y % n_classes, WEIGHT)


@pytest.mark.parametrize(("activation", "loss"), LOSSES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_estimators_costs(library, activation, loss, n_classes):
    data, labels, weight = map(library.put, (X, np.int32(y % n_classes), WEIGHT))
    model = fitted(n_classes, activation=activation, loss=loss)
    start = F.init(4, len(model.coef_), like=data)
    params, costs = F.train(
        start,
        data,
        labels,
        0.005,
        6,
        activation=activation,
        loss=loss,
        epsilon=model.epsilon_,
        sample_weight=weight,
    )
    assert library.get(costs).dtype == library.get(params.W).dtype == np.float32
    assert_same_costs(library.get(costs).astype(float), model.cost_, "float32")
    assert_allclose(library.get(params.W), model.coef_, atol=1e-6)
    found = library.get(F.activations(params, data, activation))
    assert_allclose(found.squeeze(), model.activations(X), atol=1e-6)


def test_a_step_on_targets_with_a_users_loss():
    data, Y = lines(30, 4, 2)
    model = AdalineRegressor(loss=huber, eta=0.01, n_iter=1).fit(data, Y)
    params, cost = F.step(F.init(4, 2, like=data), data, Y, 0.01, activation="linear", loss=huber)
    assert_allclose(F.scores(params, data), model.predict(data), rtol=1e-13)
    assert cost == pytest.approx(model.cost_[0], rel=1e-13)


def test_far_scores_raise_no_warning_and_a_million_rows_sum_accurately():
    data = np.full((1_000_000, 1), -1e4, "float32")
    params = F.Params(np.ones((2, 1), "float32"), np.zeros(2, "float32"))
    cost, _ = F.value_and_grad(params, data, np.full((len(data), 2), 0.1, "float32"))
    assert cost == pytest.approx(1e4, rel=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:, :3], y), r"X must have shape \(rows, 4\)"),
        ((X, y * 1.0), "Y must be a matrix"),
        ((X, y[:, None]), "Y must be a matrix"),
    ],
)
def test_shapes_that_would_broadcast_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        F.value_and_grad(F.init(4, 3, like=X), *arguments)


@pytest.mark.parametrize(("m", "labels"), [(1, y % 2 + 1), (10, y + 8), (10, y - 1)])
@pytest.mark.parametrize("options", [{}, {"activation": "linear", "loss": "perceptron"}])
def test_a_class_with_no_output(library, m, labels, options):
    data, given = map(library.put, (X, np.int8(labels)))
    start = F.init(4, m, like=data)
    for call in (F.step, functools.partial(F.train, n_iter=2)):
        if library.name == "numpy":
            with pytest.raises(ValueError, match=rf"class number (2|10|-1), but with {m} output"):
                call(start, data, given, 0.01, **options)
        else:
            params, costs = call(start, data, given, 0.01, **options)
            assert all(np.isnan(library.get(part)).all() for part in (*params, costs))


def test_a_class_with_no_output_under_jit_unless_its_row_has_no_weight(jax):
    start, padded = F.init(4, 3, like=X), np.where(WEIGHT > 0, y, -1)
    expected = F.value_and_grad(start, X, y, sample_weight=WEIGHT)[0]
    for call in (F.value_and_grad, jax.jit(F.value_and_grad)):
        assert call(start, X, padded, sample_weight=WEIGHT)[0] == pytest.approx(expected)
    slope = jax.grad(lambda eta, labels: F.train(start, X, labels, eta, 2)[1][-1])
    assert np.isnan(jax.jit(slope)(0.01, padded))


@pytest.mark.parametrize("name", ["X", "Y", "eta", "sample_weight", "W", "like"])
def test_complex_arrays_are_refused(name):
    given = {"like": X, "X": X, "Y": X, "eta": 0.1, "sample_weight": WEIGHT, "W": X[:4]}
    given[name] = given[name] * 1j
    with pytest.raises(ValueError, match=f"Complex data not supported: {name} is"):
        F.train(F.init(4, 4, like=given.pop("like"))._replace(W=given.pop("W")), n_iter=1, **given)


@pytest.mark.parametrize("wide", ["eta", "X"])
def test_float32_weights_beside_float64(jax, wide):
    with jax.enable_x64(True):
        for xp in (np, jax.numpy):
            data = xp.asarray(X, float if wide == "X" else "float32")
            start, eta = F.init(4, 3, like=xp.asarray(X)), xp.asarray(np.float64(0.005))
            params, costs = F.train(start, data, y, eta, 6, sample_weight=WEIGHT)
            assert params.W.dtype == params.b.dtype == data.dtype
            assert_same_costs(np.array(costs, float), fitted().cost_, "float32")


@pytest.mark.parametrize(
    ("activation", "loss"), [pair for pair in LOSSES if pair[1] != "perceptron"]
)
@pytest.mark.parametrize("size", [0, 1, 1000])
def test_grad_of_the_cost_is_the_rules_gradient(jax, activation, loss, size):
    size = min(size, 3) if activation == "exp" else size
    params = jax.tree.map(lambda a: a * 100 * size, F.init(4, 3, like=jax.numpy.asarray(X)))
    function = functools.partial(F.value_and_grad, activation=activation, loss=loss, epsilon=0.7)
    found, expected = jax.jit(jax.grad(function, has_aux=True))(params, X, y)
    assert_allclose(found.W, expected.W, rtol=1e-4, atol=1e-4, equal_nan=False)


def test_products_ask_a_gpu_for_full_precision(jax, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    traced = str(jax.make_jaxpr(F.step)(F.init(4, 3, like=X), X, y, 0.1))
    assert traced.count("dot_general") == traced.count("precision=(Precision.HIGHEST") == 2


def test_jit_vmap_and_grad_of_a_run(jax):
    def run(eta, X, y):
        return F.train(F.init(4, 3, like=X), X, y, eta, 6, sample_weight=jax.numpy.asarray(WEIGHT))[
            1
        ]

    etas = np.array([0.004, 0.005, 0.006], "float32")
    costs = jax.jit(jax.vmap(run, (0, None, None)))(etas, X, y)
    assert_same_costs(np.array(costs[1], float), fitted().cost_, "float32")
    slope = jax.jit(jax.grad(lambda *given: run(*given)[-1]))(etas[1], X, y)
    assert float(slope) == pytest.approx(float(costs[2, -1] - costs[0, -1]) / 0.002, rel=0.01)
    closed = jax.jit(lambda eta: run(eta, X, y))  # Over NumPy's arrays.
    assert_allclose(closed(etas[1]), costs[1], rtol=1e-6)
    assert str(jax.make_jaxpr(run)(0.1, X, y)).count("scan[") == 1


@pytest.mark.parametrize(("activation", "loss"), LOSSES)
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pytorch(activation, loss, compiled):
    torch = pytest.importorskip("torch")
    data, labels, weight = map(torch.tensor, (X, y, WEIGHT))
    eta, params = torch.tensor(0.005, requires_grad=True), F.init(4, 3, like=data)
    step = functools.partial(
        F.step, activation=activation, loss=loss, epsilon=0.7, sample_weight=weight
    )

    def two_steps(params, eta):
        return step(step(params, data, labels, eta)[0], data, labels, eta)[1]

    if compiled:
        torch.compiler.reset()
        two_steps = torch.compile(two_steps, fullgraph=True, backend="aot_eager")
    cost = two_steps(params, eta)
    expected = fitted(activation=activation, loss=loss, epsilon=0.7).cost_[1]
    assert cost.item() == pytest.approx(expected, rel=1e-5)
    assert torch.autograd.grad(cost, eta)[0] != 0


@pytest.mark.parametrize(
    "labels", [y * 10, y == 0, X[:, :2] > 0], ids=["three", "two", "multilabel"]
)
@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "predict_log_proba", "decision_function"]
)
def test_a_fitted_model_takes_tracers(jax, labels, method):
    call = getattr(AdalineClassifier().fit(X.astype(float), labels), method)
    assert_allclose(jax.jit(call)(X), call(X), atol=1e-5)
    assert_allclose(jax.vmap(call)(X.reshape(2, 30, 4))[1], call(X[30:]), atol=1e-5)


@pytest.mark.parametrize("columns", [[0], [0, 1]], ids=["one time", "a duration"])
def test_timestamps_that_jax_would_round(jax, columns):
    times = 1.7e9 + 10 * np.cumsum(X[:, :2].astype(float), axis=1)
    times, signal = times[:, columns], X[:, columns[-1]]
    model = AdalineClassifier(penalty=None).fit(times, signal + X[:, 3] > 1)
    regressor = AdalineRegressor().fit(times, signal)
    for call in (jax.jit(model.predict), jax.vmap(lambda row: model.predict(row[None]))):
        with pytest.raises(Exception, match="Set jax_enable_x64"):
            np.asarray(call(times))
    for call in (model.predict_proba, regressor.predict):
        assert np.isnan(jax.jit(call)(times)).all()
    with jax.enable_x64(True):
        assert_array_equal(jax.jit(model.predict)(times), model.predict(times))


def test_large_targets_that_cross_zero_are_not_taken_for_rounding(jax):
    data = X[:, :1].astype(float)
    model = AdalineRegressor().fit(data, 1e9 * (data[:, 0] - data[0, 0]))
    assert_allclose(jax.jit(model.predict)(data), model.predict(data), atol=1e4)


def test_the_gradient_of_a_prediction(jax):
    model = AdalineRegressor().fit(X, y)
    assert_array_equal(jax.grad(lambda X: model.predict(X)[0])(X)[0], model.coef_)


@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 10**12]])
def test_labels_that_jax_cannot_hold(jax, names):
    with pytest.raises(TypeError, match="decision_function"):
        jax.jit(AdalineClassifier().fit(X, np.array(names)[y]).predict)(X)


@pytest.mark.parametrize("traced", range(3))
def test_fit_on_a_tracer_points_here(jax, traced):
    given = [X, y, WEIGHT]
    with pytest.raises(TypeError, match=r"adaline_xp\.functional"):
        jax.jit(lambda a: AdalineClassifier().fit(*given[:traced], a, *given[traced + 1 :]))(
            given[traced]
        )


RULES = [
    {"batch_size": 7, "momentum": 0.5, "alpha": 0.1},
    {"batch_size": 16, "shuffle": False, "reduction": "mean", "penalty": "l1", "alpha": 0.5},
    {"momentum": 0.5, "nesterov": True, "penalty": "elasticnet", "alpha": 0.1, "l1_ratio": 0.5},
    {"batch_size": 30, "positive": True, "penalty_factor": [0, 1, 2, 9], "alpha": 0.1},
]


@pytest.mark.parametrize("options", RULES, ids=str)
def test_every_option_of_the_rule(library, options):
    data, labels, weight = map(library.put, (X, np.int32(y), WEIGHT))
    model = fitted(schedule=lambda t: 1 / (1 + t / 9), random_state=5, **options)

    def eta(t):
        return 0.005 / (1 + t / 9)

    start = F.init(4, 3, like=data, random_state=5)
    params, costs = F.train(
        start, data, labels, eta, 6, sample_weight=weight, random_state=5, **options
    )
    assert_same_costs(library.get(costs).astype(float), model.cost_, "float32")
    assert_allclose(library.get(params.W), model.coef_, atol=1e-6)
    assert_allclose(library.get(params.b), model.intercept_, atol=1e-6)


def test_options_under_jit_vmap_and_grad(jax):
    def run(alpha, momentum, key=1):
        options = {"batch_size": 7, "penalty": "elasticnet", "random_state": key}
        start = F.init(4, 3, like=X)
        return F.train(start, X, y, 0.005, 6, alpha=alpha, momentum=momentum, **options)[1][-1]

    alphas, momenta = jax.numpy.array([0.099, 0.1, 0.101]), jax.numpy.full(3, 0.5)
    costs = jax.jit(jax.vmap(run))(alphas, momenta)
    model = AdalineClassifier(eta=0.005, n_iter=6, batch_size=7, penalty="elasticnet", alpha=0.1)
    assert costs[1] == pytest.approx(model.set_params(momentum=0.5).fit(X, y).cost_[-1], rel=1e-5)
    slope = jax.jit(jax.grad(run))(alphas[1], momenta[1])
    assert_allclose(slope, (costs[2] - costs[0]) / 0.002, rtol=0.02)
    keys = jax.random.split(jax.random.key(0), 3)
    by_key = jax.jit(jax.vmap(run, (None, None, 0)))(alphas[1], momenta[1], keys)
    assert len(set(by_key.tolist())) == 3
    assert_allclose(by_key, costs[1], rtol=0.05)


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"momentum": 1}, {"alpha": -1}, {"penalty": "l3"}, {"reduction": "max"}],
)
def test_a_bad_option_of_the_rule_is_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        F.train(F.init(4, 3, like=X), X, y, 0.01, 1, **options)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_to_params_and_back(library, tmp_path, n_classes):
    names = np.array(["a", "b", "c"])[:n_classes]
    model = AdalineClassifier().fit(X, names[y % n_classes])
    params = F.from_model(model, like=library.put(X))
    assert_allclose(library.get(params.W), model.coef_)
    AdalineClassifier.from_params(params, classes=names, activation="softmax").save(tmp_path / "m")
    back = adaline_xp.load(tmp_path / "m")
    assert_allclose(back.predict_proba(X), model.predict_proba(X))
    assert back.partial_fit(X, names[y % n_classes]).score(X, model.predict(X)) > 0.95
    with pytest.raises(ValueError, match="classes does not match"):
        AdalineClassifier.from_params(params, classes=range(5))


@pytest.mark.parametrize("n_targets", [1, 2])
def test_a_regressor_trains_on_from_params(n_targets):
    data, Y = lines(30, 4, n_targets)
    params, _ = F.train(F.init(4, n_targets, like=data), data, Y, 0.01, 3, activation="linear")
    model = AdalineRegressor.from_params(params, eta=0.01, n_iter=2, warm_start=True)
    whole = AdalineRegressor(eta=0.01, n_iter=5).fit(data, Y.squeeze())
    assert_allclose(model.fit(data, Y.squeeze()).predict(data), whole.predict(data))

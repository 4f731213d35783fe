"""Whole fits through each GPU kernel: on a GPU if there is one, or in Triton's interpreter."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from adaline_xp import AdalineClassifier, AdalineRegressor, LMSFilter, sweep
from adaline_xp.data import host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.libraries import to_host
from adaline_xp.data.placement import load, place
from adaline_xp.dispatch import set_up
from adaline_xp.dispatch.build import kernel_for
from adaline_xp.kernels.protocol import Job
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import ACTIVATIONS, LEAST_SQUARES
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.drawing import Importance, RowSampler
from tests import simulated
from tests.reference import LOSSES, assert_follows_the_rule, assert_same_costs, clouds, huber, lines

triton = pytest.importorskip("triton")
#: The kernels that the present case has launched.
LAUNCHED = set()


def put(X):
    """The same values on the GPU, in the same order, with the same memory after them."""
    cupy = load("cupy").cupy
    if X.base is not None and X.flags.c_contiguous:
        return cupy.asarray(X.base)[: X.size].reshape(X.shape)
    return cupy.asarray(X, order="K")


def fit(shape, dtype="float32", weighted=False, held=lambda X: X, **options):
    X, y = (lines if "loss" in options and callable(options["loss"]) else clouds)(*shape, dtype)
    weight = np.arange(len(X)) % 3 if weighted else None
    model = (AdalineRegressor if y.ndim == 2 else AdalineClassifier)(
        **{"eta": 0.3 / sum(shape), "n_iter": 2} | options
    )
    model.fit(put(held(X)), y, weight)
    assert model.algorithm_ == "fused"
    assert_follows_the_rule(model, held(X), y, weight)


def automatic(shape):
    X, y = clouds(*shape, "float32")
    model = AdalineClassifier(tol=None, n_iter=3).fit(put(X + 3), y)
    assert model.algorithm_ == "fused"
    found = model.cost_
    assert_same_costs(found, model.set_params(algorithm="plain").fit(X + 3, y).cost_, "float32")


def sampled():
    X, y = clouds(150, 20, 3, "float32")
    arrays = Arrays(X, np.int32(y), np.float32(np.arange(150) % 3))
    data, hessian = (
        place("cupy", arrays, Coding(3), X.dtype),
        ACTIVATIONS["softmax"].losses["cross_entropy"].hessian,
    )
    importance = Importance(np.float64(X[:3, :1].repeat(21, 1)), hessian)
    units = Coordinates(X[0], np.linspace(1, 2, 21))
    found, expected = (
        RowSampler(data, name, units).draw(importance, 0.2) for name in ("auto", "plain")
    )
    assert_array_equal(found.X.get(), expected.X.get())
    assert_allclose(found.weight.get(), expected.weight.get(), rtol=1e-4)


def set_up_in_two_reads():
    from adaline_xp.kernels.triton import set_up

    (X, y), reads = clouds(150, 20, 3, "float32"), []

    def counting(read):
        return lambda *given: reads.append(given[2].n_rows) or read(*given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adaline_xp.solvers.cost.Size.sample_size", lambda *_, **__: 100)
        for name in ("column_statistics", "deviations"):
            patch.setattr(set_up, name, counting(getattr(set_up, name)))
        found = AdalineClassifier(tol=None, n_iter=1).fit(put(X), y).coef_
        assert reads.count(len(X)) == 2
        plain = AdalineClassifier(tol=None, n_iter=1, algorithm="plain").fit(X, y)
    assert_allclose(found, plain.coef_, atol=1e-4)


def least_squares(kind):
    X, y = (lines if kind is AdalineRegressor else clouds)(150, 62, 3, "float32")
    model, weight = kind(activation="linear"), np.arange(150) % 3
    found = model.fit(put(X + 100), y, weight).coef_
    assert_allclose(
        found, model.set_params(algorithm="plain").fit(X + 100, y, weight).coef_, atol=1e-6
    )


def stacked(shape, activation="softmax"):
    X, y = clouds(*shape, "float32")
    model = AdalineClassifier(activation=activation, n_iter=2, penalty="l2")
    result = sweep(model, put(X), y, {"eta": [1e-3, 2e-3, 3e-3]})
    expected = model.set_params(eta=3e-3, algorithm="plain").fit(X, y).cost_
    assert_same_costs(result.costs[2], expected, "float32")


def cross_validated():
    X, y = clouds(60, 20, 3, "float32")
    model, grid = AdalineClassifier(n_iter=1, class_weight={0: 2}), {"eta": [1e-2]}
    options = {"cv": 2, "sample_weight": np.arange(60) % 3}
    found, expected = (
        sweep(model, put(X), y, grid, scoring=scoring, **options).to_frame()
        for scoring in (None, "accuracy")
    )
    columns = ["train_score", "eval_score", "eval_loss"]
    assert_allclose(found[columns], expected[columns], rtol=1e-6)


def stopped_and_resumed():
    """The order that was drawn ahead for the third epoch must not be skipped."""
    X, y = clouds(13, 5, 3)
    options = {"eta": 0.01, "batch_size": 2, "warm_start": True, "backend": "cupy"}
    model = AdalineClassifier(n_iter=5, **options).fit(X, y, callback=lambda info: info.epoch == 2)
    assert (model.algorithm_, model.n_iter_) == ("fused", 2)
    expected = AdalineClassifier(n_iter=4, algorithm="plain", **options).fit(X, y).coef_
    assert_allclose(model.set_params(n_iter=2).fit(X, y).coef_, expected, rtol=1e-12)


def with_wide_weights(**options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adaline_xp.dispatch.choose._MANY_UPDATES", 1)
        fit(**options, loss=huber, penalty="l1")


def filtered():
    from tests.test_filter import by_hand, d, x

    output, _ = LMSFilter(5, 0.05, backend="cupy").process(x[:20], d[:20])
    assert_allclose(to_host(output), by_hand(x[:20], d[:20], 5, 0.05, False)[0], atol=1e-14)


def predicted(n_classes, dtype, activation="softmax"):
    X, y = clouds(131, 37, n_classes)
    X = (X * 4).astype(dtype)
    plain = AdalineClassifier(eta=1e-3, n_iter=2, activation=activation, algorithm="plain").fit(
        X, y
    )
    methods = ["predict", "decision_function", "activations", "predict_proba", "predict_log_proba"]
    expected = [getattr(plain, method)(X) for method in methods]
    model = plain.set_params(algorithm="auto")
    assert_array_equal(model.predict(put(X)).get(), expected[0], strict=True)
    for method, values in zip(methods[1:], expected[1:], strict=True):
        found = getattr(model, method)(put(X)).get()
        assert_allclose(found, values, rtol=1e-5, atol=1e-6, strict=True)
    if X.dtype.kind == "f":
        X[-1, -1] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            model.predict(put(X))


def predicted_again():
    X, y = clouds(40, 20, 3, "float32")
    model = AdalineClassifier(eta=1e-3, n_iter=2, algorithm="plain").fit(X, y)

    def launched_by(rows):
        LAUNCHED.clear()
        found = model.set_params(algorithm="auto").decision_function(put(rows.copy("K"))).get()
        assert_allclose(found, rows @ model.coef_.T + model.intercept_, atol=1e-6)
        return LAUNCHED

    assert launched_by(X[:1]) == {"split_weights", "predict"}
    assert launched_by(X[1:2]) == {"predict"}
    with pytest.raises(ValueError, match="NaN"):
        model.decision_function(put(X[:1] * np.nan))
    launched_by(X[:1])
    launched_by(np.asfortranarray(X[:17]))
    model.coef_ *= 2
    launched_by(X[:1])


def too_long():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adaline_xp.kernels.triton.device.CupyGpu.capacity", lambda *_: 11)
        fit((9, 1500, 2), "float64", held=np.asfortranarray)


def followed_by_nan(X):
    """Whatever lies past the last row must not be read."""
    return np.append(X, np.full(16, np.nan, X.dtype))[: X.size].reshape(X.shape)


ONE = {"split_weights", "one_pass", "apply_update"}
TWO = {"split_weights", "forward", "backward", "add_strip_sums"}
AROUND = {"loss_apart", "add_strip_sums"}
#: With each case stand the kernels that it must launch.
CASES = {
    "few outputs": (lambda: fit((70, 200, 10)), ONE),
    "odd rows": (lambda: fit((203, 63, 3), held=followed_by_nan, batch_size=101), ONE),
    "float64, weights": (lambda: fit((70, 77, 3), "float64", True, activation="softmax"), ONE),
    "half, Fortran order": (
        lambda: fit(
            (144, 90, 2), held=lambda X: np.asfortranarray(X, "float16"), activation="tanh"
        ),
        ONE,
    ),
    "uint8, a user's loss": (
        lambda: fit((70, 132, 5), held=lambda X: np.uint8(X > 0), loss=huber),
        ONE,
    ),
    "shuffled batches": (
        lambda: fit(
            (70, 130, 5),
            batch_size=32,
            momentum=0.5,
            penalty="elasticnet",
            alpha=0.1,
            schedule="invscaling",
        ),
        ONE,
    ),
    "long rows": (lambda: fit((37, 1100, 2), weighted=True, batch_size=20), {"long_rows"}),
    "long rows, two outputs": (lambda: fit((21, 600, 2), "float64", loss=huber), {"long_rows"}),
    "split rows": (lambda: fit((19, 8200, 2), loss=huber, n_iter=1), {"long_rows, split"}),
    "split rows, Fortran order": (
        lambda: fit((290, 1100, 2), weighted=True, held=np.asfortranarray, batch_size=200),
        {"long_rows, split"},
    ),
    "rows too long for the device": (
        too_long,
        AROUND,
    ),
    "per sample": (
        lambda: fit(
            (13, 5, 3), batch_size=1, weighted=True, momentum=0.5, nesterov=True, penalty="l2"
        ),
        {"small_updates"},
    ),
    "a small fit": (
        lambda: fit((30, 3, 3), "float64", activation="softmax", n_iter=5),
        {"small_updates"},
    ),
    "wide weights, per sample": (
        lambda: with_wide_weights(shape=(13, 5, 3), batch_size=1),
        {"small_updates"},
    ),
    "wide weights, batches": (lambda: with_wide_weights(shape=(70, 130, 5), batch_size=32), ONE),
    "orders drawn ahead": (stopped_and_resumed, {"small_updates"}),
    "the filter": (filtered, {"small_updates"}),
    "automatic steps": (
        lambda: automatic((70, 20, 3)),
        {"one_pass", "add_partial_sums", "column_moments"},
    ),
    "a sampled curvature": (sampled, {"deviations", "predict"}),
    "set-up": (set_up_in_two_reads, {"column_moments", "deviations"}),
    "least squares": (lambda: least_squares(AdalineRegressor), {"gram"}),
    "least squares on labels": (lambda: least_squares(AdalineClassifier), {"gram"}),
    "scores of a sweep": (cross_validated, {"one_pass", "add_partial_sums"}),
    "stacked softmax": (lambda: stacked((70, 60, 3)), ONE),
    "many outputs": (lambda: fit((140, 40, 100), activation="softmax"), TWO),
    "many outputs, half, batches": (
        lambda: fit((140, 20, 70), held=np.float16, batch_size=100, weighted=True),
        TWO,
    ),
    "a wide softmax": (lambda: fit((131, 10, 130), activation="softmax", n_iter=1), TWO | AROUND),
    "a wide softmax, weights": (
        lambda: fit((131, 10, 130), weighted=True, activation="softmax", n_iter=1),
        TWO | AROUND,
    ),
    "many outputs in float64": (
        lambda: fit((140, 20, 70), "float64", activation="softmax"),
        AROUND,
    ),
    "predictions": (lambda: predicted(5, "float32"), {"predict"}),
    "predictions, again": (predicted_again, {"predict"}),
    "predictions of two classes": (lambda: predicted(2, "int8", "sigmoid"), {"predict"}),
    "predictions in float64": (lambda: predicted(3, "float64"), {"predict"}),
}


def _outlier(X):
    X[0, 0] = 1e6
    return X


#: What is done to X, and the parts, common scale and centring that the kernel must then use.
RANGES = {
    "a mild centre": (lambda X: X + 2, ("float16", 4096, False)),
    "an offset": (lambda X: X + 1e4, ("float16", 1, True)),
    "any scale": (lambda X: X * np.geomspace(1e-20, 1e20, X.shape[1]), ("float16", None, False)),
    "both": (lambda X: (X + 1e4) * np.geomspace(1e-20, 1e20, X.shape[1]), ("float16", None, True)),
    "an outlier": (_outlier, ("tf32", 1, False)),
}


def accurate(name, n_outputs):
    """Each column of the gradient is as accurate as float32, whatever the size of its targets."""
    X, Y = lines(150, 35, n_outputs)
    X, sizes = RANGES[name][0](X).astype("float32"), np.geomspace(1e-12, 1e12, n_outputs)
    weight = np.float32(np.arange(150) % 3)
    centre, spread = np.float32(np.average(X, 0, weight)), X[1:].std(axis=0, dtype=float)
    W = np.random.default_rng(0).normal(size=(1, n_outputs, 36)) * sizes[:, None] / np.r_[1, spread]
    arrays, job = Arrays(X, np.float32(Y * sizes), weight), Job(LEAST_SQUARES, wide_weights=True)
    data = place("cupy", arrays, Coding(n_outputs), X.dtype)
    exact = host.place(arrays, Coding(n_outputs), np.dtype(float))
    with data.active():
        set_up.reduce(data, statistics.feature_moments, centre, "auto")
        kernel = kernel_for(data, job, centre)
        cost, G = map(to_host, kernel.value_and_grad(put(W)))
    spec = kernel.engine.spec
    assert (spec.parts, spec.common_scale, spec.centred) == RANGES[name][1]
    true_cost, true = kernel_for(exact, job._replace(algorithm="plain"), centre).value_and_grad(W)
    assert_allclose(cost, true_cost, rtol=1e-6)
    unit = sizes[:, None] * np.r_[1, spread]
    assert_allclose(G / unit, true / unit, atol=1e-6 * np.abs(true / unit).max())


def launched(function, *arguments):
    """The kernels that a case launches."""
    from adaline_xp.kernels.triton import device, fused, passes

    def binder(gpu, call, real=device.CupyGpu.binder):
        name, bind = call.kernel.__name__ + ", split" * call.cooperative, real(gpu, call)

        def noted(*given):
            launch = bind(*given)
            return lambda: LAUNCHED.add(name) or launch()

        return noted

    LAUNCHED.clear()
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.filterwarnings("error", "A fused kernel")
        patch.setattr(device.CupyGpu, "binder", binder)
        patch.setattr(fused, "_predictors", type(fused._predictors)())
        # Small enough for these few rows to need several waves and blocks, and float16 parts.
        patch.setattr("adaline_xp.dispatch.choose.SMALL", 0)
        patch.setattr("adaline_xp.dispatch.gpu._LEAST_ELEMENTS", 0)
        patch.setattr(passes, "_MOST_TILES", 2)
        patch.setattr(passes, "_SCRATCH_BYTES", 1 << 15)
        patch.setattr(fused, "_LEAST_PRODUCTS", 0)
        patch.setattr(fused, "_LEAST_USES", 32)
        function(*arguments)
    return LAUNCHED


@pytest.fixture(scope="module")
def _interpreter():
    """A process with the simulated CuPy, in which Triton interprets. It starts when first used."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, simulated.install_with_interpreter) as pool:
        yield pool


@pytest.fixture
def launching(cupy, _interpreter):
    if not simulated.is_installed():
        return launched
    if triton.__version__.startswith("3.6."):
        pytest.skip("Triton 3.6's interpreter takes int() of an array, which NumPy 2.4 refuses")
    return lambda *call: _interpreter.submit(launched, *call).result(timeout=400)


def case(name):
    CASES[name][0]()


@pytest.mark.parametrize("name", CASES)
def test_a_kind_of_fit(launching, name):
    assert launching(case, name) >= CASES[name][1]


def with_loss(activation, loss):
    fit((40, 130, 5), activation=activation, loss=loss, n_iter=1)


@pytest.mark.parametrize(("activation", "loss"), LOSSES)
def test_every_loss(launching, activation, loss):
    assert launching(with_loss, activation, loss) >= ONE


@pytest.mark.parametrize(("n_outputs", "kernel"), [(3, "one_pass"), (70, "backward")])
@pytest.mark.parametrize("name", RANGES)
def test_any_range_keeps_its_accuracy(launching, name, n_outputs, kernel):
    assert kernel in launching(accurate, name, n_outputs)

"""What a fit may ask of a GPU: waits, bytes sent to the host, and scratch memory."""

import numpy as np
import pytest

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.data.streamed import ROW_SCRATCH_BYTES
from adaline_xp.datasets import make_multiclass
from tests.reference import assert_same_costs


def warm(recording, call):
    """The ledger and result of a call whose kernels have had their first check."""
    call()
    with recording() as ledger:
        result = call()
    return ledger, result


@pytest.mark.parametrize("options", [{}, {"batch_size": 500}], ids=str)
def test_textbook_epochs_do_not_wait(cupy, recording, options):
    X, y = make_multiclass(5000, 40, 5, backend="cupy")
    few, many = (
        warm(recording, lambda n=n: AdalineClassifier(eta=1e-4, n_iter=n, **options).fit(X, y))[0]
        for n in (2, 40)
    )
    assert few.waits.total() == many.waits.total() <= 6
    assert many.bytes_to_host < 4 * (5000 + 40 * 5 * 4)  # Some labels, the weights and the costs.


@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor])
def test_nothing_comes_to_the_host_for_each_row(cupy, recording, kind):
    X, y = make_multiclass(120_000, 20, 4, backend="cupy")
    weight = cupy.ones(len(X), "float32")
    ledger, _ = warm(recording, lambda: kind().fit(X, y, weight))
    assert ledger.bytes_to_host < len(X) / 2


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_a_prediction_waits_once(cupy, recording, method):
    X, y = make_multiclass(3000, 40, 5, backend="cupy")
    call = getattr(AdalineClassifier(eta=1e-4, n_iter=2).fit(X, y), method)
    ledger, _ = warm(recording, lambda: call(X))
    assert (ledger.waits.total(), ledger.bytes_to_host <= 16) == (1, True)


@pytest.fixture
def pool(cupy):
    """Blocks follow the free memory, so a small limit leaves only what grows with the rows."""
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + (48 << 20))
    yield pool
    pool.set_limit(0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("options", [{}, {"batch_size": 8192, "n_iter": 2}], ids=str)
def test_scratch_for_a_row(cupy, recording, pool, options, dtype):
    def scratch(n_rows):
        X, y = make_multiclass(n_rows, 2, 3, dtype=dtype, backend="cupy")
        weight = cupy.ones(n_rows, dtype)
        with recording() as ledger:
            AdalineClassifier(**options).fit(X, y, weight)
        return ledger.scratch_bytes

    assert scratch(600_000) - scratch(300_000) <= ROW_SCRATCH_BYTES * 300_000


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [{}, {"batch_size": 50_000, "n_iter": 3}], ids=str)
def test_narrow_rows_that_would_fill_the_card_stream(cupy, pool, options):
    X, y = make_multiclass(1_900_000, 2, 3)  # Under half of the card, but for the solver's scratch.
    streamed, local = (
        AdalineClassifier(backend=name, **options).fit(X, y) for name in ("cupy", "numpy")
    )
    assert streamed.backend_ == "cupy"
    if options:
        assert_same_costs(streamed.cost_, local.cost_, "float32")
    np.testing.assert_allclose(streamed.cost_[-1], local.cost_[-1], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "most"), [({}, 5), ({"alpha": 1e-4}, 5), ({"penalty": "l1"}, 12)], ids=str
)
def test_waits_in_an_iteration(cupy, recording, options, most):
    """With those of the set-up."""
    X, y = make_multiclass(50_000, 200 if most == 5 else 30, 10, backend="cupy")
    ledger, model = warm(recording, lambda: AdalineClassifier(**options).fit(X, y))
    assert ledger.waits.total() <= most * model.n_iter_, ledger.waits


@pytest.mark.parametrize("options", [{"penalty": "l1", "alpha": 0.01}, {"positive": True}], ids=str)
def test_waits_in_an_iteration_on_wide_rows(cupy, recording, options):
    X, y = make_multiclass(500, 1500, 2, backend="cupy")
    model = AdalineClassifier(**{"alpha": 0.1} | options)
    ledger, _ = warm(recording, lambda: model.fit(X, y))
    assert ledger.waits.total() <= 25 * model.n_iter_, ledger.waits

"""The compiled products with a working set's columns, beside NumPy's."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from adaline_xp.kernels.numba import active_set, columns
from adaline_xp.solvers import column_store
from adaline_xp.solvers.column_store import DenseStore, SparseStore

SEEDS = st.integers(0, 10**6)


@given(seed=SEEDS, sparse=st.booleans(), room=st.sampled_from([8, 40]))
def test_a_store_multiplies_any_columns_even_if_few_fit(seed, sparse, room):
    random = np.random.default_rng(seed)
    A = random.normal(size=(70, 40)) * (random.random((70, 40)) < 0.3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(column_store, "MOST_ELEMENTS", 70 * room)
        store = SparseStore(scipy.sparse.csr_array(A)) if sparse else DenseStore(A)
    for size in random.integers(1, 20, 5):
        at = np.sort(random.choice(40, size, False))
        slots, W, V = store.slots(at), random.normal(size=(size, 2)), random.normal(size=(70, 2))
        assert_allclose(store.scores(slots, W), A[:, at] @ W, atol=1e-12)
        assert_allclose(store.sums(slots, V), A[:, at].T @ V, atol=1e-12)
        lines, places = store.lines(slots)
        assert_array_equal(lines[places], A[:, at].T)


@pytest.mark.parametrize(("shape", "density"), [((1, 3), 0), ((50, 9), 0.2), ((30_000, 40), 0.5)])
def test_a_sparse_design_by_columns(shape, density):
    X = scipy.sparse.random_array(shape, density=density, format="csr", rng=0)
    scale = np.arange(1.0, 2 + shape[1])
    found = column_store.sparse_design(X, scale, np.float64)
    assert found.has_sorted_indices
    assert_array_equal(found.toarray(), np.c_[np.ones(shape[0]), X.toarray()] * scale)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(seed=SEEDS, n_rows=st.sampled_from([1, 17, 3000]), known=st.sampled_from([0, 0.5, 1]))
def test_a_gram_matrix_takes_over_the_part_that_is_known(dtype, seed, n_rows, known):
    random = np.random.default_rng(seed)
    lines, size = random.normal(size=(60, n_rows)), random.integers(1, 60)
    slots, outputs = random.integers(60, size=size), random.integers(3, size=size)
    factors = random.random((3, n_rows)).astype(dtype)
    B, held = lines[slots] * factors[outputs], random.random(size) < known
    expected, order = B @ B.T, random.permutation(np.flatnonzero(held))
    expected[np.ix_(held, held)] += n_rows  # No product would give this.
    among = np.full(size, -1)
    among[order] = range(len(order))
    found = columns.gram(lines, slots, factors, outputs, expected[np.ix_(order, order)], among)
    assert_allclose(found, expected, atol=30 * n_rows * np.finfo(dtype).eps)


@given(seed=SEEDS, size=st.integers(1, 40))
def test_the_compiled_factor_is_choleskys(seed, size):
    random = np.random.default_rng(seed)
    A, free = random.normal(size=(80, 40)), np.sort(random.choice(40, size, False))
    H, R = A.T @ A, np.empty((size, size))
    assert active_set.factor(H, free, 0.5, R)
    expected = np.linalg.cholesky(H[np.ix_(free, free)] + 0.5 * np.eye(size), upper=True)
    assert_allclose(np.triu(R), expected, atol=1e-11)
    H[free[-1], free[-1]] = 0
    assert not active_set.factor(H, free, 0.0, R)

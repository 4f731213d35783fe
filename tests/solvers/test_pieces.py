"""Each piece of the automatic solver, alone."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from adaline_xp.data import host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.device import HOST
from adaline_xp.kernels.numba import set_up
from adaline_xp.rule import statistics
from adaline_xp.rule.gradient import Block, Coding
from adaline_xp.rule.losses import ACTIVATIONS
from adaline_xp.solvers import factor, line_search, preconditioners, subproblem
from adaline_xp.solvers.coordinates import Coordinates
from adaline_xp.solvers.cost import Size
from adaline_xp.solvers.lbfgs import History
from adaline_xp.solvers.line_search import Trial
from adaline_xp.solvers.penalties import Kink, Penalty
from adaline_xp.solvers.preconditioners.protocol import Inputs
from adaline_xp.solvers.problem import count_observations
from adaline_xp.solvers.rows import Table
from adaline_xp.solvers.sample import InPlace, Sample, design
from adaline_xp.solvers.stream import quadratic

SEEDS = st.integers(0, 10**6)
SMOOTH = {
    f"{name}, {own}": (activation, loss)
    for name, activation in ACTIVATIONS.items()
    for own, loss in activation.losses.items()
    if loss.hessian
}
SOFTMAX = ACTIVATIONS["softmax"].losses["cross_entropy"]
LOGISTIC = ACTIVATIONS["sigmoid"].losses["cross_entropy"]


def dense(outputs):
    """Each row's `(m, m)` matrix."""
    diagonal, coupling = outputs
    H = diagonal[:, :, None] * np.eye(diagonal.shape[1])
    return H if coupling is None else H - coupling[:, :, None] * coupling[:, None, :]


@pytest.mark.parametrize("name", SMOOTH)
@given(seed=SEEDS)
def test_a_loss_keeps_its_contract(name, seed):
    random, (activation, loss) = np.random.default_rng(seed), SMOOTH[name]
    z, move = random.normal(0, 2, (2, 20, 3))
    Y = np.where(np.eye(3)[random.integers(3, size=20)], 1.0, activation.off)
    (delta, cost), (after, moved) = (loss.function(np, z + t * move, Y) for t in (0, 1e-7))
    assert_allclose((moved - cost).sum(1) / 1e-7, np.vecdot(delta, move), atol=1e-5, rtol=1e-5)
    assert cost.sum(1).min() >= loss.least
    H = dense(loss.hessian(np, z, Y))
    assert np.linalg.eigvalsh(H).min() > -1e-15
    if loss.convex:
        assert_allclose((after - delta) / 1e-7, np.matvec(H, move), atol=1e-5, rtol=1e-5)
        assert np.linalg.eigvalsh(H).max() <= (loss.curvature or np.inf)
    shifted = loss.function(np, z + 1, Y)[1]
    assert np.allclose(shifted, cost) == loss.shift_invariant


@given(
    seed=SEEDS,
    l2=st.sampled_from([0, 1e-3, 1]),
    l1=st.sampled_from([0, 0.01, 1]),
    ratio=st.sampled_from([1, 1e30]),
)
def test_a_penaltys_gap_bounds_the_distance_and_closes_at_the_optimum(seed, l2, l1, ratio):
    """The loss is ½‖θ − target‖², whose optimum is the penalty's proximal point."""
    random, l2 = np.random.default_rng(seed), l2 if l1 else l2 + 1e-6
    target, slopes = random.normal(size=(6, 2)), (np.arange(6) > 0)[:, None]
    above, below = l1 * slopes, ratio * l1 * slopes
    penalty = Penalty(np, l2 * slopes, Kink(above, below) if l1 else None)
    best = (target - np.clip(target, -below, above)) / (1 + l2 * slopes)

    def value_and_gap(theta):
        cost, (value, slope) = np.sum((theta - target) ** 2) / 2, penalty.value_and_grad(theta)
        whole, scaled, share = penalty.duality_gaps(theta, theta - target + slope)
        return cost + value, min(whole, scaled + (1 - share) * cost)

    least, closed = value_and_gap(best)
    moved = best + slopes * random.normal(0, 10 ** random.uniform(-3, 0), (6, 2))
    value, gap = value_and_gap(np.where(below > 1e9, np.abs(moved), moved))
    assert gap >= value - least - 1e-12
    assert closed < 1e-12
    assert_allclose(penalty.subgradient(best, best - target + l2 * slopes * best), 0, atol=1e-12)


def curvature_of(loss, m, n=6, n_rows=200, spread=0.0):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n)) @ (np.eye(n) + 0.3) + 1
    rows = Block(
        X, np.eye(max(m, 2))[random.integers(max(m, 2), size=n_rows)][:, :m], np.ones(n_rows)
    )
    table = Table(HOST, rows, Coordinates(None, np.ones(1 + n)), loss, n_rows)
    curvature = table.curvature(random.normal(0, spread, (1 + n, m)), n_rows)
    A = table.sample.A
    H = np.einsum("ri,rj,rkl->ikjl", A, A, dense(curvature.outputs)).reshape(A.shape[1] * m, -1)
    return curvature, H


@pytest.mark.parametrize(("loss", "m"), [(LOGISTIC, 1), (LOGISTIC, 3), (SOFTMAX, 3)])
@pytest.mark.parametrize("name", ["diagonal", "low rank", "Kronecker", "blocks", "whole"])
def test_a_preconditioner_is_definite_and_near_the_inverse(name, loss, m):
    n = 256 if name == "low rank" else 6
    (curvature, H), ridge = curvature_of(loss, m, n, 300), np.r_[0, np.full(n, 0.05)][:, None]
    recipe = next(
        r for r in preconditioners.recipes(Size(300, 1 + n, m, 300 * n, False)) if r.name == name
    )
    form = recipe.build(Inputs(curvature, ridge, 1e-13, scalable=True))
    level = np.kron(np.eye(1 + n), np.linalg.svd(np.ones((m, 1)))[0][:, loss.shift_invariant :])
    P = level.T @ np.array([form.apply(G.reshape(-1, m)).ravel() for G in level.T]).T
    H, ridges = level.T @ H @ level, level.T @ np.diag(ridge.repeat(m)) @ level
    values = np.linalg.eigvals(P @ (H + ridges)).real
    assert_allclose(P, P.T, atol=1e-5 * np.abs(P).max())
    assert values.min() > 0
    if (
        recipe.sees_every_direction
    ):  # With no slopes, even the rougher forms are exact but for scale.
        assert values.max() / values.min() < (
            1.1 if loss.shift_invariant and name == "blocks" else 1.001
        )
        determined = np.trace(np.linalg.solve(H + ridges, H)) - (m - loss.shift_invariant)
        assert form.determined() == pytest.approx(determined, rel=0.1 if name == "blocks" else 1e-4)


def test_a_larger_budget_never_buys_a_worse_preconditioner():
    size = Size(60_000, 785, 10, 60_000 * 784, False)
    names = [preconditioners.best(size, passes * size.one_pass).name for passes in (0, 8, 100)]
    assert names == ["diagonal", "Kronecker", "blocks"]


@given(seed=SEEDS, n_pairs=st.integers(1, 40))
def test_lbfgs_meets_the_latest_secant_condition(seed, n_pairs):
    random = np.random.default_rng(seed)
    root, history = random.normal(size=(60, 50)), History(np, np.zeros((50, 1)))
    for step in random.normal(size=(n_pairs, 50, 1)):
        history.add(step, root.T @ root @ step)
    assert_allclose(history.apply(lambda G: 3 * G, root.T @ root @ step), step, atol=1e-9)


@given(best=st.floats(1e-12, 100), corner=st.booleans(), flatness=st.sampled_from([0.2, 0.9]))
def test_the_line_search_finds_a_minimum_at_any_length(best, corner, flatness):
    def probe(length):
        t = length / best
        if corner:
            return Trial(length, max(-t, 100 * t - 101), (-1 if t < 1 else 100) / best, None)
        return Trial(length, t * t / 2 - t, (t - 1) / best, None)

    found = line_search.search(probe, 1 / best, 0.0, flatness)
    assert found.change < (-0.5 if corner else (flatness**2 - 1) / 2 + 1e-9)


def test_the_line_search_goes_by_the_slope_where_rounding_hides_the_gain():
    found = line_search.search(
        lambda t: Trial(t, 1e-9, 1e-12 * (t / 10 - 1), None), 1e-12, 1e-8, 0.2
    )
    assert 8 <= found.length <= 12
    assert line_search.search(lambda t: Trial(t, t, 1.0, None), 1.0, 0.0) is None


@given(seed=SEEDS, n_rows=st.sampled_from([5, 40]), mixing=st.sampled_from([0, 1e3]))
def test_the_subproblem_ends_at_exact_zeros(seed, n_rows, mixing):
    random = np.random.default_rng(seed)
    A = random.normal(size=(n_rows, 12)) + mixing * random.normal(size=(n_rows, 1))
    H, pull, l1 = A.T @ A, A.T @ random.normal(size=n_rows), np.r_[0, np.full(11, 1.0)]
    scale = np.diag(H) ** -0.5
    model = subproblem.Model(np.zeros(12), -pull, Kink(l1, l1))
    w = subproblem.with_matrix(H * scale * scale[:, None] + 1e-13 * np.eye(12), scale, model).w
    assert_allclose(model._replace(w=w, gradient=H @ w - pull).subgradient(), 0, atol=1e-3)


@given(seed=SEEDS, n_parts=st.integers(2, 6))
def test_merged_factors_have_the_moments_of_all_rows(seed, n_parts):
    random = np.random.default_rng(seed)
    table, weight = random.normal(1e6, 1, (30, 4)), random.uniform(0.1, 2, 30)
    parts = (
        Block(table[at, :3], table[at, 3:], weight[at]) for at in np.array_split(range(30), n_parts)
    )
    X, Y, own = factor.merged(list(map(factor.of_block, parts))).data(None)
    assert_allclose(own.sum(), weight.sum())
    assert_allclose(np.average(np.c_[X, Y], 0, own), np.average(table, 0, weight), rtol=1e-14)
    expected = np.cov(table.T, aweights=weight, bias=True)
    assert_allclose(np.cov(np.c_[X, Y].T, bias=True), expected, atol=1e-8)


@pytest.mark.parametrize("form", ["dense", "diagonal"])
def test_a_summary_keeps_one_outputs_curvature(form):
    curvature, H = curvature_of(LOGISTIC, 1, spread=1.0)
    hessian = quadratic.compressed([curvature, curvature], np.ones(7), form == "dense")
    found = np.vstack([hessian.times(V[None]) for V in np.eye(7)])
    assert_allclose(found, 2 * (H if form == "dense" else np.diag(np.diag(H))), atol=1e-12)


@pytest.mark.parametrize(
    ("weight", "count"),
    [([1, 2, 0, 3], 6), ([1, 1, 1], 3), ([1, 1.5], 25 / 13), ([1, 100], 101**2 / 10_001)],
)
@pytest.mark.parametrize("unit", [1e-200, 0.1, 1, 7])
def test_weights_count_as_repeats_or_as_their_effective_size(weight, count, unit):
    weight = unit * np.array(weight, float)
    assert count_observations(weight, weight.sum()) == pytest.approx(count)


@given(seed=SEEDS, m=st.integers(1, 3), density=st.sampled_from([0.1, 1]))
def test_rows_in_place_act_as_their_copy(seed, m, density):
    random = np.random.default_rng(seed)
    X, weight, V = random.normal(3, 1, (30, 40)), np.full(30, 1 / 30), random.random((30, m))
    where = Coordinates(X.mean(axis=0), random.random(41) * (np.arange(41) != 7))
    copy, rows = Sample(np, design(HOST, X, where, float), weight), InPlace(X, where, weight)
    for _ in range(3):  # Later columns come from those that it keeps.
        theta = random.normal(size=(41, m)) * (random.random((41, 1)) < density)
        at = np.flatnonzero(random.random(41) < 0.4)
        for method, arguments in {
            "scores": [theta],
            "sums": [V],
            "squared_sums": [V],
            "columns": [at],
            "sums_among": [at, V],
        }.items():
            found, expected = (getattr(sample, method)(*arguments) for sample in (rows, copy))
            assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("held", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("loss", "m"), [(LOGISTIC, 1), (SOFTMAX, 3)])
def test_descent_on_columns_finds_the_minimum_of_the_matrix(held, loss, m):
    curvature, H = curvature_of(loss, m, spread=0.3)
    places, ridge = np.divmod(np.arange(7 * m), m), np.full(7 * m, 1e-3)
    pull, l1 = np.random.default_rng(0).normal(0, 0.1, 7 * m), 0.05 * (places[0] > 0)
    model = subproblem.Model(np.zeros(7 * m), -pull, Kink(l1, l1), forcing=1e-16)
    store = Sample(np, held(curvature.sample.A), curvature.sample.weight).store
    places = store.slots(np.arange(7))[places[0]], places[1]
    found = subproblem.with_columns(store, curvature.outputs, places, ridge, model, 2000)
    w, bend, _, arrived = found
    H += np.diag(ridge)
    assert arrived
    assert 0 < np.count_nonzero(w) < len(w)
    assert_allclose(model._replace(w=w, gradient=H @ w - pull).subgradient(), 0, atol=1e-7)
    assert bend == pytest.approx(w @ H @ w / 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_rows", [1, 6, 1001])
def test_the_compiled_set_up_gives_the_plain_statistics(dtype, n_rows):
    random = np.random.default_rng(0)
    X, Y = (random.normal(5, 1, (n_rows, n)).astype(dtype) for n in (19, 1))
    centre, scale = random.random(19).astype(dtype), random.random(20)
    for weight in (None, random.random(n_rows).astype(dtype)):
        data = host.place(Arrays(X, Y, weight), Coding(1), X.dtype)
        found = *set_up.feature_moments(data, centre), *set_up.deviations(data, centre, scale)
        expected = (
            *data.reduce(statistics.feature_moments, centre),
            *data.reduce(statistics.absolute_deviations, centre),
            data.row_norms(centre, scale),
        )
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours, theirs, rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "products"), ["ff", "fd", "dd"])
@pytest.mark.parametrize(("n_rows", "n"), [(1, 1), (130, 14), (2500, 77)])
def test_the_compiled_gram_matrix_is_the_plain_one(dtype, products, n_rows, n):
    random = np.random.default_rng(0)
    X, Y = (random.normal(5, 1, (n_rows, width)).astype(dtype) for width in (n, 2))
    shift = np.r_[0, random.random(n + 2)].astype(products)
    for weight in (None, random.random(n_rows).astype(dtype)):
        data = host.place(Arrays(X, Y, weight), Coding(2), X.dtype)
        expected = data.reduce(statistics.gram, shift.astype(float))
        assert_allclose(set_up.gram(data, shift), expected, rtol=100 * np.finfo(products).eps)


@given(
    seed=SEEDS, noise=st.sampled_from([1, 1e-2, 1e-5, 0]), unit=st.sampled_from([1e-20, 1, 1e18])
)
def test_a_quick_factor_keeps_the_directions_that_cancel(seed, noise, unit):
    random = np.random.default_rng(seed)
    X = random.normal(size=(3000, 12))
    X[:, 1] = X[:, 0] + noise * X[:, 1]
    Y = X[:, 2:3] + noise * random.normal(size=(3000, 1))
    X, Y = np.float32(unit * X), np.float32(unit * Y)
    data = host.place(Arrays(X, Y), Coding(1), X.dtype)
    with data.active():
        rows = factor.reduce_rows(data, quick=True).data(None)
    found, expected = (np.c_[a, b].astype(float) / unit for a, b in (rows[:2], (X, Y)))
    found, expected = (scipy.linalg.svdvals(a) / len(a) ** 0.5 for a in (found, expected))
    assert_allclose(found, expected, rtol=1e-5, atol=1e-7)

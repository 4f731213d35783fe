"""The mathematics, without the estimators."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaline_xp.kernels.traced import loss_program
from adaline_xp.rule import blocks
from adaline_xp.rule.gradient import Block, column_sums, stacked_value_and_grad
from adaline_xp.rule.losses import ACTIVATIONS, Loss
from tests.reference import LOSSES, delta_and_cost, targets_of

seeds = st.integers(0, 2**32 - 1)


def test_the_tests_know_every_loss():
    assert [(name, loss) for name in ACTIVATIONS for loss in ACTIVATIONS[name].losses] == LOSSES


@pytest.mark.parametrize(("activation", "loss"), LOSSES)
def test_the_gradient_is_that_of_the_cost(jax, activation, loss):
    random, function = np.random.default_rng(0), ACTIVATIONS[activation].losses[loss].function
    Y = targets_of(np.arange(9) % 4, activation)
    block, W = Block(random.normal(size=(9, 5)), Y, random.random(9)), random.normal(size=(2, 4, 6))
    with jax.enable_x64(True):
        expected = jax.jit(
            jax.grad(
                lambda W: stacked_value_and_grad(jax.numpy, block, W, None, loss=function)[0].sum()
            )
        )(W)
    np.testing.assert_allclose(
        stacked_value_and_grad(np, block, W, None, loss=function)[1], expected, atol=1e-13
    )


@pytest.mark.parametrize(("activation", "loss"), LOSSES)
@given(seed=seeds, spread=st.sampled_from([1e-6, 1, 30, 1000]))
def test_losses_hold_at_any_score(activation, loss, seed, spread):
    z = np.random.default_rng(seed).normal(0, spread, (12, 3))
    z = np.clip(z, -700, 700) if activation == "exp" else z
    Y = targets_of(np.arange(12) % 3, activation)
    with np.errstate(over="ignore"):
        found = ACTIVATIONS[activation].losses[loss].function(np, z, Y)
    np.testing.assert_allclose(
        found, delta_and_cost(activation, loss, z, Y), rtol=1e-12, atol=1e-12
    )


@pytest.mark.parametrize(
    ("activation", "loss"), [pair for pair in LOSSES if pair[1] not in ("perceptron", "poisson")]
)
@pytest.mark.parametrize("m", [2, 3, 10])
def test_curvature_bounds_the_hessian(activation, loss, m):
    entry, random = ACTIVATIONS[activation].losses[loss], np.random.default_rng(0)
    z = random.normal(size=(4000, m)) * random.uniform(0, 8, (4000, 1))
    Y = np.where(np.arange(m) == 0, 1.0, ACTIVATIONS[activation].off) + 0 * z
    hessians = np.stack(
        [entry.function(np, z + 1e-7 * e, Y)[0] - entry.function(np, z, Y)[0] for e in np.eye(m)], 1
    )
    assert 0.6 < np.linalg.eigvalsh(hessians / 1e-7).max() / entry.curvature < 1.001


@pytest.mark.parametrize(
    ("activation", "loss"), [pair for pair in LOSSES if pair[1] != "perceptron"]
)
def test_the_hessian_is_the_slope_of_delta_where_outputs_meet_their_targets(activation, loss):
    """Gauss–Newton is exact there. That of a squared softmax only has the right trace."""
    entry, z = ACTIVATIONS[activation].losses[loss], np.random.default_rng(0).normal(0, 2, (50, 4))
    Y = ACTIVATIONS[activation].function(np, z)
    delta = entry.function(np, z, Y)[0]
    slopes = np.stack([entry.function(np, z + 1e-9 * e, Y)[0] - delta for e in np.eye(4)], 1) / 1e-9
    diagonal, coupling = entry.hessian(np, z, Y)
    found = diagonal[:, :, None] * np.eye(4) - (
        0 if coupling is None else coupling[:, :, None] * coupling[:, None]
    )
    if (activation, loss) == ("softmax", "squared"):
        found, slopes = (np.trace(a, axis1=1, axis2=2) for a in (found, slopes))
    np.testing.assert_allclose(found, slopes, atol=1e-5, rtol=1e-5)


@given(seed=seeds, n_rows=st.integers(2, 80), cut=st.floats(0, 1))
def test_the_gradients_of_blocks_add_up(seed, n_rows, cut):
    random, loss = np.random.default_rng(seed), ACTIVATIONS["softmax"].losses["squared"].function
    block = Block(
        random.normal(size=(n_rows, 3)), random.random((n_rows, 4)), random.random(n_rows)
    )
    W, at = random.normal(size=(2, 4, 4)), 1 + int(cut * (n_rows - 2))
    parts = [
        stacked_value_and_grad(np, Block(*(a[rows] for a in block)), W, None, loss=loss)
        for rows in (slice(at), slice(at, None))
    ]
    for whole, first, second in zip(
        stacked_value_and_grad(np, block, W, None, loss=loss), *parts, strict=True
    ):
        np.testing.assert_allclose(first + second, whole, atol=1e-12)


def test_a_million_float32_rows_sum_accurately():
    column = np.full((1_000_003, 2), 0.1, np.float32)
    np.testing.assert_allclose(
        column_sums(np, column, float), 1_000_003 * float(column[0, 0]), rtol=1e-6
    )


@given(
    seed=seeds, n_blocks=st.integers(1, 7), size=st.sampled_from([16, 32, 64]), decays=st.booleans()
)
def test_blocks_equal_the_sequential_recurrence(seed, n_blocks, size, decays):
    random = np.random.default_rng(seed)
    A = random.normal(size=(n_blocks, size, 4))
    Y = random.normal(size=(n_blocks, size, 2))
    W = random.normal(size=(2, 4))
    step, decay = random.uniform(0, 0.1, (2, *A.shape)) * [[[[1]]], [[[decays]]]]
    found, errors = blocks.sequential(np, W, A, Y, step, decay if decays else None)
    for at in np.ndindex(n_blocks, size):
        error = Y[at] - W @ A[at]
        np.testing.assert_allclose(errors[at], error, atol=1e-12)
        W = W * (1 - decay[at]) + np.outer(error, step[at] * A[at])
    np.testing.assert_allclose(found, W, atol=1e-12)


def test_a_loss_that_branches_on_values_cannot_be_traced():
    with pytest.raises(NotImplementedError, match=r"xp\.where"):
        loss_program(Loss(lambda xp, z, y: (z, z) if z > y else (y, y), built_in=False))

import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from adaline_xp import DivergenceError, LMSFilter
from adaline_xp.data.libraries import on_one_gpu
from adaline_xp.solvers.sgd import filtering
from tests.inputs.test_inputs import peak_bytes
from tests.processes import ROOT

x = np.random.default_rng(0).normal(size=300)
d = np.convolve(x, [0.5, -0.3, 0.1])[:300] + np.sin(np.arange(300)) / 10


def by_hand(x, d, n_taps, eta, normalized, eps="auto"):
    """The filter as docs/reference.md states it."""
    x, d = np.asarray(x, float), np.asarray(d, float)
    w, line, output = np.zeros(n_taps), np.zeros(n_taps), np.zeros(len(x))
    window, since, own = max(n_taps, 32), 0, eps
    for at, sample in enumerate(x):
        line = np.append(sample, line[:-1])
        if normalized and eps == "auto":
            if abs(w @ line) > 2 * np.abs(d[: at + 1]).max():
                w, since = 0 * w, at
            heard, played = np.abs(d[since : at + 1]), x[since : at + 1]
            ratio = heard[-window:].sum() / window / heard.mean() if heard.any() else 0
            own = 0.2 * n_taps * np.mean(played**2) * ratio
        output[at] = w @ line
        if line.any():
            w = w + eta * (d[at] - output[at]) * line / (own + line @ line if normalized else 1)
    return output, w


def call(quiet, starts_quiet=False, noise=0.003, length=2000):
    """Bursts and pauses of x, their echo, and the noise of the microphone."""
    random, at = np.random.default_rng(1), np.arange(10 * length)
    played = random.normal(size=len(at)) * np.where((at // length + starts_quiet) % 2, quiet, 0.15)
    echo = np.convolve(played, random.normal(0, 0.15, 24))[: len(at)]
    return played, echo, random.normal(0, noise, len(at))


def decibels(signal, reference):
    return 10 * np.log10(np.mean(np.square(signal, dtype=float)) / np.mean(reference**2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("normalized", "eps"), [(False, "auto"), (True, "auto"), (True, 1e-3)])
def test_each_sample_is_filtered_before_its_update(library, monkeypatch, normalized, eps, dtype):
    monkeypatch.setattr(filtering, "_SEGMENT", 5 * 128)
    monkeypatch.setattr(filtering, "_LONGEST", 128)
    lms = LMSFilter(5, 0.05, normalized=normalized, eps=eps)
    output, error = map(library.get, lms.process(library.put(x.astype(dtype)), library.put(d)))
    expected, w = by_hand(x, d, 5, 0.05, normalized, eps)
    assert output.dtype == error.dtype == lms.coef_.dtype == dtype
    for found, wanted in ((output, expected), (error, d - expected), (lms.coef_, w)):
        assert_allclose(found, wanted, atol=100 * np.finfo(dtype).eps)


def test_a_long_signal_on_a_named_backend(backend):
    signal, desired = np.tile(x, 70), np.tile(d, 70)
    output, _ = LMSFilter(32, 0.5, normalized=True, backend=backend.name).process(signal, desired)
    assert type(output) is np.ndarray
    assert_allclose(output, by_hand(signal, desired, 32, 0.5, True)[0], atol=1e-11)


def test_jax_makes_no_windows_and_compiles_one_loop_for_like_lengths(jax, monkeypatch):
    from adaline_xp.kernels.xla import filter_samples

    if on_one_gpu(jax.numpy.zeros(1)):
        pytest.skip("a GPU takes the kernels")
    monkeypatch.setattr(filtering, "kernel_for", None)
    lms, before = LMSFilter(7, 0.5, normalized=True, backend="jax"), filter_samples._cache_size()
    found = [lms.process(x[at], d[at])[0] for at in (slice(140), slice(140, 300))]
    assert filter_samples._cache_size() == before + 1
    assert_allclose(np.concatenate(found), by_hand(x, d, 7, 0.5, True)[0], atol=1e-13)


@pytest.mark.parametrize("name", ["FilterLMS", "FilterNLMS"])
def test_padasip(name):
    theirs = getattr(pytest.importorskip("padasip").filters, name)(4, mu=0.05, w="zeros")
    windows = np.lib.stride_tricks.sliding_window_view(np.append(np.zeros(3), x), 4)[:, ::-1]
    ours = LMSFilter(4, 0.05, normalized=name == "FilterNLMS", eps=1e-3)
    assert_allclose(ours.process(x, d), theirs.run(d, windows)[:2], atol=1e-13)
    assert_allclose(ours.coef_, theirs.w, atol=1e-13)


@given(n_taps=st.integers(1, 12), cuts=st.lists(st.integers(0, 300), max_size=6))
def test_chunks_equal_one_call(n_taps, cuts):
    lms = LMSFilter(n_taps, 0.02)
    parts = [
        lms.process(*chunk)
        for chunk in zip(np.split(x, sorted(cuts)), np.split(d, sorted(cuts)), strict=True)
    ]
    assert_allclose(np.hstack(parts), LMSFilter(n_taps, 0.02).process(x, d), atol=1e-13)


@pytest.mark.parametrize("quiet", [0, 1e-30, 1e-5, 1e-3, 1e-2])
@pytest.mark.parametrize("starts_quiet", [False, True])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_quiet_passages_do_not_amplify_noise(always_compiled, quiet, starts_quiet, dtype):
    played, echo, noise = call(quiet, starts_quiet)
    scale = 32767 if dtype == "int16" else 1
    signals = ((signal * scale).astype(dtype) for signal in (played, echo + noise))
    left = LMSFilter(32, 0.5, normalized=True).process(*signals)[1] / scale - noise
    assert decibels(left, echo) < -20
    assert decibels(left[8000:], noise) < -2


@pytest.mark.parametrize("starts_quiet", [False, True])
@pytest.mark.parametrize(
    ("x_unit", "d_unit", "dtype"),
    [(32767, 32767, "f8"), (1e-60, 1e-60, "f8"), (1e7, 1e-3, "f8"), (1e-12, 3e4, "f4")],
)
def test_units_do_not_matter(always_compiled, starts_quiet, x_unit, d_unit, dtype):
    played, echo, noise = call(1e-4, starts_quiet)
    expected, _ = LMSFilter(32, 0.5, normalized=True).process(played, echo + noise)
    signals = (played * x_unit).astype(dtype), ((echo + noise) * d_unit).astype(dtype)
    output, _ = LMSFilter(32, 0.5, normalized=True).process(*signals)
    assert_allclose(output / d_unit, expected, atol=1000 * np.finfo(dtype).eps)


def test_a_restart_on_every_library(library):
    played, echo, noise = call(1e-4, True, length=30)
    output, _ = LMSFilter(5, 0.5, normalized=True).process(
        *map(library.put, (played, echo + noise))
    )
    assert_allclose(library.get(output), by_hand(played, echo + noise, 5, 0.5, True)[0], atol=1e-12)
    assert library.get(output)[30] == 0


@given(n_taps=st.integers(1, 40), cuts=st.lists(st.integers(0, 300), max_size=6))
def test_levels_carry_over_chunks_and_pickles(n_taps, cuts):
    played, echo, noise = call(1e-4, True, length=30)
    lms, parts = LMSFilter(n_taps, 0.5, normalized=True), []
    for chunk in np.split(np.array([played, echo + noise]), sorted([*cuts, 30]), axis=1):
        lms = pickle.loads(pickle.dumps(lms))
        parts.append(lms.process(*chunk)[0])
    assert_allclose(
        np.hstack(parts), by_hand(played, echo + noise, n_taps, 0.5, True)[0], atol=1e-12
    )


@pytest.mark.parametrize(("after", "click"), [(0.01, 0), (1, 999)], ids=["turned down", "a click"])
def test_the_filter_goes_on_adapting(always_compiled, after, click):
    played = np.random.default_rng(0).normal(size=20_000) * np.repeat([1, after], 10_000)
    heard = np.convolve(played, [0.5, -0.3])[:20_000] * np.repeat([1, -1], [12_000, 8000])
    played[500] += click
    lms = LMSFilter(2, 0.5, normalized=True)
    lms.process(played, heard)
    assert_allclose(lms.coef_, [-0.5, 0.3], atol=1e-6)


def test_given_and_frozen_taps_are_kept():
    lms = LMSFilter(2, 1e-9, normalized=True)
    lms.coef_ = np.array([3.0, -2.0])
    assert_allclose(lms.process(x, d / 100)[0], np.convolve(x, [3, -2])[:300], atol=1e-4)
    lms = LMSFilter(3, 0.5, normalized=True)
    lms.process(x, d)
    taps, lms.eta = lms.coef_, 0
    assert_allclose(lms.process(100 * x, 0 * d)[0][2:], np.convolve(100 * x, taps)[2:300])


def test_a_pickle_of_the_first_release_goes_on():
    """It was `LMSFilter(5, 0.5, normalized=True)`, after the first 100 samples."""
    lms = pickle.loads((ROOT / "tests" / "files" / "filter-1.pickle").read_bytes())
    assert_allclose(lms.process(x[100:], d[100:])[0], by_hand(x, d, 5, 0.5, True, 1e-3)[0][100:])


@pytest.mark.parametrize(("n_taps", "eta", "duty"), [(1024, 0.3, 4), (32, 3, 9), (32, 3, 1)])
def test_the_advised_step_works(always_compiled, n_taps, eta, duty):
    random = np.random.default_rng(0)
    played = np.convolve(random.normal(size=40_000), np.full(8, 0.1))[:40_000]
    played *= np.arange(40_000) // 2000 % duty == 0
    heard = np.convolve(played, [0.5, -0.3])[:40_000]
    with pytest.raises(DivergenceError) as caught:
        LMSFilter(n_taps, eta).process(played, heard)
    limit = float(re.search(r"below (\S+)\. ", str(caught.value))[1])
    for advised in (LMSFilter(n_taps, limit), LMSFilter(n_taps, 0.5, normalized=True)):
        assert decibels(advised.process(played, heard)[1][20_000:], heard[20_000:]) < -5


def test_the_advice_to_a_normalised_filter():
    with pytest.raises(DivergenceError, match="must stay below 2"):
        LMSFilter(4, 4, normalized=True).process(x, d)
    played, echo, noise = call(1e-7, True, length=30)
    with pytest.raises(DivergenceError, match='eps="auto"'):
        LMSFilter(4, 0.5, normalized=True, eps=1e-20).process(played, echo + noise)


def test_int16_audio():
    loud, echo = (np.int16(signal / np.abs(signal).max() * 32767) for signal in (x, d))
    output, _ = LMSFilter(8, 0.5, normalized=True).process(loud, echo.tolist())
    assert_allclose(output, by_hand(loud, echo, 8, 0.5, True)[0], atol=1e-8)


@pytest.mark.parametrize("normalized", [False, True])
def test_the_matrix_of_windows_is_never_built(normalized):
    signal = np.tile(x, 300)
    assert (
        peak_bytes(lambda: LMSFilter(256, 1e-4, normalized=normalized).process(signal, signal))
        < 12 * signal.nbytes
    )


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ((x * 30, d), DivergenceError, "must stay below"),
        ((np.append(x[1:], np.nan), d), ValueError, "x contains NaN"),
        ((x, np.append(d[1:], np.inf)), ValueError, "d contains infinity"),
        ((x, d[1:]), ValueError, "300 and 299"),
        ((x[:, None], d), ValueError, "x must be 1D"),
    ],
)
def test_a_failed_call_changes_nothing(backend, given, error, message):
    lms = LMSFilter(4, 0.05)
    lms.process(x, d)
    before = pickle.dumps(lms)
    with pytest.raises(error, match=message):
        lms.process(*map(backend.put, given))
    assert pickle.dumps(lms) == before


def test_bad_options():
    with pytest.raises(ValueError, match="n_taps must be"):
        LMSFilter(0, 0.1)

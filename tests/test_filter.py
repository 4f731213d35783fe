import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from adaline_xp import DivergenceError, LMSFilter
from adaline_xp.solvers import filtering
from tests.test_inputs import peak_bytes

x = np.random.default_rng(0).normal(size=300)
d = np.convolve(x, [0.5, -0.3, 0.1])[:300] + np.sin(np.arange(300)) / 10


def by_hand(x, d, n_taps, eta, normalized):
    w, line, output = np.zeros(n_taps), np.zeros(n_taps), np.zeros(len(x))
    for at, sample in enumerate(x):
        line = np.append(sample, line[:-1])
        output[at] = w @ line
        w = w + eta * (d[at] - output[at]) * line / (1e-3 + line @ line if normalized else 1)
    return output, w


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("normalized", [False, True])
def test_each_sample_is_filtered_before_its_update(library, monkeypatch, normalized, dtype):
    monkeypatch.setattr(filtering, "_SEGMENT", 5 * 128)
    lms = LMSFilter(5, 0.05, normalized=normalized)
    output, error = map(library.get, lms.process(library.put(x.astype(dtype)), library.put(d)))
    expected, w = by_hand(x, d, 5, 0.05, normalized)
    assert output.dtype == error.dtype == lms.coef_.dtype == dtype
    for found, wanted in ((output, expected), (error, d - expected), (lms.coef_, w)):
        assert_allclose(found, wanted, atol=100 * np.finfo(dtype).eps)


def test_a_long_signal_on_a_named_backend(backend):
    signal, desired = np.tile(x, 70), np.tile(d, 70)
    output, _ = LMSFilter(32, 0.5, normalized=True, backend=backend.name).process(signal, desired)
    assert type(output) is np.ndarray
    assert_allclose(output, by_hand(signal, desired, 32, 0.5, True)[0], atol=1e-11)


@pytest.mark.parametrize("name", ["FilterLMS", "FilterNLMS"])
def test_padasip(name):
    theirs = getattr(pytest.importorskip("padasip").filters, name)(4, mu=0.05, w="zeros")
    windows = np.lib.stride_tricks.sliding_window_view(np.append(np.zeros(3), x), 4)[:, ::-1]
    ours = LMSFilter(4, 0.05, normalized=name == "FilterNLMS")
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

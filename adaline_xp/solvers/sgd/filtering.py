"""Runs the per-sample engine along a signal, with its recent samples as the features."""

from __future__ import annotations

import numpy as np
from array_api_compat import array_namespace, device

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.libraries import library_of, on_one_gpu, to_host
from adaline_xp.data.placement import place
from adaline_xp.dispatch.build import kernel_for
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms
from adaline_xp.solvers.sgd import filter_levels
from adaline_xp.solvers.sgd.filter_levels import Levels

#: The most elements in the windows of one segment.
_SEGMENT = 1 << 23
#: A restart wastes the rest of its segment. So a CPU's has at most the first of these numbers of
#: samples, and the one after a restart the second.
_LONGEST, _AFTER_RESTART = 1 << 16, 1 << 12


def _windows(signal: Array, n_taps: int) -> Array:
    """Each run of `n_taps` samples, oldest first."""
    count = signal.shape[0] - n_taps + 1
    if isinstance(signal, np.ndarray):
        return np.ndarray((count, n_taps), signal.dtype, signal, 0, signal.strides * 2)
    xp = array_namespace(signal)
    rows, taps = (xp.arange(size, device=device(signal)) for size in (count, n_taps))
    return xp.reshape(xp.take(signal, xp.reshape(rows[:, None] + taps, (-1,))), (count, n_taps))


def _is_scanned(signal: Array) -> bool:
    """Whether XLA runs the filter. On an NVIDIA GPU, JAX lends its arrays to faster kernels."""
    return library_of(signal) == "jax" and not on_one_gpu(signal)


def _segment_size(n_taps: int, scanned: bool) -> int:
    """XLA's loop makes no windows, and the host's are a view."""
    return _LONGEST if scanned else max(1, _SEGMENT // n_taps)


def _scan(
    signal: Host, desired: Host, weight: Host | None, taps: Host, eta: float
) -> tuple[Host, Host]:
    from adaline_xp.kernels.xla import filter_samples

    count = len(desired)
    spare = 0, (1 << (count - 1).bit_length()) - count  # So that few lengths are compiled for.
    padded = (None if part is None else np.pad(part, spare) for part in (signal, desired, weight))
    output, taps = map(to_host, filter_samples(*padded, taps, taps.dtype.type(eta), count))
    return output[:count], taps


def _run(
    signal: Array, desired: Array, eps: Host | None, taps: Host, eta: float, scanned: bool
) -> tuple[Array, Host]:
    """The output for each sample of `desired`, and the final taps."""
    X = _windows(signal, len(taps))
    weight = None if eps is None else _normalisers(X, eps.astype(taps.dtype))
    if scanned:
        return _scan(signal, desired, weight, taps, eta)
    dtype = taps.dtype
    W, rate = np.zeros((2, 1, 1, 1 + len(taps)), dtype)
    W[..., 1:], rate[..., 1:] = taps, eta
    data = place("auto", Arrays(X, desired[:, None], weight), Coding(1), dtype)
    with data.active():
        kernel = kernel_for(data, Job(LEAST_SQUARES, 1, update=UpdateTerms(), records=True))
        where, chunk = kernel.data.device, EpochChunk(1, np.ones((1, 1, 2), dtype))
        state, _, scores = kernel.run_epochs(
            State(where.put(W)), Hyperparameters(where.put(rate)), chunk
        )
        return scores[:, 0], where.get(state.W)[0, 0, 1:]  # type: ignore[index]


def adapt(
    signal: Array, desired: Array, taps: Host, eta: float, eps: float | None
) -> tuple[list[Array], Host]:
    """The outputs of each segment, and the final taps. `eps` normalises the step.

    `signal` starts with the delay line, and `taps` runs from the oldest sample to the newest.
    """
    n_taps, scanned, outputs = len(taps), _is_scanned(signal), []
    signal, desired = map(to_host, (signal, desired)) if scanned else (signal, desired)
    for at in spans(0, desired.shape[0], _segment_size(n_taps, scanned)):
        own = signal[at.start : at.stop + n_taps - 1], desired[at]
        output, taps = _run(*own, None if eps is None else np.asarray(eps), taps, eta, scanned)
        outputs.append(output)
    return outputs, taps


def _normalisers(X: Array, eps: Host) -> Array:
    """1 / (eps + ‖u‖²), and 0 in digital silence."""
    xp = array_namespace(X)
    total = xp.vecdot(X, X) + xp.asarray(eps, device=device(X))
    return 1 / xp.where(total < 1024 * float(np.finfo(eps.dtype).tiny), xp.inf, total)


def adapt_to_levels(
    signal: Array, desired: Array, taps: Host, eta: float, levels: Levels
) -> tuple[list[Array], Host, Levels]:
    """`adapt` for `eps="auto"`. The filter restarts at a sample whose output would overshoot."""
    n_taps, dtype, outputs = len(taps), taps.dtype, []
    scanned = _is_scanned(signal)
    signal, desired = map(to_host, (signal, desired)) if scanned else (signal, desired)
    x, d = to_host(signal)[n_taps - 1 :], to_host(desired)
    longest = _LONGEST if isinstance(signal, np.ndarray) else len(d)
    size = most = min(_segment_size(n_taps, scanned), longest)
    start, last_restart = 0, -1
    while start < len(d):
        at = slice(start, min(start + size, len(d)))
        own = signal[start : at.stop + n_taps - 1], desired[at]
        eps, after = filter_levels.regularisation(levels, x[at], d[at])
        output, adapted = _run(*own, eps, taps, eta, scanned)
        loud = start + filter_levels.overshoots(levels, x[at], d[at], to_host(output))
        loud = loud[loud > last_restart]
        # A frozen filter keeps its taps, and an unstable one must be seen to diverge.
        if len(loud) and 0 < eta < 2:
            last_restart = int(loud[0])
            outputs.append(output[: last_restart - start])
            heard = slice(start, last_restart + 1)
            levels = filter_levels.restarted(levels, x[heard], d[heard])
            taps = levels.first_taps.astype(dtype)
            start, size = last_restart, min(_AFTER_RESTART, most)
        else:
            outputs.append(output)
            start, size, taps, levels = at.stop, min(4 * size, most), adapted, after
    return outputs, taps, levels


def largest_norm(signal: Array, n_taps: int) -> float:
    """The largest ‖u‖²."""
    sums = np.cumsum(np.square(np.append(0.0, to_host(signal)), dtype=float))
    return float(np.max(sums[n_taps:] - sums[:-n_taps]))

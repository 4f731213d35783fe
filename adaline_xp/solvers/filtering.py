"""Runs the per-sample engine along a signal, with its recent samples as the features."""

from __future__ import annotations

import numpy as np
from array_api_compat import array_namespace, device

from adaline_xp._types import Array, Host
from adaline_xp.data.blocks import spans
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.placement import place
from adaline_xp.dispatch.build import kernel_for
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms

#: The most elements in the windows of one segment.
_SEGMENT = 1 << 23


def _windows(signal: Array, n_taps: int) -> Array:
    """Each run of `n_taps` samples, oldest first."""
    count = signal.shape[0] - n_taps + 1
    if isinstance(signal, np.ndarray):
        return np.ndarray((count, n_taps), signal.dtype, signal, 0, signal.strides * 2)
    xp = array_namespace(signal)
    rows, taps = (xp.arange(size, device=device(signal)) for size in (count, n_taps))
    return xp.reshape(xp.take(signal, xp.reshape(rows[:, None] + taps, (-1,))), (count, n_taps))


def adapt(
    signal: Array, desired: Array, taps: Host, eta: float, eps: float | None
) -> tuple[list[Array], Host]:
    """The outputs of each segment, and the final taps. `eps` normalises the step.

    `signal` starts with the delay line, and `taps` runs from the oldest sample to the newest.
    """
    xp, n_taps, dtype = array_namespace(signal), len(taps), taps.dtype
    W, rate = np.zeros((2, 1, 1, 1 + n_taps), dtype)
    W[..., 1:], rate[..., 1:] = taps, eta
    outputs = []
    for at in spans(0, desired.shape[0], max(1, _SEGMENT // n_taps)):
        X = _windows(signal[at.start : at.stop + n_taps - 1], n_taps)
        weight = None if eps is None else 1 / (eps + xp.vecdot(X, X))
        data = place("auto", Arrays(X, desired[at, None], weight), Coding(1), dtype)
        with data.active():
            kernel = kernel_for(data, Job(LEAST_SQUARES, 1, update=UpdateTerms(), records=True))
            where, chunk = kernel.data.device, EpochChunk(1, np.ones((1, 1, 2), dtype))
            state, _, scores = kernel.run_epochs(
                State(where.put(W)), Hyperparameters(where.put(rate)), chunk
            )
            W = where.get(state.W)
            outputs.append(scores[:, 0])  # type: ignore[index]
    return outputs, W[0, 0, 1:]

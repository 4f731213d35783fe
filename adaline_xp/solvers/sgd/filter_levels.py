"""The signal levels that regularise a normalised filter with `eps="auto"`.

Both signals enter only through ratios, so their units play no part. The sums are taken in order, in
float64 on the host, so neither do the backend and the cuts between chunks.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from adaline_xp._types import Host

#: eps as a share of the mean ‖u‖², while d is at its mean level.
_SHARE = 0.2
#: The fewest samples over which the recent level of d is taken.
_SHORTEST_WINDOW = 32
#: An output this many times the peak of d can only add to the error.
_HEADROOM = 2.0


class Levels(NamedTuple):
    #: The taps to which a restart goes back.
    first_taps: Host
    #: The peak of d, or of what `first_taps` could have put out.
    peak: float
    #: Σ x² since the last restart, and Σ |d| up to each of the latest samples.
    x_energy: float
    d_sums: Host


def first_levels(taps: Host, delay_line: Host) -> Levels:
    peak = np.abs(taps).sum(dtype=float) * np.abs(delay_line).max(initial=0)
    return Levels(taps, float(peak), 0.0, np.zeros(max(len(taps), _SHORTEST_WINDOW)))


def _peaks(levels: Levels, x: Host, d: Host) -> Host:
    peaks: Host = np.abs(d, dtype=float)
    if gain := np.abs(levels.first_taps).sum(dtype=float):
        np.maximum(peaks, gain * np.abs(x, dtype=float), out=peaks)
    return peaks


def regularisation(levels: Levels, x: Host, d: Host) -> tuple[Host, Levels]:
    """Each sample's eps, and the levels after the last.

    eps = share · n_taps · mean(x²) · (recent mean |d|) / mean |d|. Where x is quiet, the recent d
    is noise, so eps grows with its amplitude. If d falls as x does, the filter goes on adapting.
    """
    window = len(levels.d_sums)
    energy, sums = np.square(x, dtype=float), np.concatenate([levels.d_sums, np.abs(d)])
    energy[0] += levels.x_energy
    np.cumsum(energy, out=energy)
    np.cumsum(sums[window - 1 :], out=sums[window - 1 :])
    eps = sums[window:] - sums[:-window]
    np.divide(eps, sums[window:], out=eps, where=sums[window:] > 0)
    eps *= energy
    eps *= _SHARE * len(levels.first_taps) / window
    peak = max(levels.peak, float(_peaks(levels, x, d).max()))
    return eps, Levels(levels.first_taps, peak, float(energy[-1]), sums[-window:].copy())


def overshoots(levels: Levels, x: Host, d: Host, output: Host) -> Host:
    """The positions at which the output is far louder than d has ever been.

    A signal that starts quiet gives no level to go by, so the taps fit the noise in d with a huge
    gain. That first shows when x gets loud.
    """
    size = np.abs(output, dtype=float) / _HEADROOM
    suspects = np.flatnonzero(size > levels.peak)
    if not len(suspects):
        return suspects
    peaks = np.maximum.accumulate(_peaks(levels, x, d))
    found: Host = suspects[size[suspects] > peaks[suspects]]
    return found


def restarted(levels: Levels, x: Host, d: Host) -> Levels:
    """The levels after these samples, with only their peak remembered."""
    peak = max(levels.peak, float(_peaks(levels, x, d).max()))
    return Levels(levels.first_taps, peak, 0.0, np.zeros_like(levels.d_sums))

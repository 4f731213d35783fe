"""`LMSFilter`."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from array_api_compat import array_namespace

from adaline_xp import checks
from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import to_host
from adaline_xp.data.placement import BACKENDS, load
from adaline_xp.inputs import arrays, chunks
from adaline_xp.solvers import diagnosis
from adaline_xp.solvers.sgd import filtering
from adaline_xp.solvers.sgd.filter_levels import Levels, first_levels


def _signals(**given: Any) -> list[Array]:
    signals = {name: arrays.numeric(value, name) for name, value in given.items()}
    for name, signal in signals.items():
        if signal.ndim != 1:
            raise ValueError(f"{name} must be 1D, one channel; got shape {tuple(signal.shape)}.")
    return [to_host(own) if chunks.is_lazy(own) else own for own in chunks.together(**signals)]


def _energy(signal: Array) -> float:
    signal = arrays.as_dtype(signal, np.float64)
    return float(array_namespace(signal).sum(signal * signal))


class LMSFilter:
    """An adaptive FIR filter, for noise cancelling and system identification.

    For each sample, with u the last `n_taps` values of x: the output is w·u, the error is d − w·u,
    and w ← w + eta·error·u (Widrow and Hoff, 1960). `coef_` is w, newest tap first.

    Parameters
    ----------
    n_taps : int
    eta : float
        The step. It may be changed between calls, and 0 freezes the filter.
    normalized : bool, default=False
        Whether to divide the step by eps + ‖u‖², which makes any `eta` below 2 stable.
    eps : float or "auto", default="auto"
        "auto" follows the levels of x and d, so that their units do not matter and quiet passages
        do not amplify noise. A number is in the units of x².
    backend : {"auto", "numpy", "cupy", "jax"}, default="auto"

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=2000)
    >>> echo = LMSFilter(3, eta=0.05)
    >>> output, error = echo.process(x, np.convolve(x, [0.5, -0.25, 0.125])[:2000])
    >>> echo.coef_.round(6).tolist()
    [0.5, -0.25, 0.125]
    """

    #: The fields of `Levels`, once `eps="auto"` has run: a pickle names no private class.
    _levels: dict[str, Any] | None = None

    def __init__(
        self,
        n_taps: int,
        eta: float,
        *,
        normalized: bool = False,
        eps: float | Literal["auto"] = "auto",
        backend: str = "auto",
    ) -> None:
        self.n_taps, self.eta, self.normalized, self.eps, self.backend = (
            n_taps,
            eta,
            normalized,
            eps,
            backend,
        )
        n_taps = self._checked()[0]
        # The narrowest type: the first signal widens it, and no later one narrows it again.
        self.coef_: Host = np.zeros(n_taps, np.float32)
        self._delay_line: Host = np.zeros(n_taps - 1, np.float32)

    def __repr__(self) -> str:
        return (
            f"LMSFilter({self.n_taps}, {self.eta}, normalized={self.normalized}, "
            f"eps={self.eps!r}, backend={self.backend!r})"
        )

    def _checked(self) -> tuple[int, float, float | None]:
        """`n_taps`, `eta` and `eps` as Python's numbers. An `eps` of None is "auto"."""
        n_taps = checks.count("n_taps", self.n_taps)
        eta, eps = checks.number("eta", self.eta, "at least 0", lambda x: x >= 0), None
        if not (isinstance(self.eps, str) and self.eps == "auto"):
            eps = checks.number("eps", self.eps, 'positive, or "auto"', lambda x: x > 0)
        checks.flag("normalized", self.normalized)
        checks.choice("backend", self.backend, ("auto", *BACKENDS))
        return n_taps, eta, eps

    def process(self, x: Any, d: Any) -> tuple[Array, Array]:
        """Filter x towards d. Gives each sample's output and error, from before its update.

        The weights and the delay line carry over, so a signal may come in chunks of any size. If
        the call fails, the filter stays as it was.
        """
        n_taps, eta, eps = self._checked()
        # Loaded first: `working_on` keeps float64 only for a JAX that has been imported.
        move = None if self.backend == "auto" else load(self.backend).moved
        taps = np.asarray(self.coef_)[::-1]
        if taps.shape != (n_taps,) or len(self._delay_line) != n_taps - 1:
            raise ValueError(
                f"coef_ must keep its {len(self._delay_line) + 1} taps, and so must n_taps."
            )
        with arrays.working_on(x), np.errstate(all="ignore"):
            given, desired = _signals(x=x, d=d)
            if given.shape != desired.shape:
                raise ValueError(
                    f"x and d have different lengths: {given.shape[0]} and {desired.shape[0]}."
                )
            dtype = np.promote_types(arrays.working_dtype(given), taps.dtype)
            new = arrays.as_dtype(move(given) if move else given, dtype)
            xp, desired = array_namespace(new), arrays.as_dtype(arrays.beside(desired, new), dtype)
            signal = xp.concat([arrays.beside(self._delay_line.astype(dtype), new), new])
            outputs, adapted, levels = self._adapt(signal, desired, taps.astype(dtype), eta, eps)
            output = xp.concat([new[:0], *(arrays.beside(part, new) for part in outputs)])
            error = desired - output
            if not diagnosis.filter_is_stable(
                taps, adapted, *map(_energy, (error, desired, signal))
            ):
                arrays.require_finite(new, "x")
                arrays.require_finite(desired, "d")
                largest_norm = filtering.largest_norm(signal, n_taps)
                raise diagnosis.filter_divergence(eta, checks.scalar(self.normalized), largest_norm)
            delay_line = to_host(signal[new.shape[0] :]).copy()
            output, error = arrays.beside(output, given), arrays.beside(error, given)
        self.coef_, self._delay_line, self._levels = adapted[::-1].copy(), delay_line, levels
        return arrays.returned(output, x), arrays.returned(error, x)

    def _adapt(
        self, signal: Array, desired: Array, taps: Host, eta: float, eps: float | None
    ) -> tuple[list[Array], Host, dict[str, Any] | None]:
        if not checks.scalar(self.normalized):
            return *filtering.adapt(signal, desired, taps, eta, None), None
        if eps is not None:
            return *filtering.adapt(signal, desired, taps, eta, eps), None
        levels = Levels(**self._levels) if self._levels else first_levels(taps, self._delay_line)
        outputs, taps, levels = filtering.adapt_to_levels(signal, desired, taps, eta, levels)
        return outputs, taps, levels._asdict()

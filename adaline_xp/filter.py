"""`LMSFilter`."""

from __future__ import annotations

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from adaline_xp import checks
from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import library_of, to_host
from adaline_xp.data.placement import BACKENDS, load
from adaline_xp.errors import DivergenceError
from adaline_xp.inputs import arrays
from adaline_xp.solvers import diagnosis
from adaline_xp.solvers.filtering import adapt


def _signal(value: Any, name: str) -> Array:
    signal = arrays.numeric(value, name)
    if signal.ndim != 1:
        raise ValueError(f"{name} must be 1D, one channel; got shape {tuple(signal.shape)}.")
    return to_host(signal) if library_of(signal) == "dask" else signal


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
    eps : float, default=1e-3
    backend : {"auto", "numpy", "cupy", "jax"}, default="auto"

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=2000)
    >>> echo = LMSFilter(3, eta=0.05)
    >>> output, error = echo.process(x, np.convolve(x, [0.5, -0.25, 0.125])[:2000])
    >>> echo.coef_.round(6).tolist()
    [0.5, -0.25, 0.125]
    """

    def __init__(
        self,
        n_taps: int,
        eta: float,
        *,
        normalized: bool = False,
        eps: float = 1e-3,
        backend: str = "auto",
    ) -> None:
        self.n_taps, self.eta, self.normalized, self.eps, self.backend = (
            n_taps,
            eta,
            normalized,
            eps,
            backend,
        )
        self._check()
        # The narrowest type: the first signal widens it, and no later one narrows it again.
        self.coef_: Host = np.zeros(n_taps, np.float32)
        self._delay_line: Host = np.zeros(n_taps - 1, np.float32)

    def __repr__(self) -> str:
        return (
            f"LMSFilter({self.n_taps}, {self.eta}, normalized={self.normalized}, eps={self.eps}, "
            f"backend={self.backend!r})"
        )

    def _check(self) -> None:
        checks.count("n_taps", self.n_taps)
        checks.number("eta", self.eta, "at least 0", lambda x: x >= 0)
        checks.number("eps", self.eps, "positive", lambda x: x > 0)
        checks.flag("normalized", self.normalized)
        checks.choice("backend", self.backend, ("auto", *BACKENDS))

    def process(self, x: Any, d: Any) -> tuple[Array, Array]:
        """Filter x towards d. Gives each sample's output and error, from before its update.

        The weights and the delay line carry over, so a signal may come in chunks of any size. If
        the call fails, the filter stays as it was.
        """
        self._check()
        # Loaded first: `working_on` keeps float64 only for a JAX that has been imported.
        move = None if self.backend == "auto" else load(self.backend).moved
        taps = np.asarray(self.coef_)[::-1]
        if taps.shape != (self.n_taps,) or len(self._delay_line) != self.n_taps - 1:
            raise ValueError(
                f"coef_ must keep its {len(self._delay_line) + 1} taps, and so must n_taps."
            )
        with arrays.working_on(x), np.errstate(all="ignore"):
            given, desired = _signal(x, "x"), _signal(d, "d")
            if given.shape != desired.shape:
                raise ValueError(
                    f"x and d have different lengths: {given.shape[0]} and {desired.shape[0]}."
                )
            dtype = np.promote_types(arrays.working_dtype(given), taps.dtype)
            new = arrays.as_dtype(move(given) if move else given, dtype)
            xp, desired = array_namespace(new), arrays.as_dtype(arrays.beside(desired, new), dtype)
            signal = xp.concat([arrays.beside(self._delay_line.astype(dtype), new), new])
            eps = float(self.eps) if self.normalized else None
            outputs, adapted = adapt(signal, desired, taps.astype(dtype), float(self.eta), eps)
            output = xp.concat([new[:0], *(arrays.beside(part, new) for part in outputs)])
            error = desired - output
            if not diagnosis.filter_is_stable(
                taps, adapted, *map(_energy, (error, desired, signal))
            ):
                arrays.require_finite(new, "x")
                arrays.require_finite(desired, "d")
                raise self._divergence(_energy(new) / new.shape[0])
            delay_line = to_host(signal[new.shape[0] :]).copy()
            output, error = arrays.beside(output, given), arrays.beside(error, given)
        self.coef_, self._delay_line = adapted[::-1].copy(), delay_line
        return arrays.returned(output, x), arrays.returned(error, x)

    def _divergence(self, power: float) -> DivergenceError:
        limit = 2.0 if self.normalized else np.divide(2, self.n_taps * power)
        advice = "Lower eta." if self.normalized else "Lower eta, scale x, or use normalized=True."
        return DivergenceError(
            f"the error grew without bound with eta={self.eta:g}. For this signal the "
            "step must stay "
            f"below {limit:.2g}, or further still if it comes in bursts. {advice}"
        )

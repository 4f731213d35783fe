"""What a stream remembers. Nothing in it is changed in place, so models may share it."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.rule.gradient import uncentred
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.settings import Settings
from adaline_xp.solvers.factor import Factor
from adaline_xp.solvers.feature_sizes import Sizes
from adaline_xp.solvers.lbfgs import Measured
from adaline_xp.solvers.stream.quadratic import Hessian, Quadratic, SampledHessian

#: How old rows are summarised: exactly, or by a quadratic with such a Hessian.
type Form = Literal["factor", "dense", "diagonal"]

#: The most numbers in a factor or a Hessian, and in the window.
MOST_ELEMENTS = 1 << 23


class Inverse(Protocol):
    def apply(self, G: Host) -> Host: ...


@dataclass(frozen=True)
class Stepper:
    """What the last consolidation leaves for the calls after it. No file or pickle holds it."""

    inverse: Inverse
    #: The coordinates and the sample weight for which it was measured.
    scale: Host
    total_weight: float
    #: The weights that the consolidation found.
    W: Host
    measured: Measured | None = None
    #: The default penalty's sizes.
    sizes: Sizes | None = None

    def __deepcopy__(self, memo: object) -> Stepper:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Stream(NamedTuple):
    """Arrays are float64, on the host. Weights and curvatures are those of `[1, X − centre]`."""

    form: Form
    #: What was being learnt, and of which weights the model then held. See `continues`.
    objective: str
    checksum: int
    W: Host  # (m, 1 + n)
    centre: Host  # (n,)

    #: The rows so far and their sample weight, less what `half_life` has taken.
    n_rows: float = 0.0
    total_weight: float = 0.0
    #: Weights that came with no curvature, and the sample weight that they stand for.
    inherited: Host | None = None
    inherited_weight: float = 0.0

    #: The window: rows that are kept as they came, in pieces. The last are not yet consolidated.
    X: tuple[Array, ...] = ()
    Y: tuple[Host, ...] = ()
    weight: Host | None = None
    n_pending: int = 0

    #: The other rows, as the parts of a `Factor` and of a `Quadratic`. These are yet to be
    #: multiplied by `decay`.
    factor: Host | None = None
    means: Host | None = None
    anchor: Host | None = None
    cost: float = 0.0
    slope: Host | None = None
    directions: Host | None = None
    curvatures: Host | None = None
    diagonal: Host | None = None
    decay: float = 1.0
    #: Most fits are never continued or saved, so their `directions` are made only then, from this.
    sampled: SampledHessian | None = None

    #: Of all consolidated rows: `Moments`, how many observations they are, and `alpha_`.
    moments: Host | None = None  # (3, n)
    target_means: Host | None = None
    n_observations: float = 0.0
    strength: float = 0.0
    stepper: Stepper | None = None
    #: Whether a sample in the window stands for old rows, since the classes drift.
    drifting: bool = False

    def quadratic(self) -> Quadratic | None:
        if self.anchor is None:
            return None
        assert self.slope is not None and self.directions is not None
        assert self.curvatures is not None
        hessian = Hessian(self.directions, self.curvatures, self.diagonal)
        return Quadratic(self.anchor, self.cost, self.slope, hessian)

    def with_quadratic(self, quadratic: Quadratic) -> Stream:
        anchor, cost, slope, (directions, curvatures, diagonal) = quadratic
        return self._replace(
            anchor=anchor,
            cost=cost,
            slope=slope,
            directions=directions,
            curvatures=curvatures,
            diagonal=diagonal,
        )

    def summarised(self) -> Stream:
        """With a Hessian in the place of its `sampled` one."""
        if self.sampled is None:
            return self
        directions, curvatures, _ = self.sampled.summary.scaled(self.total_weight)
        return self._replace(directions=directions, curvatures=curvatures, sampled=None)

    def factored(self) -> Factor | None:
        if self.factor is None or self.means is None:
            return None
        return Factor(self.means, self.factor, len(self.centre))

    def recentred(self, centre: Host | None) -> Stream:
        """It must have no quadratic."""
        new = np.zeros_like(self.centre) if centre is None else centre.astype(float)
        W, inherited = (
            V if V is None else uncentred(np, V, self.centre - new)
            for V in (self.W, self.inherited)
        )
        assert W is not None
        return self._replace(W=W, inherited=inherited, centre=new, stepper=None)

    def faded(self) -> Stream:
        """With its `decay` applied."""
        if (decay := self.decay) == 1:
            return self
        stream = self._replace(
            decay=1.0, factor=None if self.factor is None else self.factor * decay**0.5
        )
        if old := self.quadratic():
            return stream.with_quadratic(
                Quadratic(
                    old.anchor, old.cost * decay, old.slope * decay, old.hessian.scaled(decay)
                )
            )
        return stream


#: The fields that hold the user's rows, or that are only of use in the process.
UNSAVED = ("X", "Y", "weight", "n_pending", "sampled", "stepper", "drifting")


def form_of(settings: Settings, n_features: int, n_outputs: int) -> Form:
    if (1 + n_features + n_outputs) ** 2 > MOST_ELEMENTS:
        return "diagonal"
    return "factor" if settings.loss is LEAST_SQUARES else "dense"


def shapes(
    n_features: int, n_outputs: int, n_directions: int, n_factor_rows: int
) -> dict[str, tuple[int, ...]]:
    """Those of the arrays of a stream, apart from its window."""
    n, m, width = n_features, n_outputs, 1 + n_features
    return dict.fromkeys(("W", "inherited", "anchor", "slope", "diagonal"), (m, width)) | {
        "centre": (n,),
        "factor": (n_factor_rows, width + m),
        "means": (n + m,),
        "directions": (n_directions, width),
        "curvatures": (n_directions, m),
        "moments": (3, n),
        "target_means": (m,),
    }


def objective_of(settings: Settings) -> str:
    function = settings.loss.function
    name = getattr(function, "__name__", type(function).__name__)
    return f"{name}, fit_intercept={settings.fit_intercept}"


def checksum(W: Host) -> int:
    return zlib.crc32(np.ascontiguousarray(W, W.dtype.newbyteorder("<")).data)


def begun(settings: Settings, W: Host) -> Stream:
    form = form_of(settings, W.shape[1] - 1, len(W))
    return Stream(form, objective_of(settings), 0, W, np.zeros(W.shape[1] - 1))


def continues(kept: dict[str, Any] | None, settings: Settings, W: Host) -> Stream | None:
    """The stream that led to W, unless the loss or the weights have been changed since."""
    if kept is None:
        return None
    stream = Stream(**kept)
    same = stream.objective == objective_of(settings) and stream.checksum == checksum(W)
    same &= not (settings.positive and (W[:, 1:] < 0).any())
    return stream.summarised() if same else None

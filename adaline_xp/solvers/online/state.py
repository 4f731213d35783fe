"""What a stream remembers. Nothing in it is changed in place, so models may share it."""

from __future__ import annotations

import zlib
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from adaline_xp._types import Array, Host
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.settings import Settings

#: How past rows are summarised: exactly, by a Hessian for each output or one for all, or by its
#: diagonal.
Form: TypeAlias = Literal["factor", "blocks", "shared", "diagonal"]

#: The most numbers in a factor or a curvature, and in the window.
MOST_ELEMENTS = 1 << 23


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
    #: The weights from before the stream began, and the sample weight that they stand for.
    inherited: Host | None = None
    inherited_weight: float = 0.0

    #: The window: rows that are kept as they came, in pieces. The last are not yet consolidated.
    X: tuple[Array, ...] = ()
    Y: tuple[Host, ...] = ()
    weight: Host | None = None
    n_pending: int = 0

    #: The other rows, as the quadratic `linear`·W + ½ W·`hessian`·W, or as the triangular `factor`
    #: of `[1 X Y]` less its `means`. These are yet to be multiplied by `decay`.
    hessian: Host | None = None
    linear: Host | None = None
    factor: Host | None = None
    means: Host | None = None
    decay: float = 1.0

    #: Of all consolidated rows: `Moments`, the prior's strength, and the inverse Hessian.
    moments: Host | None = None  # (4, n)
    target_means: Host | None = None
    strength: float = 0.0
    inverse: Host | None = None


def form_of(settings: Settings, n_features: int, n_outputs: int, inherits: bool) -> Form:
    linear, square = settings.loss is LEAST_SQUARES, (1 + n_features) ** 2
    exact = linear and not settings.l1 and not inherits
    if exact and (1 + n_features + n_outputs) ** 2 <= MOST_ELEMENTS:
        return "factor"
    if not linear and n_outputs * square <= MOST_ELEMENTS:
        return "blocks"
    return "shared" if square <= MOST_ELEMENTS else "diagonal"


def shapes(form: Form, n_features: int, n_outputs: int) -> dict[str, tuple[int, ...]]:
    """Those of the arrays of a stream, apart from its window."""
    n, m, width = n_features, n_outputs, 1 + n_features
    curvature = (m, width) if form == "diagonal" else (m if form == "blocks" else 1, width, width)
    return {
        "W": (m, width),
        "centre": (n,),
        "inherited": (m, width),
        "hessian": curvature,
        "linear": (m, width),
        "factor": (width + m, width + m),
        "means": (n + m,),
        "moments": (4, n),
        "target_means": (m,),
        "inverse": curvature,
    }


def objective_of(settings: Settings) -> str:
    return f"{settings.loss.function.__name__}, fit_intercept={settings.fit_intercept}"


def checksum(W: Host) -> int:
    return zlib.crc32(np.ascontiguousarray(W, W.dtype.newbyteorder("<")).data)


def continues(kept: dict[str, Any] | None, settings: Settings, W: Host) -> Stream | None:
    """The stream that led to W, unless the loss or the weights have been changed since."""
    if kept is None:
        return None
    stream = Stream(**kept)
    form = form_of(settings, W.shape[1] - 1, len(W), stream.inherited is not None)
    same = stream.form == form and stream.objective == objective_of(settings)
    return stream if same and stream.checksum == checksum(W) else None

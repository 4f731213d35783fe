"""What of a stream may leave the process: its sums, but none of the user's rows."""

from __future__ import annotations

import numpy as np

from adaline_xp.settings import Settings
from adaline_xp.solvers.online import curvature, least_squares, newton, window
from adaline_xp.solvers.online.outliers import tempered
from adaline_xp.solvers.online.state import Stream


@np.errstate(all="ignore")
def sealed(stream: Stream, settings: Settings) -> Stream:
    """The stream with its window moved into its factor, or into its quadratic."""
    if (raw := window.rows_of(stream)) is None:
        return stream
    if stream.form == "factor":
        return window.holding(least_squares.with_block(stream, raw), None)
    stream, moments = newton.described(stream, raw, settings, None)
    rows, loss, W = window.centred(raw, stream.centre), tempered(settings.loss), stream.W
    variances, lengths = (
        curvature.of_scores(rows, W, loss),
        curvature.lengths_of(rows, moments.variance),
    )
    hessian = curvature.measure(rows, variances, stream.form, lengths, len(lengths))
    linear = window.value_and_grad(rows, loss, W)[1] - curvature.times(hessian, W)
    if stream.hessian is not None and stream.linear is not None:
        hessian += stream.decay * stream.hessian
        linear += stream.decay * stream.linear
    # With no inverse, the next call finds the best weights for the rows that were pending.
    stream = window.holding(stream, None)._replace(inverse=None)
    return stream._replace(hessian=hessian, linear=linear, decay=1.0)

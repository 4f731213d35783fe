"""Runs fitted weights over some rows."""

from collections.abc import Callable
from typing import Any

from adaline_xp._types import Array, Host
from adaline_xp.backends import place
from adaline_xp.backends.rows import Data, Job
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import LEAST_SQUARES
from adaline_xp.training.survey import require_finite


def predict(X: Array, W: Host, plain: bool, finish: Callable[..., Array], **options: Any) -> Array:
    """`finish(xp, Z, **options)` for all rows, in their library and on their device."""
    rows = place("auto", Data(X), Coding(len(W)), W.dtype)
    with rows.active():
        runner = rows if plain else rows.tuned(Job(LEAST_SQUARES, rows.n_rows, predicts=True))
        result, finite = runner.predict(W, finish, **options)
        if not finite:
            require_finite(rows)
    return result

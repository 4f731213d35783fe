"""`eval_set`, `n_iter_no_change` and `callback`, for both estimators."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.jax_settings import imported_jax
from adaline_xp.settings import Settings
from adaline_xp.solvers.checkpoints import Checkpoints, schedule_of
from adaline_xp.solvers.held_out import Evaluation, HeldOut
from adaline_xp.solvers.monitor import Listener


class EpochInfo(NamedTuple):
    """What a `callback` is told after each epoch."""

    #: Counted from 1, and its entry in `cost_`.
    epoch: int
    cost: float
    #: Copies of the weights after the epoch, shaped like `coef_` and `intercept_`.
    coef: Host
    intercept: Any
    #: The epoch's entries in `eval_cost_` and `eval_score_`, if there is an `eval_set`.
    eval_cost: float | None = None
    eval_score: float | None = None


class Validation(NamedTuple):
    """Held-out rows, as they were given."""

    X: Any
    y: Any
    sample_weight: Any = None
    #: What an error calls them.
    name: str = "eval_set"


def held_out_rows(
    eval_set: Any, X_val: Any = None, y_val: Any = None, sample_weight_val: Any = None
) -> Validation | None:
    if any(part is not None for part in (X_val, y_val, sample_weight_val)):
        if eval_set is not None:
            raise ValueError("eval_set and X_val both name the held-out rows. Give one of them.")
        if X_val is None or y_val is None:
            raise ValueError("Held-out rows need both X_val and y_val.")
        return Validation(X_val, y_val, sample_weight_val, "X_val, y_val or sample_weight_val")
    if eval_set is None:
        return None
    is_sequence = isinstance(eval_set, tuple | list)
    if not (is_sequence and len(eval_set) in (2, 3)) or isinstance(eval_set[0], tuple):
        raise ValueError("eval_set must be one pair (X, y), or (X, y, sample_weight).")
    return Validation(*eval_set)


def checkpoints_for(
    eval_every: Any, held_out: HeldOut | None, run: Settings
) -> Checkpoints[Evaluation] | None:
    if (schedule := schedule_of(eval_every)) is None:
        return None
    require_evaluable(held_out is not None, run.n_iter_no_change is not None)
    assert held_out is not None
    return Checkpoints(schedule, held_out.evaluate)


def require_evaluable(has_held_out: bool, stops_early: bool) -> None:
    if not has_held_out:
        raise ValueError("eval_every needs held-out rows to evaluate on, such as an eval_set.")
    if stops_early:
        raise ValueError("n_iter_no_change counts epochs, so it cannot be used with eval_every.")


def listener_for(
    callback: Callable[[EpochInfo], Any], shaped: Callable[[Host, Host], tuple[Host, Any]]
) -> Listener:
    """The callback will run under the settings of NumPy and JAX that hold now, not the fit's."""
    if not callable(callback):
        raise ValueError(f"callback must be a function of one argument; got {callback!r}.")
    errors, jax = np.geterr(), imported_jax()
    wide = jax and jax.config.jax_enable_x64

    def listener(epoch: int, cost: float, W: Host, found: Evaluation | None) -> bool:
        info = EpochInfo(epoch, cost, *shaped(W[:, 1:].copy(), W[:, 0].copy()), *found or ())
        with np.errstate(**errors), jax.enable_x64(wide) if jax else contextlib.nullcontext():
            return bool(callback(info))

    return listener

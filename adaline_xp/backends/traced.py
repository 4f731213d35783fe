"""The programs that the fused kernels run: the loss and the update, traced from the rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from adaline_xp.backends.tracing import Program, Tracer, trace
from adaline_xp.rule.losses import Loss, LossFunction
from adaline_xp.rule.update import Steps, descend


@functools.cache
def _built_in(function: LossFunction) -> Program:
    return trace(function, 2)


def loss_program(loss: Loss) -> Program:
    """`(z, y) -> (delta, cost)`. A user's function is traced anew: what it refers to may change."""
    return _built_in(loss.function) if loss.built_in else trace(loss.function, 2)


@functools.cache
def _update_program(used: tuple[bool, ...], nesterov: bool) -> Program:
    def function(xp: Tracer, w: Any, velocity: Any, gradient: Any, *rest: Any) -> Sequence[Any]:
        *terms, speed, load = rest
        steps = Steps(*(term if on else None for term, on in zip(terms, used, strict=True)))
        return descend(xp, w, velocity, gradient, steps, speed, load, nesterov)

    return trace(function, 9)


def update_program(steps: Steps, nesterov: bool) -> Program:
    """`(w, velocity, gradient, rate, l2, l1, momentum, speed, load) -> (w, velocity)`."""
    return _update_program(tuple(term is not None for term in steps), nesterov)

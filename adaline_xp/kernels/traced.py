"""The programs that the fused kernels run: the loss and the update, traced from the rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from adaline_xp._types import Namespace
from adaline_xp.kernels.tracing import Parameter, Program, Symbol, trace
from adaline_xp.rule.losses import Huber, Loss, LossFunction
from adaline_xp.rule.update import Hyperparameters, UpdateTerms, descend


@functools.lru_cache(256)
def _built_in(function: LossFunction) -> Program:
    return trace(Huber(Parameter(function.epsilon)) if isinstance(function, Huber) else function, 2)


def loss_program(loss: Loss) -> Program:
    """`(z, y) -> (delta, cost)`. A user's function is traced anew: what it refers to may change."""
    if loss.built_in:
        return _built_in(loss.function)
    try:
        return trace(loss.function, 2)
    except (AttributeError, TypeError, ValueError) as error:
        raise NotImplementedError(f"the loss cannot be compiled ({error})") from error


@functools.cache
def update_program(terms: UpdateTerms) -> Program:
    """Its inputs are the arguments of the function below, and its outputs w and the velocity."""

    def function(
        xp: Namespace,
        w: Symbol,
        velocity: Symbol,
        gradient: Symbol,
        rate: Symbol,
        l2: Symbol,
        l1: Symbol,
        momentum: Symbol,
        step_scale: Symbol,
        batch_weight: Symbol,
    ) -> Sequence[Symbol]:
        hyper = Hyperparameters(
            rate=rate,
            l2=l2 if terms.l2 else None,
            l1=l1 if terms.l1 else None,
            momentum=momentum if terms.momentum else None,
        )
        return descend(xp, w, velocity, gradient, hyper, step_scale, batch_weight, terms.nesterov)

    return trace(function, 9)

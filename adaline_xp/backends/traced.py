"""The programs that the fused kernels run: the loss and the update, traced from the rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from adaline_xp._types import Array, Namespace
from adaline_xp.backends.tracing import Program, Symbol, Tracer, trace
from adaline_xp.rule.losses import Loss, LossFunction
from adaline_xp.rule.update import State, Steps, descend, update

#: A guided update makes at most this many sums.
_SUMS = 3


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


class _Summing(Tracer):
    """Notes what is summed over a model's weights, and takes each total as an input."""

    totals: list[Symbol]
    summands: list[Symbol]

    def sum(self, x: Symbol, **_: Any) -> Symbol:
        self.summands.append(x)
        return self.totals[len(self.summands) - 1]


@functools.cache
def _guided_programs(used: tuple[bool, ...], nesterov: bool) -> tuple[Program, Program]:
    def outputs(xp: _Summing, *inputs: Any) -> Sequence[Any]:
        w, memory, gradient, rate, l2, l1, momentum, speed, load, *status = inputs[:-_SUMS]
        xp.totals, xp.summands = list(inputs[-_SUMS:]), []
        given = w, memory, *status[:3], rate, l2, l1, momentum, None, *status[3:]
        kept: list[Any] = [value if on else None for value, on in zip(given, used, strict=True)]
        state = update(xp, State(*kept[:5]), gradient, Steps(*kept[5:]), (speed, load), nesterov)
        return [0 if value is None else value for value in state]

    def summands(xp: _Summing, *inputs: Any) -> Sequence[Any]:
        outputs(xp, *inputs)
        return [*xp.summands, 0, 0][:_SUMS]

    return trace(summands, 14 + _SUMS, _Summing), trace(outputs, 14 + _SUMS, _Summing)


def update_programs(state: State, steps: Steps, nesterov: bool) -> tuple[Program, ...]:
    """`(w, velocity, gradient, rate, l2, l1, momentum, speed, load) -> (w, velocity)`.

    A guided update has two programs, which give each weight's three summands and its new `State`.
    They also take a line of `status` and the three totals, which the first ignores.
    """
    if state.guided:
        return _guided_programs(tuple(part is not None for part in (*state, *steps)), nesterov)
    return (_update_program(tuple(term is not None for term in steps[:4]), nesterov),)


def status(xp: Namespace, state: State, steps: Steps) -> Array:
    """Each model's streak, running, updates, limit and rounding: `(K, 5)`, in float64."""
    table = xp.zeros((len(state.W), 1, 5))
    for at, value in enumerate((*state[2:], steps.limit, steps.rounding)):
        if value is not None:
            table[..., at : at + 1] = value
    return table[:, 0]


def advanced(state: State, W: Array, memory: Array, table: Array) -> State:
    """The state that a kernel left in its arrays."""
    own = table.T[:3, :, None, None]
    parts = zip(state, (W, memory, *own), strict=True)
    return State(*(None if old is None else new.astype(old.dtype) for old, new in parts))

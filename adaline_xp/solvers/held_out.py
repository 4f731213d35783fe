"""The cost and score of some weights on held-out rows, from one read of them on their device."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.dataset import Dataset
from adaline_xp.dispatch.choose import choose
from adaline_xp.rule import prediction, statistics
from adaline_xp.rule.delta_rule import weighted
from adaline_xp.rule.gradient import Block, column_sums, scores
from adaline_xp.rule.losses import LEAST_SQUARES, Activation, LossFunction
from adaline_xp.settings import Settings
from adaline_xp.solvers import factor
from adaline_xp.solvers.feature_statistics import require_finite, rough_mean
from adaline_xp.solvers.problem import Problem

Targets: TypeAlias = Literal["classes", "multilabel", "numbers"]


class Evaluation(NamedTuple):
    #: Summed over the rows, as `cost_` is.
    cost: float
    #: Accuracy, or R².
    score: float


@contextlib.contextmanager
def blaming_eval_set() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In eval_set: {error}") from error


def _tally(
    xp: Namespace,
    block: Block,
    W: Array,
    class_weight: Array,
    *,
    loss: LossFunction,
    activation: Activation,
    targets: Targets,
) -> tuple[Array, Array]:
    """Each output's cost, and the weight of the rows that are right or each squared error."""
    z, Y, threshold = scores(xp, block.X, W), block.Y, activation.threshold
    cost = loss(xp, z, Y)[1]
    if targets == "numbers":
        merit = (activation.function(xp, z) - Y) ** 2
    elif targets == "multilabel":
        right = prediction.above(xp, z, threshold=threshold) == (Y == 1)
        merit = xp.astype(xp.all(right, axis=1, keepdims=True), z.dtype)
    else:
        true, said = (prediction.class_numbers(xp, a, threshold=threshold) for a in (Y, z))
        merit = xp.astype(true == said, z.dtype)[:, None]
        cost = weighted(cost, xp.take(class_weight, true))
    cost, merit = (column_sums(xp, weighted(a, block.weight), xp.float64) for a in (cost, merit))
    return cost, merit


def _spreads(data: Dataset) -> Host:
    """Each target's Σs·(y − ȳ)²."""
    shift = rough_mean(data, statistics.target_moments, data.shape.n_outputs)
    total, first, second = data.reduce(statistics.target_moments, shift)
    return np.asarray(second - first * first / total)


class HeldOut:
    """`class_weight` has one for each class. It weighs the cost, as in training, but no score."""

    def __init__(
        self, problem: Problem, settings: Settings, targets: Targets, class_weight: Host
    ) -> None:
        self.total_weight, self.targets, data = problem.total_weight, targets, problem.data
        loss = settings.loss.function
        # JAX knows a function by its identity, and would miss a change to what a user's refers to.
        self._loss = loss if settings.loss.built_in else functools.partial(loss)
        self._activation = settings.activation
        with data.active():
            if targets == "numbers":
                self._spreads = _spreads(data)
                linear = settings.loss is LEAST_SQUARES and settings.eta is not None
                if linear and choose(data.shape, problem.job([settings], False)).table == "factor":
                    # An epoch on the factor takes no pass over X, so neither may this.
                    data = data.like(factor.reduce_rows(data).data(None))
        self.data, self._class_weight = data, class_weight.astype(data.dtype)

    def evaluate(self, W: Host) -> Evaluation:
        with self.data.active():
            costs, merits = self.data.reduce(
                _tally,
                W.astype(self.data.dtype, copy=False),
                self._class_weight,
                loss=self._loss,
                activation=self._activation,
                targets=self.targets,
            )
            if not math.isfinite(cost := float(costs.sum())):
                with blaming_eval_set():
                    require_finite(self.data)
            if self.targets != "numbers":
                return Evaluation(cost, float(merits[0]) / self.total_weight)
            # As in scikit-learn, a constant target scores 1 or 0.
            unexplained = np.where(self._spreads > 0, merits / self._spreads, merits > 0)
        return Evaluation(cost, 1 - float(unexplained.mean()))

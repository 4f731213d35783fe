"""The cost and score of some weights on held-out rows, from one read of them on their device."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from adaline_xp._types import Array, Host, Namespace
from adaline_xp.data.blocks import Sums
from adaline_xp.data.dataset import Dataset
from adaline_xp.dispatch.build import make_kernel, make_plan
from adaline_xp.dispatch.choose import choose
from adaline_xp.kernels.protocol import Job, Kernel
from adaline_xp.rule import prediction, statistics
from adaline_xp.rule.delta_rule import weighted
from adaline_xp.rule.gradient import Block, column_sums, scores
from adaline_xp.rule.losses import LEAST_SQUARES, Activation, Loss, LossFunction
from adaline_xp.settings import Settings
from adaline_xp.solvers import factor
from adaline_xp.solvers.feature_statistics import require_finite, rough_mean
from adaline_xp.solvers.problem import Problem

type Targets = Literal["classes", "multilabel", "numbers"]
#: About as many as the automatic solver takes.
_NEWTON_EPOCHS = 20


class Evaluation(NamedTuple):
    #: Summed over the rows, as `cost_` is.
    cost: float
    #: Accuracy, or R².
    score: float


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from error


def _merits(xp: Namespace, z: Array, Y: Array, activation: Activation, targets: Targets) -> Array:
    """Each squared error. Or, in a row that is right, 1 at its class or at all of its labels.

    It can be traced, and so cannot tell which of two equal scores is the first. A tie is NaN.
    """
    if targets == "numbers":
        return (activation.function(xp, z) - Y) ** 2
    on = xp.where(Y == 1, xp.ones_like(z), 0.0)
    if targets == "classes":
        top = xp.where(z >= xp.max(z, axis=1, keepdims=True), xp.ones_like(z), 0.0)
        return xp.where(xp.sum(top, axis=1, keepdims=True) > 1, math.nan, top * on)
    right = xp.where(prediction.above(xp, z, threshold=activation.threshold), on, 1 - on)
    return xp.min(right, axis=1, keepdims=True) * right


@functools.lru_cache(256)
def _with_merits(loss: LossFunction, activation: Activation, targets: Targets) -> Loss:
    """A loss whose Δ is the merits, so that a kernel gives their sums as the biases' gradient."""

    def both(xp: Namespace, z: Array, Y: Array) -> tuple[Array, Array]:
        return _merits(xp, z, Y, activation, targets), loss(xp, z, Y)[1]

    return Loss(both)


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
    """The sums of the costs and of the merits."""
    z, Y, threshold = scores(xp, block.X, W), block.Y, activation.threshold
    cost = loss(xp, z, Y)[1]
    if targets == "classes":
        true, said = (prediction.class_numbers(xp, a, threshold=threshold) for a in (Y, z))
        merit = xp.astype(true == said, z.dtype)[:, None]
        cost = weighted(cost, xp.take(class_weight, true))
    else:
        merit = _merits(xp, z, Y, activation, targets)
    cost, merit = (column_sums(xp, weighted(a, block.weight), xp.float64) for a in (cost, merit))
    return cost, merit


def _spreads(data: Dataset) -> Host:
    """Each target's Σs·(y − ȳ)²."""
    shift = rough_mean(data, statistics.target_moments, data.shape.n_outputs)
    total, first, second = data.reduce(statistics.target_moments, shift)
    return np.asarray(second - first * first / total)


def r_squared(errors: Host, spreads: Host) -> float:
    """From each target's Σs·(ŷ − y)² and Σs·(y − ȳ)². A constant target scores 1 or 0."""
    return 1 - float(np.divide(errors, spreads, 1.0 * (errors > 0), where=spreads > 0).mean())


class HeldOut:
    """`class_weight` has one for each class. It weighs the cost, as in training, but no score."""

    def __init__(
        self, problem: Problem, settings: Settings, targets: Targets, class_weight: Host, name: str
    ) -> None:
        self.name, self._settings = name, settings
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
        self._kernels: dict[int, Kernel | None] = {}

    def _fused_kernel(self, n_models: int) -> Kernel | None:
        """In NumPy or CuPy, the loss alone takes longer than a compiled pass."""
        data, m, settings = self.data, self.data.shape.n_outputs, self._settings
        weighs_classes = (self._class_weight != 1).any()
        compiles = data.shape.platform in ("cpu", "cuda") or n_models > 1
        # With the merits, each Huber loss would be a function of its own to compile.
        lasting = settings.loss.built_in and settings.epsilon is None
        if not compiles or weighs_classes or not lasting:
            return None
        targets = "multilabel" if self.targets == "classes" and m == 1 else self.targets
        loss = _with_merits(self._loss, self._activation, targets)
        n_epochs = (
            settings.n_iter if settings.eta is not None else min(settings.n_iter, _NEWTON_EPOCHS)
        )
        job = Job(loss, None, n_epochs, n_models, settings.algorithm, only_bias=True)
        plan = make_plan(data, job)
        return None if plan.kernel == "reference" else make_kernel(plan, data, job)

    def _tallied(self, W: Host) -> Sums:
        options = {"loss": self._loss, "activation": self._activation, "targets": self.targets}
        return self.data.reduce(_tally, W, self._class_weight, sample=None, **options)

    def _sums(self, W: Host) -> list[Sums]:
        if len(W) not in self._kernels:
            self._kernels[len(W)] = self._fused_kernel(len(W))
        if not (kernel := self._kernels[len(W)]):
            return list(map(self._tallied, W))
        device = kernel.data.device
        costs, gradient = device.get_all(*kernel.value_and_grad(device.put(W)))
        return [
            (cost, merits) if np.isfinite(merits).all() else self._tallied(own)
            for own, cost, merits in zip(W, costs, gradient[..., 0], strict=True)
        ]

    def _evaluation(self, costs: Host, merits: Host) -> Evaluation:
        if self.targets == "numbers":
            return Evaluation(float(costs.sum()), r_squared(merits, self._spreads))
        right = merits.sum() if self.targets == "classes" else merits[0]
        return Evaluation(float(costs.sum()), float(right) / self.total_weight)

    def evaluate(self, W: Host) -> list[Evaluation]:
        """Of a stack of models, in one read. One whose weights have overflowed gives NaN."""
        finite = np.asarray(np.isfinite(W).all(axis=(1, 2)))
        # Any weights will do in their place, so long as no scores are tied.
        stand_in = np.arange(W.shape[1])[:, None] * (np.arange(W.shape[2]) == 0)
        W = np.where(finite[:, None, None], W, stand_in).astype(self.data.dtype)
        with self.data.active():
            found = [self._evaluation(*sums) for sums in self._sums(W)]
            if not any(math.isfinite(own.cost) for own in found):
                with blaming(self.name):
                    require_finite(self.data)
        nothing = Evaluation(math.nan, math.nan)
        return [own if sound else nothing for own, sound in zip(found, finite, strict=True)]

"""Times whole fits of the default sigmoid rule, ours and the peers', and checks their accuracy."""

from __future__ import annotations

import functools
import statistics
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Arrays
from adaline_xp.data.placement import load, place
from adaline_xp.datasets import make_multiclass
from adaline_xp.dispatch.build import kernel_for
from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.inputs.arrays import exact_arithmetic
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.machine import on_gpu
from adaline_xp.measuring.ceilings import ceilings, seconds
from adaline_xp.measuring.peers import Fit, peers_for
from adaline_xp.rule.gradient import Coding
from adaline_xp.rule.losses import ACTIVATIONS
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms

OURS = "adaline_xp"
#: The epochs that are held against float64, and the most that an accurate run may be off by.
_CHECKED_EPOCHS, _TOLERANCE = 5, {"float32": 1e-5, "float64": 1e-12}


class Shape(NamedTuple):
    rows: int
    features: int
    classes: int
    dtype: str = "float32"

    @property
    def working_dtype(self) -> str:
        """The peers get a copy of X in it."""
        return "float64" if self.dtype == "float64" else "float32"

    @property
    def coding(self) -> Coding:
        return Coding(1 if self.classes == 2 else self.classes)


#: The sizes for a GPU. A CPU takes an eighth of the rows.
SHAPES = {
    "narrow": Shape(16_000_000, 32, 4),
    "tall": Shape(4_000_000, 256, 10),
    "pixels": Shape(2_000_000, 784, 10),
    "tall64": Shape(2_000_000, 256, 10, "float64"),
    "probe": Shape(1_000_000, 1024, 100),
    "wide": Shape(500_000, 2048, 1000),
}


class Timing(NamedTuple):
    backend: str
    name: str
    algorithm: str
    epochs: int
    #: The median of whole fits after the first, what the first took beyond that, and moving X.
    fit_seconds: float
    compile_seconds: float
    transfer_seconds: float
    rows_per_second: float
    gigabytes_per_second: float
    share_of_ceiling: float
    ceiling: str
    #: Against the plain rule in float64.
    gradient_error: float
    cost_error: float
    accurate: bool
    costs: list[float]


def sized_for(backend: str, shape: Shape) -> Shape:
    return shape if on_gpu(backend) else shape._replace(rows=shape.rows // 8)


class Bench:
    """One data set, resident on one backend."""

    def __init__(self, shape: Shape, backend: str, epochs: int | None = None) -> None:
        self.shape, self.backend, self.eta = shape, backend, 2 / shape.rows
        self.epochs = epochs or (100 if on_gpu(backend) else 20)
        self.start = np.random.RandomState(1).normal(
            0, 0.01, (shape.coding.n_outputs, 1 + shape.features)
        )
        self.move: Callable[[Host], Array] = load(backend).moved
        X, self.y = make_multiclass(*shape[:3], dtype=shape.working_dtype)
        self.X = (np.abs(X) if shape.dtype == "uint8" else X).astype(shape.dtype, copy=False)
        self.algorithm = ""
        float(self.move(np.zeros(1))[0])  # Starts the device.
        self.transfer_seconds = seconds(self._transfer)

    def _transfer(self) -> None:
        self.X, self.y = self.move(self.X), self.move(self.y)
        with exact_arithmetic():
            float(self.X[-1, -1])

    def _ours(self, eta: float, n_epochs: int) -> tuple[Host, Host]:
        model = AdalineClassifier(
            eta=eta, n_iter=n_epochs, backend=self.backend, algorithm="fused"
        ).fit(self.X, self.y)
        self.algorithm = model.algorithm_
        return np.column_stack([model.intercept_, model.coef_]), model.cost_

    def names(self) -> list[str]:
        return [OURS, *peers_for(self.X)]

    def contestant(self, name: str) -> Fit:
        if name == OURS:
            return self._ours
        dtype = self.shape.working_dtype
        with exact_arithmetic():
            X, start = self.X.astype(dtype, copy=False), self.move(self.start.astype(dtype))
            fit = peers_for(X)[name](X, self.y, start)

        def in_context(eta: float, n_epochs: int) -> tuple[Host, Host]:
            with exact_arithmetic():
                return fit(eta, n_epochs)

        return in_context

    @functools.cached_property
    def _reference(self) -> tuple[Host, Host]:
        """The first gradient and the first costs, in float64."""
        data = place(self.backend, Arrays(self.X, self.y), self.shape.coding, np.dtype(float))
        job = Job(ACTIVATIONS["sigmoid"].losses["squared"], algorithm="plain", update=UpdateTerms())
        with data.active():
            kernel, (W, rate) = (
                kernel_for(data, job),
                data.device.put_all([self.start[None], np.array(self.eta)]),
            )
            chunk = EpochChunk(min(self.epochs, _CHECKED_EPOCHS), np.ones((1, 1, 2)))
            costs = kernel.run_epochs(State(W), Hyperparameters(rate), chunk).costs
            return data.device.get(kernel.value_and_grad(W)[1])[0], costs[:, 0]

    def measure(
        self, name: str, repeats: int = 3, timer: Callable[[Any, int], float] | None = None
    ) -> Timing:
        """`timer(call, repeats)` gives the median seconds of a call."""
        fit, shape, costs = self.contestant(name), self.shape, []
        first = seconds(lambda: costs.extend(fit(self.eta, self.epochs)[1].tolist()))
        call, repeats = functools.partial(fit, self.eta, self.epochs), 1 if first > 10 else repeats
        warm = (
            timer(call, repeats)
            if timer
            else statistics.median(seconds(call) for _ in range(repeats))
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            gradient = self.start - fit(1.0, 1)[0]
        true_gradient, true_costs = self._reference
        gradient_error = float(
            np.linalg.norm(gradient - true_gradient) / np.linalg.norm(true_gradient)
        )
        cost_error = float(np.abs(costs[: len(true_costs)] / true_costs - 1).max())
        itemsize, epoch = self.X.dtype.itemsize, warm / self.epochs
        floor, ceiling = ceilings(self.backend, shape.working_dtype).floor(
            *shape[:2], shape.coding.n_outputs, itemsize
        )
        return Timing(
            backend=self.backend,
            name=name,
            algorithm=self.algorithm if name == OURS else "",
            epochs=self.epochs,
            fit_seconds=warm,
            compile_seconds=max(first - warm, 0.0),
            transfer_seconds=self.transfer_seconds,
            rows_per_second=shape.rows / epoch,
            gigabytes_per_second=shape.rows * shape.features * itemsize / epoch / 1e9,
            share_of_ceiling=floor / epoch,
            ceiling=ceiling,
            gradient_error=gradient_error,
            cost_error=cost_error,
            accurate=gradient_error <= 1e-5 and cost_error <= _TOLERANCE[shape.working_dtype],
            costs=costs,
        )


def compare(
    shape: Shape, backends: list[str], peers: bool, epochs: int | None, repeats: int = 3
) -> Iterator[Timing]:
    for backend in backends:
        bench = Bench(shape, backend, epochs)
        for name in bench.names() if peers else [OURS]:
            yield bench.measure(name, repeats)
        del bench  # Its X must go before the next one is made.


def largest_cost_gap(timings: list[Timing]) -> float:
    """Between our backends, as a share of the cost, over the epochs that they all ran."""
    ours = [timing.costs for timing in timings if timing.name == OURS]
    costs = np.array([own[: min(map(len, ours))] for own in ours])
    return float((np.ptp(costs, axis=0) / costs.max(axis=0)).max())

"""Cases of the textbook sigmoid rule, each held against float64."""

from __future__ import annotations

import functools
import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.data.placement import load
from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.inputs.arrays import exact_arithmetic
from adaline_xp.measuring import peers
from adaline_xp.measuring.case import OURS, Case, Trial, Verdict, relative_error
from adaline_xp.measuring.data import in_float64, sparse_rows, waited
from adaline_xp.studies.sweep import sweep

#: The most that accurate costs are off by, as docs/backends.md promises, and an accurate gradient.
COST_BOUNDS, _GRADIENT_BOUND = {"float32": 1e-5, "float64": 1e-12}, 1e-5
_CHECKED_EPOCHS, _GRADIENT_EPOCHS = 3, 10


def cost_error(costs: Host, true: Host) -> float:
    """The worst epoch's, of those that `true` has."""
    return max(map(relative_error, costs[: len(true)], true[: len(costs)]))


@dataclass(frozen=True, kw_only=True)
class Epochs(Case):
    epochs: int = 100
    #: A peer has no set-up to spread over its epochs, so fewer may time it as well.
    peer_epochs: int | None = None
    batch_size: int | None = None
    shuffle: bool = False

    unit, products = "epoch", 2

    def units(self, name: str) -> int:
        return self.epochs if name == OURS else min(self.epochs, self.peer_epochs or self.epochs)

    def names(self, backend: str) -> list[str]:
        found = peers.peers_for(backend, self.shape.working_dtype)
        return [OURS, *(name for name in found if not (self.batch_size and name == peers.TORCH))]

    def model(self, backend: str) -> AdalineClassifier:
        return AdalineClassifier(
            eta=self.shape.eta,
            n_iter=self.epochs,
            batch_size=self.batch_size,
            shuffle=self.shuffle,
            backend=backend,
            algorithm="fused",
        )

    def fitted(self, model: AdalineClassifier) -> AdalineClassifier:
        return model.fit(*self.rows(model.backend))

    def drawn(self, n_epochs: int) -> tuple[Host, Host | None]:
        """The estimators' start, and each epoch's order."""
        random, shape = np.random.RandomState(1), self.shape
        start = random.normal(0, 0.01, (shape.n_outputs, 1 + shape.features))
        if not self.shuffle:
            return start, None
        return start, np.stack([random.permutation(shape.rows) for _ in range(n_epochs)])

    def _ours(self, backend: str, steps: Host) -> tuple[Host, Host, str]:
        model = self.model(backend).set_params(eta=steps[0], n_iter=len(steps))
        if steps[-1] != steps[0]:
            model.set_params(schedule=lambda t: float(t == 1))
        model = self.fitted(model)
        return np.column_stack([model.intercept_, model.coef_]), model.cost_, model.algorithm_

    def _peer(self, backend: str, name: str) -> peers.Fit:
        dtype, move, (X, y) = self.shape.working_dtype, load(backend).moved, self.rows(backend)
        start, orders = self.drawn(self.units(name))
        batches = (self.batch_size, None if orders is None else move(orders))
        with exact_arithmetic():
            given = waited(X if X.dtype == dtype else X.astype(dtype)), y, move(start.astype(dtype))
            return peers.peers_for(backend, dtype)[name](*given, *batches * bool(self.batch_size))

    def trial(self, backend: str, name: str) -> Trial:
        n_epochs, peer = self.units(name), None if name == OURS else self._peer(backend, name)

        def fit(steps: Host) -> tuple[Host, Host, str]:
            if peer is None:
                return self._ours(backend, steps)
            with exact_arithmetic(), np.errstate(over="ignore"):
                return *peer(steps), ""

        @functools.cache
        def gradient() -> Host:
            """A step of 1 and then none. A fit of a single epoch would get other kernels."""
            steps = np.eye(1, n_epochs if peer else min(n_epochs, _GRADIENT_EPOCHS))[0]
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                return self.drawn(1)[0] - fit(steps)[0]

        def judge(result: tuple[Host, Host, str]) -> Verdict:
            (_, costs, algorithm), (true_gradient, true_costs) = result, _in_float64(self)
            of_costs = cost_error(costs, true_costs)
            of_gradient = None if self.batch_size else relative_error(gradient(), true_gradient)
            return Verdict(
                error=max(of_costs, of_gradient or 0),
                accurate=of_costs <= COST_BOUNDS[self.shape.working_dtype]
                and (of_gradient or 0) <= _GRADIENT_BOUND,
                epochs=n_epochs,
                algorithm=algorithm,
                gradient_error=of_gradient,
                cost_error=of_costs,
                costs=tuple(costs.tolist()),
            )

        call = functools.partial(fit, np.full(n_epochs, self.shape.eta))
        return Trial(call, judge, gradient if peer and not self.batch_size else None)


@functools.cache
def _in_float64(case: Epochs) -> tuple[Host | None, Host]:
    """The first gradient of a full batch, and the first costs."""
    (X, y), n_epochs = case.rows(), min(case.epochs, _CHECKED_EPOCHS)
    xp, (start, orders) = array_namespace(y), case.drawn(n_epochs)
    W, first, costs = xp.asarray(start), None, np.zeros(n_epochs)
    if case.batch_size:  # Each product with float64 weights widens its own batch.
        fit = peers.eager(X, y, W, case.batch_size, None if orders is None else xp.asarray(orders))
        return None, fit(np.full(n_epochs, case.shape.eta))[1]
    for epoch in range(n_epochs):
        gradient = xp.zeros_like(W)
        for block, labels in in_float64(X, y, len(W)):
            Y = peers.one_hot(xp, labels, W)
            slopes, bias, cost = peers.step(xp, block, Y, W[:, 1:], W[:, 0], 1.0, is_sparse(X))
            gradient += W - xp.concat([bias[:, None], slopes], axis=1)
            costs[epoch] += float(cost)
        W, first = W - case.shape.eta * gradient, to_host(gradient) if first is None else first
    return first, costs


@dataclass(frozen=True, kw_only=True)
class FortranOrder(Epochs):
    def make(self) -> tuple[Array, Array]:
        X, y = super().make()
        return X.copy("F"), y

    def names(self, backend: str) -> list[str]:
        return [] if backend == "jax" else super().names(backend)  # JAX has one order.


@dataclass(frozen=True, kw_only=True)
class Sparse(Epochs):
    #: In each row.
    entries: int

    products = 0

    @property
    def footprint(self) -> int:
        return 16 * self.shape.rows * (2 * self.entries + self.shape.n_outputs)

    def make(self) -> tuple[Array, Array]:
        return sparse_rows(self.shape, self.entries)

    def names(self, backend: str) -> list[str]:
        return [] if backend == "jax" else [OURS, peers.eager_name(backend)]


@functools.lru_cache(1)
def _on_host(case: Case) -> tuple[Host, ...]:
    return tuple(map(to_host, case.rows()))


@dataclass(frozen=True, kw_only=True)
class Streamed(Epochs):
    """X is on the host, and CuPy's pool has room for half of it."""

    products = 0

    def names(self, backend: str) -> list[str]:
        return [OURS] * (backend == "cupy")

    def trial(self, backend: str, name: str) -> Trial:
        _on_host(self)
        return super().trial(backend, name)

    def fitted(self, model: AdalineClassifier) -> AdalineClassifier:
        (X, y), pool = _on_host(self), sys.modules["cupy"].get_default_memory_pool()
        before = pool.get_limit()
        pool.set_limit(pool.used_bytes() + max(X.nbytes // 2, 1 << 25))
        try:
            return model.fit(X, y)
        finally:
            pool.set_limit(before)


@dataclass(frozen=True, kw_only=True)
class Sweep(Epochs):
    """Sixteen steps, of which the last is checked."""

    unit, products = "call", 0

    def units(self, name: str) -> int:
        return 1

    def names(self, backend: str) -> list[str]:
        return [OURS, f"{OURS}, one by one"]

    def trial(self, backend: str, name: str) -> Trial:
        model, rows = self.model(backend), self.rows(backend)
        steps = np.geomspace(self.shape.eta / 300, self.shape.eta, 16)

        def last_costs() -> Any:
            if name == OURS:
                return sweep(model, *rows, {"eta": steps}).costs[-1]
            for eta in steps:
                fitted = clone(model).set_params(eta=eta).fit(*rows)
                fitted.score(*rows)
            return fitted.cost_

        def judge(costs: Host) -> Verdict:
            error = cost_error(costs, _in_float64(self)[1])
            return Verdict(error, error <= COST_BOUNDS[self.shape.working_dtype], self.epochs)

        return Trial(last_costs, judge)

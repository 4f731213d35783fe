"""Rows that run in the Triton kernels where those suit the job, and on cuBLAS where they do not."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from adaline_xp._types import Array, Host
from adaline_xp.backends import blocks
from adaline_xp.backends.gpu import tiles
from adaline_xp.backends.gpu.check import Fit, check, check_moments
from adaline_xp.backends.gpu.engine import Engine, feature_moments
from adaline_xp.backends.gpu.spec import Spec
from adaline_xp.backends.rows import Job, Ran, Rows, Speed, Stretch, Sums
from adaline_xp.backends.traced import loss_program, update_program
from adaline_xp.errors import KernelWarning
from adaline_xp.rule import statistics
from adaline_xp.rule.losses import LEAST_SQUARES, Loss
from adaline_xp.rule.update import State, Steps

#: The kernels that have agreed with the plain rule in this process.
_checked: set[Hashable] = set()


@contextlib.contextmanager
def _or_plain() -> Iterator[None]:
    """Turns a kernel's failure into a warning. The caller then runs the plain rule."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2]
        message = f"A fused kernel cannot be used, so the plain rule runs. {type(error).__name__}: "
        warnings.warn(message + cause, KernelWarning, stacklevel=3)


def _once(key: Hashable, test: Callable[[], None]) -> None:
    if key not in _checked:
        test()
        _checked.add(key)


class Fused(Rows):
    """Mixed into rows whose arrays `gpu` can launch kernels on."""

    algorithm = "fused"
    speed = Speed(2e-6, 3e-12, 2e-14)
    gpu: Any
    job: Job
    engines: dict[Hashable, Engine | None]

    def tuned(self, job: Job) -> Rows:
        rows = self.recast(type(self))
        rows.job, rows.engines = job, {}
        return rows

    def suits(self, job: Job) -> bool:
        """Whether some kernel is made for the shape of the job."""
        with _or_plain():
            spec = self._spec(job.loss, job.n_models, self.dtype.name, False, False)
            return job.batch_size == 1 or tiles.covers(spec)
        return False

    def _spec(self, loss: Loss, n_models: int, held: str, centred: bool, ordered: bool) -> Spec:
        X, y, weight = self.data
        strides = [stride // X.itemsize for stride in X.strides]
        axis = 1 if strides[1] == 1 or self.n_features == 1 else 0 if strides[0] == 1 else None
        aligned = axis is not None and self.gpu.address(X) % 16 == 0
        return Spec(
            loss=loss_program(loss),
            n=self.n_features,
            m=self.coding.n_outputs,
            n_models=n_models,
            off=self.coding.off,
            dtype=self.dtype.name,
            stored=X.dtype.name,
            held=held,
            dense_axis=axis,
            unit=math.gcd(strides[0], 16) if aligned and axis == 1 else 1,
            labelled=y is not None and y.ndim == 1,
            weighted=weight is not None,
            centred=centred,
            ordered=ordered,
        )

    def _build(
        self, job: Job, W: Array, centre: Array | None, fit: Fit | None, ordered: bool
    ) -> Engine | None:
        spec = self._spec(job.loss, len(W), W.dtype.name, centre is not None, ordered)
        engine = Engine(self.gpu, spec, self.data, centre, job)
        if not (engine.makes_updates if fit else engine.takes_gradients):
            return None
        key = self.gpu, spec, fit and (engine.resident, update_program(fit[1], job.nesterov))
        _once(key, lambda: check(self.gpu, spec, job, fit))
        return engine

    def _engine(
        self,
        job: Job,
        W: Array,
        centre: Array | None,
        fit: Fit | None = None,
        ordered: bool = False,
    ) -> Engine | None:
        key = job.loss, W.shape, W.dtype, id(centre), fit is None
        if key not in self.engines:
            self.engines[key] = None
            with _or_plain():
                self.engines[key] = self._build(job, W, centre, fit, ordered)
        self.algorithm = "fused" if self.engines[key] else "plain"
        return self.engines[key]

    def gradient(
        self, loss: Loss, W: Array, centre: Array | None, batch: slice | Array | None = None
    ) -> Sums:
        whole = batch is None or (isinstance(batch, slice) and batch == slice(0, self.n_rows))
        job = self.job._replace(loss=loss, batch_size=self.n_rows)
        if whole and (engine := self._engine(job, W, centre)):
            return engine.gradient(W)
        return super().gradient(loss, W, centre, batch)

    def _blocks_are_faster(self) -> bool:
        products = blocks.products_per_row(self.n_features, self.coding.n_outputs)
        one_by_one = 4e-7 + 5e-11 * self.n_features * self.coding.n_outputs
        return 3e-3 + self.n_rows * products * 1e-13 < self.n_rows * one_by_one

    def run(
        self, job: Job, state: State, steps: Steps, centre: Array | None, stretch: Stretch
    ) -> Ran:
        if blocks.suits(self, job, steps, stretch) and self._blocks_are_faster():
            self.algorithm = "block"
            return blocks.run(self, job, state, steps, centre, stretch)
        fit, ordered = (state, steps), stretch.order is not None
        if engine := self._engine(job, state.W, centre, fit, ordered):
            return engine.run(state, steps, stretch)
        return super().run(job, state, steps, centre, stretch)

    def reduce(self, function: Callable[..., Sums], *arrays: Host, **options: Any) -> Sums:
        if function is statistics.feature_moments and not options:
            with _or_plain():
                spec = self._spec(LEAST_SQUARES, 1, self.dtype.name, False, False)
                _once((self.gpu, spec, function), lambda: check_moments(self.gpu, spec))
                return feature_moments(self.gpu, spec, self.data, arrays[0])
        return super().reduce(function, *arrays, **options)

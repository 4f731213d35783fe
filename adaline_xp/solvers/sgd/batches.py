"""The order of the rows and the scale of each step, drawn on the host for every backend."""

from __future__ import annotations

import functools
from numbers import Integral
from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.data.libraries import to_host
from adaline_xp.dispatch.build import permutation_for
from adaline_xp.kernels.protocol import EpochChunk, Job
from adaline_xp.rule.losses import PERCEPTRON
from adaline_xp.settings import Settings

#: An automatic step falls in so many stages. Within one, lazy updates of sparse rows are cheap.
_STAGES = 32


class Batches:
    """Deals out the epochs of one fit, a chunk at a time."""

    def __init__(
        self,
        data: Dataset,
        job: Job,
        settings: Settings,
        total_weight: float,
        penalised: bool,
        generator: np.random.RandomState | None,
        t: int,
    ) -> None:
        self.settings, self.generator, self.t = settings, generator, t
        self.permutation = permutation_for(data, job)
        #: Orders drawn but not dealt, with the generator's state after any that may end a chunk.
        self._drawn: list[tuple[Host, Any]] = []
        self.generator_state: Any = None
        # A generator that the user holds must not run ahead of the fit.
        own = generator is not None and isinstance(settings.random_state, Integral)
        self._draws_ahead = own and data.shape.platform == "cuda" and not job.online
        self.n_rows = n_rows = data.shape.n_rows
        size = job.rows_per_batch(n_rows)
        self.per_epoch = -(-n_rows // size)
        self.first, self.last = (
            t,
            t + (self.per_epoch if job.online else settings.n_updates(n_rows)),
        )
        self.fades = settings.eta is None and settings.loss is not PERCEPTRON
        # One value stands for all batches unless the last is shorter, and that matters.
        self.batch_weights = np.full(1, total_weight * size / n_rows)
        self.mean = settings.mean and settings.eta is not None
        if self.fades:  # Each batch carries an equal share of the penalty.
            self.batch_weights[0], penalised = total_weight / self.per_epoch, False
        if n_rows % size and (self.mean or penalised):
            self.batch_weights = np.repeat(self.batch_weights, self.per_epoch)
            self.batch_weights[-1] *= n_rows % size / size
        weighted = penalised and self.per_epoch > 1 and data.arrays.weight is not None
        self.weight = to_host(data.arrays.weight).astype(np.float64) if weighted else None  # type: ignore[arg-type]
        self.size = size

    @property
    def finished(self) -> bool:
        return self.t >= self.last

    @property
    def epochs_left(self) -> int:
        """The last may be cut short."""
        return -((self.t - self.last) // self.per_epoch)

    @property
    def most_epochs(self) -> int:
        """Bounds the memory of a chunk."""
        scheduled = self.settings.schedule or self.settings.power_t or self.fades
        each = self.n_rows if self.generator else self.per_epoch if scheduled else 1
        # Nothing hides the drawing of a first chunk, so it is shorter where later ones are hidden.
        return max(1, (1 << (20 if self._draws_ahead else 21)) // each)

    def _schedule(self, n_epochs: int) -> Host | float:
        settings = self.settings
        size = n_epochs * self.per_epoch
        times = range(self.t + 1, min(self.t + size, self.last) + 1)
        if settings.schedule:
            scales = np.fromiter(map(settings.schedule, times), float, len(times))
            if len(bad := np.flatnonzero(~(np.isfinite(scales) & (scales >= 0)))):
                raise ValueError(
                    f"schedule must give a finite number of at least 0; it gave {scales[bad[0]]} "
                    f"for t={times[bad[0]]}."
                )
        elif settings.power_t:
            scales = np.arange(times.start, times.stop, dtype=float) ** -settings.power_t
        elif self.fades:
            # Full steps for half of the fit. Then they fall to nothing, and so does their noise.
            done = np.arange(times.start, times.stop, dtype=float) - (self.first + 0.5)
            stage = np.floor(done * (_STAGES / (self.last - self.first)))
            scales = np.minimum(2 - (2 * stage + 1) / _STAGES, 1) ** 2
        else:
            return 1.0
        return np.append(scales, np.zeros(size - len(scales))).reshape(n_epochs, -1)

    def _draw(self, n_epochs: int) -> None:
        """Have the orders of so many epochs ready, if the fit has that many left."""
        assert self.generator is not None
        missing = min(n_epochs, self.epochs_left) - len(self._drawn)
        for left in reversed(range(missing)):
            order = self.permutation(self.generator, self.n_rows)
            may_end = self._draws_ahead or not left
            self._drawn.append((order, self.generator.get_state() if may_end else None))

    def take(self, n_epochs: int) -> EpochChunk:
        order = None
        if self.generator:
            self._draw(n_epochs)
            orders, states = zip(*self._drawn[:n_epochs], strict=True)
            self._drawn, self.generator_state = self._drawn[n_epochs:], states[-1]
            order = np.stack(orders) if n_epochs > 1 else orders[0][None, :]
        step_scale, batch_weight = self._schedule(n_epochs), self.batch_weights[None, :]
        if self.mean:
            step_scale = step_scale / batch_weight
        if self.weight is not None:
            ordered = self.weight[None, :] if order is None else self.weight[order]
            batch_weight = np.add.reduceat(ordered, np.arange(0, self.n_rows, self.size), axis=1)
        factors = np.empty((*np.broadcast_shapes(np.shape(step_scale), batch_weight.shape), 2))
        factors[..., 0], factors[..., 1] = step_scale, batch_weight
        self.t += n_epochs * self.per_epoch
        chunk = EpochChunk(n_epochs, factors, order)
        ahead = functools.partial(self._draw, n_epochs)
        return chunk._replace(meanwhile=ahead) if self._draws_ahead else chunk

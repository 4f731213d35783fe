"""The order of the rows and the pace of each update. Drawn on the host, so every backend agrees."""

from __future__ import annotations

import numpy as np

from adaline_xp._types import Host
from adaline_xp.backends.rows import Job, Rows, Stretch
from adaline_xp.training.settings import Settings


class Batches:
    """Deals out the epochs of one fit, a stretch at a time."""

    def __init__(
        self,
        rows: Rows,
        job: Job,
        settings: Settings,
        total_weight: float,
        penalised: bool,
        generator: np.random.RandomState | None,
        t: int,
    ) -> None:
        self.settings, self.generator, self.t, self.n_rows = settings, generator, t, rows.n_rows
        size = job.batch_size
        self.per_epoch = -(-rows.n_rows // size)
        # One value stands for all batches unless the last is shorter, and that matters.
        self.loads = np.full(1, total_weight * size / rows.n_rows)
        self.mean = settings.mean and settings.eta is not None
        if rows.n_rows % size and (self.mean or penalised):
            self.loads = np.repeat(self.loads, self.per_epoch)
            self.loads[-1] *= rows.n_rows % size / size
        weighted = penalised and self.per_epoch > 1 and rows.data.weight is not None
        self.weight = rows.get(rows.data.weight).astype(np.float64) if weighted else None
        self.size = size

    @property
    def most_epochs(self) -> int:
        """Bounds the memory of a stretch."""
        scheduled = self.settings.schedule or self.settings.power_t
        return max(
            1, (1 << 21) // (self.n_rows if self.generator else self.per_epoch if scheduled else 1)
        )

    def _schedule(self, n_epochs: int) -> Host | float:
        settings = self.settings
        times = range(self.t + 1, self.t + 1 + n_epochs * self.per_epoch)
        if settings.schedule:
            factors = np.fromiter(map(settings.schedule, times), float, len(times))
            if len(bad := np.flatnonzero(~(np.isfinite(factors) & (factors >= 0)))):
                raise ValueError(
                    f"schedule must give a finite number of at least 0; it gave {factors[bad[0]]} "
                    f"for t={times[bad[0]]}."
                )
        elif settings.power_t:
            factors = np.arange(times.start, times.stop, dtype=float) ** -settings.power_t
        else:
            return 1.0
        return factors.reshape(n_epochs, -1)

    def take(self, n_epochs: int) -> Stretch:
        order = None
        if self.generator:
            orders = [self.generator.permutation(self.n_rows) for _ in range(n_epochs)]
            order = np.stack(orders) if n_epochs > 1 else orders[0][None, :]
        speed, load = self._schedule(n_epochs), self.loads[None, :]
        if self.mean:
            speed = speed / load
        if self.weight is not None:
            ordered = self.weight[None, :] if order is None else self.weight[order]
            load = np.add.reduceat(ordered, np.arange(0, self.n_rows, self.size), axis=1)
        pace = np.empty((*np.broadcast_shapes(np.shape(speed), load.shape), 2))
        pace[..., 0], pace[..., 1] = speed, load
        self.t += n_epochs * self.per_epoch
        return Stretch(n_epochs, pace, order)

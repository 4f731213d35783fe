"""`Kernel`, and what it is asked to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from adaline_xp._types import Array, Host
from adaline_xp.data.dataset import Dataset
from adaline_xp.rule.losses import Loss
from adaline_xp.rule.update import Hyperparameters, State, UpdateTerms


class Job(NamedTuple):
    """What is about to be run. With the data's shape, it decides the solver and the kernel."""

    loss: Loss
    #: None is all rows.
    batch_size: int | None = None
    n_epochs: int = 1
    n_models: int = 1
    #: "auto", "plain" or "fused", as the user asked.
    algorithm: str = "auto"
    #: What an update consists of. None if the kernel is to make none.
    update: UpdateTerms | None = None
    #: Whether `eta` is "auto", the rows are those of `partial_fit`, and a `tol` is to be tested.
    automatic: bool = False
    online: bool = False
    watched: bool = False
    shuffled: bool = False
    #: Whether the penalty's strength is to be chosen from the data.
    chooses_strength: bool = False
    #: Whether it differs from feature to feature, and whether it has a kink.
    penalty_varies: bool = False
    kinked: bool = False
    #: Whether the weights are float64 even if the rows are not.
    wide_weights: bool = False
    #: The largest share of the weights that L2 takes in one per-sample update.
    most_decay: float = 0.0
    #: Whether per-sample updates also give each row's scores, from before its update.
    records: bool = False
    #: Whether only the scores are wanted.
    predicts: bool = False
    #: Whether only the costs and Δᵀ1 are wanted, so that a kernel may leave ΔᵀX out.
    only_bias: bool = False

    def rows_per_batch(self, n_rows: int) -> int:
        return min(self.batch_size or n_rows, n_rows)


class EpochChunk(NamedTuple):
    """Some consecutive epochs."""

    n_epochs: int
    #: Each update's step scale and batch weight: `(epochs, batches, 2)`.
    #: An axis of length 1 repeats.
    factors: Host
    #: The rows in the order of each epoch, `(epochs, N)`, or None for the order they stand in.
    order: Host | None = None
    #: Work for the host, which a kernel may do while it waits for its device.
    meanwhile: Callable[[], None] = lambda: None
    #: The updates to make, counted through the chunk, if not all. The others cost nothing.
    only: range | None = None

    def updates(self, per_epoch: int) -> range:
        return range(self.n_epochs * per_epoch) if self.only is None else self.only

    def batches(self, per_epoch: int, epoch: int) -> range:
        """Those of one epoch that are among the `updates`."""
        own, first = self.updates(per_epoch), epoch * per_epoch
        return range(max(own.start - first, 0), min(own.stop - first, per_epoch))


class EpochResult(NamedTuple):
    state: State
    costs: Host  # (epochs, K)
    scores: Array | None = None  # (N, K·m), of the last epoch


class Kernel(Protocol):
    """Runs one job on one dataset, less a centre. Weights are `(K, m, 1 + n)`, on `data.device`."""

    @property
    def data(self) -> Dataset: ...

    @property
    def algorithm(self) -> str:
        """What `algorithm_` calls it."""

    def value_and_grad(self, W: Array) -> tuple[Array, Array]:
        """Each model's cost, and `[Δᵀ1 | ΔᵀX]`. Both are float64."""

    def run_epochs(self, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> EpochResult:
        """A kernel with no loop of its own uses `reference.loop_over_batches`."""


class Scorer(Protocol):
    def scores(self, W: Host, finish: Callable[..., Array], **options: Any) -> tuple[Array, bool]:
        """`finish(xp, Z, **options)` of every row for one model, and whether Z was finite."""


class Unsuitable(Exception):
    """A kernel cannot keep its accuracy on these values. The plain rule runs, with no warning."""

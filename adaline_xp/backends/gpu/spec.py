"""What a kernel is compiled for, and the arguments that all kernels share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from adaline_xp._types import Array
from adaline_xp.backends.tracing import Program


@dataclass(frozen=True)
class Spec:
    """Everything about a problem that is fixed at compile time. The number of rows is not."""

    loss: Program
    n: int
    m: int
    n_models: int
    off: float
    #: The working dtype, X's own, and that of the weights.
    dtype: str
    stored: str
    held: str
    #: X's axis whose elements are adjacent, if any, and a number that divides the other's stride.
    dense_axis: int | None
    unit: int
    labelled: bool
    weighted: bool
    centred: bool
    ordered: bool

    @property
    def outputs(self) -> int:
        return self.n_models * self.m

    @property
    def group(self) -> int:
        """The slots that each model takes in a tile. A reduction needs a power of two."""
        return power_of_two(self.m) if self.loss.couples_outputs else self.m

    @property
    def slots(self) -> int:
        return self.n_models * self.group

    @property
    def double(self) -> bool:
        return self.dtype == "float64"

    @property
    def short(self) -> bool:
        """Whether X has no more than 11 significant bits, so that it has no low part."""
        return self.stored in ("float16", "bfloat16") and not self.centred


class Source(NamedTuple):
    """The data, and which batch of it to read. The spec says which arrays are real."""

    X: Array
    row_stride: Any  # In multiples of the spec's unit.
    column_stride: Any
    y: Array
    weight: Array
    centre: Array
    order: Array
    n_rows: Any
    batch_size: Any
    #: The number of the update, twice: each of its kernels reads one place and writes the other.
    counter: Array


class Model(NamedTuple):
    """The arrays that an update reads and writes."""

    W: Array
    velocity: Array
    terms: Array  # (3, K, 1 + n): the rate, l2 and l1.
    momentum: Array
    pace: Array
    pace_epochs: Any
    pace_batches: Any
    costs: Array  # (epochs, K·m)


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


class Work(NamedTuple):
    """The scratch of the two products."""

    largest: Array  # (n,): the largest |x − centre| of each column.
    w: Array
    w_unscale: Array
    z: Array
    delta: Array
    notes: Array

"""What a kernel is compiled for, and the arguments that all kernels share."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from adaline_xp._types import Array
from adaline_xp.data.dataset import InMemory, Shape
from adaline_xp.kernels.protocol import Job
from adaline_xp.kernels.traced import loss_program
from adaline_xp.kernels.tracing import Program


@dataclass(frozen=True)
class Outputs:
    """The size of the weights, which decides the kernel."""

    n: int
    m: int
    n_models: int
    #: The working dtype, and whether the loss of one output depends on the others.
    dtype: str
    coupled: bool

    @staticmethod
    def of(shape: Shape, job: Job) -> Outputs:
        coupled = False
        with contextlib.suppress(NotImplementedError):  # Building the kernel will say so.
            coupled = loss_program(job.loss).couples_outputs
        return Outputs(shape.n_features, shape.n_outputs, job.n_models, shape.dtype, coupled)

    @property
    def outputs(self) -> int:
        return self.n_models * self.m

    @property
    def group(self) -> int:
        """The slots that each model takes in a tile. A reduction needs a power of two."""
        return power_of_two(self.m) if self.coupled else self.m

    @property
    def slots(self) -> int:
        return self.n_models * self.group

    @property
    def double(self) -> bool:
        return self.dtype == "float64"


@dataclass(frozen=True)
class Spec(Outputs):
    """Everything about a problem that is fixed at compile time. The number of rows is not."""

    loss: Program
    off: float
    #: The dtypes of X and of the weights.
    stored: str
    held: str
    #: X's axis whose elements are adjacent, if any, and a number that divides the other's stride.
    dense_axis: int | None
    unit: int
    labelled: bool
    weighted: bool
    centred: bool
    ordered: bool

    @staticmethod
    def of_data(data: InMemory, job: Job, centred: bool, address: int) -> Spec:
        X, y, weight = data.arrays
        strides = [stride // X.itemsize for stride in X.strides]
        axis = 1 if strides[1] == 1 or X.shape[1] == 1 else 0 if strides[0] == 1 else None
        return Spec(
            **vars(Outputs.of(data.shape, job)),
            loss=loss_program(job.loss),
            off=data.coding.off,
            stored=X.dtype.name,
            held="float64" if job.wide_weights else data.shape.dtype,
            dense_axis=axis,
            unit=math.gcd(strides[0], 16) if axis == 1 and address % 16 == 0 else 1,
            labelled=y is not None and y.ndim == 1,
            weighted=weight is not None,
            centred=centred,
            ordered=job.shuffled,
        )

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
    factors: Array
    factor_epochs: Any
    factor_batches: Any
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
    tile_sums: Array


class ColumnStatistics(NamedTuple):
    """What `column_moments` finds of d = X − shift, in the order of its lines."""

    total_weight: Array
    first: Array
    second: Array
    #: Of the d that are not zero: how many there are, and Σ⌊log₂|d|⌋.
    count: Array
    exponents: Array
    largest: Array

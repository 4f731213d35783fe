"""What a kernel is compiled for, and the arguments that all kernels share."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from adaline_xp._types import Array, CupyNamespace, MaybeNone
from adaline_xp.data.blocks import round_up
from adaline_xp.data.dataset import Arrays, InMemory, Shape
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
    itemsize: int
    #: X's axis whose elements are adjacent, if any, and a number that divides the other's stride.
    #: Where rows are adjacent, it also divides their number and the batch size.
    dense_axis: int | None
    unit: int
    #: Whether X starts on 16 bytes, and whether each row starts where the one before it ends.
    aligned: bool
    contiguous: bool
    labelled: bool
    weighted: bool
    centred: bool
    ordered: bool
    #: Whether |Δ| is known to be under 2, and of no interest below float32's rounding of 1.
    small_delta: bool
    #: The type in which the tensor cores multiply. A float32 is split into two such parts.
    parts: Literal["float16", "tf32", "float64"]
    #: The power of two that brings all of X into float16's range. None if each column has its own.
    common_scale: float | None = 1.0

    @staticmethod
    def of_data(data: InMemory, job: Job, centred: bool, address: int) -> Spec:
        """With parts that need no scaling, and so suit any values."""
        (X, y, weight), (n_rows, n) = data.arrays, data.shape[:2]
        down, across = (stride // X.itemsize for stride in X.strides)
        axis = 1 if across == 1 or n == 1 else 0 if down == 1 else None
        multiples = [down] if axis == 1 else [across, n_rows, job.rows_per_batch(n_rows)]
        aligned, labelled = axis is not None and address % 16 == 0, y is not None and y.ndim == 1
        loss = loss_program(job.loss)
        if labelled and (m := data.shape.n_outputs) > 1:
            loss = loss.with_row_sum(1, 1 + data.coding.off * (m - 1))
        return Spec(
            **vars(Outputs.of(data.shape, job)),
            loss=loss,
            off=data.coding.off,
            stored=X.dtype.name,
            held="float64" if job.wide_weights else data.shape.dtype,
            itemsize=X.itemsize,
            dense_axis=axis,
            unit=math.gcd(16, *multiples) if aligned else 1,
            aligned=aligned,
            contiguous=axis == 1 and down == n,
            labelled=labelled,
            weighted=weight is not None,
            centred=centred,
            ordered=job.shuffled,
            small_delta=job.loss.bounded and labelled and weight is None,
            parts="float64" if data.shape.dtype == "float64" else "tf32",
        )

    @property
    def short(self) -> bool:
        """Whether X has no more than 11 significant bits, so that it has no low part."""
        return self.itemsize < 4 and not self.centred

    @property
    def scales_delta(self) -> bool:
        """Whether each tile of Δ must be measured, to bring it into float16's range."""
        return self.parts == "float16" and not self.small_delta

    @property
    def part_dtype(self) -> str:
        return "float32" if self.parts == "tf32" else self.parts

    @property
    def pitch(self) -> int:
        """The features in a line of the weights' planes, with their padding."""
        return round_up(self.n, 64)

    @property
    def n_parts(self) -> int:
        return 1 if self.double else 2


class Source(NamedTuple):
    """The data, and which batch of it to read. The spec says which arrays are real."""

    X: Array | MaybeNone
    row_stride: Any  # In multiples of the spec's unit.
    column_stride: Any
    y: Array
    weight: Array
    centre: Array
    #: Each column's power of two, if they have no common one.
    scale: Array
    order: Array
    n_rows: Any
    batch_size: Any
    #: The number of the update, twice: each of its kernels reads one place and writes the other.
    counter: Array


def source_of(
    xp: CupyNamespace,
    spec: Spec,
    data: Arrays,
    size: int,
    centre: Array | None = None,
    scale: Array | None = None,
) -> Source:
    X, counter = data.X, xp.zeros(2, np.int64)
    absent = counter.view(spec.dtype)
    y, weight, centre, scale = (
        absent if a is None else xp.ascontiguousarray(a)
        for a in (data.y, data.weight, centre, scale)
    )
    down, across = (stride // (X.itemsize * spec.unit) for stride in X.strides)
    return Source(X, down, across, y, weight, centre, scale, counter, len(X), size, counter)


class Tail(NamedTuple):
    """A copy of X from some row on, followed by zeros, for reads that pass the end of a row."""

    X: Array
    first_row: Any


class Groups(NamedTuple):
    """The groups of programs that share long rows."""

    #: `(groups, 2, splits, rows, outputs)`
    partial_scores: Array
    #: How often each group's programs have come to its barrier, `pitch` elements apart.
    arrivals: Array
    pitch: Any
    #: The number of this launch's first group, and the count of those of all launches.
    first: Any
    count: Any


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


class Planes(NamedTuple):
    """The parts of the weights, `(slots, parts · pitch)`, with each slot's bias and scale."""

    w: Array
    bias: Array
    unscale: Array


class Work(NamedTuple):
    """What passes from the first product to the second."""

    #: Z, if the loss has a kernel of its own, and the parts of Δ, `(rows, 2 · slots)`.
    z: Array
    delta: Array
    #: For each strip of rows and each slot: the factor that undoes Δ's scale, ΣΔ and Σcost.
    strip_sums: Array

"""The tile sizes of each kernel, and which kernel a problem gets."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from adaline_xp.data.blocks import round_up
from adaline_xp.kernels.triton.spec import Outputs, Spec, power_of_two


@dataclass(frozen=True)
class OnePass:
    rows: int
    slots: int
    slices: int
    widths: tuple[int, ...]
    #: The features in one load.
    vector: int
    #: Whether the outputs take the tensor core's long side, of 16, and X its short one.
    transposed: bool
    #: The steps between the elements that are loaded ahead, and how many there are along a row.
    touch_rows: int
    touch_columns: int
    touches: int

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(self.slices * at for at in itertools.accumulate(self.widths, initial=0))

    @property
    def levels(self) -> int:
        return self.slices.bit_length() - 1


@dataclass(frozen=True)
class TwoPass:
    #: The features and outputs with their padding, and the planes of X.
    n: int
    m: int
    planes: int
    slots: int
    depth: int
    #: Whether the loss needs more outputs at once than a tile holds, and so a kernel of its own.
    apart: bool
    rows: int = 128
    features: int = 128
    warps: int = 8
    stages: int = 3


@dataclass(frozen=True)
class SmallUpdates:
    rows: int
    slots: int
    features: int
    records: bool
    warps: int


@dataclass(frozen=True)
class Cells:
    partial_sums: int
    cells: int


@dataclass(frozen=True)
class Columns:
    rows: int
    features: int


def _fits_registers(spec: Outputs) -> bool:
    """Whether the weights and their gradient fit in those of eight warps."""
    slots = max(8, power_of_two(spec.slots))
    return round_up(spec.n, 16) * slots <= (8192 if spec.double else 16384) and slots <= 32


def one_pass(spec: Spec) -> OnePass | None:
    if not _fits_registers(spec):
        return None
    slots, itemsize = max(8, power_of_two(spec.slots)), np.dtype(spec.stored).itemsize
    cells = round_up(spec.n, 16) * slots
    slices = min(8, power_of_two(-(-cells // (512 if spec.double else 1024))))
    each = round_up(-(-spec.n // slices), 16)
    rows, sector = 32 if each * (1 + spec.double) <= 32 and slots == 8 else 16, 32 // itemsize
    down, across = (min(sector, rows), 1) if spec.dense_axis == 0 else (1, sector)
    return OnePass(
        rows=rows,
        slots=slots,
        slices=slices,
        widths=tuple(1 << bit for bit in range(8, 3, -1) if each >> bit & 1),
        vector=math.gcd(spec.unit, spec.n, 16 // itemsize),
        transposed=slots > 8 and not spec.double,
        touch_rows=down,
        touch_columns=across,
        touches=power_of_two(-(-spec.n // across)),
    )


def two_pass(spec: Spec, shared_bytes: int) -> TwoPass:
    slots = 64 if spec.slots <= 64 else 128
    return TwoPass(
        n=round_up(spec.n, 128),
        m=round_up(spec.slots, slots),
        planes=1 if spec.short else 2,
        slots=slots,
        depth=64 if shared_bytes >= 200_000 else 32,
        apart=spec.coupled and spec.group > slots,
    )


def covers(spec: Outputs) -> bool:
    """Whether a gradient kernel is made for the problem. In float64, cuBLAS has many outputs."""
    wide_loss = spec.coupled and spec.group > 1 << 15
    return _fits_registers(spec) or not (spec.double or wide_loss)


def small_updates(spec: Outputs, batch_size: int, records: bool) -> SmallUpdates | None:
    """None if a batch's products do not fit in the registers of one program."""
    rows, slots, features = map(power_of_two, (batch_size, spec.slots, spec.n))
    cells = rows * slots * features * (1 + spec.double)
    if cells > (1 << 16 if records else 1 << 14):
        return None
    return SmallUpdates(rows, slots, features, records, min(16, max(1, cells // 1024)))


def cells(n_partial_sums: int) -> Cells:
    return (
        Cells(1, 256)
        if n_partial_sums == 1
        else Cells(8, 64)
        if n_partial_sums <= 16
        else Cells(64, 16)
    )


def columns(spec: Spec) -> Columns:
    features = min(128, power_of_two(spec.n))
    return Columns(1024 // features, features)

"""The tile sizes of each kernel."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from adaline_xp.backends.gpu.spec import Spec, power_of_two


@dataclass(frozen=True)
class OnePass:
    rows: int
    slots: int
    slices: int
    widths: tuple[int, ...]
    ahead: int = 1
    stages: int = 1
    flip: bool = False
    mode: str = "t3"
    vector: int = 4
    late: bool = False
    front: bool = False
    direct: bool = True
    touch: int = 0
    sectors: int = 32

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(self.slices * at for at in itertools.accumulate(self.widths, initial=0))

    @property
    def levels(self) -> int:
        return self.slices.bit_length() - 1


@dataclass(frozen=True)
class TwoPass:
    n: int
    m: int
    planes: int
    rows: int = 128
    slots: int = 128
    depth: int = 64
    apart: bool = False
    outside: int = 1
    back_slots: int = 128
    back_features: int = 128
    back_depth: int = 64
    warps: int = 8
    back_warps: int = 8
    stages: int = 3


@dataclass(frozen=True)
class Resident:
    rows: int
    slots: int
    features: int
    records: bool = False
    warps: int = 4


@dataclass(frozen=True)
class Cells:
    shares: int
    cells: int


@dataclass(frozen=True)
class Columns:
    rows: int
    features: int


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def one_pass(spec: Spec) -> OnePass | None:
    slots = max(8, power_of_two(spec.slots))
    cells = round_up(spec.n, 16) * slots * (1 + spec.double)
    if cells > 16384 or slots > 32:
        return None
    slices = min(8, power_of_two(-(-cells // 1024)), power_of_two(-(-spec.n // 16)))
    each = round_up(-(-spec.n // slices), 16)
    widths = tuple(1 << bit for bit in range(10, 3, -1) if each >> bit & 1)
    vector = int(np.gcd.reduce([spec.unit, spec.n, 16 // np.dtype(spec.stored).itemsize]))
    return OnePass(16, slots, slices, widths, flip=slots > 8, front=slots > 8, vector=vector)


def two_pass(spec: Spec, shared_bytes: int) -> TwoPass:
    slots = 64 if spec.slots <= 64 else 128
    depth = 64 if shared_bytes >= 200_000 else 32
    apart = spec.loss.couples_outputs and spec.group > slots
    return TwoPass(
        round_up(spec.n, 128),
        round_up(spec.slots, slots),
        2,
        slots=slots,
        depth=depth,
        apart=apart,
        back_slots=slots,
        back_depth=depth,
    )


def covers(spec: Spec) -> bool:
    wide_loss = spec.loss.couples_outputs and spec.group > 1 << 15
    return one_pass(spec) is not None or not (spec.double or wide_loss)


def resident(spec: Spec, batch_size: int, records: bool) -> Resident | None:
    rows, slots, features = map(power_of_two, (batch_size, spec.slots, spec.n))
    cells = rows * slots * features * (1 + spec.double)
    if cells > (1 << 15 if rows == 1 else 1 << 14):
        return None
    return Resident(rows, slots, features, records, min(16, max(1, cells // 1024)))


def cells(n_shares: int) -> Cells:
    return Cells(1, 256) if n_shares == 1 else Cells(8, 64) if n_shares <= 16 else Cells(64, 16)


def columns(spec: Spec) -> Columns:
    features = min(128, power_of_two(spec.n))
    return Columns(1024 // features, features)

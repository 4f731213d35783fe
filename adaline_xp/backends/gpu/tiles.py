"""The tile sizes of each kernel."""

from __future__ import annotations

import itertools
from dataclasses import dataclass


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


@dataclass(frozen=True)
class Resident:
    rows: int
    slots: int
    features: int
    records: bool = False


@dataclass(frozen=True)
class Cells:
    shares: int
    cells: int


@dataclass(frozen=True)
class Columns:
    rows: int
    features: int

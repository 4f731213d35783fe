"""The tiles of each kernel, best first. A device takes the first that fits its shared memory."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from adaline_xp.data.blocks import round_up
from adaline_xp.kernels.triton.spec import Outputs, Spec, power_of_two

#: The compute capabilities at which Triton multiplies float64 on the tensor cores.
FLOAT64_CORES = (80, 90)
#: The most weights that suit a warp of `one_pass`. Twice as many still fit in its registers.
_WARP_WEIGHTS = 1280
#: About as many programs of `long_rows` as the largest device runs at once.
_MOST_SPLITS = 256


@dataclass(frozen=True)
class OnePass:
    rows: int
    slots: int
    slices: int
    widths: tuple[int, ...]
    #: With one stage, the next tile is loaded into registers instead.
    stages: int
    registers: int | None
    #: The elements in 16 bytes, and after how many rows one starts at the same place in them.
    vector: int
    period: int
    #: The elements that are read of each row.
    length: int

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(self.slices * at for at in itertools.accumulate(self.widths, initial=0))

    @property
    def levels(self) -> int:
        return self.slices.bit_length() - 1


@dataclass(frozen=True)
class LongRows:
    rows: int
    features: int
    warps: int
    stages: int
    #: The programs among which a row is split.
    splits: int = 1


@dataclass(frozen=True)
class TwoPass:
    #: The slots with their padding, and those of one tile.
    m: int
    slots: int
    #: X's side of a tile, which is rows going forward and features going back, comes in strips.
    strip: int
    strips: int
    depth: int
    warps: int
    #: The stages of each product's loop.
    stages: tuple[int, int]
    #: Whether the loss has a kernel of its own, and that kernel's tile.
    apart: bool
    width: int
    height: int

    @property
    def side(self) -> int:
        return self.strip * self.strips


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
    stages: int = 3


#: A tile of the Gram matrix is `features` square, and takes `rows` at a time.
GRAM = Columns(32, 64)


def has_tensor_cores(spec: Outputs, capability: int) -> bool:
    return not spec.double or capability in FLOAT64_CORES


def _stages(spec: Spec, ahead: int) -> int:
    """Triton shares the stages out between the row numbers and the rows that they lead to."""
    return 1 + ahead * (1 + spec.ordered)


def one_pass(spec: Spec, shared_bytes: int) -> Iterator[OnePass]:
    slots, vector = max(16, power_of_two(spec.slots)), 16 // spec.itemsize
    shifts = spec.contiguous and spec.aligned and not spec.ordered and spec.n >= 8 * vector
    period = vector // math.gcd(spec.n, vector) if shifts else 1
    length = round_up(spec.n + vector - vector // period, vector) if period > 1 else spec.n
    for slices in (1, 2, 4, 8):
        each = round_up(-(-length // slices), 16)
        if (weights := each * slots) <= _WARP_WEIGHTS:
            break
    if slots > 64 or weights > (_WARP_WEIGHTS if spec.double else 2 * _WARP_WEIGHTS):
        return
    widths = tuple(1 << bit for bit in range(7, 3, -1) if each >> bit & 1)
    weight_bytes = slots * (4 if spec.parts == "float16" else 8)
    # Triton copies a tile ahead only if both products read it through the same swizzle.
    copies = spec.parts == "float16" and spec.itemsize > 1
    tall = weights <= 512 and slots == 16 and not spec.double
    light = weights <= (1536 if spec.short else 1024)
    registers = None if not copies else 168 if slices < 8 else 128 if light else None
    for rows, ahead in [(32, 2)] * tall + [(16, 2)] + [(16, 1)] * copies:
        if (
            slices * each * (rows * spec.itemsize * (ahead if copies else 1) + weight_bytes)
            < shared_bytes
        ):
            stages = _stages(spec, ahead) if copies else 1
            yield OnePass(rows, slots, slices, widths, stages, registers, vector, period, length)


def long_rows(spec: Spec, shared_bytes: int) -> Iterator[LongRows]:
    by_column, word = spec.dense_axis == 0, 1 + spec.double
    if spec.outputs > 2 or spec.n <= (1024 // word if by_column else 512):
        return
    features = power_of_two(spec.n)
    words = features * word
    if by_column or words * (2 * spec.outputs + 1 + spec.centred) >= 1 << 16:
        yield from _split_rows(spec)
        return
    rows, warps = max(1, min(8, 8192 // words)), min(16, max(4, words * spec.outputs // 512))
    for ahead in (2, 1, 0):
        if ahead * rows * features * spec.itemsize < shared_bytes:
            yield LongRows(rows, features, warps, _stages(spec, ahead))


def _split_rows(spec: Spec) -> Iterator[LongRows]:
    """Triton copies nothing ahead in a loop that waits.

    So a tile fills half of a program's registers, and while one program waits, another loads.
    """
    word = 1 + spec.double
    # Of a tile and of its rows. Columns that lie apart take more registers, for their addresses.
    tile_words, least, most = (8192, 256, 1024) if spec.dense_axis == 0 else (16384, 2048, 8192)
    # Groups of up to 32 leave few of the device's multiprocessors over.
    words = min(most, max(least, power_of_two(-(-spec.n * word // 32))))
    if (splits := -(-spec.n * word // words)) <= _MOST_SPLITS:
        warps = 4 if words * spec.outputs <= 4096 else 8
        yield LongRows(tile_words // words, words // word, warps, 1, splits)


def two_pass(spec: Spec, capability: int) -> Iterator[TwoPass]:
    least = min(spec.group, 128) if spec.coupled else 1
    sizes = [size for size in (128, 64, 32, 16) if size >= least]
    # Reading and splitting a tile of X costs about as much as 48 slots.
    slots = min(sizes, key=lambda size: -(-spec.slots // size) * (size + 48))
    width = max(spec.group if spec.coupled else 16, min(128, power_of_two(spec.slots)))
    tile = functools.partial(
        TwoPass,
        m=round_up(spec.slots, slots),
        slots=slots,
        apart=spec.coupled and spec.group > slots,
        width=width,
        height=min(64, max(1, 1024 // width)),
    )
    lean = spec.parts == "float16" and not (spec.scales_delta or spec.ordered)
    if slots == 128 and capability == 90 and lean:
        # Two such programs share a multiprocessor: one splits X while the other multiplies.
        yield tile(strip=64, strips=2, depth=32, warps=4, stages=(4, 4))
    warps, deepest = 4 if slots <= 32 else 8, {"float16": 64, "tf32": 32, "float64": 16}[spec.parts]
    for depth, ahead in ((deepest, 2), (max(deepest // 2, 16), 2), (16, 1)):
        stages = 1 + ahead, _stages(spec, ahead)
        yield tile(strip=128, strips=1, depth=depth, warps=warps, stages=stages)


def prediction(spec: Spec, capability: int) -> Iterator[TwoPass]:
    """The first product of `two_pass`, with all outputs in one tile."""
    if has_tensor_cores(spec, capability):
        yield from two_pass(spec, capability)


def predicts(spec: Outputs) -> bool:
    return spec.m <= (32 if spec.double else 128)


def around_cublas(spec: Spec, capability: int) -> TwoPass:
    """Only the loss is a kernel."""
    return dataclasses.replace(next(two_pass(spec, capability)), apart=True)


def covers(spec: Outputs) -> bool:
    """Whether one program can hold all the outputs that the loss needs at once."""
    return not spec.coupled or spec.group <= 1 << 15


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
    features = min(32 if spec.dense_axis == 0 else 128, power_of_two(spec.n))
    return Columns(1024 // features, features)


def weights(spec: Spec) -> Columns:
    features = min(1024, power_of_two(spec.pitch))
    return Columns(1024 // features, features)

"""What a pass over X and a sample of its rows cost, in floating-point operations.

The model knows a problem's size but not the machine, so every backend takes the same path.
"""

from __future__ import annotations

from typing import NamedTuple

#: The most elements in a sample of rows, and in the matrices of a preconditioner.
MOST_ELEMENTS = 1 << 26
#: What moving a byte, and calling an array function, are worth. CPUs and GPUs are about alike.
_FLOPS_PER_BYTE, _FLOPS_PER_CALL = 5.4, 5e5
#: An operation on float64 arrays reads two numbers and writes one.
_BYTES_PER_ELEMENT = 24


def work(flops: float = 0, n_bytes: float = 0, elements: float = 0, calls: float = 0) -> float:
    """`elements` counts those of element-wise operations."""
    moved = n_bytes + _BYTES_PER_ELEMENT * elements
    return flops + _FLOPS_PER_BYTE * moved + _FLOPS_PER_CALL * calls


class Size(NamedTuple):
    n_rows: int
    width: int  # 1 + n
    n_outputs: int
    n_stored: int
    sparse: bool
    #: Multiplies the rows of every sample, once some sample has missed a direction.
    oversampling: int = 1

    @property
    def one_pass(self) -> float:
        """An iteration that measures no curvature."""
        N, d, m = self[:3]
        # A sparse entry gathers and scatters a line of the weights.
        each = 48 + 12 * m if self.sparse else 4
        return work(4 * self.n_stored * m, each * self.n_stored, 5 * N * (1 + m) + 20 * d * m, 40)

    @property
    def full_rank(self) -> int:
        return min(self.n_rows, self.width - 1)

    def sample_size(self, wanted: int, dense: bool = True) -> int:
        """All rows, unless a sample saves half of them or they do not fit."""
        stored = self.width if dense else 1 + self.n_stored // self.n_rows
        most, wanted = MOST_ELEMENTS // (stored + 4 * self.n_outputs), wanted * self.oversampling
        return self.n_rows if min(2 * wanted, most) >= self.n_rows else min(wanted, max(most, 256))

    def drawing(self, n_rows: int) -> float:
        """To draw so many rows, and take the loss's curvature at each."""
        reading = self.one_pass + work(elements=2 * n_rows * self.width)
        return work(elements=20 * n_rows * self.n_outputs, calls=25) + reading * (
            n_rows < self.n_rows
        )

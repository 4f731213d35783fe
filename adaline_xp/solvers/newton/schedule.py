"""Which curvature to measure, when, and on how many rows: a model of what each form costs.

The model knows the problem's size but not the machine, so every backend takes the same path. Its
unit is a second on two CPU cores. A GPU's ratio of arithmetic to reading is about the same.
"""

from __future__ import annotations

import enum
import functools
import math
from typing import NamedTuple

#: The most elements in a sample of rows, and in the matrices of a curvature.
_MOST_ELEMENTS = 1 << 26
#: The passes that a curvature may cost if the default penalty, or a safe stop, depends on it.
NEEDED_PASSES = 40


class Form(enum.IntEnum):
    """From the cheapest and roughest to the best."""

    DIAGONAL = 0
    KRONECKER = 1
    BLOCKS = 2
    WHOLE = 3


def earned_passes(passes_so_far: int) -> float:
    """What a curvature may cost. The longer a fit has gone on, the longer it is likely to."""
    return 8 + 2.5 * passes_so_far


class Size(NamedTuple):
    n_rows: int
    width: int  # 1 + n
    n_outputs: int
    n_stored: int
    sparse: bool
    #: Whether a sample has missed some direction, so that later ones take more rows.
    thorough: bool = False

    @functools.lru_cache(256)  # noqa: B019
    def pass_seconds(self) -> float:
        """An iteration that measures no curvature."""
        N, p, m = self[:3]
        each = 2e-9 + 5e-10 * m if self.sparse else 1.5e-10 + 3e-11 * m
        return 1.5e-4 + self.n_stored * each + N * (1 + m) * 5e-9 + p * m * 2e-8

    def block_rows(self) -> int:
        """The rows on which each output's block is measured."""
        few = max(4 * self.width, 1024, self.n_rows // (16 * self.n_outputs))
        return self.n_rows if self.thorough else few

    @property
    def full_rank(self) -> int:
        return min(self.n_rows, self.width - 1)

    @functools.lru_cache(256)  # noqa: B019
    def sample_rows(self, form: Form, rank: int = 0) -> int:
        N, p, m = self[:3]
        stored = 1 + self.n_stored // N if form is Form.DIAGONAL else p
        wanted = {
            Form.DIAGONAL: N if self.sparse else max(2048, 64 * m),
            Form.KRONECKER: max(4 * rank, 2048, 64 * m),
            Form.BLOCKS: max(self._replace(thorough=False).block_rows() * min(m, 4), 4096, m * p),
            Form.WHOLE: max(16 * p * m, 4096, N // 32),
        }[form]
        wanted = max(wanted, 16 * p * self.thorough)
        most = max(256, _MOST_ELEMENTS // (stored + 4 * m))
        return N if min(2 * wanted, most) >= N else min(wanted, most)

    def seconds(self, form: Form, rank: int = 0) -> float:
        """To measure a form. Infinite if it does not fit."""
        (N, p, m), k = self[:3], self.sample_rows(form, rank)
        drawing = 1e-4 + k * m * 2e-8 + (0 if k == N else self.pass_seconds() + k * p * 2e-9)
        if form is Form.DIAGONAL:
            return drawing + 2 * self.pass_seconds() * k / N
        if k * p > _MOST_ELEMENTS or k < min(N, 2 * rank if form is Form.KRONECKER else 3 * p):
            return math.inf
        if form is Form.KRONECKER:
            return drawing + 2e-4 + k * p * (4e-9 + rank * 2e-11) + rank**2 * (5e-8 + rank * 1e-10)
        if form is Form.BLOCKS:
            if m > 16 and k < m * p:  # Too few rows of each class to tell its block from the rest.
                return math.inf
            each = min(k, self.block_rows()) * p * (1e-9 + p * 6e-12) + p * p * (2e-8 + p * 1e-11)
            return drawing + 1e-4 + m * (each + 2e-5) if m * p * p <= _MOST_ELEMENTS else math.inf
        P = p * m
        work = min(m, 2) * k * P * (2e-9 + P * 1.2e-11) + P * P * (3e-8 + P * 4e-11)
        return drawing + work if max(k, P) * P <= _MOST_ELEMENTS // 4 else math.inf

    def elements(self, form: Form) -> int:
        """About how many numbers a form holds."""
        p, m = self.width, self.n_outputs
        return p * (m, 3 * m + self.full_rank, p * m, p * m * m)[form]

    def passes(self, form: Form, rank: int = 0) -> float:
        return self.seconds(form, rank) / self.pass_seconds()

    @functools.lru_cache(256)  # noqa: B019
    def rank(self, passes: float) -> int:
        """The most directions in a basis that costs no more than so many passes, or 0."""
        ranks = [
            r for r in (2048, 1024, 512, 256, 128) if 2 * r <= self.full_rank and not self.sparse
        ]
        budget = passes * self.pass_seconds()
        return next(
            (r for r in (self.full_rank, *ranks) if self.seconds(Form.KRONECKER, r) <= budget), 0
        )

    @functools.lru_cache(256)  # noqa: B019
    def best_form(self, passes: float) -> Form:
        """The best form that costs no more than so many passes."""
        budget = passes * self.pass_seconds()
        whole, blocks = self.seconds(Form.WHOLE), self.seconds(Form.BLOCKS)
        # With one output, its block is the whole Hessian too, and in float32.
        if whole <= min(
            budget, 1.5 * blocks if self.n_outputs == 1 else max(2.5 * blocks, budget / 3)
        ):
            return Form.WHOLE
        if blocks <= budget:
            return Form.BLOCKS
        return Form.KRONECKER if self.rank(passes) else Form.DIAGONAL

    @functools.lru_cache(256)  # noqa: B019
    def lifetime(self, form: Form, iteration: int) -> int:
        """For how many iterations to keep a form. The weights move less and less."""
        longest = 3 + 2 * iteration // 3
        if form is Form.WHOLE or (form is Form.BLOCKS and self.n_outputs == 1):
            return max(1, min(longest, int(self.passes(form) / 2)))
        return longest

    def can_see_all(self, passes: float) -> bool:
        return self.best_form(passes) > Form.KRONECKER or self.rank(passes) == self.full_rank

    def passes_for_evidence(self) -> float:
        return max(NEEDED_PASSES, 0.5 / self.pass_seconds())

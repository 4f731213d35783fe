"""Chooses the compiled loops for a job."""

from __future__ import annotations

import warnings

import numpy as np

from adaline_xp.backends.cpu.dense_rows import BlasRows, FusedRows
from adaline_xp.backends.cpu.launch import SMALL
from adaline_xp.backends.cpu.rows import NumpyRows, ScipyRows
from adaline_xp.backends.cpu.sparse_rows import FusedSparseRows
from adaline_xp.backends.rows import Job, Rows
from adaline_xp.backends.traced import loss_program
from adaline_xp.errors import KernelWarning

#: With more weights than this, BLAS's products are faster than ours.
_MOST_WEIGHTS = 1 << 20


def fused(rows: NumpyRows, job: Job) -> Rows:
    """`rows`, run by the Numba loops if they suit the job."""
    sparse = isinstance(rows, ScipyRows)
    n_weights = job.n_models * rows.coding.n_outputs * rows.n_features
    large = not sparse and n_weights > _MOST_WEIGHTS and job.batch_size > 64
    if large and job.predicts:
        return rows
    try:
        loss_program(job.loss)
    except (AttributeError, TypeError, ValueError) as error:
        message = f"The loss cannot be compiled ({error}), so it runs on NumPy, which is slower."
        warnings.warn(message, KernelWarning, stacklevel=2)
        return rows
    rows = rows.recast(FusedSparseRows if sparse else BlasRows if large else FusedRows)
    if not sparse and rows.n_stored <= SMALL:
        rows.data = rows.data._replace(X=np.ascontiguousarray(rows.data.X, rows.dtype))
    return rows

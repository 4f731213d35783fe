"""Which kernel a job gets on a GPU. Like `choose`, it is pure."""

from __future__ import annotations

from typing import Literal

from adaline_xp.data.dataset import Shape
from adaline_xp.kernels.block_form import block_size
from adaline_xp.kernels.protocol import Job
from adaline_xp.kernels.triton import spec, tiles
from adaline_xp.rule.losses import LEAST_SQUARES

type GpuKernel = Literal["block form", "triton gradient", "triton epochs", "triton scores"]
#: CuPy's own operations on fewer elements take no longer than a launch or two.
_LEAST_ELEMENTS = 1 << 20


def repays_a_kernel(shape: Shape, algorithm: str) -> bool:
    """Whether a single read of X should be Triton's."""
    large = shape.n_stored >= _LEAST_ELEMENTS or algorithm == "fused"
    return shape.platform == "cuda" and not shape.sparse and algorithm != "plain" and large


def _blocks_are_faster(shape: Shape, job: Job) -> bool:
    """Whether per-sample updates are affine in the weights, and enough to repay matrix products."""
    terms, size, width = job.update, block_size(shape.n_features), 1 + shape.n_features
    lone = job.rows_per_batch(shape.n_rows) == job.n_models == 1 and job.loss is LEAST_SQUARES
    if terms is None or not lone or terms.l1 or terms.momentum or job.most_decay * size >= 8:
        return False
    products = size * (size / 3 + width) + (width + shape.n_outputs) * (
        size + width + width**2 / size
    )
    one_by_one = 4e-7 + 5e-11 * shape.n_features * shape.n_outputs
    return 3e-3 + shape.n_rows * products * 1e-13 < shape.n_rows * one_by_one


def on_gpu(shape: Shape, job: Job) -> tuple[GpuKernel | None, str]:
    if shape.sparse:
        return None, "cuSPARSE does this"
    outputs = spec.Outputs.of(shape, job)
    if job.predicts:
        few = tiles.predicts(outputs)
        return ("triton scores", "the outputs fit in a tile") if few else (None, "cuBLAS does this")
    if _blocks_are_faster(shape, job):
        return "block form", "per-sample least squares is a chain of affine maps"
    size = job.rows_per_batch(shape.n_rows)
    if job.update is not None and tiles.small_updates(outputs, size, job.records):
        return "triton epochs", "a batch fits in one program's registers"
    if job.records or not tiles.covers(outputs):
        return None, "no Triton kernel is made for this shape"
    return "triton gradient" if job.update is None else "triton epochs", "Triton covers this shape"

"""Streams as release 0.2 saved them."""

from __future__ import annotations

from typing import Any

import numpy as np

from adaline_xp._types import Host
from adaline_xp.solvers.stream.quadratic import Hessian, Quadratic, diagonal_hessian
from adaline_xp.solvers.stream.state import Stream

ARRAYS = (
    "W",
    "centre",
    "inherited",
    "hessian",
    "linear",
    "factor",
    "means",
    "moments",
    "target_means",
    "inverse",
)
_UNCHANGED = (
    "objective",
    "checksum",
    "W",
    "centre",
    "n_rows",
    "total_weight",
    "inherited",
    "inherited_weight",
    "factor",
    "means",
    "decay",
    "target_means",
)


def _as_directions(blocks: Host, n_outputs: int) -> Hessian:
    """From a matrix for each output, or one for all."""
    lengths = np.sqrt(np.abs(blocks.diagonal(axis1=1, axis2=2)))[:, :, None]
    unit = np.where(lengths > 0, lengths, 1.0)
    values, vectors = np.linalg.eigh(blocks / unit / unit.swapaxes(1, 2))
    owner = np.eye(n_outputs) if len(blocks) > 1 else np.ones((1, n_outputs))
    curvatures = np.maximum(values, 0)[:, :, None] * owner[:, None, :]
    return Hessian(np.concatenate((vectors * lengths).swapaxes(1, 2)), np.concatenate(curvatures))


def upgraded(old: dict[str, Any], summed_cost: float) -> dict[str, Any]:
    """`summed_cost` stands in for that of the summarised rows, which was not kept."""
    linear, moments = old["objective"].startswith("linear_squared"), old.get("moments")
    form = {"blocks": "dense", "shared": "factor" if linear else "dense"}.get(
        old["form"], old["form"]
    )
    fields: dict[str, Any] = {name: old.get(name) for name in _UNCHANGED} | {"form": form}
    stream = Stream(**fields)
    stream = stream._replace(
        moments=None if moments is None else moments[:3],
        n_observations=stream.n_rows,
        strength=old["strength"] / stream.total_weight,
    )
    if whole := stream.factored():
        columns, n = whole.columns(), whole.n_features
        moments = np.array([columns.mean, columns.variance, np.sqrt(columns.variance)])
        stream = stream._replace(moments=moments, target_means=whole.origin[n:])
    if (H := old.get("hessian")) is not None:
        hessian = diagonal_hessian(H) if H.ndim == 2 else _as_directions(H, len(stream.W))
        slope = old["linear"] + hessian.times(stream.W)
        stream = stream.with_quadratic(Quadratic(stream.W, summed_cost, slope, hessian))
    return stream._asdict()

"""Sample weights and class weights, as one weight for each row."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from adaline_xp import checks
from adaline_xp._types import Array, Host
from adaline_xp.data.libraries import on_one_gpu, to_host
from adaline_xp.inputs import chunks
from adaline_xp.inputs.arrays import beside, require_finite

#: With more classes, a GPU's sums, one for each, take longer than counting on the host.
_FEW_CLASSES = 64


def _workable(array: Array) -> Array:
    """A GPU's stays there: fetching a number for each row takes as long as many epochs."""
    return array if on_one_gpu(array) else to_host(array)


def _checked_sum(weight: Array) -> float:
    weight = _workable(weight)
    require_finite(weight, "sample_weight")
    if weight.shape[0] and (least := float(weight.min())) < 0:
        raise ValueError(f"sample_weight must not be negative, but contains {least:g}.")
    return float(weight.sum(dtype=np.float64))


def total(weight: Array | None, n_rows: int) -> float:
    found = n_rows if weight is None else sum(chunks.summaries(_checked_sum, weight))
    if not found > 0:
        raise ValueError("Every sample weight is zero. At least one must be positive.")
    return float(found)


def _class_totals(codes: Array, weight: Array | None, n_classes: int) -> Host:
    if n_classes > _FEW_CLASSES or not on_one_gpu(codes):
        return np.bincount(to_host(codes), None if weight is None else to_host(weight), n_classes)
    # A GPU's own bincount adds in any order, which would change the last bits from run to run.
    xp, own = array_namespace(codes), None if weight is None else beside(weight, codes)
    parts = (codes == k if own is None else own * (codes == k) for k in range(n_classes))
    totals = [xp.sum(part, dtype=xp.float64) for part in parts]
    return to_host(xp.stack(totals))


def class_totals(codes: Array, weight: Array | None, n_classes: int) -> Host:
    count = functools.partial(_class_totals, n_classes=n_classes)
    return np.asarray(np.sum(chunks.summaries(count, codes, weight), axis=0))


def by_class(class_weight: Any, classes: Host, codes: Array, weight: Array | None) -> Host:
    """The weight of each class."""
    if weight is not None:
        total(weight, 0)
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = class_totals(codes, weight, len(classes))
        table: Host = np.divide(
            totals.sum(), len(classes) * totals, np.ones(len(classes)), where=totals > 0
        )
        return table
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be None, "balanced" or a dict; got {class_weight!r}.')
    labels = classes.tolist()
    # A fold may lack a class, so a spare key is a mistake only if some class has none.
    if (spare := [key for key in class_weight if key not in labels]) and any(
        label not in class_weight for label in labels
    ):
        raise ValueError(f"class_weight names {spare}, but the classes are {labels}.")
    table = np.array([checks.scalar(class_weight.get(label, 1.0)) for label in labels], float)
    if not (np.isfinite(table) & (table >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight!r}.")
    return table


def _product(codes: Array, weight: Array | None, table: Host) -> Array:
    codes = _workable(codes)
    by_row = beside(table, codes)[codes]
    return by_row if weight is None else by_row * beside(weight, codes)


def with_class_weight(table: Host, codes: Array, weight: Array | None) -> Array:
    return chunks.mapped(functools.partial(_product, table=table), np.float64, codes, weight)

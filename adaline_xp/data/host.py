"""The NumPy backend's data."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import Any

import numpy as np

from adaline_xp.data.dataset import Arrays, InMemory
from adaline_xp.data.dense import DenseDataset
from adaline_xp.data.device import HOST
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.data.sparse import SparseDataset
from adaline_xp.data.threads import thread_limit
from adaline_xp.rule.gradient import Coding

moved = to_host


def place(arrays: Arrays, coding: Coding, dtype: np.dtype[Any]) -> InMemory:
    kind = SparseDataset if is_sparse(arrays.X) else DenseDataset
    return kind(arrays.map(to_host), coding, dtype, HOST)


def devices() -> list[str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return [f"{next(names, platform.processor() or platform.machine())}, {thread_limit()} threads"]

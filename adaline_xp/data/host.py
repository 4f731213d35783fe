"""The NumPy backend's data."""

from __future__ import annotations

import contextlib
import functools
import platform
import sys
from pathlib import Path
from typing import Any

import numpy as np
import psutil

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


@functools.cache
def _container_limit(root: Path) -> int:
    """The least limit of this process's control groups and their parents, in either version."""
    limits, listing = [int(psutil.virtual_memory().total)], root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        # A container often sees its own group at the top, under the path that the host knows.
        for group in (own := Path(path.lstrip("/")), *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No limit is written "max".
                limits.append(
                    int((root / "sys/fs/cgroup" / controllers / group / name).read_text())
                )
    return min(limits)


def memory_limit(root: Path = Path("/")) -> int:
    """The most bytes that the machine, a container and `ulimit` let this process have."""
    limits = [_container_limit(root)]
    if sys.platform != "win32":
        import resource

        limits += [resource.getrlimit(own)[0] for own in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit != -1)


def devices() -> list[str]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return [f"{next(names, platform.processor() or platform.machine())}, {thread_limit()} threads"]

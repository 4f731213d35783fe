"""Reads and writes an `.npz` file, trusting no size that it declares."""

from __future__ import annotations

import math
import os
import uuid
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from adaline_xp._types import Host

#: `write` does not compress. If another tool has, the entries may unpack to this much.
_MOST_RATIO, _ALLOWANCE = 16, 1 << 22
_COMPRESSIONS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}


def write(path: str | os.PathLike[str], arrays: Mapping[str, Host]) -> None:
    """Atomically: a failure leaves an older file as it was."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


class Archive:
    def __init__(self, file: IO[bytes]) -> None:
        self.zip = zipfile.ZipFile(file)
        declared, size = sum(e.file_size for e in self.zip.filelist), file.seek(0, os.SEEK_END)
        if declared > _MOST_RATIO * size + _ALLOWANCE:
            raise ValueError(f"its {size} bytes declare entries of {declared}")
        if {entry.compress_type for entry in self.zip.filelist} - _COMPRESSIONS:
            raise ValueError("it is not compressed as an .npz file is")
        if self.zip.testzip():
            raise ValueError("a checksum is wrong")

    def read(self, name: str) -> Host:
        entry = self.zip.getinfo(f"{name}.npy")
        with self.zip.open(entry) as file:
            old = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
                file
            )
            size = math.prod(shape) * dtype.itemsize
            if not dtype.itemsize or size != entry.file_size - file.tell():
                raise ValueError(f"{name} declares the shape {shape}, which its bytes do not fill")
            file.seek(0)
            array: Host = npy.read_array(file, allow_pickle=False)
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))

    def read_all(self, known: Collection[str]) -> dict[str, Host]:
        names = [name.removesuffix(".npy") for name in self.zip.namelist()]
        if unknown := sorted(set(names) - set(known)):
            raise ValueError(f"it has the unknown entry {unknown[0]!r}")
        if len(set(names)) < len(names):
            raise ValueError("it has an entry twice")
        return {name: self.read(name) for name in names}

"""The JSON Lines file of a sweep: a row for each finished run. docs/reference.md has the format."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import is_sparse, to_host

FORMAT, VERSION = "adaline_xp.sweep", 1
_OPENING = json.dumps({"format": FORMAT})[:-1].encode()


def digest_arrays(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(repr(tuple(array.shape)).encode())
        if is_sparse(array):
            digest.update(digest_arrays([array.data, array.indices, array.indptr]).encode())
            continue
        for at in spans(0, array.shape[0], max(1, (1 << 22) // int(np.prod(array.shape[1:])))):
            block = np.ascontiguousarray(to_host(array[at, ...]))
            text = block.dtype.kind in "OTU"
            digest.update(
                repr(block.tolist()).encode()
                if text
                else block.dtype.str.encode() + block.tobytes()
            )
    return digest.hexdigest()[:32]


def _behaviour(name: str, function: Callable[..., Any]) -> Any:
    """A function is known by what it returns: its name says little, and its address changes."""
    if name == "schedule":
        values: Any = [function(t) for t in (*range(1, 200), *(2**k for k in range(8, 32)))]
    else:
        z, y = np.random.RandomState(0).normal(size=(2, 200, 3))
        with np.errstate(all="ignore"):
            values = function(np, z * np.geomspace(1e-3, 1e3, 200)[:, None], np.abs(y))
    return np.asarray(values, np.float32).tolist()


def digest_settings(kind: str, settings: Mapping[str, list[Any]]) -> str:
    def stable(name: str, value: Any) -> Any:
        if isinstance(value, np.random.RandomState):
            return [np.asarray(part).tolist() for part in value.get_state()]
        return _behaviour(name, value) if callable(value) else repr(value)

    described = [
        kind,
        [[name, [stable(name, v) for v in values]] for name, values in settings.items()],
    ]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]


class Journal:
    def __init__(self, path: str | os.PathLike[str], data: str, settings: str) -> None:
        self.path = Path(path)
        self.stamp = {
            "format": FORMAT,
            "format_version": VERSION,
            "data": data,
            "settings": settings,
        }

    def _row(self, number: int, line: bytes) -> dict[str, Any]:
        try:
            row: dict[str, Any] = json.loads(line)
            stamp = {key: row.pop(key) for key in self.stamp}
            newer = stamp["format_version"] > VERSION
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"Line {number} of {self.path} is not a row of a sweep. Choose another out."
            ) from error
        if newer:
            raise ValueError(f"{self.path} was written by a newer release. Upgrade adaline_xp.")
        for key in ("data", "settings"):
            if stamp[key] != self.stamp[key]:
                raise ValueError(
                    f"{self.path} holds a sweep made from other {key}. Choose another out."
                )
        return row

    def resume(self) -> list[dict[str, Any]]:
        """The finished rows. A row that a killed process left half written is cut off."""
        with self.path.open("a+b") as file:
            file.seek(0)
            *lines, torn = file.read().split(b"\n")
            rows = [self._row(number, line) for number, line in enumerate(lines, 1)]
            if torn[: len(_OPENING)] != _OPENING[: len(torn)]:
                raise ValueError(
                    f"{self.path} ends in something other than a row of a sweep. Choose "
                    "another out."
                )
            file.truncate(file.tell() - len(torn))
        return rows

    def append(self, rows: Iterable[Mapping[str, Any]]) -> None:
        with self.path.open("a", encoding="utf-8", newline="\n") as file:
            file.writelines(
                json.dumps({**self.stamp, **row}, allow_nan=False) + "\n" for row in rows
            )
            file.flush()
            os.fsync(file.fileno())

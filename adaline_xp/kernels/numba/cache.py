"""Numba's cache on disk, made so that its troubles cost no more than compiling again."""

from __future__ import annotations

import contextlib
import pickle
import zlib
from typing import Any

from numba.core import caching, serialize


class _Checksummed(caching.CompileResultCacheImpl):
    """Damaged machine code would crash the process, where it should raise."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        payload = serialize.dumps(super().reduce(result))
        return zlib.crc32(payload), payload

    def rebuild(self, context: Any, stored: tuple[int, bytes]) -> Any:
        checksum, payload = stored
        if zlib.crc32(payload) != checksum:
            raise ValueError("The cache file is damaged.")
        return super().rebuild(context, pickle.loads(payload))


class ForgivingCache(caching.FunctionCache):
    _impl_class = _Checksummed

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged pickle may raise anything.
            with contextlib.suppress(OSError):
                self.flush()  # Saving reads the index, so a damaged one would never be replaced.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):  # A full disk, or an index that could not be replaced.
            super().save_overload(signature, result)

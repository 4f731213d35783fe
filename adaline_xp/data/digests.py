"""Hashes of the values in arrays, the same in any library and layout."""

import hashlib
from collections.abc import Iterable

import numpy as np

from adaline_xp._types import Array
from adaline_xp.data.blocks import spans
from adaline_xp.data.libraries import is_sparse, to_host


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

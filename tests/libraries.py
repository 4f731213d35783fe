"""The array libraries that each test runs on."""

import functools
from typing import NamedTuple

import numpy as np

from adaline_xp import BackendError
from adaline_xp.data.libraries import library_of, to_host
from adaline_xp.data.placement import load

NAMES = ("numpy", "strict", "jax", "cupy")


class Library(NamedTuple):
    name: str

    def put(self, array):
        array = np.asarray(array)
        if self.name != "strict":
            return load(self.name).moved(array)
        import array_api_strict

        return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))

    def get(self, array):
        """The values of an array, which must be this library's and on its device."""
        example = self.put([0.0])
        assert library_of(array) == library_of(example)
        assert array.device == example.device
        return to_host(array)


@functools.cache
def why_missing(name):
    try:
        __import__("array_api_strict") if name == "strict" else load(name).devices()
    except (BackendError, ImportError) as error:
        return str(error)
    return None

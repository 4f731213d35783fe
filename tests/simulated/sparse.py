"""What we use of `cupyx.scipy.sparse`, with its refusals."""

import numpy as np
import scipy.sparse

from tests.simulated import ledger
from tests.simulated.arrays import memory_of, ndarray, on_device


class _Compressed:
    __array_priority__, ndim = 101, 2

    def __init__(self, source, shape=None):
        if isinstance(source, tuple):
            if not all(isinstance(part, ndarray) and part.ndim == 1 for part in source):
                raise ValueError("data, indices, and indptr should be 1-D")
            ledger.wait()
        else:
            matrix = getattr(source, "memory", source).asformat(self.format).copy()
            source, shape = on_device((matrix.data, matrix.indices, matrix.indptr)), matrix.shape
        (self.data, self.indices, self.indptr), self.shape = source, tuple(shape)
        self.dtype, self.nnz, self.device = self.data.dtype, self.data.size, self.data.device
        if self.dtype.char not in "?fdFD":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")

    @property
    def memory(self):
        parts = memory_of((self.data, self.indices, self.indptr))
        return getattr(scipy.sparse, f"{self.format}_matrix")(parts, shape=self.shape)

    @property
    def has_canonical_format(self):
        return self.memory.has_canonical_format

    @property
    def T(self):
        return _on_device(self.memory.T)

    def __len__(self):
        raise TypeError("sparse matrix length is ambiguous")

    def get(self):
        ledger.wait(self.data.nbytes + self.indices.nbytes + self.indptr.nbytes)
        return self.memory.copy()

    def copy(self):
        return type(self)(self)

    def tocsr(self):
        return self if self.format == "csr" else csr_matrix(self)

    def toarray(self):
        return on_device(self.memory.toarray(order="C"))

    def astype(self, dtype, copy=True):
        return self if dtype == self.dtype and not copy else _on_device(self.memory.astype(dtype))

    def sum_duplicates(self):
        summed = self.memory.copy()
        summed.sum_duplicates()
        self.__init__(summed)

    def __getitem__(self, at):
        ledger.wait()
        return _on_device(self.memory[memory_of(at)])

    def __matmul__(self, other):
        if not isinstance(other, ndarray):
            return NotImplemented
        return on_device(np.asfortranarray(self.memory @ other.memory))

    def __rmatmul__(self, other):
        return (self.T @ other.T).T


class csr_matrix(_Compressed):
    format = "csr"


class csc_matrix(_Compressed):
    format = "csc"


def _on_device(matrix):
    return (csr_matrix if matrix.format == "csr" else csc_matrix)(matrix)


MODULES = {
    "cupyx.scipy": {},
    "cupyx.scipy.sparse": {
        "csr_matrix": csr_matrix,
        "csc_matrix": csc_matrix,
        "issparse": lambda value: isinstance(value, _Compressed),
    },
}

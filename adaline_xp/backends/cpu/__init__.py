"""The NumPy backend: blocks of rows on all cores, through BLAS or through Numba loops."""

"""The CuPy backend: Triton kernels where they suit the job, and cuBLAS elsewhere."""

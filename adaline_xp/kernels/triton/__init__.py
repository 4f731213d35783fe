"""Programs that Triton compiles and CuPy launches, for an NVIDIA GPU."""

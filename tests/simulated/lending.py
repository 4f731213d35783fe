"""JAX's CPU device passes for an NVIDIA GPU, and lends its buffers to the simulated CuPy."""

from adaline_xp.data import libraries, sharded


def pretend(monkeypatch):
    class Gpu(sharded.XlaDevice):
        def __init__(self, X):
            super().__init__(X)
            self.on_cpu, self.platform = False, "xla on a gpu"

    monkeypatch.setattr(libraries, "_platform_version", lambda device: "cuda 13000")
    monkeypatch.setattr(sharded, "XlaDevice", Gpu)

"""The errors and warnings that are particular to this library."""


class DivergenceError(ValueError):
    """The cost or the weights grew without bound. `epoch` counts from 1."""

    def __init__(self, message: str, epoch: int = 0) -> None:
        super().__init__(message)
        self.epoch = epoch


class BackendError(RuntimeError):
    """The backend that was asked for is not installed, or has no device to run on."""


class KernelWarning(UserWarning):
    """A fused kernel could not be used, so the plain rule ran on the same device instead."""

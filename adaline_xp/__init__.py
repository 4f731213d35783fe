"""Adaline, the delta rule, on NumPy, CuPy and JAX."""

import os

from adaline_xp import datasets
from adaline_xp.errors import BackendError, DivergenceError, KernelWarning
from adaline_xp.estimators import saving
from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.estimators.regressor import AdalineRegressor

__version__ = "0.1.0"
__all__ = [
    "AdalineClassifier",
    "AdalineRegressor",
    "BackendError",
    "DivergenceError",
    "KernelWarning",
    "datasets",
    "load",
]


def load(path: str | os.PathLike[str]) -> AdalineClassifier | AdalineRegressor:
    """Read a model that `save` wrote. Nothing in the file is executed."""
    model: AdalineClassifier | AdalineRegressor
    model = saving.load(path, {"classifier": AdalineClassifier, "regressor": AdalineRegressor})
    return model

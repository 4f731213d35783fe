"""Adaline, the delta rule, on NumPy, CuPy and JAX."""

import os

from adaline_xp import datasets, functional, plot
from adaline_xp.errors import BackendError, DivergenceError, KernelWarning
from adaline_xp.estimators import saving
from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.estimators.regressor import AdalineRegressor
from adaline_xp.estimators.validation import EpochInfo
from adaline_xp.filter import LMSFilter
from adaline_xp.studies.critical_batch import CriticalBatchSize
from adaline_xp.studies.loading import load_sweep
from adaline_xp.studies.power_law import JointPowerLaw, PowerLaw
from adaline_xp.studies.result import SweepResult
from adaline_xp.studies.sweep import sweep

__version__ = "0.4.1"
__all__ = [
    "AdalineClassifier",
    "AdalineRegressor",
    "BackendError",
    "CriticalBatchSize",
    "DivergenceError",
    "EpochInfo",
    "JointPowerLaw",
    "KernelWarning",
    "LMSFilter",
    "PowerLaw",
    "SweepResult",
    "datasets",
    "functional",
    "load",
    "load_sweep",
    "plot",
    "sweep",
]


def load(path: str | os.PathLike[str]) -> AdalineClassifier | AdalineRegressor:
    """Read a model that `save` wrote. Nothing in the file is executed."""
    model: AdalineClassifier | AdalineRegressor = saving.load(
        path, {"classifier": AdalineClassifier, "regressor": AdalineRegressor}
    )
    return model

"""Pictures of models and studies. Each function draws on `ax`, or on new axes, and returns them.

They need matplotlib, which the `plot` extra installs.
"""

from adaline_xp.plot.curves import cost_curves, table
from adaline_xp.plot.models import activations, cost_surface, decision_regions, regression_fit
from adaline_xp.plot.studies import weight_path

__all__ = [
    "activations",
    "cost_curves",
    "cost_surface",
    "decision_regions",
    "regression_fit",
    "table",
    "weight_path",
]

"""The delta rule as pure functions, for people who write their own loop.

They take the arrays of any Array API library, PyTorch's tensors and JAX's tracers, and work in the
arrays' own dtype and on their device. So they run under `jit`, `vmap`, `grad` and `torch.compile`.
No value is brought to the host to be checked. So a step that is too large gives NaN, and so does a
class number that has no output, unless it is NumPy's, which raises.

>>> import numpy as np
>>> X, y = np.array([[0.0], [1.0], [2.0]]), np.array([[1.0], [3.0], [5.0]])
>>> params, costs = train(init(1, 1, like=X), X, y, 0.1, 500, activation="linear")
>>> print(f"{params.W[0, 0]:.3f} x + {params.b[0]:.3f}")
2.000 x + 1.000
"""

from adaline_xp.functional.rule import activations, from_model, init, scores, step, value_and_grad
from adaline_xp.functional.training import train
from adaline_xp.rule.delta_rule import Params

__all__ = [
    "Params",
    "activations",
    "from_model",
    "init",
    "scores",
    "step",
    "train",
    "value_and_grad",
]

"""A linear probe on frozen embeddings, with its penalty chosen in one sweep.

A random ReLU layer stands in for a trained network. Its activations may as well be a PyTorch
tensor or a CuPy array on a GPU: the probe trains where they are.
"""

import numpy as np
from sklearn.datasets import load_digits

from adaline_xp import AdalineClassifier, sweep

images, digits = load_digits(return_X_y=True)
layer = np.random.default_rng(0).normal(size=(64, 256))
embeddings = np.maximum(images @ layer / 64, 0).astype("float32")

probe = AdalineClassifier(penalty="l2")
grid = {"alpha": [1e-4, 1e-3, 1e-2, 1e-1, 1]}
held_out = embeddings[1200:], digits[1200:]
result = sweep(probe, embeddings[:1200], digits[:1200], grid, eval_set=held_out)
print(result.to_frame()[["alpha", "epochs", "train_score", "eval_score"]])
print(f"best: {result.best_estimator_.score(*held_out):.0%} right")

"""A linear probe on frozen embeddings, with `alpha` chosen by cross-validation.

A random ReLU layer stands in for a trained network. Its activations may as well be a PyTorch
tensor or a CuPy array on a GPU: the probe trains where they are.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from adaline_xp import AdalineClassifier, sweep

images, digits = load_digits(return_X_y=True)
layer = np.random.default_rng(0).normal(size=(64, 256))
embeddings = np.maximum(images @ layer / 64, 0).astype("float32")
X, X_test, y, y_test = train_test_split(embeddings, digits, random_state=0)

grid = {"alpha": np.logspace(-7, -1, 10)}
result = sweep(AdalineClassifier(), X, y, grid, cv=5, scoring="neg_log_loss")
print(result.summary()[["alpha", "eval_loss_mean", "eval_loss_se"]])
print(f"best: {result.best_estimator_.score(X_test, y_test):.0%} right, at {result.best_params_}")
result.plot("alpha", "eval_loss").figure.savefig("probe.png")

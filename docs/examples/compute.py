"""A study in steps and compute, on handwritten digits: its frontier and critical batch size."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from adaline_xp import AdalineClassifier, sweep

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
model = AdalineClassifier(activation="softmax", reduction="mean", eta=1.0)
steps = np.geomspace(0.06, 4, 9)
grid = [
    {"batch_size": [size], "max_updates": [2000 // size + 100], "eta": steps}
    for size in (2, 4, 8, 16, 32, 64, 128)
]
counts = np.unique(np.geomspace(2, 1000, 25).astype(int))
result = sweep(model, X, y, grid, repeats=3, eval_set=(X_test, y_test), eval_every=counts)

print(result.frontier("flops").tail(3))
result.plot_frontier("flops").figure.savefig("frontier.png")
print(critical := result.critical_batch_size(target=0.4))
critical.plot().figure.savefig("batch.png")

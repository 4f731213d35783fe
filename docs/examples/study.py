"""A scaling study: how the held-out loss on handwritten digits falls with the training rows.

Run it again with more sizes or repeats, and it trains only the new runs.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from adaline_xp import AdalineClassifier, sweep

X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
grid = {"n_samples": [40, 70, 120, 200, 350, 600]}
result = sweep(
    AdalineClassifier(), X, y, grid, repeats=8, eval_set=(X_test, y_test), out="study.jsonl"
)
print(result.power_law("n_samples", "eval_loss"))
result.plot("n_samples", "eval_loss", power_law=True).figure.savefig("study.png")

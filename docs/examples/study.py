"""Step against data size.

`eta_rel` is relative to each subset's safe step, so the two stay apart.
"""

from adaline_xp import AdalineClassifier, datasets, sweep

X, y = datasets.make_multiclass(25_000, 100, 5, separation=2)
grid = {"n_samples": [200, 600, 2000, 6000, 20_000], "eta_rel": [0.001, 0.01, 1, 3]}
model = AdalineClassifier(activation="linear", n_iter=30)
result = sweep(
    model, X[:20_000], y[:20_000], grid, eval_set=(X[20_000:], y[20_000:]), out="study.jsonl"
)
print(result.to_frame().status.value_counts().to_dict())
result.plot(x="n_samples", y="eval_score", hue="eta_rel").figure.savefig("study.png")

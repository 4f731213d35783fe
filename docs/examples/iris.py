"""Three sigmoid units on Iris petals: their boundaries, and the cost at three steps."""

from matplotlib import pyplot
from sklearn.datasets import load_iris

from adaline_xp import AdalineClassifier, plot

iris = load_iris(as_frame=True)
X, y = iris.data.iloc[:, 2:], iris.target_names[iris.target]
models = [AdalineClassifier(eta=eta, n_iter=2500).fit(X, y) for eta in (0.0001, 0.001, 0.01)]
print(f"{models[-1].score(X, y):.1%} right")

figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot.decision_regions(models[-1], X, y, ax=left)
plot.cost_curves(models, ax=right)
figure.savefig("iris.png")

"""A line through seven points: the fit, the way down the cost surface, and the activations."""

from matplotlib import pyplot

from adaline_xp import AdalineRegressor, plot

X = [[0.4], [0.9], [1.5], [2.3], [2.9], [3.1], [3.7]]
y = [0.7, 1.0, 0.8, 0.9, 1.4, 2.1, 2.4]
model = AdalineRegressor(eta=0.03, n_iter=200).fit(X, y)
print(f"{model.coef_[0]:.4f} x + {model.intercept_:.4f}")

figure, axes = pyplot.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
plot.regression_fit(model, X, y, ax=axes[0])
plot.cost_surface(model, X, y, ax=axes[1])
plot.activations(ax=axes[2])
figure.savefig("line.png")

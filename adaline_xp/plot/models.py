"""Pictures of a fitted model, and of the activations."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from adaline_xp._types import Array, Host
from adaline_xp.checks import choice
from adaline_xp.data.libraries import is_sparse, to_host
from adaline_xp.dispatch.build import kernel_for
from adaline_xp.estimators import access
from adaline_xp.estimators.base import Adaline
from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.inputs import arrays, chunks, columns, labels
from adaline_xp.kernels.protocol import Job
from adaline_xp.plot.axes import axes_or_new, finish
from adaline_xp.rule import losses, prediction
from adaline_xp.rule.gradient import scores
from adaline_xp.solvers.start import Start, cold_start

_POINTS = {"s": 18, "edgecolors": "white", "linewidths": 0.4, "zorder": 3}


def _rows(model: Adaline, X: Any, y: Any) -> tuple[Array, Host]:
    check_is_fitted(model)
    X, y = columns.collected(X, y)
    y = labels.as_labels(y) if is_classifier(model) else arrays.numeric(y, "y")
    X, y = chunks.together(X=access.features(model, X, reset=False), y=y)
    return X, to_host(y)


def _features(model: Adaline, X: Array, wanted: int) -> tuple[Host, list[str]]:
    if model.n_features_in_ != wanted:
        raise ValueError(
            f"This picture needs a model of {wanted} feature(s), not {model.n_features_in_}."
        )
    matrix: Any = to_host(X)
    names = getattr(model, "feature_names_in_", [f"feature {at}" for at in range(wanted)])
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix, float), list(names)


def _around(values: Host, margin: float, count: int) -> Host:
    room = margin * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - room, values.max() + room, count)


def decision_regions(model: AdalineClassifier, X: Any, y: Any, ax: Any = None) -> Any:
    """Where a classifier of two features predicts each class, and where each output says yes."""
    from matplotlib.colors import ListedColormap

    X, y = _rows(model, X, y)
    X, names = _features(model, X, 2)
    if not is_classifier(model) or y.shape != (len(X),):
        raise ValueError("decision_regions needs a classifier, and one label for each row of X.")
    ax, threshold = axes_or_new(ax), access.activation(model).threshold
    mesh = np.meshgrid(_around(X[:, 0], 0.08, 500), _around(X[:, 1], 0.08, 500))
    z = scores(np, np.stack(mesh, axis=-1).reshape(-1, 2), access.weights(model))
    colours = [f"C{at}" for at in range(len(model.classes_))]
    regions = prediction.class_numbers(np, z, threshold=threshold).reshape(mesh[0].shape)
    ax.contourf(
        *mesh, regions, np.arange(len(colours) + 1) - 0.5, cmap=ListedColormap(colours), alpha=0.15
    )
    for output, colour in zip(z.T, colours[-z.shape[1] :], strict=True):
        if output.min() < threshold < output.max():
            ax.contour(
                *mesh, output.reshape(regions.shape), [threshold], colors=colour, linestyles="--"
            )
    legend = [
        (ax.scatter(*X[y == label].T, color=colour, **_POINTS), label)
        for label, colour in zip(model.classes_, colours, strict=True)
    ]
    return finish(ax, names[0], names[1], legend)


def regression_fit(model: Adaline, X: Any, y: Any, ax: Any = None) -> Any:
    """The data and the fitted curve or, with several features, the predictions against y."""
    (X, y), ax, unnamed = _rows(model, X, y), axes_or_new(ax), copy.copy(model)
    vars(unnamed).pop("feature_names_in_", None)  # They have been checked, and X has lost them.
    predicted = to_host(unnamed.predict(X)).reshape(y.shape)
    if model.n_features_in_ > 1:
        for target, guess in zip(
            y.reshape(len(y), -1).T, predicted.reshape(len(y), -1).T, strict=True
        ):
            ax.scatter(target, guess, **_POINTS)
        ax.axline((y.mean(), y.mean()), slope=1, color="0.4", linewidth=1)
        return finish(ax, "target", "prediction")
    X, names = _features(model, X, 1)
    line = _around(X, 0.05, 200)[:, None]
    curves = access.activation(model).function(np, scores(np, line, access.weights(model)))
    for at, target in enumerate(y.reshape(len(y), -1).T):
        ax.scatter(X, target, color=f"C{at}", **_POINTS)
        ax.plot(line, curves[:, at], color=f"C{at}")
    return finish(ax, names[0], "target")


def cost_surface(model: Adaline, X: Any, y: Any, ax: Any = None, **start: Any) -> Any:
    """The cost over the two weights of a model, and the path that its fit takes from `start`.

    The model has one output, and either one feature and an intercept or two features and none.
    `start` may hold `coef_init` and `intercept_init`.
    """
    free = slice(0, 2) if model.fit_intercept else slice(1, 3)
    X, y = _rows(model, X, y)
    matrix, names = _features(model, X, free.stop - 1)
    if len(access.weights(model)) != 1:
        raise ValueError("cost_surface needs a model with one output.")
    walker = clone(model).set_params(backend="numpy", verbose=False)
    problem = access.problem(walker, matrix, y, None)
    settings, path = access.settings(walker, problem), []
    if settings.eta is not None or start:
        first = cold_start(settings, Start(), (1, free.stop), False, True)[0][0]
        if start:
            first = np.append(start.get("intercept_init", 0.0), start.get("coef_init", first[1:]))
        path.append(first[free])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for n_iter in np.unique(np.geomspace(1, model.n_iter_, 60).round().astype(int)):
            path.append(
                access.weights(walker.set_params(n_iter=n_iter).fit(matrix, y, **start))[0, free]
            )
    ax, steps = axes_or_new(ax), np.array(path)
    mesh = np.meshgrid(*(_around(along, 0.4, 60) for along in steps.T))
    W = np.zeros((mesh[0].size, 1, free.stop))
    W[:, 0, free] = np.stack(mesh, axis=-1).reshape(-1, 2)
    with problem.data.active():
        kernel = kernel_for(problem.data, Job(settings.loss, n_models=len(W), algorithm="plain"))
        cost = kernel.value_and_grad(W)[0].reshape(mesh[0].shape)
    levels = np.unique(np.quantile(cost, np.linspace(0, 1, 16) ** 1.5))
    filled = ax.contourf(
        *mesh, cost, levels, colors=[str(0.35 + 0.6 * at / 15) for at in range(15)]
    )
    ax.figure.colorbar(filled, ax=ax, label="cost", format="%.3g")
    ax.plot(*steps.T, ".-", color="C1")
    ax.plot(*steps[-1], "*", color="C3", markersize=12)
    across, up = ["intercept", *(f"weight of {name}" for name in names)][free]
    return finish(ax, across, up)


def activations(
    names: Sequence[str] = ("linear", "sigmoid", "tanh", "relu"), ax: Any = None
) -> Any:
    """Each activation, and its slope as a dashed line. A lone softmax output is a sigmoid."""
    ax, z, legend = axes_or_new(ax), np.linspace(-4, 4, 801)[:, None], []
    for name in [names] if isinstance(names, str) else names:
        activation = losses.ACTIVATIONS[choice("activation", name, losses.ACTIVATIONS)]
        activation = losses.ACTIVATIONS[activation.independent or name]
        a = activation.function(np, z)
        (line,) = ax.plot(z, a)
        # With an error of 1, Δ is the slope.
        ax.plot(
            z,
            activation.losses["squared"].function(np, z, a - 1)[0],
            "--",
            color=line.get_color(),
            linewidth=1,
        )
        legend.append((line, name))
    ax.set_ylim(-1.5, 2)
    return finish(ax, "z", "f(z) and, dashed, f′(z)", legend)

import io

import numpy as np
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose, assert_array_equal

from adaline_xp import AdalineClassifier, AdalineRegressor, plot, sweep
from tests.reference import clouds, lines

X, y = clouds(60, 2, 3)


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().add_subplot()


def legend_of(ax):
    ax.figure.savefig(io.BytesIO(), format="png", dpi=20)
    return [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]


def test_cost_curves_keep_names_as_text(ax):
    models = {
        name: AdalineClassifier(eta=0.01, n_iter=len(name)).fit(X, y)
        for name in ("_first", r"$\broken{$")
    }
    assert plot.cost_curves(models, ax=ax) is ax
    assert legend_of(ax) == list(models)
    for line, model in zip(ax.lines, models.values(), strict=True):
        assert_array_equal(line.get_ydata(), model.cost_)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_output_has_its_line(ax, library, n_classes):
    labels = np.array(["$1", "$2 or $3", "more"])[y % n_classes]
    model = AdalineClassifier(activation="linear").fit(X, labels)
    assert legend_of(plot.decision_regions(model, library.put(X), labels, ax=ax)) == list(
        model.classes_
    )
    for output, drawn in enumerate(ax.collections[1 : 1 + len(model.coef_)]):
        points = drawn.get_paths()[0].vertices
        assert_allclose(points @ model.coef_[output] + model.intercept_[output], 0, atol=1e-9)


def test_regression_fit(ax):
    data, targets = lines(20, 1, 2)
    model = AdalineRegressor().fit(data, targets)
    along, curve = plot.regression_fit(model, data, targets, ax=ax).lines[1].get_data()
    assert_allclose(curve, model.predict(along[:, None])[:, 1])
    ax.clear()
    points = plot.regression_fit(model.fit(X, y), X, y, ax=ax).collections[0].get_offsets()
    assert_allclose(points, np.column_stack([y, model.predict(X)]))


def test_the_path_over_the_cost_surface(ax):
    start = {"coef_init": [2.0], "intercept_init": -1.0}
    model = AdalineRegressor(eta=0.005, n_iter=30).fit(X[:, :1], y, **start)
    path = plot.cost_surface(model, X[:, :1], y, ax=ax, **start).lines[0].get_xydata()
    assert_allclose(path[[0, -1]], [[-1, 2], [model.intercept_, model.coef_[0]]])
    with pytest.raises(ValueError, match="1 feature"):
        plot.cost_surface(model.fit(X, y), X, y, ax=ax)


def test_slopes_are_derivatives(ax):
    drawn = plot.activations(["tanh", "softmax"], ax=ax).lines
    for curve, slope in zip(drawn[::2], drawn[1::2], strict=True):
        assert_allclose(
            slope.get_ydata(), np.gradient(curve.get_ydata(), curve.get_xdata()), atol=1e-3
        )


def test_a_sweep_marks_the_runs_that_diverged(ax):
    result = sweep(
        AdalineClassifier(activation="linear", n_iter=9),
        X,
        y,
        {"eta": [1e-3, 1e-4, 9], "penalty": [None, "l1"]},
    )
    assert legend_of(result.plot(x="eta", hue="penalty", ax=ax)) == ["None", "l1"]
    assert_allclose(
        ax.lines[0].get_ydata(),
        [result.rows[2]["final_cost"] / 60, result.rows[0]["final_cost"] / 60, np.nan],
    )
    assert (ax.get_xscale(), ax.lines[1].get_marker()) == ("log", "x")


def test_cost_curves_draw_held_out_rows_to_the_same_scale(ax):
    model = AdalineClassifier(eta=0.01, n_iter=5).fit(
        np.tile(X, (2, 1)), np.tile(y, 2), eval_set=(X, y)
    )
    assert legend_of(plot.cost_curves(model, ax=ax)) == ["eta=0.01", "eta=0.01, eval_set × 2"]
    assert_allclose(ax.lines[1].get_ydata()[:-1], ax.lines[0].get_ydata()[1:])


def test_cost_curves_of_a_sweep(ax):
    result = sweep(AdalineClassifier(activation="linear", n_iter=9), X, y, {"eta": [1e-3, 9]})
    assert legend_of(plot.cost_curves(result.costs, ax=ax)) == ["run 0", "run 1"]
    assert_array_equal(ax.lines[1].get_ydata(), result.costs[1])


@pytest.fixture(scope="module")
def study():
    grid = {"n_samples": [6, 12, 24, 48], "alpha": [0.01, 0.1], "random_state": [1, 2, 3]}
    return sweep(AdalineClassifier(), X, y, grid, eval_set=clouds(300, 2, 3))


def test_a_plot_averages_only_over_seeds_and_says_so(ax, study):
    assert legend_of(study.plot("n_samples", ax=ax)) == ["alpha=0.01", "alpha=0.1"]
    assert ax.get_title("right") == "mean ± standard error over 3 values of random_state"
    summary = study.summary().query("alpha == 0.1")
    assert_allclose(ax.lines[1].get_ydata(), summary.eval_score_mean)
    band = ax.collections[2].get_paths()[0].vertices
    assert_allclose(np.ptp(band[band[:, 0] == 12, 1]), 2 * summary.eval_score_se.iloc[1])
    ax.clear()
    assert len(legend_of(study.plot("n_samples", hue="random_state", ax=ax))) == 6
    assert (ax.get_title("right"), list(ax.collections)) == ("", [])


def test_a_plot_with_its_power_law(ax, study):
    options = {"where": {"alpha": 0.01}, "floor": 0}
    law = study.power_law(**options)
    assert legend_of(study.plot("n_samples", ax=ax, power_law=True, **options)) == [str(law)]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert_allclose(ax.lines[1].get_ydata(), law(ax.lines[1].get_xdata()))


def test_a_table_says_that_it_averages(ax):
    plot.table([{"a": "$x", "b": 1}, {"a": "$x", "b": 3}], "a", "b", ax=ax)
    assert (ax.lines[0].get_ydata(), "mean" in ax.get_title("right")) == ([2], True)


def test_the_figures_of_a_study_name_every_line_and_cover_none():
    rows, labels = clouds(300, 30, 3)
    model = AdalineClassifier(activation="softmax", eta=1.0, reduction="mean", max_updates=150)
    grid = {"batch_size": [1, 4, 16, 64], "eta": [0.01, 0.1]}
    result = sweep(model, rows, labels, grid, eval_set=(rows, labels), eval_every=2)
    path = plot.weight_path(AdalineClassifier(penalty="l1"), rows, labels, np.geomspace(1e-3, 1, 8))
    figures = {
        "frontier": result.plot_frontier(),
        "best run at each batch size": result.critical_batch_size(0.95).plot(),
        "others": path,
    }
    for name, ax in figures.items():
        ax.figure.draw_without_rendering()
        legend = ax.get_legend()
        assert any(name in text.get_text() for text in legend.get_texts())
        assert not legend.get_window_extent().overlaps(ax.get_window_extent())
        assert legend.get_window_extent().x1 <= ax.figure.bbox.x1
        named = {to_hex(handle.get_color()) for handle in legend.legend_handles}
        assert {to_hex(line.get_color()) for line in ax.lines} == named

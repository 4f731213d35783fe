"""Checks that the attributes of a fitted model belong together, before a file is trusted."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from adaline_xp import checks, settings
from adaline_xp.data.placement import BACKENDS
from adaline_xp.rule.losses import ACTIVATIONS
from adaline_xp.solvers.start import Carry
from adaline_xp.solvers.stream import state
from adaline_xp.solvers.stream.state import Stream

#: What a fit with an `eval_set` records.
EVALUATIONS = ("eval_cost_", "eval_score_", "eval_updates_", "eval_epochs_")
_TWISTER_WORDS = 624


def _require(holds: Any, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def _numbers(name: str, value: Any, shape: tuple[int, ...], kinds: str = "f") -> None:
    array = np.asarray(value)
    real = array.dtype.kind in kinds and array.dtype.itemsize <= 8
    _require(real, f"{name} cannot hold {array.dtype}")
    _require(array.shape == shape, f"{name} has the shape {array.shape}, and not {shape}")
    _require(np.isfinite(array).all(), f"{name} is not finite")


def _amount(name: str, value: Any) -> None:
    checks.number(name, value, "at least 0", lambda x: x >= 0)


def _whole(name: str, value: Any, most: int) -> None:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    _require(whole and 0 <= value <= most, f"{name} must be a whole number from 0 to {most}")


def check_twister(name: str, key: Any, position: Any) -> None:
    """NumPy would read beyond its key from a bad position, and never leave a key of zeros."""
    _numbers(name, key, (_TWISTER_WORDS,), "iu")
    _require(np.min(key) >= 0 and 0 < np.max(key[1:]) < 2**32, f"{name} is no generator's key")
    _whole(f"the position in {name}", position, _TWISTER_WORDS)


def _check_stream(stream: Stream, n: int, m: int) -> None:
    checks.choice("the stream's form", stream.form, get_args(state.Form.__value__))
    _require(isinstance(stream.objective, str), "the stream's objective is not text")
    _whole("the stream's checksum", stream.checksum, 2**32 - 1)
    for name in (
        "n_rows",
        "total_weight",
        "inherited_weight",
        "decay",
        "strength",
        "n_observations",
    ):
        _amount(f"the stream's {name}", getattr(stream, name))
    _numbers("the stream's cost", stream.cost, ())
    _require(stream.n_rows and stream.total_weight, "the stream has no sample weight")
    _require(stream.decay <= 1, "the stream's decay is above 1")
    needed = {"W", "centre", "moments", "target_means"}
    for parts in ({"factor", "means"}, {"anchor", "slope", "directions", "curvatures"}):
        needed |= parts if any(getattr(stream, name) is not None for name in parts) else set()
    heights = (
        (*np.shape(part), 0)[0] if part is not None else 0
        for part in (stream.directions, stream.factor)
    )
    for name, shape in state.shapes(n, m, *heights).items():
        if (array := getattr(stream, name)) is not None or name in needed:
            _numbers(f"the stream's {name}", array, shape)
            _require(array.dtype == np.float64, f"the stream's {name} is not float64")
    _require(stream.moments is None or stream.moments[1:].min() >= 0, "a variance is negative")
    _require(stream.factor is None or stream.factor[:, 0].any(), "the stream's factor has no rows")


def _check_carry(carry: Carry, n: int, m: int) -> None:
    _whole("t", carry.t, 2**62)
    _amount("total_weight", carry.total_weight)
    if carry.first_cost is not None:
        _numbers("first_cost", carry.first_cost, ())
    if carry.velocity is not None:
        _numbers("velocity", carry.velocity, (m, 1 + n))
    _whole("shuffle_position", carry.shuffle_position, _TWISTER_WORDS)
    if carry.shuffle_key is not None:
        check_twister("shuffle_key", carry.shuffle_key, carry.shuffle_position)
    if carry.stream is not None:
        _check_stream(Stream(**carry.stream).summarised(), n, m)


def _check_classes(model: Any, m: int) -> None:
    classes, multilabel = model.classes_, checks.flag("multilabel", model._multilabel)
    _require(classes.ndim == 1 and classes.dtype.kind not in "cV", "classes is no list of labels")
    expected = m if multilabel or m > 2 else 2 * (m == 1)
    _require(len(classes) == expected > 1, "classes does not match the weights")
    _require((classes[:-1] < classes[1:]).all(), "classes is not sorted, or has a label twice")
    _require(not multilabel or (classes == np.arange(m)).all(), "classes must number the outputs")
    weights = model.class_weight
    if isinstance(weights, Mapping):
        for weight in weights.values():
            _amount("class_weight", weight)
    else:
        checks.choice("class_weight", weights, (None, "balanced"), " or a dict")


def check(model: Any) -> None:
    """Raise a `ValueError` that names the first attribute or parameter that is wrong."""
    n, axes = checks.count("n_features_in_", model.n_features_in_), np.ndim(model.coef_)
    flat = axes == 1 and not model._classifies
    m = max(len(model.coef_), 1) if axes == 2 else 1
    _numbers("coef", model.coef_, (n,) if flat else (m, n), "fiu")
    _numbers("intercept", model.intercept_, () if flat else (m,), "fiu")
    _numbers("cost", model.cost_, (max(np.size(model.cost_), model.n_iter_ != 0),))
    for name in EVALUATIONS:
        dtype = "int64" if name == "eval_updates_" else "float64"
        values = getattr(model, name, np.empty(0, dtype))
        _require(values.ndim == 1 and values.dtype == dtype, f"{name} is no {dtype} vector")
    for total in getattr(model, "_total_weights", ()):
        checks.number("total_weights", total, "positive", lambda x: x > 0)
    _whole("n_iter_", model.n_iter_, 2**62)
    _amount("eta_", model.eta_)
    _amount("alpha_", model.alpha_)
    _require(
        model.gap_ is None or (isinstance(model.gap_, float) and model.gap_ >= 0), "gap_ is no gap"
    )
    if model.epsilon_ is not None:
        checks.number("epsilon_", model.epsilon_, "positive", lambda x: x > 0)
    checks.choice("activation_", model.activation_, ACTIVATIONS)
    texts = [model.backend_, model.algorithm_]
    if (names := getattr(model, "feature_names_in_", None)) is not None:
        _require(names.shape == (n,), "feature_names does not match the weights")
        texts += names.tolist()
    _require(all(isinstance(text, str) for text in texts), "a name is not text")
    if model._classifies:
        _check_classes(model, m)
    settings.resolve(settings.parameters_of(model), model._classifies, model._independent(m), n)
    checks.choice("backend", model.backend, ("auto", *BACKENDS))
    checks.flag("warm_start", model.warm_start)
    _check_carry(Carry(**model._carry), n, m)

"""What a sweep's file must have in common with a call for the call to resume from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sklearn.base import is_classifier

from adaline_xp.estimators.base import Adaline
from adaline_xp.rule.losses import LEAST_SQUARES, PERCEPTRON
from adaline_xp.settings import resolve
from adaline_xp.studies.grid import Run
from adaline_xp.studies.journal import digest_settings

#: The defaults of release 0.1. Its files leave them out of their hash, as they do today's.
_FIRST_DEFAULTS = {"penalty": None, "alpha": 1e-4}


def _changed(estimator: Adaline) -> dict[str, Any]:
    """Defaults are left out, so that a release with a new parameter still resumes a study."""
    defaults = type(estimator)(verbose=estimator.verbose).get_params()  # type: ignore[call-arg]
    first = (
        defaults | _FIRST_DEFAULTS | ({"activation": "sigmoid"} if is_classifier(estimator) else {})
    )
    return {
        name: value
        for name, value in estimator.get_params().items()
        if repr(value) not in (repr(defaults[name]), repr(first[name]))
    }


def _new_meaning(model: Adaline) -> tuple[Any, ...] | None:
    """What a run does, if that is not what release 0.1 did with the same hash."""
    run = resolve(vars(model), is_classifier(model), False)
    implied = model.penalty == "auto" and run.l2 > 0
    # Least squares and ridge were solved to the end then too.
    solved = run.loss is LEAST_SQUARES and not run.l1 and run.default_tol and run.n_iter >= 30
    if implied or (
        run.eta is None and run.loss is not PERCEPTRON and not (solved and run.batch_size is None)
    ):
        return run.activation_name, run.l1, run.l2, run.chooses_strength
    return None


def settings_digest(estimator: Adaline, grid: dict[str, list[Any]], runs: Sequence[Run]) -> str:
    fixed = {name: [value] for name, value in _changed(estimator).items() if name not in grid}
    meanings = [_new_meaning(run.model) for run in runs]
    revised = {"meanings": meanings} if any(meanings) else {}
    return digest_settings(type(estimator).__name__, fixed | grid | revised)

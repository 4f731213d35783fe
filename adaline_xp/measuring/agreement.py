"""Small fits that reach each kind of kernel, held against the plain rule in float64."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn.base import clone

from adaline_xp.data.libraries import to_host
from adaline_xp.data.placement import load
from adaline_xp.errors import KernelWarning
from adaline_xp.estimators.classifier import AdalineClassifier
from adaline_xp.machine import find_backends, on_gpu
from adaline_xp.measuring.case import relative_error
from adaline_xp.measuring.data import Shape, clouds, sparse_rows
from adaline_xp.measuring.epochs import COST_BOUNDS, cost_error
from adaline_xp.measuring.optimum import GAP, Task, weights_of
from adaline_xp.settings import parameters_of


class Check(NamedTuple):
    shape: Shape
    options: Mapping[str, Any] = {}
    #: "C", "F" or "CSR"
    layout: str = "C"
    predicts: bool = False


_TEN, _SPARSE = Shape(5003, 200, 10), Shape(3001, 2000, 5)
_LINEAR = {"activation": "linear", "algorithm": "auto"}
#: Those that share a CPU's loop lie apart, so that two workers do not both compile it.
CHECKS = {
    "few outputs": Check(_TEN),
    "float64": Check(_TEN._replace(dtype="float64")),
    "long rows": Check(Shape(701, 3000, 2)),
    "float16": Check(_TEN._replace(dtype="float16")),
    "uint8": Check(_TEN._replace(dtype="uint8")),
    "Fortran order": Check(_TEN, layout="F"),
    "default solver": Check(_TEN, {"eta": "auto", "alpha": 1e-2, "n_iter": 1000}),
    "sparse": Check(_SPARSE, layout="CSR"),
    "sparse batches": Check(_SPARSE, {"batch_size": 32}, "CSR"),
    "per sample": Check(Shape(301, 20, 3), {"batch_size": 1, "n_iter": 3}),
    "per sample, linear": Check(Shape(20_001, 8, 2), _LINEAR | {"batch_size": 1, "n_iter": 1}),
    "plain rule": Check(_TEN, {"algorithm": "plain"}),
    # A long fit takes float16 parts on a GPU.
    "odd rows, a long fit": Check(Shape(10_007, 301, 10), {"n_iter": 50}),
    "many outputs": Check(Shape(3001, 160, 100)),
    "many outputs, float64": Check(Shape(3001, 160, 100, "float64")),
    "a million weights": Check(Shape(1201, 1100, 1000), {"activation": "softmax", "n_iter": 2}),
    "split rows": Check(Shape(101, 17_000, 2)),
    "shuffled batches": Check(_TEN, {"batch_size": 128}),
    "factor": Check(Shape(20_001, 60, 3), _LINEAR | {"n_iter": 30}),
    "prediction": Check(_TEN, predicts=True),
}


def checks_for(backend: str) -> list[str]:
    """JAX has one layout."""
    return [name for name, check in CHECKS.items() if backend != "jax" or check.layout == "C"]


def _has_kernels(backend: str, layout: str) -> bool:
    """JAX on a GPU borrows CuPy's."""
    if on_gpu(backend) and (backend == "cupy" or "cupy" in find_backends()[0]):
        return layout != "CSR" and int(load("cupy").cupy.cuda.Device().compute_capability) >= 80
    return backend == "numpy"


def run_check(name: str, backend: str) -> dict[str, Any]:
    """Its error, and why it fails, if it does. A kernel that gives way to the plain rule raises."""
    shape, options, layout, predicts = CHECKS[name]
    X, y = sparse_rows(shape, 20) if layout == "CSR" else clouds(shape)
    placed, exact = load(backend).moved(X), X.astype(float)
    placed = placed.copy("F") if layout == "F" else placed
    defaults = {"eta": shape.eta, "n_iter": 5, "algorithm": "fused"}
    model = AdalineClassifier().set_params(**defaults | dict(options))
    with warnings.catch_warnings(action="error", category=KernelWarning):
        model.fit(placed, y)
        predicted = predicts and [model.predict_proba(placed), model.predict(placed)]
    plain, bound = clone(model).set_params(algorithm="plain"), COST_BOUNDS[shape.working_dtype]
    if model.eta == "auto":
        task, bound = Task(exact, y, "l2", parameters_of(model)["alpha"]), GAP
        optimum = task.optimum(algorithm="plain")
        error = relative_error(task.objective(*weights_of(model)), optimum)
    else:
        of_costs = cost_error(model.cost_, plain.fit(exact, y).cost_)
        error = max(of_costs, relative_error(model.coef_, plain.coef_))
    if predicted:
        found, labels = map(to_host, predicted)
        true = plain.predict_proba(exact)
        # A label is right if its class is the likeliest, to within rounding.
        chosen = relative_error(true[range(len(true)), labels], true.max(axis=1))
        error = max(error, relative_error(found, true), chosen)
    failure = "" if error <= bound else f"off by {error:.1e}, where {bound:.0e} is allowed"
    if model.algorithm == "fused" != model.algorithm_ and _has_kernels(backend, layout):
        failure = f"no kernel suits this device, so the {model.algorithm_} rule ran"
    return {"algorithm": model.algorithm_, "error": error, "bound": bound, "failure": failure}

"""mypy reports the commonest slips, and studies and plots reach a model only through `access`."""

import ast
import dataclasses
import re
import subprocess
import sys

import pytest

from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp.estimators import access
from adaline_xp.estimators.base import Adaline
from adaline_xp.settings import Parameters
from tests.processes import ROOT

#: A comment names the error that mypy must report on its line. It must report no other.
PLANTED = """
from array_api_compat import array_namespace
from sklearn.base import clone
from adaline_xp import AdalineClassifier, AdalineRegressor
from adaline_xp._types import Array, Namespace
from adaline_xp.data.libraries import to_host
from adaline_xp.rule.update import State
from adaline_xp.settings import Parameters

def names(xp: Namespace, X: Array) -> None:
    xp.linalg.inv(X)
    xp.linalg.invv(X)  # attr-defined
    array_namespace(X).linalg.invv(X)  # attr-defined

def records(xp: Namespace, state: State) -> None:
    to_host(state.W)
    to_host(state)  # arg-type
    xp.sum(state)  # arg-type

def keys(p: Parameters, model: AdalineRegressor) -> None:
    model.set_params(momentum=p["momentum"])
    p["momentun"]  # typeddict-item
    model.set_params(momentun=0.9)  # call-arg

def methods(classifier: AdalineClassifier, regressor: AdalineRegressor, X: Array) -> None:
    classifier.predict(X)
    classifier.predcit(X)  # attr-defined
    clone(regressor).predcit(X)  # attr-defined
"""


def test_mypy_reports_each_planted_bug(tmp_path):
    pytest.importorskip("mypy", reason="mypy is not installed")
    # With `-c`, mypy would keep no cache.
    (path := tmp_path / "planted.py").write_text(PLANTED)
    command = [sys.executable, "-m", "mypy", "--strict", str(path)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    found = re.findall(r":(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE)
    lines = enumerate(PLANTED.splitlines(), 1)
    planted = [(str(number), line.partition("# ")[2]) for number, line in lines if "# " in line]
    assert found == planted, done.stdout + done.stderr


def test_the_typed_parameters_are_those_of_the_estimators():
    fields = (*dataclasses.fields(AdalineClassifier), *dataclasses.fields(AdalineRegressor))
    assert set(Parameters.__annotations__) == {field.name for field in fields}


def test_no_estimator_overrides_a_method_that_access_takes_from_the_base():
    taken = {name for name, own in vars(Adaline).items() if own is vars(access).get(name[1:], ...)}
    assert "_weights" in taken
    assert not {*vars(AdalineClassifier), *vars(AdalineRegressor)} & taken


def private_names(path):
    """The private attributes that a module names of anything but `self`, by `getattr` too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case (
                ast.Attribute(value=owner, attr=name)
                | ast.Call(
                    func=ast.Name("getattr" | "hasattr" | "setattr"),
                    args=[owner, ast.Constant(name), *_],
                )
            ) if re.match("_[a-z]", name) and ast.unparse(owner) != "self":
                yield name


@pytest.mark.parametrize("package", ["studies", "plot"])
def test_no_private_name_of_a_model_is_used(package):
    paths = list((ROOT / "adaline_xp" / package).rglob("*.py"))
    of_named_tuples = {"_asdict", "_fields", "_replace"}
    used = {
        (path.name, name) for path in paths for name in set(private_names(path)) - of_named_tuples
    }
    assert paths and not used

"""Imports run one way, and optional libraries stay unloaded."""

import ast

import pytest

from tests.processes import ROOT, run_python

#: Each part may import itself and those before it.
LAYERS = [
    "_types",
    "errors",
    "rule",
    "backends",
    "training",
    "solvers",
    "inputs",
    "estimators",
    "filter",
    "datasets",
    "plot",
    "measuring",
    "studies",
    "__init__",
    "command",
]
SOURCES = sorted((ROOT / "adaline_xp").rglob("*.py"))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    for path in SOURCES:
        own = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for name in imported(path):
            package, layer, *_ = [*name.split("."), "__init__"]
            assert package != "adaline_xp" or LAYERS.index(layer) <= LAYERS.index(own), (path, name)


@pytest.mark.parametrize(
    "path", [path for path in SOURCES if path.parent.name == "rule"], ids=lambda path: path.name
)
def test_the_rule_names_no_array_library(path):
    assert {name.partition(".")[0] for name in imported(path)} <= {
        "adaline_xp",
        "collections",
        "dataclasses",
        "typing",
    }


def test_import_and_a_small_fit_load_no_extra():
    code = """
        import sys, adaline_xp
        adaline_xp.AdalineRegressor().fit([[0], [1]], [0, 1]).predict([[2]])
        print({"cupy", "dask", "jax", "matplotlib", "numba", "torch", "triton"} & set(sys.modules))
    """
    assert run_python(code) == "set()"

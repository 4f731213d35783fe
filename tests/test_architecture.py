"""Imports run one way, and optional libraries stay unloaded."""

import ast
import graphlib
import subprocess
import sys

import pytest

from tests.processes import ROOT, run_python

#: Each part may import itself and those before it.
LAYERS = [
    "_types",
    "errors",
    "checks",
    "rule",
    "settings",
    "functional",
    "data",
    "kernels",
    "dispatch",
    "solvers",
    "inputs",
    "estimators",
    "filter",
    "datasets",
    "plot",
    "machine",
    "studies",
    "__init__",
    "measuring",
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


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def test_no_import_cycle():
    """Within a layer too, and counting the imports inside functions."""
    modules = set(map(module_of, SOURCES))
    graph = {
        module_of(path): modules
        & {name if name in modules else name.rpartition(".")[0] for name in imported(path)}
        for path in SOURCES
    }
    assert "adaline_xp.rule.losses" in graph["adaline_xp.rule.gradient"]
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_no_class_has_two_bases_of_ours():
    classes = [
        node
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef)
    ]
    ours = {node.name for node in classes}
    assert all(sum(ast.unparse(base) in ours for base in node.bases) <= 1 for node in classes)


def test_mypy_catches_a_misspelt_method_and_swapped_records(tmp_path):
    pytest.importorskip("mypy")
    code = """
from adaline_xp.kernels.protocol import EpochChunk, Kernel
from adaline_xp.rule.update import Hyperparameters, State
def wrong(kernel: Kernel, state: State, hyper: Hyperparameters, chunk: EpochChunk) -> None:
    kernel.value_and_gard(state.W)
    kernel.run_epochs(hyper, state, chunk)
"""
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--follow-imports=silent",
        "--ignore-missing-imports",
        "-c",
        code,
    ]
    shown = subprocess.run(
        [*command, "--no-site-packages", f"--cache-dir={tmp_path}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    ).stdout
    assert (shown.count("[attr-defined]"), shown.count("[arg-type]")) == (1, 2), shown


@pytest.mark.parametrize(
    "path", [path for path in SOURCES if path.parent.name == "rule"], ids=lambda path: path.name
)
def test_the_rule_names_no_array_library(path):
    assert {name.partition(".")[0] for name in imported(path)} <= {
        "adaline_xp",
        "collections",
        "dataclasses",
        "functools",
        "math",
        "typing",
    }


def test_import_and_a_small_fit_load_no_extra():
    code = """
        import sys, adaline_xp
        adaline_xp.AdalineRegressor().fit([[0], [1]], [0, 1]).predict([[2]])
        from sklearn.datasets import load_iris
        for options in ({}, dict(eta=0.01, n_iter=2500), dict(n_iter=9, batch_size=1)):
            adaline_xp.AdalineClassifier(**options).fit(*load_iris(return_X_y=True))
        print({"cupy", "dask", "jax", "matplotlib", "numba", "torch", "triton"} & set(sys.modules))
    """
    assert run_python(code) == "set()"

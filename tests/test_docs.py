"""The examples in the docs and the docstrings run, and print what they say."""

import doctest
import importlib
import inspect
import re
import runpy

import pytest

from adaline_xp import AdalineClassifier, AdalineRegressor, LMSFilter, sweep
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PRINTED = {
    "compute": "critical batch size",
    "iris": "94.7% right",
    "line": "0.4746 x + 0.3252",
    "noise": "the noise fell by 2",
    "probe": "best: 9",
    "study": "exponent 0.",
}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "```python" in page.read_text("utf-8")],
    ids=lambda page: page.name,
)
def test_a_pages_code(page, capsys):
    """The blocks of a page run in order. A comment after a `print` is what it prints."""
    if "dask" in (
        code := "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
    ):
        pytest.importorskip("dask")
    exec(compile(code, page.name, "exec"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(
        r"^ *print\(.*\)  # (.*)$", code, re.M
    )


@pytest.mark.parametrize(
    "path", sorted((ROOT / "docs" / "examples").glob("*.py")), ids=lambda path: path.stem
)
def test_an_example(path, capsys):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    runpy.run_path(path)
    pyplot.close("all")
    assert PRINTED[path.stem] in capsys.readouterr().out


@pytest.mark.parametrize(
    "name",
    [
        "datasets",
        "estimators.classifier",
        "estimators.regressor",
        "filter",
        "functional",
        "studies.sweep",
    ],
)
def test_a_docstring(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"adaline_xp.{name}"))
    assert attempted > 0 == failed


@pytest.mark.parametrize("kind", [AdalineClassifier, AdalineRegressor, LMSFilter, sweep])
def test_a_docstring_lists_every_parameter(kind):
    listed = " ".join(re.findall(r"^ *([\w, ]+) : ", kind.__doc__, re.M)).replace(",", "").split()
    assert set(inspect.signature(kind).parameters) <= set(listed)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_reference_names_every_parameter():
    reference = "".join(
        (ROOT / "docs" / name).read_text("utf-8") for name in ("reference.md", "studies.md")
    )
    assert [name for name in AdalineClassifier().get_params() if f"`{name}" not in reference] == []


def test_the_page_on_studies_names_every_argument_and_column():
    page = (ROOT / "docs" / "studies.md").read_text("utf-8")
    result = sweep(AdalineRegressor(), [[0], [1], [2], [3]], [0, 1, 2, 4], {}, cv=2, repeats=1)
    names = [*list(inspect.signature(sweep).parameters)[3:], *result.rows[0]]
    assert [name for name in names if f"`{name}" not in page] == []

import json

import pytest

from adaline_xp.command import main
from adaline_xp.measuring import peers, text, timing
from tests.libraries import why_missing


@pytest.fixture(autouse=True)
def _quick(monkeypatch, tmp_path, quick_collections):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(timing, "floor", lambda *_: (1e-6, "memory"))
    monkeypatch.setattr(timing, "control", lambda _: dict)
    monkeypatch.setattr(timing, "_MOST_SAMPLES", 1)
    monkeypatch.setattr(peers, "torch_compile", peers.eager)


def test_bench(backend, tmp_path, capsys):
    sizes = "--rows 3e3 --features 9 --classes 3 --epochs 4"
    main(f"bench {sizes} --peers --backend numpy --backend {backend.name} --json out.json".split())
    saved, shown = json.loads((tmp_path / "out.json").read_text()), capsys.readouterr().out
    assert saved["shape"] == {"rows": 3000, "features": 9, "classes": 3, "dtype": "float32"}
    assert saved["largest_cost_gap"] < 1e-5
    assert (
        {row["backend"] for row in saved["results"]}
        == {"numpy", backend.name}
        == set(saved["hardware"])
    )
    for row in saved["results"]:
        assert row["name"] in shown
        assert row["accurate"] or "," in row["name"]
        assert row["rows_per_second"] == pytest.approx(3000 * 4 / row["fit_seconds"])
        assert row["costs"] == pytest.approx(saved["results"][0]["costs"], rel=1e-2)
        assert len(row["samples"]) == 3
        assert row["range"][0] <= row["fit_seconds"] / 4 <= row["range"][1]
    assert saved["versions"]["adaline_xp"] in shown and saved["date"][:10] in shown
    main(["compare", "out.json", "out.json"])
    assert f"0 of {len(saved['results'])} rows differ" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ("--solver auto --backend numpy", "scikit-learn newton-cg"),
        ("--solver auto --batch-size 100 --epochs 2 --backend numpy", "scikit-learn lbfgs"),
        ("--batch-size 128 --epochs 2 --backend jax", "JAX scan"),
    ],
)
def test_bench_times_the_default_solver_and_batches(options, peer, tmp_path):
    if "jax" in options:
        pytest.importorskip("jax")
    main(f"bench --rows 300 --features 5 --classes 2 --peers --json out.json {options}".split())
    rows = {row["name"]: row for row in json.loads((tmp_path / "out.json").read_text())["results"]}
    assert rows["adaline_xp"]["accurate"] and rows[peer]["accurate"]
    assert rows["adaline_xp"]["unit"] == ("call" if "auto" in options else "epoch")
    assert "--epochs" not in options or rows["adaline_xp"]["epochs"] == 2


def test_scale_writes_its_table_and_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    main(
        [
            "scale",
            "--over",
            "features",
            "--values",
            "30",
            "3",
            "--rows",
            "200",
            "--backend",
            "numpy",
        ]
    )
    table, picture = sorted(tmp_path.iterdir())
    assert [row["features"] for row in json.loads(table.read_text())["results"]] == [3, 30]
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert "No GPU backend" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("gpu", "verdict"),
    [
        ([1, 3, 3], "GPU wins from 100 rows on."),
        ([3, 1, 3], "from 1,000 rows"),
        ([3, 3, 3], "smallest size"),
        ([1, 3, 1], "CPU still wins at 1,000"),
    ],
)
def test_the_crossover(gpu, verdict):
    rates = {"numpy": [2, 2, 2], "cupy": gpu}
    rows = [
        {"rows": 10 ** (1 + at), "backend": name, "rows_per_second": rates[name][at]}
        for at in range(3)
        for name in rates
    ]
    assert verdict in text.crossover(rows, "rows", ["cupy"])


def test_info_says_why_a_backend_is_missing(capsys):
    main(["info"])
    shown = capsys.readouterr().out
    assert "numpy  works" in shown
    assert (why_missing("cupy") or "cupy   works") in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench --rows 0", "positive whole number"),
        ("bench --json no/folder.json", "cannot be written"),
        ("bench --classes 1", "two classes or more"),
        ("bench --solver auto --epochs 3", "--epochs needs --batch-size"),
        ("report --json a --markdown a", "a file of its own"),
        ("report --case none", "predict one row"),
        ("compare none.json none.json", "No such file"),
        ("bench --rows 1e13 --backend numpy", "Unable to allocate"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit) as caught:
        main(arguments.split())
    assert message in f"{caught.value.code} {capsys.readouterr().err}"

"""`adaline-xp compare`, on made-up runs whose true ratios are known."""

import json

import numpy as np
import pytest

from adaline_xp.command import main
from adaline_xp.measuring import comparison

#: The noise of a sample, of a round, of a row in a whole run, and of all rows in a whole run.
MACHINES = {
    "quiet": (0.01, 0.005, 0.005, 0.005),
    "shared": (0.05, 0.15, 0.05, 0.1),
    "steady within a run, but not between runs": (0.005, 0.005, 0.01, 0.3),
}


def made_up(seed, machine="quiet", n_rows=30, n_rounds=3, factors=1.0, host="a CPU"):
    random, (sample, round_, row, whole) = np.random.default_rng(seed), MACHINES[machine]
    size = n_rows, 2, n_rounds, 3  # The second axis is the row and its control.
    noise = sum(
        random.normal(0, spread, size[:axes] + (1,) * (4 - axes))
        for spread, axes in ((sample, 4), (round_, 3), (row, 2), (whole, 0))
    )
    shape = {"rows": 1000, "features": 8, "classes": 3, "dtype": "float32"}
    common = shape | {"backend": "numpy", "name": "adaline_xp", "units": 10, "failure": ""}
    results = [
        common
        | {
            "case": f"case {number}",
            "samples": (factor * own).tolist(),
            "control_seconds": control[:, 0].tolist(),
        }
        for number, ((own, control), factor) in enumerate(
            zip(np.exp(noise), np.broadcast_to(factors, n_rows), strict=True)
        )
    ]
    hardware, versions = {"numpy": [host]}, {"adaline_xp": "0.3.0"}
    return {"host": host, "hardware": hardware, "versions": versions, "results": results}


def verdicts(a, b):
    return [own.verdict for own in comparison.ratios(*map(comparison.parsed, (a, b)))]


@pytest.mark.parametrize(("n_rows", "n_rounds"), [(1, 3), (12, 2), (40, 3)])
@pytest.mark.parametrize("machine", MACHINES)
def test_one_code_shows_no_difference(machine, n_rows, n_rounds):
    runs = [made_up(seed, machine, n_rows, n_rounds) for seed in range(60)]
    assert not any(any(verdicts(a, b)) for a, b in zip(runs[::2], runs[1::2], strict=True))


@pytest.mark.parametrize(("machine", "factor"), [("quiet", 1.15), ("shared", 10)])
def test_a_true_difference_is_found_in_its_row_alone(machine, factor):
    factors = np.r_[factor, 1 / factor, np.ones(28)]
    for seed in range(10):
        found = verdicts(made_up(seed, machine), made_up(100 + seed, machine, factors=factors))
        assert found == ["slower", "faster"] + [""] * 28


def test_a_change_in_all_our_rows_is_not_taken_for_drift():
    assert set(verdicts(made_up(0), made_up(1, factors=1.2))) == {"slower"}


def test_more_rows_widen_each_interval():
    few, many = (
        comparison.ratios(*(comparison.parsed(made_up(seed, n_rows=n)) for seed in (0, 1)))
        for n in (5, 300)
    )
    assert max(own.factor for own in few) < np.median([own.factor for own in many])


def compared(tmp_path, a, b):
    for name, run in (("a", a), ("b", b)):
        (tmp_path / name).write_text(run if isinstance(run, str) else json.dumps(run))
    main(["compare", str(tmp_path / "a"), str(tmp_path / "b")])


def test_another_machine_is_named_and_its_speed_is_no_noise(tmp_path, capsys):
    other = made_up(1, n_rows=29, factors=0.5, host="a better CPU")
    for row in other["results"]:
        row["control_seconds"] = [time / 2 for time in row["control_seconds"]]
    compared(tmp_path, made_up(0), other)
    shown = capsys.readouterr().out
    assert "29 of 29 rows differ" in shown
    assert "host: a CPU → a better CPU" in shown
    assert "Not compared in A: case 29" in shown


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("no JSON", "b is not the JSON of report"),
        ("[]", "b is not the JSON of report"),
        ({"hardware": {}, "versions": {}, "results": []}, "from version 0.3.0 on"),
        (made_up(1, factors=-1.0), "not a positive number"),
        (made_up(1, n_rounds=1), "no row of two rounds"),
    ],
    ids=["text", "a list", "an old run", "negative times", "one round"],
)
def test_a_bad_file(tmp_path, other, message):
    with pytest.raises(SystemExit, match=message):
        compared(tmp_path, made_up(0), other)

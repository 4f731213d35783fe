"""`adaline-xp report`: its checks, its cases and its workers."""

import functools
import json
import os
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import pytest

from adaline_xp import command
from adaline_xp.dispatch import build
from adaline_xp.kernels.protocol import Unsuitable
from adaline_xp.measuring import agreement, cases, peers, report, timing
from adaline_xp.measuring.case import OURS, Case, Trial, Verdict
from adaline_xp.measuring.data import Shape
from adaline_xp.measuring.epochs import Epochs
from adaline_xp.measuring.workers import Failure, Job, Worker, share

pytestmark = pytest.mark.usefixtures("quick_collections")
SMALL = Shape(600, 12, 3)


@dataclass(frozen=True, kw_only=True)
class Rivals(Case):
    """Its peers do what their names say."""

    table: Path

    def names(self, backend):
        return [OURS, "crashes", "raises", "is wrong", "reads the file"]

    def trial(self, backend, name):
        if name == "crashes":
            os.kill(os.getpid(), 9)
        if name == "raises":
            raise RuntimeError("no luck")
        if name == "reads the file":  # What came before it is on disk by now.
            assert "is wrong" in self.table.read_text()
        return Trial(os.getpid, lambda _: Verdict(0.5 * (name == "is wrong"), name != "is wrong"))


def test_a_failure_costs_only_its_own_row(monkeypatch, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    table, page, picture = (tmp_path / name for name in ("r.json", "r.md", "r.svg"))
    own = [Epochs("no Numba", SMALL, batch_size=50), Rivals("rivals", SMALL, table=table)]
    monkeypatch.setattr(command, "CASES", own)
    monkeypatch.setattr(Epochs, "names", lambda *_: [OURS])
    monkeypatch.setattr(report, "checks_for", lambda _: ["few outputs", "plain rule"])
    monkeypatch.setattr(report, "thread_limit", lambda: 1)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with pytest.raises(SystemExit, match="2 of our checks and rows failed"):
        command.main(
            f"report --backend numpy --json {table} --markdown {page} --plot {picture}".split()
        )
    saved, shown = json.loads(table.read_text()), page.read_text("utf-8")
    assert saved["complete"] and shown in capsys.readouterr().out
    assert [check["failure"][:13] for check in saved["checks"]] == ["KernelWarning", ""]
    assert [(row["failure"][:21], len(row["samples"])) for row in saved["results"]] == [
        ("KernelWarning: A fuse", 0),
        ("", 5),
        ("its process died (Kil", 0),
        ("RuntimeError: no luck", 0),
        ("", 1),
        ("", 5),
    ]
    (line,) = (line for line in shown.splitlines() if line.startswith("| rivals"))
    assert "600 × 12, 3 classes" in line and "reads the file" in line
    assert "1 of 2 checks" in shown and "no luck" in shown
    for fact in (saved["date"][:10], saved["versions"]["numpy"], saved["hardware"]["numpy"][0]):
        assert fact in shown and fact in picture.read_text("utf-8")


def test_a_worker_that_hangs_is_killed():
    worker = Worker({}, int)
    process = worker.run(os.getpid, 400)
    with pytest.raises(Failure, match="ZeroDivisionError"):
        worker.run(functools.partial(divmod, 1, 0), 400)
    assert worker.run(os.getpid, 400) == process
    with pytest.raises(Failure, match=r"did not end within 0\.01 s"):
        worker.run(functools.partial(time.sleep, 1000), 0.01)
    assert not psutil.pid_exists(process)


def test_jobs_share_the_memory():
    held, seen, together = [], [], threading.Barrier(2, timeout=100)

    def hold(n_bytes, worker):
        held.append(n_bytes)
        if n_bytes in (6, 4):  # These two fit together, so neither waits in vain.
            together.wait()
        seen.append(list(held))
        held.remove(n_bytes)

    jobs = [Job(functools.partial(hold, size), size) for size in (6, 7, 4, 99)]
    share(jobs, [Worker({}, int) for _ in range(3)], 10)
    assert len(seen) == 4
    assert all(sum(sizes) <= 10 or sizes == [99] for sizes in seen)


def test_the_checks_reach_every_cpu_kernel(monkeypatch):
    """Each is declined here, which a check must not take for agreement."""
    asked, resolved = set(), build.resolved

    def declined(name):
        if name.startswith("numba"):
            asked.add(name)
            raise Unsuitable
        return resolved(name)

    monkeypatch.setattr(build, "resolved", declined)
    for name in ("few outputs", "default solver", "per sample", "a million weights", "sparse"):
        assert "no kernel suits" in agreement.run_check(name, "numpy")["failure"]
    agreement.run_check("sparse batches", "numpy")
    assert asked == {name for name in build._KERNELS.values() if name.startswith("numba")}


def test_the_checks_reach_every_gpu_kernel(cupy, monkeypatch):
    from adaline_xp.kernels.triton.device import CupyGpu

    bound, binder = set(), CupyGpu.binder

    def noted(gpu, call):
        bound.update(
            [call.kernel.__name__ + ", split" * call.cooperative, call.constants[-2].parts]
        )
        return binder(gpu, call)

    monkeypatch.setattr(CupyGpu, "binder", noted)
    monkeypatch.setattr("adaline_xp.kernels.triton.fused._predictors", {})
    found = {name: agreement.run_check(name, "cupy") for name in agreement.checks_for("cupy")}
    assert {name: own["failure"] for name, own in found.items() if own["failure"]} == {}
    assert {own["algorithm"] for own in found.values()} == {"plain", "fused", "factor", "block"}
    assert bound >= {"one_pass", "forward", "backward", "loss_apart", "small_updates", "predict"}
    assert bound >= {"long_rows", "long_rows, split", "column_moments", "deviations", "gram"}
    assert bound >= {"float16", "tf32", "float64"}


def test_a_check_fails_on_a_slightly_wrong_gradient(cupy, monkeypatch):
    from adaline_xp.kernels.triton.fused import TritonEpochs

    def wrong(kernel, state, hyper, chunk, right=TritonEpochs.run_epochs):
        return right(kernel, state, hyper._replace(rate=hyper.rate * 1.001), chunk)

    monkeypatch.setattr(TritonEpochs, "run_epochs", wrong)
    assert "off by" in agreement.run_check("few outputs", "cupy")["failure"]


def small(case):
    shape = SMALL._replace(rows=min(case.shape.rows, SMALL.rows), dtype=case.shape.dtype)
    shape = shape._replace(features=100) if hasattr(case, "entries") else shape
    changes = {"epochs": 3} if isinstance(case, Epochs) else {}
    changes |= {"batch_size": 256} if getattr(case, "batch_size", None) else {}
    return replace(case, name="", quick=False, shape=shape, home="cupy", **changes)


@pytest.mark.parametrize(
    "case", {small(case): case for case in cases.CASES}.values(), ids=lambda case: case.name
)
def test_a_case_on_a_gpu(cupy, case):
    for name in (case := small(case)).names("cupy"):
        if name != peers.TORCH:  # It takes many seconds to compile.
            trial = case.trial("cupy", name)
            assert trial.judge(trial.call()).accurate, name


def test_an_inaccurate_peer_is_found_out(monkeypatch):
    case, step = Epochs("rounded", SMALL, epochs=3), peers.step
    trial = case.trial("numpy", "plain NumPy")
    assert trial.judge(trial.call()).accurate
    monkeypatch.setattr(peers, "step", lambda xp, X, *a, **k: step(xp, X.round(2), *a, **k))
    trial = case.trial("numpy", "plain NumPy")
    assert not trial.judge(trial.call()).accurate


@pytest.mark.parametrize(("gibibytes", "rows"), [(80, 4_000_000), (8, 1_000_000)])
def test_sizes_follow_the_memory(monkeypatch, gibibytes, rows):
    monkeypatch.setattr(cases, "memory", lambda _: gibibytes << 30)
    found = {case.name: cases.sized(case, "cupy") for case in cases.CASES}
    assert found["tall"].shape.rows == rows
    assert max(case.footprint for case in found.values()) <= gibibytes << 29
    assert (gibibytes == 80) == all(found[own.name].shape == own.shape for own in cases.CASES)


def test_rounds_are_interleaved_and_end_at_the_deadline():
    rows = [timing.Row(timing.Entry(Epochs(name, SMALL), "numpy", OURS)) for name in "ab"]
    timed = timing.in_rounds(rows, 5, lambda _: timing.Round([1.0], 1.0, None), deadline=0)
    assert [row.entry.case.name for row in timed] == list("abab")

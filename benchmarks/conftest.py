"""`race` times one contestant in a case. The summary sets ours beside the fastest fair peer."""

import gc
import math
import os
import sys
import warnings

import pytest

from adaline_xp.data.placement import BACKENDS
from adaline_xp.machine import describe, find_backends
from adaline_xp.measuring import text
from adaline_xp.measuring.case import OURS
from adaline_xp.measuring.ceilings import seconds

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
#: For each case and contestant: seconds, whether it is accurate enough to count, and a remark.
RESULTS = {}
_ROUND_SECONDS = 0.05


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request):
    working, broken = find_backends()
    if request.param not in working:
        pytest.skip(broken[request.param])
    return request.param


@pytest.fixture(autouse=True)
def _long_lived(monkeypatch):
    """Times are those of a process that has done enough work to have loaded Numba."""
    monkeypatch.setattr("adaline_xp.dispatch.choose._LOADING_SECONDS", 0)


@pytest.fixture(autouse=True)
def _tidy():
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        yield
    gc.collect()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


class Race:
    def __init__(self, benchmark):
        self.benchmark = benchmark

    def median(self, call, rounds, iterations=1, units=1):
        """For one of the `units` in a call: here, and in pytest-benchmark's table and JSON."""
        self.benchmark.pedantic(call, rounds=rounds, iterations=iterations)
        stats = self.benchmark.stats.stats
        stats.data[:] = [time / units for time in stats.data]
        return stats.median

    def time_of(self, case, who):
        return RESULTS.get(case, {}).get(who, [1.0])[0]

    def record(self, case, who, time, fair=True, remark=""):
        """For the summary. A test's first record labels its line in pytest-benchmark's output."""
        if not self.benchmark.extra_info:
            self.benchmark.group = case
            self.benchmark.extra_info.update(contestant=who, fair=fair, remark=remark)
            if self.benchmark.stats:
                self.benchmark.stats.group = case
        RESULTS.setdefault(case, {})[who] = time, fair, remark

    def timed(self, call, units=1):
        """The median time of a call that waits for its device, after a warm-up, and its result."""
        results = []
        once = seconds(lambda: results.append(call()))
        once = once if once > 2 else seconds(call)
        rounds = 1 if once > 5 else 3 if once > 0.3 else 7
        return self.median(call, rounds, math.ceil(_ROUND_SECONDS / once), units), results[0]

    def __call__(self, case, who, call, remark=lambda result: ""):
        time, result = self.timed(call)
        self.record(case, who, time, remark=remark(result))
        return result

    def entry(self, entry):
        """A contestant in one of the command's cases."""
        case, backend, name = entry
        trial = case.trial(backend, name)
        time, result = self.timed(trial.call, case.units(name))
        verdict = trial.judge(result)
        self.record(
            f"{case.name}: {case.shape}, one {case.unit}",
            f"{name} on {backend}",
            time,
            verdict.accurate,
            "" if verdict.error is None else f"error {verdict.error:.0e}",
        )
        assert verdict.accurate or name != OURS


@pytest.fixture
def race(benchmark):
    return Race(benchmark)


def pytest_terminal_summary(terminalreporter):
    lines = [["case", "contestant", "remark", "ms", "ours is faster by"]]
    for case, entries in RESULTS.items():
        ours = min(
            (time for who, (time, *_) in entries.items() if who.startswith(OURS)), default=math.nan
        )
        for who, (time, fair, remark) in sorted(entries.items(), key=lambda entry: entry[1][0]):
            ratio = "" if time == ours else f"{time / ours:.2f}×" if fair else "(less accurate)"
            lines.append([case, who, remark, f"{time * 1e3:.4g}", ratio])
    terminalreporter.write_line(text.format_table(lines, 3))
    terminalreporter.write_line("\n".join(text.about(describe(find_backends()[0]))))

"""The simulated CuPy refuses what the real one does, and never passes for a GPU."""

import subprocess
import sys

import numpy as np
import pytest

from tests.processes import ROOT


@pytest.fixture(autouse=True)
def _simulated(recording):
    """That fixture skips beside a real GPU."""


def test_it_does_not_mix_with_numpy(cupy):
    with pytest.raises(TypeError):
        cupy.ones(3) + np.ones(3)
    with pytest.raises(TypeError):
        np.asarray(cupy.ones(3))


def test_it_has_only_cupys_names_and_signatures(cupy):
    assert hasattr(np, "busday_count") and not hasattr(cupy, "busday_count")
    with pytest.raises(TypeError):
        cupy.sum(cupy.ones(3), where=True)


def test_it_counts_each_wait(cupy, recording):
    a = cupy.ones(5)
    with recording() as ledger:
        b = a * 2 + 1
        assert not ledger.waits
        float(b.sum()), b.get(), b[b > 0]
    assert ledger.waits.total() == 3
    assert ledger.bytes_to_host >= 8 + b.nbytes


def test_it_is_no_required_backend():
    command = [sys.executable, "-m", "pytest", "--require-backend", "cupy", __file__]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode and "not the simulated CuPy" in done.stderr

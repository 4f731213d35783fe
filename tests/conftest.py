import gc
import os

import hypothesis
import pytest

from adaline_xp.data.libraries import on_one_gpu
from adaline_xp.data.placement import load
from adaline_xp.dispatch import build, choose
from tests import simulated, thrift
from tests.libraries import NAMES, Library, why_missing

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")
hypothesis.settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--require-backend",
        action="append",
        default=[],
        choices=NAMES,
        help="fail, not skip, if this backend is missing",
    )


def pytest_configure(config):
    thrift.collect_seldom()
    thrift.keep_freed_memory()
    if simulated.is_needed():
        if "cupy" in config.getoption("--require-backend"):
            raise pytest.UsageError("--require-backend cupy needs a GPU, not the simulated CuPy.")
        simulated.install()
        # With no GPU, JAX is on the CPU. It then compiles a third sooner, and gives the same bits.
        os.environ.setdefault("XLA_FLAGS", "--xla_llvm_disable_expensive_passes=true")
    # Workers share the cores. With all of them each, BLAS's threads spin against one another.
    if n_workers := len(config.getoption("tx", None) or ()):
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, os.cpu_count() // n_workers)))
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # For tests that ask for more.
    if config.getoption("dist", None) == "load":  # Neighbouring tests share compiled loops.
        config.option.dist = "worksteal"


def pytest_terminal_summary(terminalreporter):
    where = why_missing("cupy") or load("cupy").devices()[0]
    terminalreporter.write_line(f"The GPU path: {where}")


def _available(request, name):
    if reason := why_missing(name):
        required = name in request.config.getoption("--require-backend")
        (pytest.fail if required else pytest.skip)(reason)
    return Library(name)


@pytest.fixture(params=NAMES)
def library(request):
    return _available(request, request.param)


@pytest.fixture(params=["numpy", "jax", "cupy"])
def backend(request):
    """The libraries that `backend=` can name."""
    return _available(request, request.param)


@pytest.fixture
def cupy(request):
    _available(request, "cupy")
    return __import__("cupy")


@pytest.fixture
def real_gpu(cupy):
    if simulated.is_installed():
        pytest.skip("the simulated CuPy cannot show this")


@pytest.fixture
def jax(request):
    _available(request, "jax")
    return __import__("jax")


@pytest.fixture
def jax_gpu(jax, cupy, monkeypatch):
    """JAX, on a GPU whose buffers it can lend to CuPy."""
    if simulated.is_installed():
        from tests.simulated import lending

        lending.pretend(monkeypatch)
    if not on_one_gpu(jax.numpy.zeros(1)):
        pytest.skip("JAX is not on an NVIDIA GPU")
    return jax


@pytest.fixture
def recording():
    """`with recording() as ledger:` counts waits and bytes."""
    if not simulated.is_installed():
        pytest.skip("only the simulated CuPy counts")
    from tests.simulated import ledger

    return ledger.recording


@pytest.fixture(autouse=True)
def _no_work_so_far():
    """Which kernel a test gets must not depend on the tests before it."""
    build._spent.clear()
    build._scoring.cache_clear()


@pytest.fixture
def quick_collections():
    """Measuring collects garbage often. It need not visit what earlier tests have loaded."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def always_compiled(monkeypatch):
    """Small jobs take the Numba loops too."""
    for name in ("_LOADING_SECONDS", "_LEAST_SECONDS", "_NEWTON_SECONDS"):
        monkeypatch.setattr(choose, name, 0)

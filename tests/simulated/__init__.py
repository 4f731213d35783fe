"""A simulated CuPy, on which the GPU path runs where there is no GPU.

Its arrays are NumPy's inside, but as strict as CuPy's. The real launchers run on it. Their kernels
are either emulated, which is quick, or run in Triton's interpreter. It counts what a GPU pays for,
and shows nothing of speed, of concurrency or of the tensor cores' rounding.
"""

import importlib.machinery
import importlib.util
import os
import sys
import types

from tests import thrift

NAME = "simulated CuPy (no GPU)"


def is_installed():
    return getattr(sys.modules.get("cupy"), "simulated", False)


def is_needed():
    """Whether this machine lacks CuPy, but has the Triton in which the kernels are written."""
    has = importlib.util.find_spec
    return not has("cupy") and has("triton") is not None


def _add_module(name, contents):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(contents, __spec__=importlib.machinery.ModuleSpec(name, None), __path__=[])
    parent, _, own = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], own, module)


def install(runner="emulator"):
    """Make `import cupy` give the simulation, in this process alone."""
    from tests.simulated import cuda, functions, sparse

    for name, contents in (functions.MODULES | cuda.MODULES | sparse.MODULES).items():
        _add_module(name, contents)
    importlib.import_module(f"{__name__}.{runner}").install()


def install_with_interpreter():
    thrift.collect_seldom()
    os.environ["TRITON_INTERPRET"] = "1"
    install("interpreter")

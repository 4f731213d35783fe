"""Writes `signatures.json`: the names that the installed CuPy has, and their parameters.

CuPy imports without a GPU. Run this with the oldest release that we support.
"""

import inspect
import json
import re
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_suffix(".json")


def _parameters(own, numpys):
    """With no annotations and no defaults' values. "numpy" is NumPy's very object."""
    if own is numpys:
        return "numpy"
    if not inspect.isfunction(own):
        return "*arguments, **options"
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else 0)
        for p in inspect.signature(own).parameters.values()
    ]
    return re.sub(r"^\(|\)$", "", str(inspect.Signature(bare)))


if __name__ == "__main__":
    import cupy

    found = {
        own.__name__: {
            name: _parameters(value, getattr(numpys, name))
            for name, value in sorted(vars(own).items())
            if name[0] != "_" and name in dir(numpys) and not inspect.ismodule(value)
        }
        for own, numpys in ((cupy, np), (cupy.linalg, np.linalg), (cupy.fft, np.fft))
    }
    FILE.write_text(json.dumps({"version": cupy.__version__, "modules": found}, indent=1) + "\n")

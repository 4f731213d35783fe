"""Runs code in a new Python process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent
FILES = ROOT / "tests" / "files"
_PRELUDE = "import tests.thrift; tests.thrift.collect_seldom()\n"


def start_python(code, *arguments, **environment):
    command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, *arguments, **environment):
    return output_of(start_python(code, *arguments, **environment))

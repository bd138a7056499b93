"""The kernels under NVIDIA's sanitizer."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.plugins.decoder.graphs import SMALL, WIDE

pytestmark = pytest.mark.gpu


def sanitized(options, names):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    command = ["compute-sanitizer", *options, sys.executable, "-m", "tests.plugins.decoder.exercise", *names]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    return done.stdout[-6000:]


def test_memcheck_finds_no_error(compiled):
    compiled()
    assert "ERROR SUMMARY: 0 errors" in sanitized(["--tool=memcheck", "--leak-check=full"], [])


@pytest.mark.parametrize("names", [list(SMALL), *([name] for name in WIDE)], ids=["small", *WIDE])
def test_racecheck_finds_no_hazard(compiled, names):
    compiled()
    assert "0 hazards displayed (0 errors, 0 warnings)" in sanitized(["--tool=racecheck", "--print-limit=8"], names)

"""The kernels under NVIDIA's sanitizer."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from trtwave.core.gpu import find_gpu

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        (["--tool=memcheck", "--leak-check=full"], "ERROR SUMMARY: 0 errors"),
        (["--tool=racecheck", "--print-limit=8"], "0 hazards displayed (0 errors, 0 warnings)"),
    ],
    ids=["memcheck", "racecheck"],
)
def test_the_sanitizer_finds_nothing(compiled, options, verdict):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    compiled(find_gpu().arch)
    command = ["compute-sanitizer", *options, sys.executable, "-m", "tools.exercise_hifigan"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
    assert verdict in done.stdout, done.stdout[-6000:]

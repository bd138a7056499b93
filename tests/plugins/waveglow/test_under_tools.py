"""The kernels under NVIDIA's sanitizer and profiler."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.exercise_kernels import CHANNELS
from trtwave.core.gpu import find_gpu

pytestmark = pytest.mark.gpu


@pytest.fixture
def under(launcher):
    def run(tool, *options, exercise=()):
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
        launcher(find_gpu().arch)
        command = [tool, *options, sys.executable, "-m", "tools.exercise_kernels", *exercise]
        done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
        return done.stdout

    return run


def test_memcheck_finds_no_error_and_no_leak(under):
    output = under("compute-sanitizer", "--tool=memcheck", "--leak-check=full", exercise=["--long"])
    assert "ERROR SUMMARY: 0 errors" in output


@pytest.mark.parametrize("channels", CHANNELS)
def test_racecheck_finds_no_hazard(under, channels):
    output = under("compute-sanitizer", "--tool=racecheck", "--print-limit=8", exercise=[str(channels)])
    assert "0 hazards displayed (0 errors, 0 warnings)" in output, output


def test_inference_runs_clean_under_nsight_compute_and_names_its_flows(under):
    options = "--clock-control=none", "--nvtx", "--nvtx-include=flow 1/", "--launch-count=3", "--section=SpeedOfLight"
    output = under("ncu", *options)
    assert "gate_layer" in output
    assert "flow 1" in output
    assert "==ERROR==" not in output

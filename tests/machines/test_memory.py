"""The ONNX model's memory on the CPU must be in proportion to one layer, and not to all of them."""

import pytest

from tests.released.conftest import FIRST, released, today  # noqa: F401

TEN_SECONDS = """
import resource, numpy as np, trtwave
from trtwave.models.workload import repeated, speech

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

def peak():
    return 1024 * next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))

vocoder, mel = trtwave.load("bundle", device="cpu"), repeated(speech(80), 862)
before = resident()
assert np.isfinite(vocoder(mel)).all()
print(peak() - before)
"""


@pytest.mark.parametrize("builder", ["today", FIRST])
def test_ten_seconds_of_the_demo_voice_take_under_250_mb(builder, today, released, tmp_path):  # noqa: F811
    code = today if builder == "today" else released(builder)
    code.python("-m", "trtwave", "build", "--arch", "cpu", "-o", "bundle", cwd=tmp_path)
    growth = int(today.python("-c", TEN_SECONDS, cwd=tmp_path))
    print(f"{growth / 1e6:.0f} MB")
    assert growth < 250e6

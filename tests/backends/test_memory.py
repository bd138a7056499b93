"""The shape that is suggested for a profile too large for the card, and the memory that the commands print."""

import math
import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.bundle.doubles import A10, build_small
from trtwave.backends.memory import Footprint
from trtwave.bundle.manifest import Traits
from trtwave.bundle.shapes import Profile, Shape
from trtwave.cli.main import main
from trtwave.compiler import engines
from trtwave.core import driver
from trtwave.errors import BuildError, EngineError

pytest_plugins = ["tests.bundle.fixtures"]
MIB = 1 << 20


@given(st.integers(1, 64), st.integers(1, 9000), st.integers(1, 500_000), st.integers(0, 24 << 30))
def test_the_suggested_profile_is_valid_and_fits(batch, frames, per_frame, available):
    profile, fixed = Profile(opt=(batch, min(frames, 862)), max=(batch, frames)), 900 * MIB
    total = fixed + per_frame * batch * frames
    reason = Footprint(profile, fixed, total).too_large(available, "there is")
    if total <= available:
        assert reason is None
    elif "No shape fits" in reason:
        assert available < fixed + 2 * per_frame
    else:
        shapes = {name: Shape.parse(shape) for name, shape in re.findall(r"--(\w+)-shape (\w+)", reason)}
        assert fixed + per_frame * math.prod(Profile(**{"opt": profile.opt} | shapes).max) <= available


def test_a_card_that_other_processes_fill_gets_the_shape_that_fits(machine, tiny_model, tiny_bundle, monkeypatch):
    machine.gpu, machine.open_errors = A10, {"cuda": EngineError("The GPU is out of memory.")}
    machine.traits = Footprint(Profile(), 100 * MIB, 900 * MIB).record(Traits(library="1.0"))
    monkeypatch.setattr(engines, "memory_free", lambda gpu: 650 * MIB)
    with pytest.raises(BuildError, match=r"4x200, the engine needs 900 MiB .* 650 MiB\. Build with --max-shape 2x200"):
        build_small(tiny_model, tiny_bundle, ["sm_86"])


@pytest.mark.parametrize(("integrated", "free"), [(0, 100 * MIB), (1, 9000 * MIB)])
def test_the_page_cache_is_free_to_a_gpu_that_shares_the_hosts_memory(monkeypatch, tmp_path, integrated, free):
    (tmp_path / "meminfo").write_text("MemTotal:  16384000 kB\nMemFree:  102400 kB\nMemAvailable:  9216000 kB\n")
    monkeypatch.setattr(driver, "_MEMINFO", tmp_path / "meminfo")
    monkeypatch.setattr(driver, "PrimaryContext", lambda gpu: SimpleNamespace(current=nullcontext, release=int))
    answers = {"cuMemGetInfo": (100 * MIB, 16000 * MIB), "cuDeviceGet": 0, "cuDeviceGetAttribute": integrated}
    monkeypatch.setattr(driver, "call", lambda name, *arguments: answers[name])
    assert (driver.memory_free(0), driver.memory_in_use(0)) == (free, 16000 * MIB - free)


def test_build_and_inspect_print_each_engines_memory(machine, tiny_bundle, capsys):
    machine.traits = Traits(library="1.0", gpu_bytes=51_000 * MIB)
    for line in (f"build {tiny_bundle} --arch sm_86 --backend cuda --max-shape 64x8192", f"inspect {tiny_bundle}"):
        assert main(line.split()) == 0
        out = capsys.readouterr().out
        assert re.search(r"cuda sm_86 .* 51,000 MiB", out)
        # One tensor of 16 channels in fp16 takes 8 MiB at this length, and a few are alive at once.
        assert 16 < int(re.search(r"onnxruntime .* about (\d+) MiB", out)[1]) < 128

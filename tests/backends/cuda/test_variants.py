"""Which variant of the weights is opened, by the real library's sizes and on a stand-in for the GPU's work."""

from types import SimpleNamespace

import pytest

import trtwave
from tests.backends.cuda.test_run import Recorder
from tests.support import random_model
from trtwave.backends.cuda import run
from trtwave.bench.rows import Bench
from trtwave.bundle.bundle import Bundle
from trtwave.core import driver
from trtwave.core.progress import SILENT
from trtwave.errors import EngineError, TrtwaveWarning
from trtwave.models.native.launcher import OutOfMemoryError

GPU = SimpleNamespace(index=0, arch=86)
SHORT, LONG = 40, 4000
"""The longest utterances of two profiles. At the second, the low-memory variant is the larger."""


@pytest.fixture(scope="module")
def engines(launcher, tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("variants"), {}
    random_model(widths=(8, 8)).save(checkpoint := folder / "m.safetensors")
    for frames in SHORT, LONG:
        profile = (1, 1), (1, SHORT), (1, frames)
        bundle = Bundle.open(
            trtwave.build(checkpoint, folder / str(frames), arch="sm_86", backends="cuda", profile=profile)
        )
        found[frames] = bundle, bundle.manifest.engines[-1]
    return found


@pytest.fixture
def gpu(monkeypatch):
    """It lists the variants that were asked for, and has no room for those in `too_large`."""
    gpu = SimpleNamespace(asked=[], too_large=[])

    class Kernels(Recorder):
        def __init__(self, library, weights, device, *, variant, rows):
            gpu.asked.append(variant)
            if variant in gpu.too_large:
                raise OutOfMemoryError("The GPU is out of memory.")
            super().__init__(variant)
            self.library = library

        def run(self, segments, tactic):
            for segment in segments:
                segment.out.fill(0)

        def time(self, segments, tactic):
            return 1.0

    monkeypatch.setattr(run, "Kernels", Kernels)
    monkeypatch.setattr(driver, "memory_in_use", lambda index: 0)
    return gpu


def test_a_limit_under_the_fastest_variants_need_gets_the_smaller_one(engines, gpu):
    limit = run.open_library(*engines[SHORT]).bytes_needed("folded", SHORT) - 1
    assert run.open_executor(*engines[SHORT], GPU, limit).kernels.variant == "low-memory"


def test_a_limit_that_is_too_low_is_told_the_least_that_works(engines, gpu):
    least = run.open_library(*engines[LONG]).bytes_needed("folded", LONG)
    with pytest.raises(EngineError, match=f"it needs {least >> 20:,} MiB"):
        run.open_executor(*engines[LONG], GPU, least - 1)
    assert run.open_executor(*engines[LONG], GPU, least).kernels.variant == "folded"


def test_a_full_gpu_is_tried_again_only_with_a_variant_that_needs_less(engines, gpu):
    gpu.too_large.append("folded")
    with pytest.raises(OutOfMemoryError):
        run.open_executor(*engines[LONG], GPU, None)
    assert gpu.asked == ["folded"]
    with pytest.warns(TrtwaveWarning, match="the low-memory ones are used"):
        assert run.open_executor(*engines[SHORT], GPU, None).kernels.variant == "low-memory"


@pytest.mark.parametrize(("frames", "more"), [(SHORT, ["low-memory kernels"]), (LONG, [])])
def test_bench_times_the_low_memory_kernels_only_where_they_need_less(engines, gpu, frames, more):
    bundle, engine = engines[frames]
    bench = Bench(bundle, GPU, bundle.golden[0].mel[0], None, SILENT)
    rows = bench._kernel_rows(engine, bench.case(engine.profile.opt))
    assert [row.runner.split("(")[0].strip() for row in rows] == ["kernels alone", "portable kernels", *more]

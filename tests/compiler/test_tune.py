"""Searching, replaying and fitting to memory, on a GPU."""

import shutil

import numpy as np
import pytest
import torch

import trtwave
from tests.support import STOCK_WIDTHS, random_inputs, random_model, snr
from trtwave.backends.cuda import run
from trtwave.bundle.bundle import Bundle
from trtwave.cli.main import main
from trtwave.core import driver
from trtwave.errors import EngineError, TrtwaveWarning
from trtwave.models.native.kernels import Kernels
from trtwave.tuning.record import read_record

pytestmark = pytest.mark.gpu

PROFILE = (1, 1), (1, 128), (8, 256)


@pytest.fixture(scope="module")
def model():
    return random_model(64, 80, 8, STOCK_WIDTHS)


@pytest.fixture(scope="module")
def untuned(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("untuned")
    model.save(folder / "m.safetensors")
    return trtwave.build(
        folder / "m.safetensors",
        folder / "b",
        backends="cuda",
        precision="fp16",
        profile=PROFILE,
        options={"no_tune": True},
    )


@pytest.fixture
def bundle(untuned, tmp_path, monkeypatch):
    """A copy, on a machine with an empty cache and no nvcc."""
    monkeypatch.setenv("TRTWAVE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    return shutil.copytree(untuned, tmp_path / "bundle")


def tuned(root, *options):
    assert main(["tune", str(root), *map(str, options)]) == 0
    bundle = Bundle.open(root)
    (engine,) = (each for each in bundle.manifest.engines if each.backend == "cuda")
    return bundle.path(engine, "tactics.json")


def timed(record):
    return [each for operation in read_record(record).operations for each in operation.candidates if not each.skipped]


def test_tuning_records_every_candidate_and_reuses_its_timings(bundle):
    record = read_record(path := tuned(bundle))
    assert {(each.name, each.batch, each.frames) for each in record.operations} == {
        (name, *shape)
        for name in ("folded", "low-memory")
        for shape in [(1, 64), (1, 128), (1, 160), (1, 256), (8, 256)]
    }
    for operation in record.operations:
        ran = [each for each in operation.candidates if not each.skipped]
        alike = [each for each in ran if each.snr_db == operation.choice.snr_db]
        assert operation.choice.time_ms == min(each.time_ms for each in alike)
        assert all(each.snr_db > 52 and each.spread_ms >= 0 and each.workspace_bytes > 0 for each in ran)
        assert any("has no tiling for 64" in each.skipped for each in operation.candidates if each.skipped)
    assert [each.name for each in record.layers] == [f"flow{k}/layer{i}" for k in range(12) for i in range(8)]
    assert all(0 < each.time_ms < 100 for each in record.layers)
    first = [each.time_ms for each in timed(path)]
    assert [(each.time_ms, each.origin) for each in timed(tuned(bundle))] == [(ms, "cached") for ms in first]
    assert {each.origin for each in timed(tuned(bundle, "--retime"))} == {"timed"}


def test_a_tactic_that_gives_wrong_audio_is_dropped(bundle, monkeypatch):
    honest = Kernels.run

    def run(self, segments, tactic, *arguments, **options):
        outcomes = honest(self, segments, tactic, *arguments, **options)
        if tactic == 4 and segments[0].frames == 128:
            segments[-1].out[-256:] = 0
        return outcomes

    monkeypatch.setattr(Kernels, "run", run)
    for operation in read_record(tuned(bundle)).operations:
        (planted,) = (each for each in operation.candidates if each.tactic == "4")
        assert ("wrong result" in (planted.skipped or "")) == (operation.frames == 128)


def test_a_replayed_record_gives_the_same_bits(bundle, untuned, model, tmp_path):
    record, other = tuned(bundle), shutil.copytree(untuned, tmp_path / "other")
    assert tuned(other, "--tactics", record).read_bytes() == record.read_bytes()
    with trtwave.load(bundle) as first, trtwave.load(other) as second:
        for frames in (5, 100, 256, 700):
            mel = random_inputs(model.spec, frames)[0]
            assert np.array_equal(first(mel, seed=1), second(mel, seed=1))


def test_a_memory_limit_is_kept(untuned, model):
    opened, mel = Bundle.open(untuned), random_inputs(model.spec, 256, 8)[0]
    limit = run.open_library(opened, opened.manifest.engines[-1]).bytes_needed("low-memory", 1024)
    with trtwave.load(untuned) as unlimited:
        expected, before = unlimited(mel, seed=1), driver.memory_in_use(0)
        with trtwave.load(untuned, memory_limit=limit) as limited:
            assert snr(expected, limited(mel, seed=1)) > 65
            assert driver.memory_in_use(0) - before <= limit + (16 << 20)  # The driver allocates in large pages.
    with pytest.raises(EngineError, match="raise the limit"):
        trtwave.load(untuned, "cuda", memory_limit=1 << 20)


def test_a_full_gpu_gets_the_low_memory_tactics(untuned, model):
    if not torch.cuda.is_available():
        pytest.skip("needs a build of torch for CUDA")
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - (180 << 20), dtype=torch.uint8, device="cuda")
    try:
        with pytest.warns(TrtwaveWarning, match="low-memory"):
            vocoder = trtwave.load(untuned, "cuda")
        with vocoder:
            case = Bundle.open(untuned).golden[0]
            assert snr(case.audio, vocoder(**case.inputs)) > 65
    finally:
        del ballast
        torch.cuda.empty_cache()

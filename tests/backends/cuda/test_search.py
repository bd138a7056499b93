"""What the cuda engine's search chooses, on a stand-in for the kernels whose audio and times the test decides."""

import numpy as np
import pytest

from tests.bundle.doubles import A10
from tests.support import random_model
from trtwave.backends.cuda import search as cuda_search
from trtwave.backends.cuda.tactics import tuned
from trtwave.bundle.shapes import Profile, Shape
from trtwave.core.progress import SILENT
from trtwave.models.native.launcher import OutOfMemoryError
from trtwave.models.workload import speech_case
from trtwave.tuning.record import NO_WORKSPACE
from trtwave.tuning.tactic import Tactic

SHORT, LONG = Shape(1, 4), Shape(2, 30)
TACTICS = [
    Tactic(1, "mma_large", True, False),
    Tactic(4, "mma_small", True, False),
    Tactic(5, "mma_large_fp16_partial", True, True),
    Tactic(16, "wgmma_low_latency", max_rows=59),
    Tactic(10, "wgmma_fused", False, False),
]


class Pretend:
    """The library and the kernels at once. Right audio is the noise itself, a little off."""

    spec = random_model().spec
    VARIANTS, signature, timing_key = ("folded", "low-memory"), "a pretend model", ()

    def __init__(self, times, error=None, fits=lambda variant, frames: True):
        self.times, self.error, self.fits, self.library = times, error or {}, fits, self

    def __call__(self, library, weights, device, *, variant, rows):
        self.variant = variant
        return self

    def tactics(self):
        return TACTICS

    def rows(self, lengths):
        return sum(lengths)

    def bytes_needed(self, variant, rows):
        return rows

    def unsupported(self, tactic):
        return None if tactic in self.times else "needs an sm_90 GPU"

    def run(self, segments, tactic):
        if not self.fits(self.variant, segments[0].frames):
            raise OutOfMemoryError
        for segment in segments:
            segment.out[:] = segment.inputs["z"].ravel() * (1.001 + self.error.get(tactic, 0))

    def time(self, segments, tactic):
        return self.times[tactic][len(segments) - 1]

    def time_layers(self, segments, tactic):
        return np.array([[1, 2], [3, 4]]) * self.time(segments, tactic)

    def layer_name(self, block, layer):
        return f"{block}.{layer}"

    def close(self):
        pass


def golden():
    case = speech_case(Pretend.spec, np.ones((Pretend.spec.bands, 3), np.float32), Shape(1, 3))
    case.audio[:] = case.inputs["z"].reshape(1, -1)
    return case


@pytest.fixture
def search(monkeypatch):
    def run(pretend):
        monkeypatch.setattr(cuda_search, "Kernels", pretend)
        return cuda_search.search(pretend, {}, golden(), [SHORT, LONG], A10, [], SILENT)

    return run


def choices(operations):
    return [operation.choice and operation.choice.tactic for operation in operations]


def test_each_shape_gets_its_fastest_tactic_in_each_variant(search):
    operations = search(Pretend({1: (2, 5), 4: (1, 8)}))
    assert [(each.name, each.frames) for each in operations] == [
        (name, frames) for name in ("folded", "low-memory") for frames in (4, 30)
    ]
    assert choices(operations) == ["4", "1", "4", "1"]
    assert operations[0].candidates[-1].skipped == "needs an sm_90 GPU"
    assert operations[0].choice.snr_db == pytest.approx(60, abs=0.1)


@pytest.mark.parametrize(("partial", "expected"), [((1.1, 3), ["5", "5"]), ((2, 4), ["4", "1"])])
def test_all_shapes_take_the_family_that_loses_least(search, partial, expected):
    assert choices(search(Pretend({1: (2, 5), 4: (1, 8), 5: partial})))[:2] == expected


@pytest.mark.parametrize(("error", "reason"), [(0.004, "the SNR is 46.0 dB"), (np.nan, "NaN")])
def test_a_fast_tactic_that_is_not_exact_enough_is_dropped(search, error, reason):
    operations = search(Pretend({1: (2, 5), 5: (1, 1)}, {5: error}))
    assert set(choices(operations)) == {"1"}
    assert reason in operations[0].candidates[2].skipped


def test_a_tactic_is_not_chosen_for_more_frames_than_it_has_a_kernel_for(search):
    operations = search(Pretend({1: (9, 9), 10: (3, 5), 16: (1, 1)}))
    assert choices(operations)[:2] == ["16", "10"]
    assert operations[1].candidates[3].skipped == "is for up to 59 frames"


def test_what_does_not_fit_is_recorded_and_the_rest_is_still_timed(search):
    operations = search(Pretend({1: (2, 5)}, fits=lambda variant, frames: variant == "low-memory" and frames < 30))
    assert choices(operations) == [None, None, "1", None]
    assert {each.skipped for each in operations[0].candidates} == {NO_WORKSPACE}


def test_a_record_holds_the_chosen_tactics_time_by_layer_at_the_optimal_shape(monkeypatch, tmp_path):
    monkeypatch.setenv("TRTWAVE_CACHE", str(tmp_path))
    monkeypatch.setattr(cuda_search, "Kernels", pretend := Pretend({1: (2, 5), 4: (1, 8)}))
    layers = tuned(pretend, "source", {}, golden(), Profile(opt=LONG, max=LONG), A10, True, SILENT).layers
    assert [(each.name, each.time_ms) for each in layers] == [("0.0", 5), ("0.1", 10), ("1.0", 15), ("1.1", 20)]
    assert (layers[0].kernel, layers[0].metrics) == ("mma_large", {"Shape": "2 x 30"})

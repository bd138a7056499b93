"""The autotune between tactics, its cache, and what the kernels refuse."""

from dataclasses import replace
from itertools import chain, cycle, repeat

import pytest

from tests.support import random_model
from trtwave.backends.cuda.search import buckets
from trtwave.bundle.shapes import Profile, Shape
from trtwave.core.files import cache_folder
from trtwave.models.waveglow.cuda import packing
from trtwave.tuning.record import Candidate, Record
from trtwave.tuning.search import Trial, autotune, remembered


def entrant(name, *times, skipped=None):
    return Trial(Candidate(name, skipped=skipped), cycle(times).__next__)


def test_the_fastest_right_one_wins_by_its_median():
    found = autotune([entrant("lucky", 0.1, 3, 3), entrant("steady", 2), entrant("wrong", 1, skipped="wrong")])
    assert [(each.tactic, each.time_ms, each.chosen) for each in found] == [
        ("lucky", 3, False),
        ("steady", 2, True),
        ("wrong", None, False),
    ]
    assert found[0].spread_ms > found[1].spread_ms == 0


@pytest.mark.parametrize("settling_ms", [80, 1000])
def test_an_entrant_is_judged_once_the_clock_has_settled(settling_ms):
    def slowing(name, cold, hot):
        return Trial(Candidate(name), chain([cold] * (settling_ms // cold), repeat(hot)).__next__)

    hungry, frugal = autotune([slowing("hungry", 37, 40), slowing("frugal", 38, 39)])
    assert (hungry.time_ms, frugal.time_ms, frugal.chosen) == (40, 39, True)


def test_known_timings_are_reused_but_never_bring_back_a_wrong_tactic():
    known = autotune([entrant("a", 1), entrant("b", 2)])
    again = autotune([entrant("a", skipped="wrong"), entrant("b")], known)
    assert [(each.time_ms, each.origin, each.chosen) for each in again] == [(None, "timed", False), (2, "cached", True)]
    retimed = autotune([entrant("b", 5), entrant("new", 6)], known)
    assert [(each.time_ms, each.origin) for each in retimed] == [(5, "timed"), (6, "timed")]


def test_a_record_is_remembered_by_its_key_unless_it_is_cut(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTWAVE_CACHE", str(tmp_path))
    seen, record = [], Record("trtwave", gpu="A10")

    def search(earlier):
        seen.append(earlier)
        return record

    remembered(["A10"], search), remembered(["A10"], search), remembered(["L4"], search)
    remembered(["A10"], search, fresh=True)
    for file in cache_folder("tactics").iterdir():
        file.write_bytes(file.read_bytes()[:20])
    remembered(["A10"], search)
    assert seen == [None, record, None, None, None]


def test_buckets_stay_inside_the_profile_and_hold_its_optimal_shape():
    assert buckets(Profile(opt=Shape(2, 100), max=Shape(2, 200))) == [
        (1, 64),
        (1, 128),
        (1, 160),
        (1, 200),
        (2, 100),
        (2, 200),
    ]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"channels": 513}, "513 channels"),
        ({"kernel": 5}, "5 taps"),
        ({"group": 16}, "16 samples"),
        ({"upsample_kernel": 65 * 256}, "65 frames in its upsampler"),
        ({"hop": 275}, "hop, 275, is not a multiple"),
        ({"custom_dilations": (1, 2, 1)}, "dilations are 1, 2, 1"),
        ({"layers": 1}, "layers in a flow, and the kernels serve 2 to 18"),
        ({"layers": 14}, "256 frames between the taps"),
    ],
)
def test_a_model_that_the_kernels_cannot_serve_gets_the_reason(change, reason):
    spec = random_model().spec
    assert packing.unsupported(replace(spec, channels=512, layers=13)) is None
    assert reason in packing.unsupported(replace(spec, **change))

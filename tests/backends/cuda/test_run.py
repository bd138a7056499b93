"""How the cuda executor picks tactics and splits calls, on a stand-in for the kernels."""

from types import SimpleNamespace

import numpy as np
import pytest

from trtwave.backends.cuda.run import Choice, CudaExecutor
from trtwave.errors import TrtwaveWarning
from trtwave.models.segment import Outcome, Segment

DEFAULT, LONG = 1, 9
CHOICES = [Choice(True, 862, 10), Choice(True, 128, 12), Choice(False, 128, 4)]


class Recorder:
    library = SimpleNamespace(
        VARIANTS=("folded", "low-memory"), gap=4, rows=lambda lengths: sum(lengths) + 4 * (len(lengths) - 1)
    )

    def __init__(self, variant="folded", unfit=()):
        self.variant, self.unfit, self.calls, self.closed = variant, unfit, [], False

    def unsupported(self, tactic):
        return "needs an sm_90 GPU" if tactic in self.unfit else None

    def default_tactic(self, rows):
        return DEFAULT if rows < 5000 else LONG

    def run(self, segments, tactic, stream):
        self.calls.append(([segment.frames for segment in segments], tactic))
        return [Outcome(segment.frames, 0, True) for segment in segments]

    def close(self):
        self.closed = True


def calls(lengths, choices=CHOICES, room=16384, variant="folded"):
    executor = CudaExecutor(Recorder(variant), choices, 0, room)
    outcomes = executor.run([Segment({"mel": np.empty((80, frames))}, np.empty(0), frames) for frames in lengths])
    assert [outcome.low for outcome in outcomes] == lengths
    return executor.kernels.calls


@pytest.mark.parametrize(("lengths", "tactic"), [([1], 12), ([128], 12), ([62, 62], 12), ([62, 63], 10), ([9000], 10)])
def test_a_call_takes_the_tactic_of_the_smallest_bucket_that_holds_it(lengths, tactic):
    assert calls(lengths) == [(lengths, tactic)]


def test_each_variant_of_the_weights_has_its_own_choices_or_else_the_default():
    assert calls([500], variant="low-memory") == [([500], 4)]
    assert calls([500], CHOICES[:2], variant="low-memory") == calls([500], []) == [([500], DEFAULT)]


def test_a_call_past_the_memory_limit_is_split():
    assert calls([200, 100, 96, 1], room=200) == [([200], 10), ([100, 96], 10), ([1], 12)]


def test_an_engine_tuned_on_a_larger_gpu_runs_on_the_default_tactics_with_a_warning():
    with pytest.warns(TrtwaveWarning, match="tuned for tactic 12, which needs an sm_90 GPU"):
        executor = CudaExecutor(Recorder(unfit=[12]), CHOICES, 0, 1000)
    assert executor.tactics() == [DEFAULT]


def test_it_lists_every_tactic_that_a_call_may_get():
    assert CudaExecutor(Recorder(), CHOICES, 0, 16384).tactics() == [10, 12]
    assert CudaExecutor(Recorder(), [], 0, 16384).tactics() == [DEFAULT, LONG]
    assert CudaExecutor(Recorder(), [], 0, 2048).tactics() == [DEFAULT]

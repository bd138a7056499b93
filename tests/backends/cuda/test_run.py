"""How the cuda executor picks tactics and splits calls, on a stand-in for the kernels."""

from types import SimpleNamespace

import numpy as np
import pytest

from trtwave.backends.cuda.run import Choice, CudaExecutor
from trtwave.errors import TrtwaveWarning
from trtwave.models.native.kernels import Kernels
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


def on_launcher(**halves):
    """An executor on a stand-in for the launcher, and the names of the functions that it has called."""
    called = []

    def noting(name, result):
        return lambda *arguments: called.append(name) or result

    functions = {f"trtwave_vocoder_{name}": noting(name, result) for name, result in {"run": 0, **halves}.items()}
    functions = SimpleNamespace(**functions, trtwave_vocoder_tactic_refusal=lambda handle, tactic: None)
    library = SimpleNamespace(**vars(Recorder.library), functions=functions, slots=["mel"], create=lambda *_: None)
    return CudaExecutor(Kernels(library, {}, 0, variant="folded", rows=1), CHOICES, 0, 1000), called


def described():
    segment = Segment({}, np.empty(0), 1)
    segment.described = b"alike"
    return segment


def test_only_the_segment_that_was_started_is_finished_and_only_once():
    (executor, called), own, other = on_launcher(start=1, finish=0), described(), described()
    for batches, expected in [
        ([[own], [own]], ["start", "finish", "run"]),
        ([[other], [own]], ["start", "run", "run"]),
        ([[own, other], [own]], ["start", "run", "run"]),
    ]:
        called.clear()
        executor.start(own)
        executor.start(other)  # The launcher would wait for the first.
        for batch in batches:
            executor.run(batch)
        assert called == expected


@pytest.mark.parametrize(("halves", "expected"), [({}, ["run"]), ({"start": 0, "finish": 0}, ["start", "run"])])
def test_a_segment_runs_whole_if_the_launcher_cannot_start_it_or_declines(halves, expected):
    executor, called = on_launcher(**halves)
    executor.start(segment := described())
    executor.run([segment])
    assert called == expected

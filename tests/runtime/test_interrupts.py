"""Ctrl-C and signal handlers, at the start of each function that a call runs. That is where Python delivers them."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count

import numpy as np
import pytest

from tests.runtime.support import PATIENCE, Echo, echoed, eventually, vocoder_on
from trtwave.errors import BusyError, InputError


@contextmanager
def signal_at(place, handler):
    """Calls the handler in this thread, as the `place`-th function starts. Yields a list that then has an entry."""
    calls, struck, previous = count(), [], sys.getprofile()

    def profile(frame, event, argument):
        is_ours = frame.f_globals["__name__"].startswith("trtwave.") and frame.f_code.co_name != "stop"  # A finaliser.
        if event == "call" and is_ours and next(calls) == place:
            struck.append(frame.f_code.co_name)
            handler()

    sys.setprofile(profile)
    try:
        yield struck
    finally:
        sys.setprofile(previous)


def interrupt():
    raise KeyboardInterrupt


class Crowded(Echo):
    """While it runs the first slice of a long call, another caller arrives, so that the call has to queue its rest."""

    def run(self, segments, stream=None):
        if segments[0].frames == 60 and not self.groups:
            threading.Thread(target=self.arrive, daemon=True).start()
            eventually(lambda: self.vocoder.stats().waiting or self.vocoder._scheduler._closed)
        return super().run(segments, stream)

    def arrive(self):
        with suppress(InputError):
            self.vocoder(np.full((80, 3), -9.0))


CALLS = {
    "short": lambda vocoder, mel: vocoder(mel[:, :30]),
    "queued": lambda vocoder, mel: vocoder(mel[:, :70]),
    "push": lambda vocoder, mel: vocoder.open_stream().push(mel[:, :30]),
}


def scenes(call, mel, handler):
    """A vocoder and its engine, after a call that was struck at each place in turn."""
    for place in count():
        engine = Crowded(gap=4)
        vocoder = engine.vocoder = vocoder_on(engine, 1, 60)
        with suppress(KeyboardInterrupt, InputError), signal_at(place, handler(vocoder)) as struck:
            call(vocoder, mel)
        if not struck:
            assert place > 10
            return
        yield vocoder, engine


def within_patience(function):
    """A thread that hangs must not keep the test run from ending."""
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    assert results == [None]


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_ctrl_c_anywhere_leaves_the_vocoder_usable(speech, call):
    def check():
        with ThreadPoolExecutor(1) as other:
            for vocoder, engine in scenes(call, speech, lambda _: interrupt):
                assert np.array_equal(other.submit(vocoder, speech[:, :9]).result(), echoed(speech[:, :9]))
                vocoder.close()
                assert engine.closes == 1

    within_patience(check)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_signal_handler_may_close_the_vocoder_anywhere(speech, call):
    def check():
        for vocoder, engine in scenes(call, speech, lambda vocoder: vocoder.close):
            eventually(lambda engine=engine: engine.closes == 1)
            with pytest.raises(InputError, match="closed"):
                vocoder(speech)

    within_patience(check)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_from_a_signal_handler_gets_its_audio_or_an_error_and_never_hangs(speech, call):
    answers, mel = set(), speech[:, :9]

    def call_again(vocoder):
        try:
            answers.add(np.array_equal(vocoder(mel), echoed(mel)))
        except BusyError as error:
            answers.add(str(error)[:16])

    def check():
        for vocoder, _ in scenes(call, speech, lambda vocoder: partial(call_again, vocoder)):
            assert np.array_equal(vocoder(mel), echoed(mel))
            vocoder.close()

    within_patience(check)
    assert answers == {True, "A signal handler"}


def test_a_signal_handler_may_resample_while_its_thread_is_handing_work_to_a_pool(speech, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(4))
    call, audios = partial(vocoder_on(Echo(4)), [speech] * 4, sample_rate=8000), []

    def check():
        with ThreadPoolExecutor(1) as pool:
            pool._adjust_thread_count = lambda: audios.extend(call())  # `submit` calls this with its locks held.
            pool.submit(int)

    within_patience(check)
    assert np.array_equal(audios, call())

"""Workers join long inputs and resample long audio, while the event loop goes on."""

import asyncio
import threading

import numpy as np
import pytest
import soxr

from tests.runtime.support import PATIENCE, Echo, cut, echoed, vocoder_on
from trtwave.audio.delivery import banks, parallel
from trtwave.errors import InputError
from trtwave.runtime import cohorts, step

pytestmark = pytest.mark.filterwarnings("error")


class Gate:
    """Stops a function's first call until the event loop, which must therefore be free, lets it go on."""

    def __init__(self, monkeypatch, owner, name, error=None):
        self.reached, self.opened, function = threading.Event(), threading.Event(), getattr(owner, name)

        def gated(*arguments):
            if not self.reached.is_set():
                self.reached.set()
                assert self.opened.wait(PATIENCE)
                if error:
                    raise error
            return function(*arguments)

        monkeypatch.setattr(owner, name, gated)

    async def wait(self):
        assert await asyncio.to_thread(self.reached.wait, PATIENCE)


@pytest.fixture
def echo(monkeypatch):
    """Even short pieces go to the workers. A stream that started soxr anew would not get the same bits."""
    monkeypatch.setattr(parallel, "_SAMPLES_PER_THREAD", 1)
    monkeypatch.setattr(step, "_SLOW_JOIN_VALUES", 1)
    monkeypatch.setattr(banks, "_HISTORY", 1)
    return vocoder_on(Echo(gap=4))


@pytest.fixture
def mels(speech):
    mels = np.stack([speech[:, 30 * index : 30 * index + 120] for index in range(4)])
    mels[:, 0] = np.random.default_rng(0).uniform(-0.5, 0.5, (4, 120))
    return mels


def resampled(mel):
    return soxr.resample(echoed(mel), 22050, 8000)


def push_each(streams, pieces):
    return [asyncio.create_task(live.apush(piece)) for live, piece in zip(streams, pieces, strict=True)]


@pytest.mark.parametrize("size", [5, 16, 120])
def test_tasks_get_the_bits_of_the_whole_audio(echo, mels, size):
    async def call(mel):
        live = echo.open_stream(sample_rate=8000)
        return np.concatenate([*[await live.apush(piece) for piece in cut(mel, [size])], await live.afinish()])

    async def main():
        return await asyncio.gather(*map(call, mels))

    assert np.array_equal(asyncio.run(main()), list(map(resampled, mels)))


@pytest.mark.parametrize("stage", [(step.Step, "join"), (cohorts, "convert")], ids=["joining", "resampling"])
@pytest.mark.parametrize("cancelled", [1, 3], ids=["one", "all"])
def test_streams_that_leave_while_a_worker_has_their_step_lose_nothing(echo, mels, monkeypatch, stage, cancelled):
    async def main():
        streams = [echo.open_stream(sample_rate=8000) for _ in mels]
        firsts = await asyncio.gather(*push_each(streams, mels[..., :60]))
        gate, tasks = Gate(monkeypatch, *stage), push_each(streams, mels[..., 60:90])
        await gate.wait()
        streams.pop().close()
        for task in tasks[:cancelled]:
            task.cancel()
        laters = push_each(streams, mels[:3, :, 90:])
        gate.opened.set()
        *seconds, closed = await asyncio.gather(*tasks, return_exceptions=True)
        assert isinstance(closed, InputError)
        assert [type(each) for each in seconds[:cancelled]] == [asyncio.CancelledError] * cancelled
        seconds[:cancelled] = [[]] * cancelled
        thirds = await asyncio.gather(*laters)
        return zip(firsts[:3], seconds, thirds, [await live.afinish() for live in streams], strict=True)

    assert np.array_equal(list(map(np.concatenate, asyncio.run(main()))), list(map(resampled, mels[:3])))


def test_a_worker_that_fails_to_resample_changes_no_stream(echo, mels, monkeypatch):
    async def main():
        streams = [echo.open_stream(sample_rate=8000) for _ in mels]
        Gate(monkeypatch, cohorts, "convert", error).opened.set()
        assert await asyncio.gather(*push_each(streams, mels), return_exceptions=True) == [error] * 4
        return zip(await asyncio.gather(*push_each(streams, mels)), [live.finish() for live in streams], strict=True)

    error = MemoryError()
    assert np.array_equal(list(map(np.concatenate, asyncio.run(main()))), list(map(resampled, mels)))


def test_tasks_go_on_once_the_pool_takes_no_more_work(echo, mels):
    async def main():
        streams = [echo.open_stream(sample_rate=8000) for _ in mels]
        pushed = await asyncio.wait_for(asyncio.gather(*push_each(streams, mels)), PATIENCE)
        return zip(pushed, [await live.afinish() for live in streams], strict=True)

    parallel._pool().shutdown()
    try:
        assert np.array_equal(list(map(np.concatenate, asyncio.run(main()))), list(map(resampled, mels)))
    finally:
        parallel._pool.cache_clear()


@pytest.mark.parametrize(("bound", "value"), [("_GROUP_FRAMES", 2 * 120), ("_GROUP_VALUES", 2 * 120 * 80)])
def test_a_stream_that_stalls_keeps_only_a_bounded_step_alive(echo, mels, monkeypatch, bound, value):
    monkeypatch.setattr(step, bound, value)
    streams = [echo.open_stream() for _ in mels]
    echo.push_many(streams, mels)
    assert [live._utterance.parts[0][0].inputs["mel"].shape for live in streams] == [(2, 80, 120)] * 4


def test_only_a_stream_that_is_alone_and_under_way_starts_without_gathering(echo, mels, monkeypatch):
    async def main():
        with echo.open_stream() as live:
            audios = [await live.apush(mels[0, :, :40])]
            assert gathered == [1]
            audios.append(await live.apush(mels[0, :, 40:70]))
            assert gathered == [1]
            with echo.open_stream():
                audios.append(await live.apush(mels[0, :, 70:]))
            assert gathered == [1, 1]
            return np.concatenate([*audios, await live.afinish()])

    gathered, group = [], cohorts.group
    monkeypatch.setattr(cohorts, "group", lambda streams, lasts: gathered.append(len(streams)) or group(streams, lasts))
    assert np.array_equal(asyncio.run(main()), echoed(mels[0]))


@pytest.mark.parametrize(("spare", "in_loop"), [(1, True), (0, False)], ids=["short", "long"])
def test_a_call_leaves_the_loop_only_to_resample_long_audio(echo, mels, monkeypatch, spare, in_loop):
    expected, threads, resample = resampled(mels[0]), [], soxr.resample
    monkeypatch.setattr(parallel, "_SAMPLES_PER_THREAD", echoed(mels[0]).size + spare)
    monkeypatch.setattr(soxr, "resample", lambda *given: threads.append(threading.get_ident()) or resample(*given))
    assert np.array_equal(asyncio.run(echo.acall(mels[0], sample_rate=8000)), expected)
    assert [each == threading.get_ident() for each in threads] == [in_loop]

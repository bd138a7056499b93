"""Who runs with whom, and in what order. A gated engine decides who waits, so nothing here depends on speed."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.runtime.support import PATIENCE, Echo, Gated, echoed, eventually, vocoder_on, waiting
from trtwave.errors import BusyError, EngineError, InputError
from trtwave.runtime import backlog, scheduler
from trtwave.runtime.vocoder import unsliced


class Scene:
    """A vocoder whose engine is in a batch of 7 frames, and callers who queue behind it in a known order."""

    def __init__(self, pool, engine, speech):
        self.pool, self.engine, self.vocoder = pool, engine, vocoder_on(engine, 8, 2048)
        self.first = pool.submit(self.vocoder, speech[:, :7])
        eventually(lambda: engine.started)

    def queue(self, function, *arguments):
        before, future = waiting(self.vocoder), self.pool.submit(function, *arguments)
        eventually(lambda: waiting(self.vocoder) > before)
        return future

    def next_batch(self):
        before = self.engine.started
        self.engine.permits.release()
        eventually(lambda: self.engine.started > before)


@pytest.fixture
def make_scene(speech, monkeypatch):
    # The clock of deadlines only ticks when it is read, so a stall of the machine ages nobody.
    ticks = iter(np.arange(0, 100, 1e-4))
    monkeypatch.setattr(backlog, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    engines = []

    def make(engine):
        engines.append(engine)
        return Scene(pool, engine, speech)

    with ThreadPoolExecutor(16) as pool:
        yield make
        for engine in engines:
            engine.open()


@pytest.fixture
def scene(make_scene):
    return make_scene(Gated())


def test_a_lone_caller_runs_in_their_own_thread_and_starts_no_other(speech):
    class Noting(Echo):
        def run(self, segments, stream=None):
            seen.append(threading.current_thread())
            return super().run(segments, stream)

    seen, before, vocoder = [], set(threading.enumerate()), vocoder_on(Noting(gap=4))
    vocoder(speech)
    vocoder.open_stream().push(speech)
    assert seen == [threading.current_thread()] * 2
    assert set(threading.enumerate()) <= before


class Starting(Gated):
    """Notes the length of each segment that it is asked to start, and the thread that asks."""

    def __init__(self):
        super().__init__()
        self.starts = []

    def start(self, segment):
        self.starts.append((segment.frames, threading.current_thread()))


def test_a_lone_task_starts_the_engine_and_leaves_the_waiting_to_the_dispatcher(speech):
    async def alone(call):
        task = asyncio.create_task(call)
        while engine.started == len(engine.groups):
            await asyncio.sleep(0.001)
        engine.permits.release()
        return await task

    vocoder = vocoder_on(engine := Starting())
    assert np.array_equal(asyncio.run(alone(vocoder.acall(speech[:, :30]))), echoed(speech[:, :30]))
    piece = asyncio.run(alone(vocoder.open_stream().apush(speech[:, :40])))
    assert np.array_equal(piece, echoed(speech[:, : 40 - vocoder.context.right]))
    asyncio.run(alone(vocoder.acall([speech[:, :50]] * 2)))
    assert engine.starts == [(30, threading.current_thread()), (40, threading.current_thread())]


def test_a_task_starts_no_engine_that_is_running_or_has_lately_been_shared(make_scene, speech):
    scene = make_scene(Starting())
    task = scene.queue(asyncio.run, scene.vocoder.acall(speech[:, :30]))
    scene.engine.open()
    assert np.array_equal(task.result(PATIENCE), asyncio.run(scene.vocoder.acall(speech[:, :30])))
    assert not scene.engine.starts


def test_an_engine_that_fails_to_start_fails_that_task_alone(speech):
    class Failing(Echo):
        def start(self, segment):
            if segment.frames == 13:
                raise EngineError("unlucky")

    vocoder = vocoder_on(Failing(gap=4))
    with pytest.raises(EngineError, match="unlucky"):
        asyncio.run(vocoder.acall(speech[:, :13]))
    assert np.array_equal(asyncio.run(vocoder.acall(speech[:, :14])), echoed(speech[:, :14]))


def test_threads_tasks_and_streams_that_wait_run_as_one_batch(scene, speech):
    vocoder = scene.vocoder
    calls = [scene.queue(vocoder, speech[:, :frames]) for frames in (30, 31)]
    task = scene.queue(asyncio.run, vocoder.acall(speech[:, :32]))
    push = scene.queue(vocoder.open_stream().push, speech[:, :33])
    apush = scene.queue(asyncio.run, vocoder.open_stream().apush(speech[:, :34]))
    scene.engine.open()
    for future, frames in zip([*calls, task, push, apush], [30, 31, 32, 33 - 17, 34 - 17], strict=True):
        assert np.array_equal(future.result(PATIENCE), echoed(speech[:, :frames]))
    assert scene.engine.groups == [[7], [33, 34, 30, 31, 32]]


def test_a_dense_engine_mixes_pieces_and_keeps_each_calls_batches_as_they_are_alone(make_scene, speech):
    scene, alone = make_scene(Gated(gap=None)), Echo()
    batch = np.stack([speech[:, :200]] * 7)
    futures = [scene.queue(scene.vocoder.open_stream().push, speech[:, :40]) for _ in range(10)]
    futures += [scene.queue(scene.vocoder, mel) for mel in (batch, speech[:, :200])]
    scene.engine.open()
    for future in futures:
        future.result(PATIENCE)
    vocoder_on(alone, 8, 2048)(batch)
    assert alone.groups == [[200] * 5, [200] * 2]
    assert scene.engine.groups[1:] == [[40] * 8, [40] * 2, [200] * 5, [200], [200] * 2]


def test_a_first_piece_overtakes_a_long_job_whose_windows_do_not_change(scene, speech):
    long, alone = np.tile(speech, (3, 1, 5)), Echo(gap=4)
    job = scene.queue(scene.vocoder, long)
    scene.next_batch()
    piece = scene.queue(scene.vocoder.open_stream().push, speech[:, :20])
    scene.engine.open()
    assert np.array_equal(job.result(PATIENCE), echoed(long))
    assert piece.result(PATIENCE).size == 3 * 256
    vocoder_on(alone, 8, 2048)(long)
    assert alone.groups == [[1024] * 6 + [54] * 3]
    assert scene.engine.groups[1:] == [[1024], [20], *[[1024]] * 5, [54] * 3]


def test_a_first_piece_goes_before_a_stream_with_audio_in_hand(make_scene, speech):
    engine = Gated()
    engine.permits.release()
    scene = make_scene(engine)
    scene.first.result(PATIENCE)
    ahead = scene.vocoder.open_stream()
    engine.permits.release()
    ahead.push(np.tile(speech, 30))  # Over two minutes of audio.
    started = engine.started
    scene.pool.submit(scene.vocoder, speech[:, :7])
    eventually(lambda: engine.started > started)
    pushes = [scene.queue(live.push, speech[:, :20]) for live in (ahead, scene.vocoder.open_stream())]
    engine.open()
    assert [push.result(PATIENCE).size // 256 for push in pushes] == [20, 3]
    assert engine.groups[-1] == [20, 19 + 20 + 17]


def test_a_first_piece_overtakes_the_long_job_of_another_voice_on_its_gpu(speech):
    class Noting(Gated):
        device = 0

        def run(self, segments, stream=None):
            outcomes = super().run(segments, stream)
            order.append((self, self.groups[-1]))
            return outcomes

    order, busy, other, long = [], Noting(), Noting(), np.tile(speech, 40)
    other.open()
    with ThreadPoolExecutor(2) as pool, vocoder_on(busy, 1) as first, vocoder_on(other, 1) as second:
        job = pool.submit(first, long)
        eventually(lambda: busy.started)
        piece = pool.submit(second.open_stream().push, speech[:, :20])
        eventually(lambda: waiting(second))
        busy.open()
        assert np.array_equal(job.result(PATIENCE), echoed(long))
        assert piece.result(PATIENCE).size == 3 * 256
        first.close()
        assert np.array_equal(asyncio.run(second.acall(speech)), echoed(speech))
    assert order[:3] == [(busy, [1024]), (other, [20]), (busy, [1024])]


def test_a_long_job_ends_under_a_flood_of_first_pieces(speech):
    vocoder, done = vocoder_on(Echo(gap=4), 1, 1024), threading.Event()

    async def flood():
        while not done.is_set():
            await vocoder.open_stream().apush(long[:, :1000])

    async def main():
        floods = [asyncio.create_task(flood()) for _ in range(20)]
        audio = await asyncio.wait_for(vocoder.acall(long), PATIENCE)
        done.set()
        await asyncio.gather(*floods)
        return audio

    long = np.tile(speech, 4)
    assert np.array_equal(asyncio.run(main()), echoed(long))


def test_verification_can_reach_the_maximum_shape(speech):
    engine = Echo()
    unsliced(vocoder_on(engine, 8, 2048))(np.tile(speech, (8, 1, 6))[..., :2048])
    assert engine.groups == [[2048] * 8]


def test_verification_keeps_to_the_windows_of_an_engine_that_has_them(speech):
    """cuDNN has no plan for one layer of HiFi-GAN V1 at 2,048 frames, which no call would give it."""
    engine = Echo()
    engine.window = 256
    unsliced(vocoder_on(engine, 8, 2048))(np.tile(speech, (8, 1, 6))[..., :2048])
    assert {length for group in engine.groups for length in group} == {256}


def test_work_that_makes_the_engine_fail_fails_alone(make_scene, speech):
    class Fussy(Gated):
        def run(self, segments, stream=None):
            if any(segment.frames == 13 for segment in segments):
                raise EngineError("Out of memory.")
            return super().run(segments, stream)

    scene, nan = make_scene(Fussy()), speech[:, :15] * np.nan
    before, failing, bad, after = (
        scene.queue(scene.vocoder, mel) for mel in (speech[:, :12], speech[:, :13], nan, speech[:, :14])
    )
    scene.engine.open()
    assert isinstance(failing.exception(PATIENCE), EngineError)
    assert "holds NaN" in str(bad.exception(PATIENCE))
    assert np.array_equal(before.result(PATIENCE), echoed(speech[:, :12]))
    assert np.array_equal(after.result(PATIENCE), echoed(speech[:, :14]))


def test_a_full_queue_refuses_at_once_and_the_piece_may_be_pushed_again(scene, speech, monkeypatch):
    monkeypatch.setattr(scheduler, "MAXIMUM_WAITING", 3)
    live = scene.vocoder.open_stream()
    admitted = [scene.queue(scene.vocoder, speech[:, :5]) for _ in range(3)]
    for refused in (lambda: scene.vocoder(speech), lambda: live.push(speech), live.finish, scene.vocoder.open_stream):
        with pytest.raises(BusyError, match="overloaded"):
            refused()
    scene.engine.open()
    assert [each.result(PATIENCE).size for each in admitted] == [5 * 256] * 3
    assert np.array_equal(np.concatenate([live.push(speech), live.finish()]), echoed(speech))


def test_closing_a_stream_ends_its_push_without_the_engine(scene, speech):
    live = scene.vocoder.open_stream()
    push = scene.queue(live.push, speech)
    with pytest.raises(InputError, match="in another call"):
        live.push(speech)
    live.close()
    assert "stream is closed" in str(push.exception(PATIENCE))
    assert waiting(scene.vocoder) == 0


def test_closing_the_vocoder_fails_those_who_wait_and_waits_for_the_batch(scene, speech):
    waiters = [scene.queue(scene.vocoder, speech), scene.queue(asyncio.run, scene.vocoder.acall(speech))]
    closing = scene.pool.submit(scene.vocoder.close)
    assert all("vocoder is closed" in str(each.exception(PATIENCE)) for each in waiters)
    assert (closing.done(), scene.engine.closes) == (False, 0)
    scene.engine.open()
    closing.result(PATIENCE)
    assert (scene.first.result().size, scene.engine.closes) == (7 * 256, 1)


def test_pieces_that_pile_up_are_merged_and_a_cancelled_push_loses_nothing(scene, speech):
    async def main():
        live = scene.vocoder.open_stream()
        pushes = [asyncio.create_task(live.apush(speech[:, start : start + 20])) for start in range(0, 80, 20)]
        await asyncio.sleep(0)
        pushes[0].cancel()
        await asyncio.wait(pushes[:1])
        scene.engine.open()
        return await asyncio.gather(*pushes[1:], live.afinish())

    audios = asyncio.run(main())
    assert [audio.size // 256 for audio in audios] == [80 - 17, 0, 0, 17]
    assert np.array_equal(np.concatenate(audios), echoed(speech[:, :80]))
    assert scene.engine.groups[1:] == [[80], [19 + 17]]


def test_an_interrupt_in_the_engine_leaves_it_usable(speech):
    class Interrupted(Echo):
        def run(self, segments, stream=None):
            if segments[0].frames == 13:
                raise KeyboardInterrupt
            return super().run(segments, stream)

    vocoder = vocoder_on(Interrupted())
    with pytest.raises(KeyboardInterrupt):
        vocoder(speech[:, :13])
    assert np.array_equal(vocoder(speech), echoed(speech))


def test_a_dropped_vocoder_frees_its_engine_and_its_threads(speech):
    engine, before = Echo(), set(threading.enumerate())
    asyncio.run(vocoder_on(engine).acall(speech))
    gc.collect()
    eventually(lambda: engine.closes == 1 and set(threading.enumerate()) <= before)

"""`open_stream`, `stream` and `astream`, as one caller sees them."""

import asyncio

import numpy as np
import pytest
import torch

from tests.runtime.support import Echo, cut, echoed, vocoder_on
from trtwave.errors import BusyError, InputError, TrtwaveWarning
from trtwave.runtime import live as live_module

pytestmark = pytest.mark.filterwarnings("error::trtwave.errors.TrtwaveWarning")


@pytest.fixture
def echo():
    return vocoder_on(Echo(gap=4))


async def collect(audios):
    return [audio async for audio in audios]


def test_a_push_returns_what_is_ready_and_finish_the_rest(echo, speech):
    live = echo.open_stream()
    audios = [*(live.push(piece) for piece in cut(speech[:, :50], [10, 0])), live.finish()]
    assert [audio.size // 256 for audio in audios] == [0, 0, 3, 0, 10, 0, 10, 0, 10, 17]
    assert {audio.dtype for audio in audios} == {np.dtype(np.float32)}
    assert np.array_equal(np.concatenate(audios), echoed(speech[:, :50]))


def test_empty_audio_is_of_the_streams_kind(echo, speech):
    live = echo.open_stream(encoding="int16", sample_rate=8000)
    empty = live.push(torch.tensor(np.stack([speech[:, :3]] * 2)))
    assert (empty.shape, empty.dtype) == ((2, 0), torch.int16)
    assert echo.open_stream(encoding="mulaw", sample_rate=8000).finish().shape == (0,)


def test_a_stream_that_is_over_says_why(echo, speech):
    with echo.open_stream() as abandoned:
        abandoned.push(speech)
    finished = echo.open_stream()
    finished.finish()
    finished.close()
    for live, why in (abandoned, "is closed"), (finished, "is finished"):
        for call in (lambda live=live: live.push(speech)), live.finish, lambda live=live: asyncio.run(live.afinish()):
            with pytest.raises(InputError, match=why):
                call()


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("bad", [None, np.zeros((64, 9)), np.full((80, 9), np.nan), np.zeros((80, 9), int)], ids=type)
def test_a_refused_piece_leaves_the_stream_as_it_was(echo, speech, bad, first):
    live = echo.open_stream()
    audios = [] if first else [live.push(speech[:, :30])]
    with pytest.raises(InputError):
        live.push(bad)
    audios += [live.push(speech if first else speech[:, 30:]), live.finish()]
    assert np.array_equal(np.concatenate(audios), echoed(speech))


@pytest.mark.parametrize(
    "options", [{"sigma": "1"}, {"seed": [1, -1]}, {"denoise": None}, {"encoding": "pcm"}], ids=str
)
def test_a_bad_option_is_refused_when_the_stream_opens(echo, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))} "):
        echo.open_stream(**options)


@pytest.mark.parametrize("pieces", [None, 5, "mel.npy", np.float32(1)], ids=type)
def test_pieces_that_are_not_iterable_are_refused_by_name(echo, pieces):
    for method in echo.stream, echo.astream:
        with pytest.raises(InputError, match=r"^mel_pieces "):
            method(pieces)


def test_a_three_dimensional_array_is_joined_with_a_warning(echo, speech):
    batch = np.stack([speech[:, :30], speech[:, 30:60]])
    with pytest.warns(TrtwaveWarning, match=r"2 rows are joined.*pass `\[mel\]`") as caught:
        assert np.array_equal(np.concatenate(list(echo.stream(batch))), echoed(speech[:, :60]))
    assert caught[0].filename == __file__
    assert np.array_equal(np.concatenate(list(echo.stream([batch])), 1), echoed(batch))


def test_astream_takes_a_source_that_reuses_its_buffer_and_a_plain_iterable(echo, speech):
    async def source():
        buffer = np.empty((80, 14), np.float32)
        for piece in cut(speech, [14]):
            buffer[:] = piece
            yield buffer

    for pieces in source(), cut(speech, [9]), speech:
        assert np.array_equal(np.concatenate(asyncio.run(collect(echo.astream(pieces)))), echoed(speech))
    with pytest.raises(InputError, match="Use `astream`"):
        echo.stream(source())


def test_astream_yields_audio_while_its_source_is_silent(echo, speech):
    async def main():
        heard = asyncio.Event()

        async def source():
            yield speech[:, :40]
            await heard.wait()

        async for _ in echo.astream(source()):
            heard.set()

    asyncio.run(asyncio.wait_for(main(), 60))


@pytest.mark.parametrize(("last", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: None, InputError)])
def test_astream_gives_the_audio_before_a_fault_and_leaves_no_task(echo, speech, last, error):
    async def source():
        yield speech[:, :40]
        yield last()
        yield speech

    async def main():
        audios = echo.astream(source())
        assert (await anext(audios)).size == 23 * 256
        with pytest.raises(error):
            await anext(audios)
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


def test_astream_reads_only_a_little_ahead_of_a_slow_listener(echo, speech):
    async def source():
        while True:
            taken.append(None)
            yield speech[:, :20]

    async def main():
        audios = echo.astream(source())
        await anext(audios)
        for _ in range(200):
            await asyncio.sleep(0)
        await audios.aclose()
        assert len(asyncio.all_tasks()) == 1

    taken = []
    asyncio.run(main())
    assert len(taken) <= 10


def test_a_stream_that_is_far_behind_refuses_more(echo, speech, monkeypatch):
    async def main():
        live = echo.open_stream()
        return await asyncio.gather(live.apush(speech), live.apush(speech), return_exceptions=True)

    monkeypatch.setattr(live_module, "MAXIMUM_BEHIND", 400)
    audio, refusal = asyncio.run(main())
    assert audio.size == (406 - 17) * 256
    assert isinstance(refusal, BusyError)


def test_apush_takes_its_piece_when_it_is_called(echo, speech):
    async def main():
        live, buffer, tasks = echo.open_stream(), np.empty((80, 14), np.float32), []
        for piece in cut(speech, [14]):
            buffer[:] = piece
            tasks.append(asyncio.create_task(live.apush(buffer)))
        tasks.pop(0).cancel()
        rest = await live.afinish()  # It runs before the tasks do.
        return [*await asyncio.gather(*tasks), rest]

    assert np.array_equal(np.concatenate(asyncio.run(main())), echoed(speech))


def test_a_push_that_is_cancelled_at_any_moment_loses_no_audio(echo, speech):
    async def cancelled(call):
        task = asyncio.create_task(call)
        await asyncio.sleep(0)
        while not (task.done() or live._utterance.ready):
            await asyncio.sleep(0)
        assert task.cancel()  # Its audio has been made, and it has yet to wake.
        await asyncio.wait([task])

    async def main():
        await cancelled(live.apush(speech[:, :100]))
        first = await live.apush(speech[:, 100:])
        await cancelled(live.afinish())
        return first, await live.afinish()

    live = echo.open_stream(sample_rate=8000)
    assert np.array_equal(np.concatenate(asyncio.run(main())), echo(speech, sample_rate=8000))


def test_overlapping_pushes_work_under_one_event_loop_after_another(echo, speech):
    async def main(mel):
        return await asyncio.gather(*(live.apush(piece) for piece in cut(mel, [50])))

    live = echo.open_stream()
    audios = [*asyncio.run(main(speech[:, :200])), *asyncio.run(main(speech[:, 200:])), live.finish()]
    assert np.array_equal(np.concatenate(audios), echoed(speech))


def test_a_batched_and_resampled_stream_may_start_with_an_empty_piece(echo, speech):
    batch, live = np.stack([speech, speech[:, ::-1]]), echo.open_stream(sample_rate=8000)
    audios = [live.push(batch[..., :0]), live.push(batch), live.finish()]
    assert np.array_equal(np.concatenate(audios, 1), echo(batch, sample_rate=8000))


def test_acall_takes_its_input_when_it_is_called(echo, speech):
    async def main():
        buffer = speech.copy()
        tasks = [asyncio.create_task(echo.acall(each)) for each in (buffer, [torch.from_numpy(buffer)], buffer[:9])]
        buffer[:] = 0
        return await asyncio.gather(*tasks, return_exceptions=True)

    alone, (listed,), refusal = asyncio.run(main())
    assert np.array_equal([alone, listed.numpy()], [echoed(speech)] * 2)
    assert isinstance(refusal, InputError)

import asyncio
import time
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import random_inputs, snr
from trtwave.errors import BusyError, InputError, TrtwaveError
from trtwave.runtime.scheduler import Scheduler
from trtwave.runtime.vocoder import Vocoder
from trtwave.serve import sequences as module
from trtwave.serve.request import Place, Request
from trtwave.serve.sequences import Sequences
from trtwave.serve.voices import Voices


def mel(vocoder, frames):
    return random_inputs(vocoder.spec, frames, 1, seed=frames)[0]


@pytest.fixture
def run(bundle, vocoder):
    """Runs `scenario(send, sequences)` on a voice that is not open yet, and checks that no stream is left open."""

    async def main(scenario):
        async def send(frames, *place, seed=0, scale=1):
            request = Request.read({"mel": scale * mel(vocoder, frames), "seed": np.uint64([[seed]])})
            answer = asyncio.get_running_loop().create_future()
            caller = SimpleNamespace(place=Place(*place), arrived=time.monotonic(), answer=answer.set_result)
            try:
                sequences.take(caller, request)
            except TrtwaveError:
                sequences.abandon(caller.place)
                raise
            if isinstance(await answer, Exception):
                raise answer.result()
            return answer.result()

        voices = Voices({"voice": bundle.root}, "cpu", print)
        sequences = Sequences(voices)
        await scenario(send, sequences)
        await asyncio.wait_for(asyncio.gather(*sequences._tasks), 60)
        assert (len(sequences._open), voices.usage()["voice"].open_streams) == (0, 0)
        await voices.close()

    return lambda scenario: asyncio.run(main(scenario))


def test_sequences_are_bounded_and_idle_ones_make_room(run, monkeypatch):
    async def scenario(send, sequences):
        await send(1, "a", True)
        with pytest.raises(BusyError, match="full"):
            await send(1, "b", True)
        sequences.tend()
        with pytest.raises(InputError, match="'a' has ended"):
            await send(1, "a")
        assert (await send(1, "b", True, True)).shape == (1, 256)

    monkeypatch.setattr(module, "SEQUENCES", 1)
    monkeypatch.setattr(module, "IDLE_SECONDS", 0)
    run(scenario)


def test_chunks_keep_their_order_while_the_voice_opens_and_an_id_is_free_once_its_last_is_sent(run, vocoder):
    async def scenario(send, sequences):
        pieces = await asyncio.gather(*(send(*chunk) for chunk in chunks * 2))
        assert all(snr(expected, np.concatenate(each, -1)) > 80 for each in (pieces[:3], pieces[3:]))

    chunks = [(30, 1, True), (9, 1), (8, 1, False, True)]
    expected = vocoder(np.concatenate([mel(vocoder, chunk[0]) for chunk in chunks], -1), seed=0)
    run(scenario)


@pytest.mark.parametrize(("fault", "cause"), [({"seed": 2}, "seed changes"), ({"scale": np.nan}, "holds NaN")])
def test_the_chunks_behind_a_refused_one_get_no_audio(run, fault, cause):
    async def scenario(send, sequences):
        answers = await asyncio.gather(send(1, 1, True), send(1, 1, **fault), send(60, 1), return_exceptions=True)
        assert answers[0].shape == (1, 0)
        assert cause in str(answers[1])
        assert "has ended" in str(answers[2])

    run(scenario)


@pytest.mark.parametrize("bad", [None, 0, 3])
def test_chunks_that_come_together_are_pushed_as_one_and_a_bad_one_fails_alone(run, vocoder, monkeypatch, bad):
    async def scenario(send, sequences):
        async def step(frames, *place, bad=None):
            sent = [send(frames, seed + 1, *place, seed=seed, scale=np.nan if seed == bad else 1) for seed in range(6)]
            return await asyncio.gather(*sent, return_exceptions=True)

        answers = [await step(30, True), await step(16, bad=bad), await step(0), await step(17, False, True)]
        for seed, pieces in enumerate(zip(*answers, strict=True)):
            if seed == bad:
                assert str(pieces[1]).startswith("The mel holds NaN")
                assert all("has ended" in str(each) for each in pieces[2:])
            else:
                assert snr(vocoder(whole, seed=seed), np.concatenate(pieces, -1)) > 80
        assert sizes[1:] == [6, *[6 if bad is None else 5] * 2]

    sizes, real = [], Vocoder.apush_many
    monkeypatch.setattr(Vocoder, "apush_many", lambda *given: sizes.append(len(given[1])) or real(*given))
    whole = np.concatenate([mel(vocoder, frames) for frames in (30, 16, 17)], -1)
    run(scenario)


def test_the_last_chunk_takes_one_run_of_the_engine(run, vocoder, monkeypatch):
    async def scenario(send, sequences):
        first = await send(60, 1, True)
        monkeypatch.setattr(Scheduler, "_run_engine", lambda *arguments: runs.append(1) or real(*arguments))
        assert snr(expected, np.concatenate([first, await send(16, 1, False, True)], -1)) > 80
        assert len(runs) == 1

    runs, real = [], Scheduler._run_engine
    expected = vocoder(np.concatenate([mel(vocoder, 60), mel(vocoder, 16)], -1), seed=0)
    run(scenario)


@pytest.mark.parametrize("start", [False, True])
def test_a_last_chunk_that_is_refused_gets_its_error_and_no_audio(run, start):
    async def scenario(send, sequences):
        if not start:
            await send(60, 1, True)
        with pytest.raises(InputError, match="holds NaN"):
            await send(9, 1, start, True, scale=np.nan)

    run(scenario)


def test_an_id_that_two_clients_used_is_free_again_once_they_have_stopped(run, monkeypatch):
    async def scenario(send, sequences):
        await send(1, 1, True)
        for _ in range(2):
            with pytest.raises(InputError, match="both clients"):
                await send(1, 1, True)
            sequences.tend()
        monkeypatch.setattr(module, "IDLE_SECONDS", 0)
        sequences.tend()
        assert (await send(1, 1, True, True)).shape == (1, 256)

    run(scenario)

"""Callers who push, give up, send bad pieces and close in a seeded random order never touch each other."""

import asyncio
import gc
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trtwave
from tests.runtime.support import PATIENCE, build_on_cpu, cut, eventually, waiting
from tests.runtime.test_seams import FP16, FP32, assert_same
from tests.support import random_inputs, random_model
from trtwave.errors import InputError, TrtwaveError
from trtwave.runtime import dispatcher

pytestmark = pytest.mark.filterwarnings("ignore::trtwave.errors.TrtwaveWarning")


@pytest.fixture(scope="module", params=["onnxruntime", pytest.param("cuda", marks=pytest.mark.gpu)])
def stage(request, tmp_path_factory, speech):
    """A way to load a vocoder, a mel for it, and its threshold."""
    if request.param == "cuda":
        bundle = request.getfixturevalue("voice_cuda_bundle")
        return lambda: trtwave.load(bundle, "cuda"), speech, FP16
    model = random_model()
    bundle = build_on_cpu(model, tmp_path_factory.mktemp("crowd"), frames=64)
    return lambda: trtwave.load(bundle, device="cpu"), random_inputs(model.spec, 406)[0], FP32


class Caller:
    """Each method is one way to behave, and returns the audio, which is whole unless `complete` was cleared."""

    def __init__(self, seed, mel):
        self.rng = rng = random.Random(seed)
        self.mel = mel[:, rng.randrange(100) :][:, : rng.randint(30, 200)]
        self.options = {"seed": seed, "denoise": rng.choice([0, 0.1])}
        self.pieces = list(cut(self.mel, [rng.randint(5, 40) for _ in range(3)]))
        self.audios, self.complete = [], False
        self.behave = rng.choice([self.call, self.push, self.push, self.poison, self.apush, self.astream, self.quit])

    def call(self, vocoder):
        self.audios.append(vocoder(self.mel, **self.options))

    def push(self, vocoder):
        with vocoder.open_stream(**self.options) as live:
            for piece in self.pieces:
                if self.rng.random() < 0.2:
                    with pytest.raises(InputError):
                        live.push(self.rng.choice([piece * np.nan, piece[:2, :3], "piece"]))
                self.audios.append(live.push(piece))
            self.audios.append(live.finish())

    def poison(self, vocoder):
        for mel, sigma in (self.mel * np.nan, 0.6), (self.mel, 3e38):
            with pytest.raises(TrtwaveError, match=r"NaN|overflow|closed"):
                vocoder(mel, sigma=sigma)
        self.call(vocoder)

    async def apush(self, vocoder):
        live, pushes = vocoder.open_stream(**self.options), []
        for piece in self.pieces:
            pushes.append(asyncio.create_task(live.apush(piece)))
            await asyncio.sleep(self.rng.choice([0, 0, 0.002]))
            if self.rng.random() < 0.4:
                self.rng.choice(pushes).cancel()
        for result in await asyncio.gather(*pushes, live.afinish(), return_exceptions=True):
            if isinstance(result, Exception):
                raise result
            if not isinstance(result, asyncio.CancelledError):
                self.audios.append(result)

    async def astream(self, vocoder):
        async for audio in vocoder.astream(self.pieces, **self.options):
            self.audios.append(audio)

    async def quit(self, vocoder):
        live = vocoder.open_stream(**self.options)
        push = asyncio.create_task(live.apush(self.mel))
        await asyncio.sleep(self.rng.choice([0, 0.002]))
        live.close()
        self.audios.append(await push)
        await live.afinish()

    async def run(self, vocoder, pool):
        await asyncio.sleep(self.rng.uniform(0, 0.01))
        try:
            if asyncio.iscoroutinefunction(self.behave):
                await self.behave(vocoder)
            else:
                await asyncio.wrap_future(pool.submit(self.behave, vocoder))
            self.complete = True
        except InputError as error:
            if "is closed" not in str(error):
                raise


@pytest.mark.parametrize("seed", range(6))
def test_every_caller_gets_their_solo_audio_and_nothing_hangs_or_leaks(stage, seed):
    load, mel, threshold = stage
    other_vocoders = bool(dispatcher._BY_GPU)
    threads, vocoder, closes = set(threading.enumerate()), load(), seed % 3 == 2
    callers = [Caller(100 * seed + index, mel) for index in range(16)]

    async def main():
        with ThreadPoolExecutor(len(callers)) as pool:
            tasks = [asyncio.create_task(caller.run(vocoder, pool)) for caller in callers]
            if closes:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                await asyncio.to_thread(vocoder.close)
            await asyncio.wait_for(asyncio.gather(*tasks), PATIENCE)

    asyncio.run(main())
    assert waiting(vocoder) == 0
    with load() as alone:
        for caller in callers:
            assert caller.complete or closes or caller.behave == caller.quit
            audio, solo = np.concatenate([[], *caller.audios]), alone(caller.mel, **caller.options)
            assert audio.size == solo.size or not caller.complete
            if caller.complete and caller.behave in (caller.call, caller.poison):
                assert np.array_equal(audio, solo)
            elif audio.size:
                assert_same(solo, np.concatenate([audio, solo[audio.size :]]), threshold)
    engine = weakref.ref(vocoder._scheduler.executor)
    if vocoder.device is not None and other_vocoders:  # A GPU's threads end only with the last vocoder on it.
        threads |= {each for each in threading.enumerate() if each.name in ("trtwave dispatcher", "trtwave waker")}
    vocoder = None
    eventually(lambda: gc.collect() is None or (engine() is None and set(threading.enumerate()) <= threads))


@pytest.mark.gpu
def test_on_the_cuda_engine_the_same_pushes_give_the_same_bits_under_any_load(voice_cuda, speech):
    def work(seed):
        if seed % 8 == 0:
            return voice_cuda(np.tile(speech, 20), seed=seed)
        if seed % 8 == 1:
            with pytest.raises(InputError, match="NaN"):
                voice_cuda(speech[:, :30] * np.nan)
        pieces = cut(speech[:, seed:], [16, 5 + seed])
        return np.concatenate(list(voice_cuda.stream(pieces, seed=seed, denoise=seed % 2 / 10)))

    with ThreadPoolExecutor(48) as pool:
        together = list(pool.map(work, range(48)))
    assert [seed for seed, audio in enumerate(together) if not np.array_equal(audio, work(seed))] == []

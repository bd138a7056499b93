"""Callers with GPU arrays of several libraries, alone and together."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr
import torch

from tests.runtime.support import cut
from tests.runtime.test_gpu import forbid_downloads, written_late
from trtwave.errors import InputError
from trtwave.runtime.dispatcher import Dispatcher

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("error::trtwave.errors.TrtwaveWarning")]


def test_a_jax_array_stays_on_the_gpu(voice_cuda, speech, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    mel, batch = jax.numpy.asarray(speech), np.stack([speech[:, :90], speech[:, 90:180]])
    assert np.array_equal(voice_cuda(mel, seed=1, encoding="mulaw"), voice_cuda(speech, seed=1, encoding="mulaw"))
    forbid_downloads(monkeypatch, mel)
    audios = [voice_cuda(each, seed=1) for each in (mel, mel.T, mel * 1)]
    assert all(isinstance(audio, jax.Array) and audio.device == mel.device for audio in audios)
    assert all(np.array_equal(audio, voice_cuda(speech, seed=1)) for audio in audios)
    padded = voice_cuda(jax.numpy.asarray(batch), lengths=[90, 30], seed=2)
    assert np.array_equal(padded, voice_cuda(batch, lengths=[90, 30], seed=2))
    for found, expected in zip(*(voice_cuda.stream(cut(each, [150]), seed=3) for each in (mel, speech)), strict=True):
        assert np.array_equal(found, expected)


def test_an_array_with_only_dlpack_gives_a_tensor_on_its_gpu(voice_cuda, speech, monkeypatch):
    tensor = torch.tensor(speech, device="cuda")
    bare = type("Bare", (), {name: staticmethod(getattr(tensor, name)) for name in ("__dlpack__", "__dlpack_device__")})
    forbid_downloads(monkeypatch, tensor)
    assert torch.equal(voice_cuda(bare(), seed=1), voice_cuda(tensor, seed=1))


def test_tensors_are_padded_resampled_encoded_and_denoised(voice_cuda, speech):
    batch = np.stack([speech[:, :90], speech[:, 90:180]])
    for options in {}, {"sample_rate": 8000, "encoding": "int16"}:
        audio = voice_cuda(torch.tensor(batch, device="cuda"), lengths=torch.tensor([7, 90]).cuda(), seed=1, **options)
        assert audio.is_cuda
        assert np.array_equal(audio.cpu(), voice_cuda(batch, lengths=[7, 90], seed=1, **options))
    denoised = voice_cuda.denoise(voice_cuda(torch.tensor(batch, device="cuda"), seed=1), 0.1)
    np.testing.assert_allclose(denoised.cpu(), voice_cuda(batch, seed=1, denoise=0.1), atol=1e-4)


def test_callers_who_share_batches_each_wait_for_their_own_stream(voice_cuda, speech):
    mel = np.ascontiguousarray(speech[:, :60])

    def work(seed):
        if seed % 3 == 0:
            return voice_cuda(mel, seed=seed)
        late = written_late(mel, stream := torch.cuda.Stream())
        options = {"seed": seed, "cuda_stream": stream}
        return (voice_cuda(late, **options) if seed % 3 == 1 else asyncio.run(voice_cuda.acall(late, **options))).cpu()

    with ThreadPoolExecutor(12) as pool:
        for seed, audio in enumerate(list(pool.map(work, range(24)))):
            assert np.array_equal(audio, voice_cuda(mel, seed=seed))


@pytest.mark.parametrize("options", [{"denoise": 0.1}, {"sample_rate": 8000, "encoding": "mulaw"}], ids=str)
@pytest.mark.parametrize("device", [None, "cuda"])
def test_streams_that_advance_together_have_the_bits_that_they_have_alone(voice_cuda, speech, options, device):
    def opened():
        return [voice_cuda.open_stream(seed=row, **options) for row in range(len(mels))]

    def late(piece):
        return written_late(np.ascontiguousarray(piece), torch.cuda.current_stream()) if device else piece

    def joined(audios):
        return torch.cat([torch.as_tensor(audio).cpu() for audio in audios])

    async def task(live, row):
        return joined([*[await live.apush(piece[row]) for piece in pieces], await live.afinish()])

    async def tasks():
        return await asyncio.gather(*(task(live, row) for row, live in enumerate(opened())))

    mels = np.stack([speech[:, 3 * row : 3 * row + 64] for row in range(70)])
    alone = [joined(voice_cuda.stream(cut(mel, [16]), seed=row, **options)) for row, mel in enumerate(mels)]
    with torch.cuda.stream(torch.cuda.Stream()):
        streams = opened()
        steps = [voice_cuda.push_many(streams, late(piece)) for piece in cut(mels, [16])]
        steps.append(voice_cuda.push_many(streams, None, finish=True))
        assert all(map(torch.equal, alone, map(joined, zip(*steps, strict=True))))
        pieces = [late(piece) for piece in cut(mels, [16])]
        assert all(map(torch.equal, alone, asyncio.run(tasks())))


@pytest.mark.parametrize("batched", [False, True])
def test_a_crowd_that_joins_at_different_steps_gets_what_soxr_makes_of_its_audio(voice_cuda, speech, batched):
    """Pieces of three frames often leave the resampler with nothing to give."""

    def heard(**options):
        streams, audios = [voice_cuda.open_stream(seed=row, **options) for row in rows], [[] for _ in rows]
        for step in range(18):
            now = {row: step - row % 7 for row in rows if 0 <= step - row % 7 < 12}
            pieces = [mel[..., row + 3 * place : row + 3 * place + 3] for row, place in now.items()]
            results = voice_cuda.push_many([streams[row] for row in now], pieces, [at == 11 for at in now.values()])
            for row, audio in zip(now, results, strict=True):
                audios[row].append(audio)
        return [torch.cat(own, -1).cpu().numpy() for own in audios]

    rows, mel = range(130), torch.tensor(speech[None] if batched else speech, device="cuda")
    for own, resampled in zip(heard(), heard(sample_rate=8000), strict=True):
        assert np.array_equal(resampled, soxr.resample(own.T, 22050, 8000).T)


def test_a_bad_piece_on_the_gpu_is_named_and_no_stream_changes(voice_cuda, speech):
    mels = torch.tensor(np.stack([speech[:, row : row + 40] for row in range(8)]), device="cuda")
    streams, bad = [voice_cuda.open_stream(seed=0) for _ in mels], mels.clone()
    bad[5, 0, -1] = torch.nan
    with pytest.raises(InputError, match=r"^Stream 5: The mel holds NaN"):
        voice_cuda.push_many(streams, bad)
    assert torch.equal(torch.stack(voice_cuda.push_many(streams, mels, finish=True)), voice_cuda(mels, seed=0))


def test_a_lone_task_that_is_cancelled_after_its_launch_disturbs_no_later_one(voice_cuda, speech, monkeypatch):
    async def main():
        for seed in range(20):
            doomed = asyncio.create_task(voice_cuda.acall(speech[:, 60:120], seed=99))
            await asyncio.sleep(0)
            doomed.cancel()
            await asyncio.wait([doomed])
            for _ in range(2):
                assert np.array_equal(await voice_cuda.acall(speech[:, :60], seed=seed), expected[seed])

    monkeypatch.setattr(Dispatcher, "contended", False)
    expected = [voice_cuda(speech[:, :60], seed=seed) for seed in range(20)]
    asyncio.run(main())

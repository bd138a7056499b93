"""Padded batches, other sample rates and encodings, and denoising after the fact."""

import warnings

import numpy as np
import pytest
import soxr
import torch

from tests.runtime.support import Echo, cut, echoed, eventually, vocoder_on
from tests.support import random_inputs, snr
from trtwave.audio.delivery.converter import Converter
from trtwave.audio.delivery.encodings import encode
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.waveglow.spec import WaveGlowSpec
from trtwave.models.workload import repeated

pytestmark = pytest.mark.filterwarnings("error::trtwave.errors.TrtwaveWarning")


@pytest.fixture
def echo():
    return vocoder_on(Echo(gap=4))


@pytest.fixture(scope="module")
def quiet(speech):
    """A mel whose echo lies within [-1, 1]."""
    mel = speech.copy()
    mel[0] = np.random.default_rng(0).uniform(-0.5, 0.5, 406)
    return mel


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_each_row_of_a_padded_batch_is_its_solo_run_and_then_silence(deep, kind):
    (mels, z), lengths = random_inputs(deep.spec, 9, batch=3), [9, 1, 4]
    mels[1, :, 1:], mels[2, :, 4:] = np.nan, 0
    seeded, given = deep(mels, lengths=kind(lengths), seed=1, denoise=0.1), deep(mels, lengths=kind(lengths), z=z)
    assert seeded.shape == given.shape == (3, 9 * 256)
    for row, length in enumerate(lengths):
        mel, samples = mels[row, :, :length], 256 * length
        assert np.array_equal(seeded[row, :samples], deep(mel, seed=1, denoise=0.1))
        assert np.array_equal(given[row, :samples], deep(mel, z=z[row, :, : 32 * length]))
        assert not seeded[row, samples:].any()


def test_a_zero_padded_batch_draws_a_warning_that_names_lengths(echo, speech):
    batch = np.stack([speech[:, :90], np.pad(speech[:, :50], ((0, 0), (0, 40)))])
    with pytest.warns(TrtwaveWarning, match=r"Mel 1 .*padd.*lengths"):
        echo(batch)
    assert np.array_equal(echo(batch, lengths=[90, 50]), echoed(batch))


@pytest.mark.parametrize(("encoding", "silence"), [("float32", 0), ("int16", 0), ("mulaw", 0xFF), ("alaw", 0xD5)])
def test_resampled_padding_is_silent_in_every_encoding(echo, quiet, encoding, silence):
    options = {"sample_rate": 8000, "encoding": encoding}
    full, short = echo(np.stack([quiet[:, :50]] * 2), lengths=[50, 21], **options)
    solo = echo(quiet[:, :21], **options)
    assert np.array_equal(full, echo(quiet[:, :50], **options))
    assert np.array_equal(short[: solo.size], solo)
    assert set(short[solo.size :]) == {silence}


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 48000])
@pytest.mark.parametrize("sizes", [[1], [16], [40, 0, 3], [500]], ids=str)
def test_streamed_and_resampled_audio_is_the_whole_audio_resampled(echo, quiet, rate, sizes):
    mel = quiet[:, :101]
    expected = echoed(mel) if rate == 22050 else soxr.resample(echoed(mel), 22050, rate)
    assert np.array_equal(echo(mel, sample_rate=rate), expected)
    assert np.array_equal(np.concatenate(list(echo.stream(cut(mel, sizes), sample_rate=rate))), expected)
    batch = echo.stream(cut(np.stack([mel, mel]), sizes), sample_rate=rate, encoding="mulaw")
    assert np.array_equal(np.concatenate(list(batch), 1), [encode(expected, "mulaw")] * 2)


def test_a_tensor_gives_an_encoded_tensor(echo, quiet):
    (audio,) = echo([torch.tensor(quiet)], encoding="alaw")
    assert torch.equal(audio, torch.from_numpy(encode(echoed(quiet), "alaw")))
    assert echo.sample_rate == 22050


def test_samples_that_saturate_are_counted_and_a_stream_warns_once(echo, quiet):
    loud = quiet[:, :90].copy()
    loud[0, [5, 60]] = 1.5, -1.5
    with pytest.warns(TrtwaveWarning, match="^512 samples were beyond"):
        assert echo(loud, encoding="int16")[[5 * 256, 60 * 256]].tolist() == [32767, -32768]
    with pytest.warns(TrtwaveWarning, match="^256 samples") as caught:
        list(echo.stream(cut(loud, [30]), encoding="int16"))
    assert [warning.filename for warning in caught] == [__file__]


def test_denoising_afterwards_is_denoising_in_the_call(deep):
    mels = random_inputs(deep.spec, 6, batch=2)[0]
    plain, expected = deep(mels, seed=1), deep(mels, seed=1, denoise=0.5)
    assert snr(expected, deep.denoise(plain, 0.5)) > 120
    assert snr(expected, torch.stack(deep.denoise(list(torch.tensor(plain)), 0.5)).numpy()) > 100
    assert np.array_equal(deep.denoise(plain, 0), plain)


@pytest.mark.parametrize(
    ("audio", "strength", "message"),
    [
        (np.zeros(9), "0.1", "^strength "),
        (np.zeros(9), -1, "^strength "),
        ("speech.wav", 0.1, "^The audio is a str"),
        (np.zeros(9, np.int16), 0.1, "^The audio holds int16"),
        (np.zeros(0), 0.1, "not empty"),
        (np.zeros((900, 2)), 0.1, r"\[samples, channels\]"),
        (np.full(9, np.nan), 0.1, "NaN"),
    ],
)
def test_what_cannot_be_denoised_is_refused_by_name(deep, audio, strength, message):
    with pytest.raises(InputError, match=message):
        deep.denoise(audio, strength)


def test_a_decoders_latents_draw_no_warning_and_noise_means_nothing_to_it(echo, speech):
    decoder = type("Decoder", (WaveGlowSpec,), {"takes_log_mel": False, "noise": ()})(**vars(echo.spec))
    vocoder, latents = vocoder_on(Echo(), spec=decoder), speech * 9
    assert np.array_equal(vocoder(latents), np.concatenate(list(vocoder.stream([latents]))))
    assert np.array_equal(vocoder(latents, z=latents), vocoder(latents))
    with pytest.raises(InputError, match="its own encoder"):
        vocoder.mel(np.zeros(999))


@pytest.mark.parametrize("stacked", [False, True])
def test_utterances_are_converted_while_the_engine_runs_later_ones(speech, monkeypatch, stacked):
    engine, batches, convert = Echo(gap=4), [], Converter._whole_rows
    monkeypatch.setattr(Converter, "_whole_rows", lambda *given: batches.append(len(engine.groups)) or convert(*given))
    lengths = [500, 900, 30, 700, 400, 1]
    mels = np.stack([repeated(speech, 900, 7 * row) for row in range(6)]) / 7

    def run(segments, stream=None, run=engine.run):
        eventually(lambda: batches or len(engine.groups) < 6)
        return run(segments, stream)

    engine.run, vocoder = run, vocoder_on(engine, 1, 450)
    given = mels if stacked else [mel[:, :length] for mel, length in zip(mels, lengths, strict=True)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        audios = vocoder(given, lengths=lengths, sample_rate=48000, encoding="int16")
    wanted = [soxr.resample(echoed(mel[:, :length]), 22050, 48000) for mel, length in zip(mels, lengths, strict=True)]
    assert min(batches) < len(engine.groups)
    for own, audio in zip(wanted, audios, strict=True):
        assert np.array_equal(encode(own, "int16"), audio[: len(own)])
    assert str(caught[-1].message).startswith(f"{sum(np.count_nonzero(abs(own) > 1) for own in wanted):,} samples")

"""The HiFi-GAN and Kaldi front ends, against implementations that share no code with them."""

import numpy as np
import pytest
import soundfile
import soxr
import torch

import trtwave
from trtwave.audio.settings import STYLES, MelSettings
from trtwave.audio.styles import analysis
from trtwave.errors import InputError

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
NOISE = np.random.default_rng(0).normal(0, 0.1, (3, 3000)).astype(np.float32)
KALDI_CASES = [(16000, 80), (8000, 23), (22050, 80)]


def clips(shared, rate):
    """16-bit speech, with digital silence at its ends."""
    for path in sorted(shared.glob("speech/*.wav")):
        yield np.pad(soxr.resample(soundfile.read(path, dtype="int16")[0], 22050, rate), (1500, 777))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "given", [{}, {"sample_rate": 24000, "n_fft": 2048, "hop": 275, "window": 1100, "fmax": 12000}]
)
def test_hifigan_is_an_uncentred_transform_of_padded_audio(shared, device, given):
    settings = MelSettings(**given)
    filters = torch.tensor(analysis(settings).filters).float()  # Tacotron 2's, which the published mels check
    for clip in clips(shared, settings.sample_rate):
        padded = torch.tensor(np.pad(clip / np.float32(32768), (settings.n_fft - settings.hop) // 2, "reflect"))
        window = torch.hann_window(settings.window)
        spectrum = torch.stft(padded, settings.n_fft, settings.hop, settings.window, window, False, return_complex=True)
        expected = (filters @ (spectrum.abs().square() + 1e-9).sqrt()).clamp(min=1e-5).log()
        mel = trtwave.mel(torch.tensor(clip, device=device), "hifigan", **given)
        np.testing.assert_allclose(mel.cpu(), expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize(("rate", "bands"), KALDI_CASES)
def test_kaldi_matches_kaldis_own_code(shared, rate, bands):
    import kaldi_native_fbank  # The GPU tests of this file can run without it.

    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.samp_freq, options.mel_opts.num_bins = 0, rate, bands
    for clip in clips(shared, rate):
        kaldi = kaldi_native_fbank.OnlineFbank(options)
        kaldi.accept_waveform(rate, clip.tolist())
        expected = np.stack([kaldi.get_frame(index) for index in range(kaldi.num_frames_ready)], 1)
        error = np.abs(trtwave.mel(clip, "kaldi", sample_rate=rate, bands=bands) - expected)
        # Kaldi computes in float32, whose rounding shows in the rare band that lies 80 dB under its frame's peak.
        resolved = expected > expected.max(0) - np.log(1e8)
        assert error[resolved].max() < 2e-3
        assert error.max() < 2e-2


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("rate", "bands"), KALDI_CASES)
def test_kaldi_matches_torchaudio(shared, device, rate, bands):
    fbank = pytest.importorskip("torchaudio.compliance.kaldi").fbank
    for clip in clips(shared, rate):
        audio = torch.tensor(clip, device=device)
        expected = fbank(audio[None].double(), sample_frequency=rate, num_mel_bins=bands).T
        mel = trtwave.mel(audio, "kaldi", sample_rate=rate, bands=bands)
        np.testing.assert_allclose(mel.cpu(), expected.cpu(), rtol=0, atol=2e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("style", "frames"), [("hifigan", 3000 // 256), ("kaldi", (3000 - 400) // 160 + 1)])
def test_a_style_takes_batches_and_stays_on_its_inputs_device(device, style, frames):
    audio = torch.tensor(NOISE, device=device)
    with torch.autocast(device):
        mel = trtwave.mel(audio, style=style)
    assert (mel.shape, mel.dtype, mel.device) == ((3, 80, frames), torch.float32, audio.device)
    np.testing.assert_allclose(mel.cpu(), np.stack([trtwave.mel(row, style) for row in NOISE]), atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("style", STYLES)
def test_a_cupy_array_gives_one(style):
    cupy = pytest.importorskip("cupy")
    np.testing.assert_allclose(trtwave.mel(cupy.asarray(NOISE), style).get(), trtwave.mel(NOISE, style), atol=1e-4)


@pytest.mark.parametrize(("style", "minimum"), [("hifigan", 256), ("kaldi", 400)])
def test_a_clip_needs_the_samples_of_one_frame(style, minimum):
    assert trtwave.mel(NOISE[0, :minimum], style).shape == (80, 1)
    with pytest.raises(InputError, match=f"{minimum - 1} samples.*takes {minimum}"):
        trtwave.mel(NOISE[0, : minimum - 1], style)


@pytest.mark.parametrize("style", ["hifigan", "kaldi"])
def test_long_audio_has_no_seam_between_blocks(style):
    mel = trtwave.mel(np.tile(NOISE[0, :160], 2100), style, hop=160)[:, 4:-4]
    np.testing.assert_allclose(mel, np.broadcast_to(mel[:, :1], mel.shape), atol=1e-5)


@pytest.mark.parametrize(
    "wrong",
    [
        *(
            {"audio": value}
            for value in (None, "a.wav", {"audio": NOISE}, 0.5, [[0.1], [0.1, 0.2]], (NOISE[0], 22050), ["a"])
        ),
        *({"style": value} for value in ("htk", None, 22050, NOISE)),
        {"sample_rate": "22050"},
        {"hop": 256.5},
        {"bands": True},
        {"fmax": "8k"},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_an_argument_of_the_wrong_type_is_named(wrong):
    with pytest.raises(trtwave.TrtwaveError, match=f"^(The )?{next(iter(wrong))} "):
        trtwave.mel(**{"audio": NOISE} | wrong)

import numpy as np
import pytest
import soundfile
import torch

import trtwave
from trtwave import torchfile
from trtwave.audio.settings import MelSettings
from trtwave.errors import InputError

NOISE = np.random.default_rng(0).normal(0, 0.1, (3, 3000)).astype(np.float32)


@pytest.mark.parametrize("name", ["LJ001-0051.wav", "LJ001-0094.wav"])
@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_it_matches_the_published_mels(shared, name, device, dtype):
    audio = soundfile.read(shared / "speech" / name, dtype=dtype)[0]
    mel = trtwave.mel(audio) if device is None else trtwave.mel(torch.tensor(audio, device=device)).cpu().numpy()
    np.testing.assert_allclose(mel, torchfile.load(shared / "speech" / f"{name}.pt"), rtol=0, atol=2e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_it_takes_batches_and_follows_its_inputs_device_even_under_autocast(device):
    audio = torch.tensor(NOISE, device=device, requires_grad=True)
    with torch.autocast(device):
        mel = trtwave.mel(audio)
    assert (mel.shape, mel.dtype, mel.device) == ((3, 80, 12), torch.float32, audio.device)
    np.testing.assert_allclose(mel.cpu(), np.stack([trtwave.mel(row) for row in NOISE]), atol=1e-4)


@pytest.mark.parametrize("samples", [1, 2, 255, 256, 511, 513])
def test_a_clip_shorter_than_the_padding_reflects_as_numpy_does(samples):
    clip = NOISE[0, :samples]
    mel = trtwave.mel(clip)
    assert mel.shape == (80, samples // 256 + 1)
    np.testing.assert_allclose(mel, trtwave.mel(np.pad(clip, 512, "reflect"))[:, 2 : 2 + mel.shape[1]], atol=1e-5)


def test_long_audio_has_no_seam_between_blocks():
    mel = trtwave.mel(np.tile(NOISE[0, :256], 2100))
    np.testing.assert_allclose(mel[:, 2:-3], np.broadcast_to(mel[:, 2:3], (80, 2096)), atol=1e-5)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.zeros(0), "not empty"),
        (np.zeros((1, 1, 900)), r"shape \[1, 1, 900\]"),
        (np.zeros((900, 2)), "channels"),
        (np.zeros(900, np.int32), "int32"),
        (np.array([0, np.nan]), "NaN"),
    ],
)
def test_audio_that_cannot_be_used_is_refused(audio, message):
    with pytest.raises(InputError, match=message):
        trtwave.mel(audio)


def test_floats_on_the_16_bit_scale_are_refused():
    with pytest.raises(InputError, match="Divide 16-bit values by 32768"):
        trtwave.mel(NOISE * 32768)


@pytest.mark.parametrize("wrong", [{"sample_rate": 8000}, {"n_fft": 512}, {"n_fft": 1025}, {"hop": 0}, {"bands": 0}])
def test_senseless_settings_are_refused(wrong):
    with pytest.raises(InputError, match=f"expected .*{next(iter(wrong))}"):
        MelSettings(**wrong)

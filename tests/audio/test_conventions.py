"""What a mel's values say of its convention, its padding and which way it lies."""

import re
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch

import trtwave
from tests.audio.speech import real_mels
from trtwave.audio.conventions import mel_doubt, padding_doubt, rescale, whole_doubt
from trtwave.audio.mel_reader import MelReader, UnclearSquareError
from trtwave.audio.orientation import is_transposed

pytestmark = pytest.mark.filterwarnings("error")

SILENCE = np.log(np.float32(1e-5))
CLEAN = ["predicted", "another speaker", "synthetic", "LJ001-0051 plain", "LJ001-0094 padded", "LJ001-0094 loud"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def mels(shared):
    return real_mels(shared)


def after_a_call(mel):
    return mel_doubt(mel, float(mel.min()), float(mel.max()), "It")


def stretches(mel, frames, step):
    return [mel[:, start : start + frames] for start in range(0, mel.shape[1] - frames + 1, step)]


def test_no_real_speech_is_doubted_whole_or_in_part(mels, shared):
    saved = {str(path): np.load(path)["mel"] for path in shared.rglob("*.npz") if "mel" in np.load(path)}
    for name, mel in (mels | saved).items():
        mel = mel.reshape(mel.shape[-2:]) if mel.size == np.prod(mel.shape[-2:]) else mel[0]
        for part in [mel, mel.astype(np.float16), *(each for size in (1, 24, 90) for each in stretches(mel, size, 17))]:
            assert (whole_doubt(part, name), after_a_call(part), padding_doubt(part[None])) == (None, None, None), name


@pytest.mark.parametrize(
    ("convert", "convention"),
    [
        (lambda mel: mel / np.log(10), "log10.*--mel-scale log10"),
        (lambda mel: np.where(mel > SILENCE, mel / np.log(10), -10), "log10"),
        (lambda mel: mel * 20 / np.log(10), "dB.*--mel-scale db"),
        (lambda mel: (mel - mel.mean()) / mel.std(), "mean 0 and variance 1"),
        (lambda mel: (mel - mel.mean(1, keepdims=True)) / mel.std(1, keepdims=True), "mean 0 and variance 1"),
        (lambda mel: mel + np.log(32768), "32768|Kaldi"),
    ],
)
@pytest.mark.parametrize("name", CLEAN)
def test_another_convention_is_named(mels, name, convert, convention):
    mel = convert(mels[name]).astype(np.float32)
    assert re.search(convention, whole_doubt(mel, "It") or "")
    assert after_a_call(mel) == whole_doubt(mel, "It")


def test_kaldis_filter_bank_is_named(shared):
    audio = soundfile.read(shared / "speech/LJ001-0051.wav")[0]
    for each in audio, np.pad(audio, 9000):
        assert "Kaldi" in whole_doubt(trtwave.mel(each, "kaldi", sample_rate=22050), "It")


def test_ordinary_speech_is_judged_without_reading_its_values(mels):
    for mel in map(mels.get, CLEAN):
        assert mel_doubt(None, float(mel.min()), float(mel.max()), "It") is None


@pytest.mark.parametrize(("scale", "factor"), [("log10", 1 / np.log(10)), ("db", 20 / np.log(10))])
def test_a_scale_is_converted_and_its_lower_floor_becomes_silence(mels, scale, factor):
    mel = mels["LJ001-0094 padded"]
    np.testing.assert_allclose(rescale(np.where(mel > SILENCE, mel, -23) * factor, scale), mel, atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_loud_padding_is_named_and_silent_padding_is_not(mels, device):
    mel = mels["another speaker"]

    def batch(value):
        return torch.tensor(
            np.stack([mel, np.pad(mel[:, :40], ((0, 0), (0, 60)), constant_values=value)]), device=device
        )

    assert re.match("Mel 1 ends in 60 frames of zero padding.*lengths", padding_doubt(batch(0)))
    assert "padding at -4" in padding_doubt(batch(-4))
    assert padding_doubt(batch(SILENCE)) is padding_doubt(torch.zeros(2, 80, 9, device=device)) is None
    assert "log10" in after_a_call(torch.tensor(mel / np.log(10), device=device))


def test_no_square_of_real_speech_is_read_the_wrong_way_and_few_are_unclear(mels):
    squares = [each for mel in mels.values() for each in stretches(mel, 80, 11) if np.ptp(each) > 0]
    verdicts = Counter((is_transposed(each), is_transposed(each.T)) for each in squares)
    assert set(verdicts) <= {(False, True), (None, None)}
    assert verdicts[None, None] < len(squares) / 8  # Most of these are largely silence.


@pytest.mark.parametrize("device", DEVICES)
def test_a_square_is_turned_by_its_content_alone_or_in_a_batch(mels, device):
    mel = torch.tensor(mels["another speaker"][:, :80], device=device)
    for square in mel, mel.T:
        assert torch.equal(MelReader(80).read_whole(square, "It"), mel)
        assert torch.equal(MelReader(80).read_whole(torch.stack([square, square]), "It")[1], mel)
        with pytest.raises(UnclearSquareError):
            MelReader(80, log_mel=False).read_whole(square, "It")


def test_a_square_in_a_file_that_shows_nothing_is_refused():
    for seed in range(50):
        square = np.random.default_rng(seed).normal(-5, 2, (80, 80))
        with pytest.raises(UnclearSquareError, match="which axis is time"):
            MelReader(80).read_whole(square, "It")
    assert MelReader(80, transposed=False).read_whole(square, "It") is square
    MelReader(80).read_whole(np.full((80, 80), SILENCE), "Silence, which is the same either way")

"""A voice's own front end: its arithmetic, and the judging of mels by it."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import soundfile
import torch
from transformers.audio_utils import mel_filter_bank

from tests.audio.speech import real_mels, versions
from trtwave.audio.conventions import mel_doubt, padding_doubt, rescale, whole_doubt
from trtwave.audio.mel import mel_with
from trtwave.audio.settings import FrontEnd, MelSettings
from trtwave.audio.styles import from_natural, to_natural
from trtwave.errors import InputError

LOG10, RAMP = 1 / math.log(10), np.linspace(0, 1, 80)
FRONT_ENDS = {
    "log10": FrontEnd("A", floor=1e-10, scale=(LOG10,)),
    "low floor": FrontEnd("B", floor=1e-8, reflects=False, periodic=False),
    "decibels in [-4, 4]": FrontEnd(
        "C", preemphasis=0.97, floor=1e-8, scale=(1.6 * LOG10,), shift=(2.4,), limits=(-4, 4)
    ),
    "standardised": FrontEnd(
        "D", floor=1e-8, scale=tuple((0.5 + RAMP / 9).tolist()), shift=tuple((2 + 2 * RAMP).tolist())
    ),
    "log(1 + x)": FrontEnd("E", centred=False, unit_area=False, bias=1.0),
    "power": FrontEnd("F", taper="hamming", exponent=2, htk=True, unit_area=False, gain=0.05, power_floor=1e-10),
}
SETTINGS = {name: MelSettings(style=each) for name, each in FRONT_ENDS.items()}
each_front_end = pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)


@pytest.fixture(scope="module")
def audio(shared):
    return soundfile.read(shared / "speech/LJ001-0094.wav", dtype="float32")[0][:50000]


def by_torch(audio, own):
    x, pad = torch.tensor(audio).double(), 512 if own.centred else 384
    x = torch.cat([x[:1], x[1:] - own.preemphasis * x[:-1]])
    x = torch.nn.functional.pad(x[None], (pad, pad), "reflect" if own.reflects else "constant")[0]
    taper = getattr(torch, f"{own.taper}_window")(1024, own.periodic, dtype=torch.double)
    power = torch.stft(x, 1024, 256, window=taper, center=False, return_complex=True).abs().numpy() ** 2
    norm, scale = "slaney" if own.unit_area else None, "htk" if own.htk else "slaney"
    filters = mel_filter_bank(513, 80, 0, 8000, 22050, norm, scale).T
    filtered = filters @ (own.gain * power.clip(own.power_floor) ** 0.5) ** own.exponent
    mel = np.log((filtered + own.bias).clip(own.floor)) * np.c_[list(own.scale)] + np.c_[list(own.shift)]
    return mel.clip(*own.limits) if own.limits else mel


@each_front_end
@pytest.mark.parametrize("kind", [np.asarray, torch.tensor])
def test_each_field_does_what_it_says(audio, settings, kind):
    np.testing.assert_allclose(mel_with(kind(audio), settings), by_torch(audio, settings.style), atol=2e-3)


@each_front_end
def test_a_manifest_keeps_it(settings):
    assert msgspec.json.decode(msgspec.json.encode(settings), type=MelSettings) == settings


@pytest.mark.parametrize("name", ["log10", "low floor", "standardised", "log(1 + x)"])
def test_golden_speech_is_what_the_front_end_would_give(audio, name):
    natural, own = mel_with(audio, MelSettings()), replace(SETTINGS[name].style, centred=True)
    converted = from_natural(natural, settings := MelSettings(style=own))
    assert np.median(np.abs(converted - mel_with(audio, settings))) < 0.01
    np.testing.assert_allclose(to_natural(converted, settings), natural, atol=0.01)


@each_front_end
def test_no_right_mel_is_doubted(audio, shared, settings):
    mels = {name: mel_with(each, settings) for name, each in versions(audio).items()}
    mels |= {name: from_natural(real_mels(shared)[name], settings) for name in ["predicted"]}
    for name, whole in mels.items():
        for mel in whole, *(whole[:, start : start + 40] for start in range(0, whole.shape[1], 57)):
            assert whole_doubt(mel, name, settings) is padding_doubt(mel[None], settings) is None


@pytest.mark.parametrize("name", ["log10", "decibels in [-4, 4]", "standardised", "log(1 + x)"])
def test_a_natural_logarithm_is_doubted_and_the_advice_converts_it(audio, name):
    settings = SETTINGS[name]
    natural = mel_with(
        audio, replace(settings, style=replace(settings.style, bias=0, scale=(1,), shift=(0,), limits=None))
    )
    assert "--mel-scale" in mel_doubt(natural, natural.min(), natural.max(), "It", settings)
    np.testing.assert_allclose(rescale(natural, "ln", settings), mel_with(audio, settings), atol=1e-4)
    assert rescale(natural, None, settings) is natural


def test_a_normalised_mel_is_doubted_by_a_voice_that_normalises_its_own(audio):
    mel = mel_with(audio, SETTINGS["log10"])
    assert "A's mel" in whole_doubt((mel - mel.mean()) / mel.std(), "It", SETTINGS["log10"])


def test_a_front_end_that_is_not_known_neither_computes_nor_judges(audio):
    settings = MelSettings(style=FrontEnd("NeMo", unknown="it has normalize: per_feature"))
    with pytest.raises(InputError, match=r"normalize: per_feature.*NeMo's own code"):
        mel_with(audio, settings)
    assert whole_doubt(np.pad(np.random.default_rng(0).normal(size=(80, 50)), ((0, 0), (0, 9))), "It", settings) is None

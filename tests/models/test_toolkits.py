"""Each toolkit's options for its mel, against the formula in its source."""

import numpy as np
import pytest
import yaml

from trtwave.audio.mel import mel_with
from trtwave.audio.settings import FrontEnd, MelSettings
from trtwave.checkpoints.config import Config
from trtwave.checkpoints.config_files import configs_beside
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.mel_config import read_audio
from trtwave.checkpoints.toolkits import AUTHORS, PARALLEL_WAVEGAN, SPEECHBRAIN

pytestmark = pytest.mark.filterwarnings("error")

AUDIO = np.random.default_rng(0).normal(0, 1, 9000) * np.geomspace(1e-6, 0.3, 9000)
SIZES = {"sample_rate": 22050, "hop_length": 256, "mel_fmin": 0, "mel_fmax": 8000}
NEMO = SIZES | {"_target_": "FilterbankFeatures", "n_window_stride": 256, "normalize": None, "preemph": None}
DECIBELS = 20 / np.log(10) * mel_with(AUDIO, MelSettings(style=FrontEnd("", floor=1e-8)))


@pytest.fixture
def read(tmp_path):
    def settings(config, toolkit=AUTHORS):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        contents = Contents("", {}, configs=configs_beside(tmp_path / "voice.pt"), path=tmp_path / "voice.pt")
        return read_audio(Config(contents, {}, toolkit), 80, 256, "hifigan", None).mel

    return settings


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (8 * (DECIBELS - 20 + 100) / 100 - 4).clip(-4, 4)),
        ({"symmetric_norm": False, "max_norm": 1, "ref_level_db": 0}, ((DECIBELS + 100) / 100).clip(0, 1)),
        ({"clip_norm": False, "min_level_db": -80}, 8 * (DECIBELS - 20 + 80) / 80 - 4),
        ({"signal_norm": False, "spec_gain": 1, "log_func": "np.log"}, DECIBELS * np.log(10) / 20),
    ],
    ids=["defaults", "one-sided", "unclipped", "plain"],
)
def test_coquis_normalisations(read, options, expected):
    mel = read({"generator_model": "hifigan_generator", "audio": SIZES | options})
    np.testing.assert_allclose(mel_with(AUDIO, mel), expected, atol=1e-4)


def test_coquis_statistics_are_found_beside_the_checkpoint_or_else_the_mel_is_not_computed(read, tmp_path):
    config = {"audio": SIZES | {"signal_norm": True, "spec_gain": 20, "stats_path": r"C:\runs\scale_stats.npy"}}
    assert "scale_stats.npy" in read(config).front_end.unknown
    mean, deviation = np.linspace(-60, -40, 80), np.linspace(10, 20, 80)
    np.save(tmp_path / "scale_stats.npy", {"mel_mean": mean, "mel_std": deviation, "audio_config": {"fft_size": 1024}})
    np.testing.assert_allclose(mel_with(AUDIO, read(config)), ((DECIBELS.T - mean) / deviation).T, atol=1e-4)
    np.save(tmp_path / "scale_stats.npy", mean)
    assert "scale_stats.npy" in read(config).front_end.unknown


def test_nemos_logarithm_of_one_plus_x(read):
    options = {"log_zero_guard_type": "add", "log_zero_guard_value": 1.0, "mag_power": 1.0, "mel_norm": None}
    old = read({"nemo_version": "1.23.0", "preprocessor": NEMO | options | {"exact_pad": True}})
    assert old.style == FrontEnd("", centred=False, periodic=False, unit_area=False, bias=1, floor=1)
    new = read({"nemo_version": "2.5.0rc0", "preprocessor": NEMO | options}).style
    assert (new.centred, new.reflects, new.silences_last_frame) == (True, False, True)


def test_nemos_own_defaults_apply_to_a_config_that_names_its_class(read):
    own = read({"preprocessor": {name: each for name, each in NEMO.items() if name != "preemph"}}).style
    assert (own.preemphasis, own.exponent, own.bias) == (0.97, 2, 2**-24)


def test_speechbrains_options_are_torchaudios(read):
    own = read(SIZES | {"power": 2, "norm": None, "mel_scale": "htk", "mel_normalized": True}, SPEECHBRAIN).style
    assert (own.exponent, own.unit_area, own.htk) == (2, False, True)
    assert own.gain == pytest.approx(np.sum(np.hanning(1025)[:-1] ** 2) ** -0.5)


@pytest.mark.parametrize(
    ("config", "toolkit", "reason"),
    [
        ({"preprocessor": NEMO | {"normalize": "per_feature"}}, AUTHORS, "normalised over each utterance"),
        ({"preprocessor": NEMO | {"window": "none"}}, AUTHORS, "window: null"),
        ({"audio": SIZES | {"log_func": "np.log2"}}, AUTHORS, "log_func: np.log2"),
        ({"audio": SIZES | {"spec_gain": "twenty"}}, AUTHORS, "spec_gain is twenty"),
        ({"audio": SIZES | {"spec_gain": 20, "preemphasis": "nan"}}, AUTHORS, "not all finite"),
        (SIZES | {"sampling_rate_for_feats": 16000}, PARALLEL_WAVEGAN, "sampling_rate_for_feats: 16000"),
    ],
)
def test_a_mel_that_cannot_be_computed_keeps_its_rate_and_says_why(read, config, toolkit, reason):
    mel = read(config, toolkit)
    assert (mel.sample_rate, reason in mel.front_end.unknown) == (22050, True)

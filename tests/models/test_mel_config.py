"""The mel settings in the configs of common toolkits, beside a checkpoint or named."""

import json
from dataclasses import replace

import pytest
import safetensors.numpy
import torch
import yaml

from tests.models.waveglow.forms import module_tree, state_dict
from tests.support import random_model
from trtwave.audio.settings import MelSettings
from trtwave.compiler.settings import settled
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.registry import load_checkpoint

pytestmark = pytest.mark.filterwarnings("error")

MODEL = random_model(2, 5, 1, (8,))
SETTINGS = MelSettings(24000, 2048, 300, 1200, 5, 80, 12000)
FILTERS = {"mel_fmin": 80.0, "mel_fmax": 12000.0}
AUDIO = {"sampling_rate": 24000, "filter_length": 2048, "hop_length": 300, "win_length": 1200, **FILTERS}
TOOLKITS = {
    "NVIDIA": {
        "train_config": {"learning_rate": 1e-4, "sigma": 1.0},
        "data_config": {"segment_length": 16000, **AUDIO},
        "waveglow_config": {"n_mel_channels": 5, "n_group": 8},
    },
    "HiFi-GAN": {
        "num_mels": 5,
        "num_freq": 513,
        "n_fft": 2048,
        "hop_size": 300,
        "win_size": 1200,
        "sampling_rate": 24000,
        "fmin": 80,
        "fmax": None,
        "fmax_for_loss": 8000,
        "upsample_rates": [8, 8],
    },
    "ESPnet": {
        "feats_extract_conf": {
            "fs": 24000,
            "n_fft": 2048,
            "hop_length": 300,
            "win_length": 1200,
            "fmin": 80,
            "fmax": None,
        },
        "mel_loss_params": {"fs": 8000, "hop_length": 64, "fmin": 0},
        "pitch_extract_conf": {"hop_length": 64},
    },
    "FastSpeech 2": {
        "preprocessing": {
            "audio": {"sampling_rate": 24000, "max_wav_value": 32768.0},
            "stft": {"filter_length": 2048, "hop_length": 300, "win_length": 1200},
            "mel": {"n_mel_channels": 5, **FILTERS},
        }
    },
    "Mozilla TTS": {
        "audio": {"num_freq": 1025, "sample_rate": 24000, "hop_length": None, "win_length": None, **FILTERS}
        | {"frame_shift_ms": 12.5, "frame_length_ms": 50}
    },
    "NeMo in seconds": {
        "preprocessor": {
            "sample_rate": 24000,
            "window_size": 0.05,
            "window_stride": 0.0125,
            "lowfreq": 80,
            "highfreq": None,
        }
    },
    "Weights & Biases": {key: {"desc": None, "value": value} for key, value in AUDIO.items()},
    "torchaudio": {
        "sample_rate": 24000,
        "n_fft": 2048,
        "hop_length": 300,
        "win_length": 1200,
        "f_min": 80,
        "f_max": 12e3,
    },
}


@pytest.fixture
def checkpoint(tmp_path):
    torch.save(state_dict(MODEL), tmp_path / "voice.pt")
    return tmp_path / "voice.pt"


def beside(checkpoint, settings, name="config.json"):
    (path := checkpoint.with_name(name)).write_text((json.dumps if name.endswith("json") else yaml.dump)(settings))
    return path


@pytest.mark.parametrize("name", ["config.json", "config.yaml"])
@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_each_toolkits_names(checkpoint, toolkit, name):
    beside(checkpoint, TOOLKITS[toolkit], name)
    model = load_checkpoint(checkpoint)
    assert (replace(model.mel, style="tacotron2"), model.spec.hop) == (SETTINGS, 300)
    assert all(fact.origin.startswith(name) for fact in model.facts if fact.name in ("sample_rate", "hop", "fmax"))


@pytest.mark.parametrize("name", ["voice.json", "voice.pt.json", "voice.yml", "hparams.yaml"])
def test_other_places(checkpoint, name):
    beside(checkpoint, AUDIO, name)
    assert load_checkpoint(checkpoint).mel == SETTINGS


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("config.json", json.dumps(AUDIO, indent="\t").replace("\n", "\r\n").encode("utf-16")),
        (
            "config.json",
            json.dumps(AUDIO | {"url": "tcp://x"}, indent=1).replace(",\n", ', // "a"\n').encode("utf-8-sig"),
        ),
        ("config.json", json.dumps({key.upper(): f" {value}" for key, value in AUDIO.items()}).encode()),
        (
            "config.yaml",
            yaml.dump(AUDIO).replace("24000", "24_000  # Grüße").replace("12000.0", "1.2e4").encode("cp1252"),
        ),
        ("config.yaml", ("rate: 24000\n" + yaml.dump(AUDIO).replace("24000", "!ref <rate>")).encode()),
    ],
)
def test_configs_as_people_save_them(checkpoint, name, data):
    checkpoint.with_name(name).write_bytes(data)
    assert load_checkpoint(checkpoint).mel == SETTINGS


def test_a_folder_stands_for_its_weights(tmp_path):
    safetensors.numpy.save_file(MODEL.weights, tmp_path / "model.safetensors")
    beside(tmp_path / "model.safetensors", AUDIO)
    assert load_checkpoint(tmp_path).mel == SETTINGS


def test_a_model_that_trtwave_saved_takes_no_config_from_beside_it(checkpoint):
    MODEL.save(checkpoint)
    beside(checkpoint, AUDIO | {"hop_length": 256})
    assert load_checkpoint(checkpoint).mel is None


def test_a_named_config_comes_before_the_checkpoints_own_and_hides_the_one_beside_it(checkpoint):
    torch.save({"model": state_dict(MODEL), "config": {"sampling_rate": 48000}}, checkpoint)
    beside(checkpoint, {"mel_fmin": 1})
    assert load_checkpoint(checkpoint, config=beside(checkpoint, AUDIO, "other.yaml")).mel == SETTINGS


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mel_fmax": ..., "mel_top_hz": 12000, "epochs": 3}, "mel_top_hz=12000 may stand for.*--mel-fmax"),
        ({"mel_fmin": "80 Hz"}, "mel_fmin is '80 Hz', expected a number of hertz"),
        ({"mel_fmax": "12.000"}, "'12.000', expected a number of hertz"),
        ({"mel_fmax": 99000}, "Ignoring config.json: mel_fmax: 99000 does not fit"),
    ],
)
def test_a_config_that_is_only_partly_understood(checkpoint, changes, message):
    beside(checkpoint, {key: value for key, value in (AUDIO | changes).items() if value is not ...})
    with pytest.warns(TrtwaveWarning, match=message):
        mel = load_checkpoint(checkpoint).mel
    assert (mel.sample_rate, mel.window) == (24000, 1200)


@pytest.mark.parametrize("rate", ["24,000", "24.000", "24 kHz", 24000.5, [24000, 48000]])
def test_a_rate_that_is_no_plain_number_must_be_given(checkpoint, rate):
    beside(checkpoint, AUDIO | {"sampling_rate": rate, "hop_length": 256, "mel_fmax": None})
    with pytest.warns(TrtwaveWarning, match="sampling_rate is"):
        model = load_checkpoint(checkpoint)
    with pytest.raises(InputError, match=r"expected a number of hertz.*--sampling-rate"):
        settled(model, {})
    assert settled(model, {"sample_rate": 24000}).mel == replace(SETTINGS, hop=256)


def test_a_hop_that_is_no_plain_number_must_be_given(checkpoint):
    beside(checkpoint, AUDIO | {"hop_length": "300 samples"})
    with pytest.raises(InputError, match=r"'300 samples'.*--hop"):
        load_checkpoint(checkpoint)
    assert load_checkpoint(checkpoint, hop=300).mel == SETTINGS


def test_two_names_for_the_rate_must_agree(checkpoint):
    beside(checkpoint, AUDIO | {"sample_rate": 48000})
    with pytest.warns(TrtwaveWarning), pytest.raises(InputError, match=r"sample_rate.*sampling_rate.*--sampling-rate"):
        settled(load_checkpoint(checkpoint), {})


def test_an_unknown_toolkits_other_mel_is_not_computed(checkpoint):
    beside(checkpoint, AUDIO | {"preemphasis": 0.97})
    assert load_checkpoint(checkpoint).mel.front_end.unknown == "its config has preemphasis: 0.97"


def test_a_config_beside_a_checkpoint_that_has_its_own(checkpoint):
    torch.save({"model": state_dict(MODEL), "config": AUDIO}, checkpoint)
    beside(checkpoint, AUDIO | {"mel_fmin": 0})
    with pytest.warns(TrtwaveWarning, match="checkpoint: config.mel_fmin gives 80 but config.json: mel_fmin gives 0"):
        assert load_checkpoint(checkpoint).mel == SETTINGS


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (json.dumps(AUDIO), "hop_length is 300, and this model's is 256"),
        (json.dumps({"num_mels": 80, "sampling_rate": 16000}), "num_mels is 80, and this model's is 5"),
        ('{"sampling_rate": 16000,}', "not JSON.*line 1"),
        ("[16000]", "no named settings"),
        ("", "empty"),
    ],
)
def test_an_unusable_config_is_an_error_if_named_and_else_the_rate_must_be_given(checkpoint, text, reason):
    torch.save(module_tree(MODEL), checkpoint)
    (config := checkpoint.with_name("config.json")).write_text(text)
    with pytest.raises(InputError, match=reason):
        load_checkpoint(checkpoint, config=config)
    with pytest.warns(TrtwaveWarning, match=f"config.json cannot be used.*{reason}"):
        model = load_checkpoint(checkpoint)
    with pytest.raises(InputError, match=f"{reason}.*--sampling-rate"):
        settled(model, {})
    assert settled(model, {"sample_rate": 16000}).sample_rate == 16000


@pytest.mark.parametrize("text", ["", '{"resblock": "1", "num_gp'])
def test_a_config_of_another_name_that_is_cut_before_its_sizes_is_not_skipped(checkpoint, text):
    torch.save(module_tree(MODEL), checkpoint)
    checkpoint.with_name("config_24k.json").write_text(text)
    with (
        pytest.warns(TrtwaveWarning),
        pytest.raises(InputError, match=r"config_24k.json.*--sampling-rate"),
    ):
        settled(load_checkpoint(checkpoint), {})


def test_a_config_of_something_else_gives_nothing(checkpoint):
    beside(checkpoint, {"learning_rate": 0.1, "name": "run 4"})
    assert load_checkpoint(checkpoint).mel is None


def test_nvidias_config_is_found_under_any_name_by_its_sizes(checkpoint):
    beside(checkpoint, {"data_config": AUDIO, "waveglow_config": {"n_flows": 1, "n_group": 8}}, "ljs_24k.json")
    beside(checkpoint, {"sampling_rate": 8000, "n_flows": 12}, "other.json")
    assert load_checkpoint(checkpoint).mel == SETTINGS


def test_a_networks_own_settings_draw_no_warning(checkpoint):
    network = {"initializer_range": 0.01, "upsample_initial_channel": 32, "leaky_relu_slope": 0.1, "model_in_dim": 5}
    beside(checkpoint, network | {"sampling_rate": 16000})
    assert load_checkpoint(checkpoint).mel.sample_rate == 16000


def test_without_an_fft_size_the_window_is_rounded_up(checkpoint):
    beside(checkpoint, {"sample_rate": 16000, "hop_length": 160, "win_length": 400})
    assert settled(load_checkpoint(checkpoint), {}).mel.n_fft == 512


def test_a_checkpoint_and_its_config_must_agree_on_the_rate(checkpoint):
    torch.save({"model": state_dict(MODEL), "config": AUDIO}, checkpoint)
    beside(checkpoint, AUDIO | {"sampling_rate": 48000})
    with pytest.warns(TrtwaveWarning), pytest.raises(InputError, match=r"24000 but .* 48000.*--sampling-rate"):
        settled(load_checkpoint(checkpoint), {})

"""The hop and the mel settings that a checkpoint carries."""

import argparse

import pytest
import torch

from tests.models.waveglow.forms import foreign_classes, module_tree, state_dict, write_nemo
from tests.support import random_model
from trtwave.audio.settings import MelSettings
from trtwave.compiler.settings import settled
from trtwave.errors import InputError, TrtwaveWarning
from trtwave.models.registry import load_checkpoint

pytestmark = pytest.mark.filterwarnings("error")

MODEL = random_model(layers=1, widths=(8,))
SETTINGS = MelSettings(24000, 2048, 128, 1200, 5, 40, 12000)
NEMO = {"sample_rate": 24000, "n_window_stride": 128, "n_window_size": 1200, "lowfreq": 40, "highfreq": None}
TACOTRON = {"sampling_rate": 24000, "hop_length": 128, "win_length": 1200, "filter_length": 2048, "mel_fmin": 40.0}
YAML = """\
sample_rate: &rate 24000
train_ds: {dataset: {sample_rate: 8000}}
preprocessor:
  params:
    sample_rate: *rate
    n_fft: null
    n_window_size: 1200
    n_window_stride: 128  # samples
    lowfreq: 40
    highfreq: null
    mag_power: 1.0
    normalize: null
    log: true
"""


@pytest.mark.parametrize(
    "text",
    [
        YAML.encode(),
        YAML.replace("*rate", "${model.sample_rate}").encode(),
        YAML.replace("    highfreq: null\n", "").encode(),
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        (YAML + "trap: !!python/object/apply:os.getpid []").encode(),
    ],
    ids=["anchors", "references", "no highfreq", "windows", "tags"],
)
def test_a_nemo_config(tmp_path, text):
    model = load_checkpoint(write_nemo(tmp_path / "x.nemo", MODEL, text))
    assert (model.mel, model.spec.hop) == (SETTINGS, 128)


@pytest.mark.parametrize("form", [dict, argparse.Namespace])
def test_a_tacotron_style_config(tmp_path, form):
    torch.save({"state_dict": state_dict(MODEL), "hparams": form(**TACOTRON, mel_fmax=None)}, tmp_path / "x.pt")
    assert load_checkpoint(tmp_path / "x.pt").mel == SETTINGS


def test_a_lightning_checkpoint_with_omegaconf(tmp_path):
    importable, config_class, node_class = foreign_classes("omegaconf.nodes", "DictConfig", "AnyNode")

    def wrap(value, parent=None):
        node = config_class() if isinstance(value, dict) else node_class()
        node._parent = parent
        if isinstance(value, dict):
            node._content = {key: wrap(child, node) for key, child in value.items()}
        else:
            node._val = value
        return node

    with importable:
        config = wrap({"cfg": {"preprocessor": NEMO}})
        torch.save({"state_dict": state_dict(MODEL, "waveglow."), "hyper_parameters": config}, tmp_path / "x.ckpt")
    assert load_checkpoint(tmp_path / "x.ckpt").mel == SETTINGS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lowfreq: 40", "lowfreq: ???", r"lowfreq is '\?\?\?', expected a number of hertz"),
        ("highfreq: null", "highfreq: 99000", "Ignoring .*highfreq: 99000 does not fit"),
    ],
)
def test_settings_that_cannot_be_followed_draw_a_warning(tmp_path, old, new, message):
    with pytest.warns(TrtwaveWarning, match=message):
        model = load_checkpoint(write_nemo(tmp_path / "x.nemo", MODEL, YAML.replace(old, new).encode()))
    assert (model.spec.hop, model.mel.sample_rate, model.mel.window) == (128, 24000, 1200)


def test_an_unusual_upsampler_without_a_hop_asks_for_one(tmp_path):
    torch.save(state_dict(random_model(hop=200, upsample_kernel=800)), tmp_path / "x.pt")
    with pytest.raises(InputError, match=r"800 taps.*Give --hop.*--sampling-rate"):
        settled(load_checkpoint(tmp_path / "x.pt"), {"sample_rate": 16000})
    assert load_checkpoint(tmp_path / "x.pt", hop=200).spec.hop == 200
    for hop in (0, -8, 4, 808):
        with pytest.raises(InputError, match=f"the hop is {hop} samples"):
            load_checkpoint(tmp_path / "x.pt", hop=hop)


def test_the_option_cannot_contradict_the_module(tmp_path):
    torch.save(module_tree(MODEL), tmp_path / "x.pt")
    with pytest.raises(InputError, match="records a hop of 256 samples, not 128"):
        load_checkpoint(tmp_path / "x.pt", hop=128)

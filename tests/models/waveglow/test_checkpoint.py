"""Checkpoints of every generation and container load as they are."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.models.waveglow.forms import foreign_classes, module_tree, state_dict, write_nemo
from tests.support import random_model, snr
from trtwave.audio.settings import MelSettings
from trtwave.errors import TrtwaveWarning
from trtwave.models.registry import load_checkpoint
from trtwave.torchfile import flatten, load

MODEL = random_model()


@pytest.fixture
def reload(tmp_path):
    def save_and_load(value, **options):
        torch.save(value, tmp_path / "checkpoint")
        return load_checkpoint(tmp_path / "checkpoint", **options)

    return save_and_load


@pytest.mark.parametrize(
    ("name", "traits"),
    [
        ("module_single_cond.pt", ["before 1.6", "pickled glow.WaveGlow", "weight norm,", "one cond layer"]),
        ("module_cond_per_layer.pt", ["a cond layer for each layer", "joint res and skip"]),
        ("module_res_and_skip.pt", ["separate res and skip"]),
        ("module_glow_old.pt", ["pickled glow_old.WaveGlow", "swap halves"]),
        ("state_dict_hub.pt", ["state dict under 'state_dict.module'"]),
        ("state_dict_parametrized.pt", ["parametrized weight norm"]),
        ("archive.nemo", ["NeMo archive"]),
    ],
)
def test_each_generation_gives_the_audio_of_its_own_code(shared, name, traits):
    path = shared / "checkpoints" / name
    model, case = load_checkpoint(path), np.load(path.with_suffix(".npz"))
    assert snr(case["audio"], model.reference().infer(case["mel"], case["z"])) >= 90
    assert all(trait in model.layout for trait in traits)
    assert not {"glow", "glow_old"} & sys.modules.keys()


def test_a_bare_glow_old_state_dict_needs_the_option(shared, reload):
    path = shared / "checkpoints/module_glow_old.pt"
    entries, case = flatten(load(path)), np.load(path.with_suffix(".npz"))
    tensors = {name: torch.tensor(value) for name, value in entries.items() if isinstance(value, np.ndarray)}
    assert reload(tensors, glow_old=True).weight_hash == load_checkpoint(path).weight_hash
    with pytest.warns(TrtwaveWarning, match="give --glow-old"):
        assert snr(case["audio"], reload(tensors).reference().infer(case["mel"], case["z"])) < 20


@pytest.mark.parametrize("prefix", ["", "module.", "module.1.", "_orig_mod.", "vocoder.waveglow."])
@pytest.mark.parametrize("key", [None, "state_dict", "model", "generator"])
def test_state_dicts_wherever_they_are(reload, key, prefix):
    tensors = {key: state_dict(MODEL, prefix)} if key else state_dict(MODEL, prefix)
    others = {"epoch": torch.tensor(3), "rng": torch.get_rng_state(), "args": argparse.Namespace(lr=0.1)}
    model = reload(tensors | others | {"optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}})
    assert (model.spec, model.weight_hash, model.mel) == (MODEL.spec, MODEL.weight_hash, None)


@pytest.mark.parametrize(("home", "glow_old"), [("fork.vocoder.glow", False), ("waveglow.glow_old", True)])
@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: {"model": torch.nn.Sequential(torch.nn.Identity(), m)}])
def test_a_forks_module_without_its_source(tmp_path, home, glow_old, wrap):
    original = random_model(hop=200, upsample_kernel=800, glow_old=glow_old)
    importable, cls = foreign_classes(home, "WaveGlow", base=torch.nn.Module)
    module = module_tree(original)
    module.__class__ = cls
    module.get_submodule("convinv.0").W_inverse = torch.zeros(8, 8, 1)
    with importable:
        torch.save(wrap(module), tmp_path / "x.pt")
    model = load_checkpoint(tmp_path / "x.pt")
    assert (model.spec, model.weight_hash) == (original.spec, original.weight_hash)


@pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")
@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize("norm", [torch.nn.utils.weight_norm, torch.nn.utils.parametrizations.weight_norm])
def test_weight_norm_is_fused_as_torch_does_without_a_gpu(reload, norm, dim):
    conv = norm(torch.nn.Conv1d(16, 32, 3), dim=dim)
    for parameter in conv.parameters():
        parameter.data *= torch.rand_like(parameter) + 0.5
    conv(torch.zeros(1, 16, 3))  # Refreshes `weight`, whose stale value stays in the file.
    model = reload(state_dict(MODEL) | conv.state_dict(prefix="WN.1.in_layers.2."))
    assert snr(conv.weight.detach(), model.weights["WN.1.in_layers.2.weight"]) >= 130


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double])
@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_any_precision_becomes_float32(tmp_path, save, dtype):
    tensors = {name: tensor.to(dtype) for name, tensor in state_dict(MODEL).items()}
    save(tensors, tmp_path / "x")
    for name, weight in load_checkpoint(tmp_path / "x").weights.items():
        np.testing.assert_array_equal(weight, tensors[name].float().numpy(), strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpy_archives(tmp_path, save):
    save(tmp_path / "x.npz", **MODEL.weights, config={"pickled": True}, sampling_rate=16000)
    model = load_checkpoint(str(tmp_path / "x.npz"))
    assert (model.weight_hash, model.mel.sample_rate) == (MODEL.weight_hash, 16000)


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_nemo_archives(tmp_path, mode):
    assert load_checkpoint(write_nemo(tmp_path / "x.nemo", MODEL, b"", mode)).weight_hash == MODEL.weight_hash


def test_the_model_outlives_its_file(tmp_path):
    torch.save(state_dict(MODEL), tmp_path / "x.pt")
    model = load_checkpoint(tmp_path / "x.pt")
    (tmp_path / "x.pt").write_bytes(bytes((tmp_path / "x.pt").stat().st_size))
    assert model.weight_hash == MODEL.weight_hash


def test_a_saved_model_comes_back_whole(tmp_path):
    original = replace(random_model(hop=128, glow_old=True), mel=MelSettings(16000, hop=128, bands=5))
    original.save(tmp_path / "x.safetensors")
    (tmp_path / "plain").touch()
    assert (tmp_path / "x.safetensors").stat().st_mode == (tmp_path / "plain").stat().st_mode
    model = load_checkpoint(tmp_path / "x.safetensors")
    assert (model.spec, model.mel, model.weight_hash) == (original.spec, original.mel, original.weight_hash)


def test_a_saved_coupling_can_be_taken_back(tmp_path):
    random_model(glow_old=True).save(tmp_path / "x.safetensors")
    assert load_checkpoint(tmp_path / "x.safetensors", glow_old=False).weight_hash == MODEL.weight_hash


def test_version_1_of_the_saved_format_opens_with_the_same_hash():
    model = load_checkpoint(Path(__file__).parent / "data/version1.safetensors")
    assert (model.spec.hop, model.spec.flows[1].swapped) == (8, True)
    assert model.mel == MelSettings(16000, 32, 8, 32, 2, 0, 7600)
    assert model.weight_hash == "1736e1aa4688124c1da0b79421e334b84ee54fbd82040a254d3c99e42985e59e"


def test_the_hash_follows_all_that_decides_the_audio():
    nudged = MODEL.weights | {"WN.3.end.bias": np.nextafter(MODEL.weights["WN.3.end.bias"], 1)}
    models = [MODEL, replace(MODEL, weights=nudged), replace(MODEL, spec=replace(MODEL.spec, hop=128))]
    assert len({model.weight_hash for model in [*models, random_model(glow_old=True)]}) == 4

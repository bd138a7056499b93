import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

import trtwave
from tests.models.codec.support import PROFILE, saved_snac
from tests.support import snr
from tools.full_size import SNAC
from trtwave.errors import InputError
from trtwave.models.registry import load_checkpoint

pytestmark = pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")


@pytest.mark.parametrize(
    ("name", "rate", "missing"), [("dac", 44100, 0), ("dac_odd_stride", 24000, 8), ("snac", 24000, 0)]
)
def test_a_folder_gives_the_authors_audio_whole_and_a_frame_at_a_time(shared, tmp_path, name, rate, missing):
    codes = dict(np.load(shared / "decoders" / name / "case.npz"))
    expected = np.pad(codes.pop("audio"), (0, missing))
    bundle = trtwave.build(shared / "decoders" / name, tmp_path, arch="cpu", profile=PROFILE)
    with trtwave.load(bundle, device="cpu") as vocoder:
        assert (vocoder.sample_rate, [each.name for each in vocoder.inputs]) == (rate, list(codes))
        assert snr(expected, vocoder(codes, sigma=0)) > 90
        frames = len(expected) // vocoder.spec.hop
        pieces = [{key: np.split(each, frames, -1)[i] for key, each in codes.items()} for i in range(frames)]
        assert snr(vocoder(codes, seed=3), np.concatenate(list(vocoder.stream(pieces, seed=3)))) > 70
        with pytest.raises(InputError, match="0 to 63"):
            vocoder({key: each + 64 for key, each in codes.items()})


def test_descripts_file(shared, tmp_path):
    renames = {
        r"res_unit(\d)\.(snake|conv)(\d)": lambda m: (
            f"block.{int(m[1]) + 1}.block.{2 * int(m[3]) - 1 - (m[2] == 'snake')}"
        ),
        r"^decoder\.block\.(\d)": lambda m: f"decoder.model.{int(m[1]) + 1}",
        r"(model\.\d)\.snake1": r"\1.block.0",
        "conv_t1": "block.1",
        r"^decoder\.conv1": "decoder.model.0",
        r"^decoder\.snake1": "decoder.model.5",
        r"^decoder\.conv2": "decoder.model.6",
    }
    tensors = {}
    for name, tensor in safetensors.torch.load_file(shared / "decoders/dac/model.safetensors").items():
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        if tensor.ndim == 3 and name.endswith("weight"):
            tensors |= {f"{name}_g": tensor.norm(dim=(1, 2), keepdim=True), f"{name}_v": 3 * tensor}
        else:
            tensors[name] = tensor
    settings = {"decoder_rates": [8, 8, 4, 2], "sample_rate": 16000}
    torch.save({"state_dict": tensors, "metadata": {"kwargs": settings}}, tmp_path / "weights.pth")
    model, case = load_checkpoint(tmp_path / "weights.pth"), np.load(shared / "decoders/dac/case.npz")
    assert (model.spec.title, model.sample_rate) == ("DAC", 16000)
    assert snr(case["audio"], model.reference().infer(case["codes"].astype(np.float32))) > 90


def test_a_snac_that_has_only_dacs_layers_keeps_its_own_length_and_rates(tmp_path):
    sizes = replace(SNAC, latents=8, channels=8, strides=(3, 2), depthwise=False, noisy=False)
    module = saved_snac(tmp_path, sizes)
    codes, model = module.random_codes(5), load_checkpoint(tmp_path)
    inputs = {f"codes{i}": each[None].float().numpy() for i, each in enumerate(codes)}
    assert (model.spec.title, model.spec.hop, model.spec.overhang) == ("SNAC", 24, 0)
    assert snr(module(codes)[0], model.reference().infer(**inputs)) > 110


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"vq_strides": [4, 2]}, {}, "expected 3 numbers"),
        ({"decoder_rates": [7, 7]}, {}, r"decoder_rates is \[7, 7\]"),
        ({}, {"decoder.model.2.to_qkv.weight": torch.ones(2, 2)}, "has attention"),
        ({}, {"decoder.model.2.block.9.weight": torch.ones(2)}, "has the tensor decoder.model.2.block.9.weight"),
    ],
)
def test_a_snac_that_does_not_fit_is_refused(tmp_path, settings, tensors, message):
    saved_snac(tmp_path)
    config, weights = tmp_path / "config.json", tmp_path / "pytorch_model.bin"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    torch.save(torch.load(weights) | tensors, weights)
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("file", "flag"), [("dac/model.safetensors", "--sampling-rate"), ("snac/pytorch_model.bin", "--config")]
)
def test_weights_without_their_config_name_the_flag(shared, tmp_path, file, flag):
    with pytest.raises(InputError, match=flag):
        trtwave.build(shutil.copy(shared / "decoders" / file, tmp_path), tmp_path / "out", arch="cpu")

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import trtwave
from tests.support import snr
from tools.full_size import BIGVGAN_BASE, example, well_scaled
from trtwave.errors import InputError
from trtwave.models.bigvgan.module import BigVgan
from trtwave.models.registry import load_checkpoint

pytestmark = pytest.mark.filterwarnings("error::trtwave.TrtwaveWarning")

SMALL = replace(
    BIGVGAN_BASE,
    bands=6,
    channels=8,
    strides=(3, 2),
    upsample_kernels=(7, 4),
    block_kernels=(3, 5),
    dilations=[(1, 2)] * 2,
)
SNAKE = {"alpha": "act.alpha", "beta": "act.beta", "up": "upsample.filter", "down": "downsample.lowpass.filter"}


def saved(folder, sizes=SMALL, drop=(), **settings):
    """A generator, once it has been written as the authors' code writes it."""
    torch.manual_seed(0)
    module, tensors = well_scaled(BigVgan(sizes)), {}
    for name, tensor in module.state_dict().items():
        match name.split("."):
            case "stages", stage, "upsample", leaf:
                name = f"ups.{stage}.0.{leaf}"
            case "stages", stage, "blocks", block, step, layer, leaf:
                name = f"resblocks.{int(stage) * len(sizes.block_kernels) + int(block)}."
                if layer.startswith("snake"):
                    name += f"activations.{int(step) * (1 + sizes.paired) + int(layer[-1]) - 1}.{SNAKE[leaf]}"
                else:
                    name += f"convs{layer[-1] * sizes.paired}.{step}.{leaf}"
            case "snake", leaf:
                name = f"activation_post.{SNAKE[leaf]}"
            case _:
                name = f"conv_{name}"
        if not name.endswith(drop):
            tensors[name] = tensor
    torch.save({"generator": tensors}, folder / "g_05000000")
    config = {"upsample_rates": sizes.strides, "resblock_dilation_sizes": sizes.dilations, "num_mels": sizes.bands}
    config |= {"snake_logscale": sizes.logarithmic, "sampling_rate": 8000, "n_fft": 32, "hop_size": 6, "win_size": 32}
    config = {name: value for name, value in (config | {"fmin": 0, "fmax": 4000} | settings).items() if value != "none"}
    (folder / "config.json").write_text(json.dumps(config))
    return module


def test_the_authors_folder_gives_their_audio_whole_and_streamed(shared, tmp_path):
    case = np.load(shared / "decoders/bigvgan/case.npz")
    bundle = trtwave.build(shared / "decoders/bigvgan", tmp_path, arch="cpu", profile=[(1, 1), (1, 40), (2, 100)])
    with trtwave.load(bundle, device="cpu") as vocoder:
        assert snr(case["audio"], vocoder(case["mel"])) > 90
        assert snr(case["audio"], np.concatenate(list(vocoder.stream(np.array_split(case["mel"], 5, 1))))) > 70
        mel = vocoder.mel_settings
    assert (mel.sample_rate, mel.bands, mel.fmin, mel.fmax, mel.style) == (24000, 100, 0, 12000, "hifigan")


@pytest.mark.parametrize(
    ("changes", "more"),
    [
        ({}, {"drop": ".filter"}),
        ({"paired": False, "has_beta": False, "logarithmic": False}, {}),
        ({"final_bias": False, "final_tanh": False}, {"use_tanh_at_final": False}),
    ],
    ids=["version 1 without its filters", "plain Snake in unpaired blocks", "version 2"],
)
def test_other_generators(tmp_path, changes, more):
    module = saved(tmp_path, replace(SMALL, **changes), **more)
    mel = example(module, 9)
    assert snr(module(mel)[0], load_checkpoint(tmp_path / "g_05000000").reference().infer(mel.numpy())) > 110


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"snake_logscale": "none"}, "do not show its snake_logscale"),
        ({"num_mels": 80}, "num_mels is 80"),
        ({"upsample_rates": [3, 2, 2]}, "does not fit upsamplers"),
        ({"upsample_rates": [4, 2]}, "hop of 8"),
        ({"resblock_dilation_sizes": [[1, 2, 3], [1, 2]]}, "lacks the tensor"),
        ({"resblock_dilation_sizes": [[1], [1]]}, "has the tensor resblocks"),
        ({"drop": "conv_post.bias"}, "use_tanh_at_final"),
        ({"drop": "conv_pre.weight"}, "lacks some of"),
    ],
)
def test_a_config_or_tensors_that_do_not_fit_are_refused(tmp_path, more, message):
    saved(tmp_path, **more)
    with pytest.raises(InputError, match=message):
        load_checkpoint(tmp_path / "g_05000000")


def test_a_generator_without_its_config_names_the_flag(shared, tmp_path):
    with pytest.raises(InputError, match="--config"):
        load_checkpoint(shutil.copy(shared / "decoders/bigvgan/bigvgan_generator.pt", tmp_path))

"""Tuned `cuda` engines on a GPU, as a user builds and calls them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import trtwave
from tests.support import snr
from tools.full_size import BIGVGAN_BASE, DAC, SNAC, example, well_scaled
from trtwave.cli.main import main
from trtwave.models.bigvgan.module import BigVgan
from trtwave.models.dac.module import Dac
from trtwave.models.snac.module import Snac

MODULES = {
    "BigVGAN": lambda: BigVgan(replace(BIGVGAN_BASE, channels=192)),
    "DAC": lambda: Dac(replace(DAC, latents=64, channels=384)),
    "SNAC": lambda: Snac(replace(SNAC, latents=64, channels=256), (4, 2, 1)),
}


def given(vocoder, module, frames):
    """One utterance's inputs by name, and as the module takes them."""
    argument = example(module, frames)
    tensors = argument if isinstance(argument, list) else [argument]
    return {each.name: tensor[0].numpy() for each, tensor in zip(vocoder.inputs, tensors, strict=True)}, argument


def check(vocoder, module):
    inputs, argument = given(vocoder, module, 40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "randn_like", torch.zeros_like)
        assert snr(module(argument).ravel(), vocoder(inputs, sigma=0.0)) >= 50

    audio = vocoder(inputs, seed=1)
    longer, shorter = (given(vocoder, module, frames)[0] for frames in (300, 1))
    assert np.array_equal(vocoder([longer, inputs, shorter], seed=1)[1], audio)

    pieces = [
        {each.name: inputs[each.name][..., each.length(frame) : each.length(frame + 1)] for each in vocoder.inputs}
        for frame in range(40)
    ]
    assert np.array_equal(np.concatenate(list(vocoder.stream(pieces, seed=1, context="theoretical"))), audio)
    assert snr(audio, np.concatenate(list(vocoder.stream(pieces, seed=1)))) >= 50
    return inputs, audio


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODULES)
def test_a_packed_and_tuned_engine_has_the_same_bits_alone_in_a_batch_and_streamed(name, tmp_path):
    torch.manual_seed(0)
    module, packed = well_scaled(MODULES[name]()), tmp_path / "packed"
    options = {"backends": "cuda", "options": {"no_tune": True}, "profile": ((1, 1), (1, 64), (2, 128))}
    bundle = trtwave.build(module, tmp_path / "whole", (example(module, 16),), 24000, **options)
    assert main(["pack", str(bundle), "-o", str(packed)]) == main(["tune", str(packed)]) == 0
    with trtwave.load(packed, backend="cuda") as vocoder:
        inputs, audio = check(vocoder, module)
        on_gpu = {key: torch.from_numpy(array).cuda() for key, array in inputs.items()}
        assert np.array_equal(vocoder(on_gpu, seed=1).cpu().numpy(), audio)

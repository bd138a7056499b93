"""BigVGAN, DAC and SNAC at their released sizes, with random weights, for tests and benchmarks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from trtwave.models.bigvgan import module as bigvgan
from trtwave.models.codec import module as codec
from trtwave.models.dac.module import Dac
from trtwave.models.snac.module import Snac
from trtwave.models.workload import repeated, speech

M = TypeVar("M", bigvgan.BigVgan, Dac, Snac)

BIGVGAN_BASE = bigvgan.Sizes(bands=100, channels=512, strides=(8, 8, 2, 2), upsample_kernels=(16, 16, 4, 4))
BIGVGAN_V2 = replace(
    BIGVGAN_BASE,
    channels=1536,
    strides=(4, 4, 2, 2, 2, 2),
    upsample_kernels=(8, 8, 4, 4, 4, 4),
    final_bias=False,
    final_tanh=False,
)
DAC = codec.Sizes(codebooks=[(1024, 8)] * 9, latents=1024, channels=1536, strides=(8, 8, 4, 2))
SNAC = replace(DAC, codebooks=[(4096, 8)] * 3, latents=768, channels=1024, depthwise=True, noisy=True)

MODULES: dict[str, Callable[[], Any]] = {
    "bigvgan-v2": lambda: bigvgan.BigVgan(BIGVGAN_V2),
    "bigvgan-base": lambda: bigvgan.BigVgan(BIGVGAN_BASE),
    "dac": lambda: Dac(DAC),
    "snac": lambda: Snac(SNAC, (4, 2, 1)),
}
SAMPLE_RATES = {"bigvgan-v2": 24000, "bigvgan-base": 24000, "dac": 44100, "snac": 24000}
TEN_SECONDS = {"bigvgan-v2": 938, "bigvgan-base": 938, "dac": 862, "snac": 117}
"""In frames. A frame of SNAC is one code of its coarsest codebook."""

_LEVELS = {"conv2": 0.4, "gain": 0.1, "post": 0.15}
"""The root mean square of these layers' results. That of the other convolutions is 1."""


def full_size(name: str, seed: int = 0) -> Any:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return well_scaled(MODULES[name]())


def example(module: M, frames: int, batch: int = 1) -> Tensor | list[Tensor]:
    """The one argument of the module's call: the mel of real speech, or random codes."""
    if isinstance(module, bigvgan.BigVgan):
        mel = speech(module.sizes.bands)
        return torch.stack([torch.from_numpy(repeated(mel, frames, 40 + row * frames)) for row in range(batch)])
    return module.random_codes(frames, batch)


@torch.no_grad()
def well_scaled(module: M) -> M:
    """Varies Snake's parameters, and scales each convolution so that every layer counts and none saturates."""

    def scale(level: float, conv: Any, inputs: Any, result: Tensor) -> Tensor:
        # Two digits make the weights the same on any machine.
        gain = float(f"{level / result.square().mean().sqrt():.2g}")
        for each in conv.parameters():
            each.mul_(gain)
        return result * gain

    for name, parameter in module.named_parameters():
        if name.endswith(("alpha", "beta")):
            parameter.add_(torch.rand_like(parameter) - 0.5)
    hooks = [
        layer.register_forward_hook(partial(scale, _LEVELS.get(name.rpartition(".")[2], 1)))
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d)
    ]
    module(example(module, 3 if isinstance(module, Snac) else 12))
    for hook in hooks:
        hook.remove()
    return module.eval().requires_grad_(False)

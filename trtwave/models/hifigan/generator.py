"""HiFi-GAN's generator in plain PyTorch. Its tensors have the names that its authors gave them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from trtwave.checkpoints.weights import Weights
from trtwave.models.decoder.model import Decoder
from trtwave.models.decoder.plain import with_weights
from trtwave.models.hifigan.sizes import Sizes
from trtwave.models.hifigan.spec import Block, Stage
from trtwave.models.workload import speech

TITLE = "HiFi-GAN"


class Generator(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, widths = sizes, [sizes.channels >> i for i in range(len(sizes.stages) + 1)]
        if sizes.normalises:
            self.mean, self.scale = nn.Buffer(torch.zeros(sizes.bands)), nn.Buffer(torch.ones(sizes.bands))
        self.conv_pre = _conv(sizes, sizes.bands, widths[0], sizes.outer_kernel)
        self.ups = nn.ModuleList(_upsampler(sizes, widths[i], stage) for i, stage in enumerate(sizes.stages))
        self.resblocks = nn.ModuleList(Residual(sizes, width, block) for width in widths[1:] for block in sizes.blocks)
        self.conv_post = _conv(sizes, widths[-1], 1, sizes.outer_kernel)

    def forward(self, mel: Tensor) -> Tensor:
        """Mel [B, bands, T] to audio [B, 1, samples]."""
        x = self.conv_pre((mel - self.mean[:, None]) / self.scale[:, None] if self.sizes.normalises else mel)
        count = len(self.sizes.blocks)
        for i, upsampler in enumerate(self.ups):
            x = upsampler(functional.leaky_relu(x, self.sizes.slope))
            results = (self.resblocks[i * count + b](x) for b in range(count))
            x = sum(results, next(results)) / count
        return torch.tanh(self.conv_post(functional.leaky_relu(x)))


class Residual(nn.Module):
    def __init__(self, sizes: Sizes, width: int, block: Block) -> None:
        super().__init__()
        self.slope = sizes.slope
        self.convs1 = nn.ModuleList(_conv(sizes, width, width, block.kernel, each) for each in block.dilations)
        self.convs2 = nn.ModuleList(_conv(sizes, width, width, block.kernel) for _ in block.dilations if sizes.paired)

    def forward(self, x: Tensor) -> Tensor:
        for step, dilated in enumerate(self.convs1):
            change = dilated(functional.leaky_relu(x, self.slope))
            x = x + (self.convs2[step](functional.leaky_relu(change, self.slope)) if self.convs2 else change)
        return x


class _CausalConv(nn.Conv1d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(functional.pad(input, (self.dilation[0] * (self.kernel_size[0] - 1), 0)))


class _CausalUpsampler(nn.ConvTranspose1d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        return super().forward(functional.pad(input, (1, 0), "replicate"))


class _NearestUpsampler(nn.Conv1d):
    def __init__(self, width: int, stage: Stage) -> None:
        super().__init__(width, width // 2, stage.kernel, padding=(stage.kernel - 1) // 2)
        self.factor = float(stage.stride)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(functional.interpolate(input, scale_factor=self.factor))


def _conv(sizes: Sizes, inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Conv1d:
    if sizes.padding == "causal":
        return _CausalConv(inputs, outputs, kernel, dilation=dilation)
    return nn.Conv1d(inputs, outputs, kernel, 1, dilation * (kernel // 2), dilation, padding_mode=sizes.padding)


def _upsampler(sizes: Sizes, width: int, stage: Stage) -> nn.Module:
    if sizes.upsampling == "nearest":
        return _NearestUpsampler(width, stage)
    if sizes.padding == "causal":
        return _CausalUpsampler(width, width // 2, stage.kernel, stage.stride, stage.stride)
    trim = (stage.kernel - stage.stride) % 2 if sizes.upsampling == "trimmed" else 0
    return nn.ConvTranspose1d(width, width // 2, stage.kernel, stage.stride, stage.padding + trim, trim)


def loaded(sizes: Sizes, weights: Weights) -> Generator:
    """A generator that holds these tensors. A convolution may lack its bias, if the last or all of them do."""
    with torch.device("meta"):
        tensors = Generator(sizes).state_dict()
    unbiased = "conv_post.bias" if "conv_pre.bias" in weights else ".bias"
    zeros = {name: np.zeros(each.shape, np.float32) for name, each in tensors.items() if name.endswith(unbiased)}
    return with_weights(lambda: Generator(sizes), zeros | weights, {name: name for name in zeros | weights}, TITLE)


def random_generator(sizes: Sizes, seed: int = 0) -> Generator:
    """For benchmarks and tests. Its weights are dense, and scaled so that speech gives audio far from saturation."""
    rng, generator = np.random.default_rng(seed), Generator(sizes).eval().requires_grad_(False)
    for name, layer in generator.named_modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            gain = {"conv_pre": 0.2, "ups": 1.2, "resblocks": 0.7, "conv_post": 0.3}[name.partition(".")[0]]
            terms = layer.in_channels * layer.kernel_size[0] / layer.stride[0]
            for tensor, deviation in zip(layer.parameters(), (gain / terms**0.5, 0.05), strict=True):
                tensor.copy_(torch.from_numpy(rng.random(tensor.shape, np.float32) - 0.5) * 12**0.5 * deviation)
    if sizes.normalises:
        generator.mean.copy_(torch.from_numpy(rng.normal(-5, 1, sizes.bands)))
        generator.scale.copy_(torch.from_numpy(rng.uniform(0.3, 0.6, sizes.bands)))
    return generator


def as_decoder(
    generator: Generator, *, takes_mel: bool = True, example: NDArray[np.float32] | None = None, **fields: Any
) -> Decoder:
    """`example` is a typical input [bands, T]. The other keywords are fields of `Model`."""
    bands, features = generator.sizes.bands, "log-mel" if takes_mel else "latents"
    if example is None:  # A VITS's prior is a standard normal.
        example = speech(bands) if takes_mel else np.random.default_rng(0).standard_normal((bands, 256), np.float32)
    return Decoder.from_module(generator, torch.tensor(example[None]), title=TITLE, features=features, **fields)

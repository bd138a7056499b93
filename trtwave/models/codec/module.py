"""The decoder of DAC and of SNAC in plain PyTorch. Each model adds how it takes its codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

TAPS = 7
DILATIONS = 1, 3, 9


@dataclass(frozen=True, kw_only=True)
class Sizes:
    codebooks: Sequence[tuple[int, int]]
    """The number of codes in each, and the width of their vectors."""
    latents: int
    channels: int
    """Before the first stage. Each stage halves them."""
    strides: Sequence[int]
    depthwise: bool = False
    noisy: bool = False
    """Whether each stage adds noise after it upsamples."""


class Snake(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.alpha + 1e-9).reciprocal() * torch.sin(self.alpha * x) ** 2


class Codebook(nn.Module):
    def __init__(self, codes: int, width: int, latents: int) -> None:
        super().__init__()
        self.table, self.project = nn.Embedding(codes, width), nn.Conv1d(width, latents, 1)

    def forward(self, codes: Tensor) -> Tensor:
        """Codes [B, T] to their part of the latents [B, latents, T]."""
        latents: Tensor = self.project(self.table(codes).transpose(1, 2))
        return latents


class Noise(nn.Module):
    """Adds one channel of noise to all, with a gain that the signal sets."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Conv1d(channels, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gain: Tensor = self.gain(x)
        return x + torch.randn_like(x[:, :1]) * gain


class Unit(nn.Module):
    def __init__(self, channels: int, dilation: int, depthwise: bool) -> None:
        super().__init__()
        self.snake1, self.conv1 = Snake(channels), _conv(channels, channels, dilation, depthwise)
        self.snake2, self.conv2 = Snake(channels), nn.Conv1d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.conv2(self.snake2(self.conv1(self.snake1(x))))
        return x + change


class Stage(nn.Module):
    def __init__(self, sizes: Sizes, inputs: int, stride: int, exact_length: bool) -> None:
        super().__init__()
        outputs, extra = inputs // 2, stride % 2 if exact_length else 0
        self.snake = Snake(inputs)
        self.upsample = nn.ConvTranspose1d(inputs, outputs, 2 * stride, stride, (stride + 1) // 2, extra)
        self.noise = Noise(outputs) if sizes.noisy else nn.Identity()
        self.units = nn.Sequential(*(Unit(outputs, dilation, sizes.depthwise) for dilation in DILATIONS))

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.units(self.noise(self.upsample(self.snake(x))))
        return result


class Codec(nn.Module):
    """Without `exact_length`, a stage of odd stride gives one row fewer than that many for each of its input's."""

    def __init__(self, sizes: Sizes, exact_length: bool) -> None:
        super().__init__()
        self.sizes, last = sizes, sizes.channels >> len(sizes.strides)
        self.codebooks = nn.ModuleList(Codebook(*each, sizes.latents) for each in sizes.codebooks)
        self.pre = _conv(sizes.latents, sizes.latents if sizes.depthwise else sizes.channels, 1, sizes.depthwise)
        self.widen = nn.Conv1d(sizes.latents, sizes.channels, 1) if sizes.depthwise else nn.Identity()
        stages = (Stage(sizes, sizes.channels >> i, stride, exact_length) for i, stride in enumerate(sizes.strides))
        self.stages = nn.Sequential(*stages)
        self.snake, self.post = Snake(last), _conv(last, 1, 1, False)

    def random_codes(self, frames: int, batch: int = 1) -> Any:
        """The argument of a call, which is the same each time."""
        raise NotImplementedError

    def draw_codes(self, rows: Sequence[int], batch: int) -> list[Tensor]:
        """This many rows of each codebook's codes."""
        generator, sizes = torch.Generator().manual_seed(0), zip(self.sizes.codebooks, rows, strict=True)
        return [torch.randint(codes, (batch, length), generator=generator) for (codes, _), length in sizes]

    def audio_of(self, parts: Sequence[Tensor]) -> Tensor:
        """Each codebook's part of the latents to audio [B, 1, samples]."""
        return torch.tanh(self.post(self.snake(self.stages(self.widen(self.pre(sum(parts[1:], parts[0])))))))


def _conv(inputs: int, outputs: int, dilation: int, depthwise: bool) -> nn.Conv1d:
    groups = inputs if depthwise else 1
    return nn.Conv1d(inputs, outputs, TAPS, padding=dilation * (TAPS // 2), dilation=dilation, groups=groups)

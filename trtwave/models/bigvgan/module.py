"""BigVGAN's generator in plain PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

TAPS = 12


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The defaults are those of every released model."""

    bands: int
    channels: int
    """Before the first stage. Each stage halves them."""
    strides: Sequence[int]
    upsample_kernels: Sequence[int]
    block_kernels: Sequence[int] = (3, 7, 11)
    dilations: Sequence[Sequence[int]] = ((1, 3, 5),) * 3
    paired: bool = True
    """Whether each dilated convolution is followed by a plain one."""
    has_beta: bool = True
    """Whether Snake has a parameter of its own for its gain."""
    logarithmic: bool = True
    """Whether Snake's parameters are stored as their logarithms."""
    final_bias: bool = True
    final_tanh: bool = True
    """Version 2 has no final bias, and clamps instead."""


def low_pass() -> Tensor:
    """The taps that keep the lower half of the spectrum: a sinc in a Kaiser window, for a transition 0.6 wide."""
    attenuation = 2.285 * (TAPS // 2 - 1) * math.pi * 1.2 + 7.95
    window = torch.kaiser_window(TAPS, periodic=False, beta=0.1102 * (attenuation - 8.7))
    taps = window * torch.sinc((torch.arange(TAPS) - (TAPS - 1) / 2) / 2)
    return (taps / taps.sum()).view(1, 1, TAPS)


class AntiAliasedSnake(nn.Module):
    """Snake at twice the rate, so that the harmonics which it adds can be filtered out before they alias."""

    def __init__(self, sizes: Sizes, channels: int) -> None:
        super().__init__()
        self.channels, self.logarithmic = channels, sizes.logarithmic
        neutral = 0.0 if sizes.logarithmic else 1.0
        self.alpha = nn.Parameter(torch.full((channels,), neutral))
        self.beta = nn.Parameter(torch.full((channels,), neutral)) if sizes.has_beta else None
        self.up, self.down = nn.Buffer(low_pass()), nn.Buffer(low_pass())

    def forward(self, x: Tensor) -> Tensor:
        alpha, beta = self.alpha[:, None], (self.alpha if self.beta is None else self.beta)[:, None]
        if self.logarithmic:
            alpha, beta = alpha.exp(), beta.exp()
        up, down = (taps.expand(self.channels, 1, TAPS) for taps in (2 * self.up, self.down))
        x = functional.pad(x, (5, 5), "replicate")
        x = functional.conv_transpose1d(x, up, stride=2, padding=15, groups=self.channels)
        x = x + (beta + 1e-9).reciprocal() * torch.sin(alpha * x) ** 2
        return functional.conv1d(functional.pad(x, (5, 6), "replicate"), down, stride=2, groups=self.channels)


class Step(nn.Module):
    """One residual step of a block."""

    def __init__(self, sizes: Sizes, channels: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.snake1, self.conv1 = AntiAliasedSnake(sizes, channels), _conv(channels, channels, kernel, dilation)
        self.snake2 = AntiAliasedSnake(sizes, channels) if sizes.paired else nn.Identity()
        self.conv2 = _conv(channels, channels, kernel) if sizes.paired else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.conv2(self.snake2(self.conv1(self.snake1(x))))
        return x + change


class Stage(nn.Module):
    """An upsampling, and the mean of its residual blocks."""

    def __init__(self, sizes: Sizes, inputs: int, stride: int, kernel: int) -> None:
        super().__init__()
        self.upsample = nn.ConvTranspose1d(inputs, inputs // 2, kernel, stride, (kernel - stride) // 2)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(Step(sizes, inputs // 2, taps, dilation) for dilation in dilations))
            for taps, dilations in zip(sizes.block_kernels, sizes.dilations, strict=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.upsample(x)
        first, *others = (block(x) for block in self.blocks)
        total: Tensor = sum(others, first)
        return total / len(self.blocks)


class BigVgan(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, last = sizes, sizes.channels >> len(sizes.strides)
        self.pre = _conv(sizes.bands, sizes.channels, 7)
        stages = enumerate(zip(sizes.strides, sizes.upsample_kernels, strict=True))
        self.stages = nn.Sequential(*(Stage(sizes, sizes.channels >> i, *stage) for i, stage in stages))
        self.snake, self.post = AntiAliasedSnake(sizes, last), _conv(last, 1, 7, bias=sizes.final_bias)

    def forward(self, mel: Tensor) -> Tensor:
        """Mel [B, bands, T] to audio [B, 1, samples]."""
        x: Tensor = self.post(self.snake(self.stages(self.pre(mel))))
        return x.tanh() if self.sizes.final_tanh else x.clamp(-1, 1)


def _conv(inputs: int, outputs: int, kernel: int, dilation: int = 1, bias: bool = True) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, kernel, padding=dilation * (kernel - 1) // 2, dilation=dilation, bias=bias)

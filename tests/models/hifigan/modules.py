"""Torch modules of our own, with the tensors' names and the arithmetic of the toolkits' generators."""

import torch
from torch import nn
from torch.nn.functional import leaky_relu
from torch.nn.utils.parametrizations import weight_norm

CONFIG = {
    "upsample_rates": [3, 2],
    "upsample_kernel_sizes": [7, 4],
    "resblock_kernel_sizes": [3, 5],
    "resblock_dilation_sizes": [[1, 2], [2, 3]],
    "sampling_rate": 16000,
}


def convolution(inputs, outputs, taps, dilation=1):
    return weight_norm(nn.Conv1d(inputs, outputs, taps, dilation=dilation, padding=dilation * (taps // 2)))


class Residual(nn.Module):
    def __init__(self, width, taps, dilations, paired, slope):
        super().__init__()
        self.slope = slope
        self.add_module(
            "convs1" if paired else "convs", nn.ModuleList(convolution(width, width, taps, d) for d in dilations)
        )
        if paired:
            self.convs2 = nn.ModuleList(convolution(width, width, taps) for _ in dilations)

    def forward(self, x):
        for step in zip(*self.children(), strict=True):
            change = x
            for conv in step:
                change = conv(leaky_relu(change, self.slope))
            x = x + change
        return x


class Generator(nn.Module):
    """The authors' names. With `nested`, the blocks are numbered within each stage, as NeMo's are."""

    UPS = "ups"

    def __init__(self, config=CONFIG, bands=5, nested=False, paired=True):
        super().__init__()
        torch.manual_seed(0)
        self.slope, ups, stages, width = config.get("leaky_relu_slope", 0.1), nn.ModuleList(), [], 16
        self.conv_pre = convolution(bands, width, 7)
        for stride, taps in zip(config["upsample_rates"], config["upsample_kernel_sizes"], strict=True):
            ups.append(nn.ConvTranspose1d(width, width := width // 2, taps, stride, (taps - stride) // 2))
            blocks = zip(config["resblock_kernel_sizes"], config["resblock_dilation_sizes"], strict=True)
            stages.append([Residual(width, *block, paired, self.slope) for block in blocks])
        self.resblocks = nn.ModuleList(map(nn.ModuleList, stages) if nested else (b for each in stages for b in each))
        self.conv_post = convolution(width, 1, 7)
        self.add_module(self.UPS, ups)

    def forward(self, x):
        ups, blocks = getattr(self, self.UPS), [each for each in self.modules() if isinstance(each, Residual)]
        x, count = self.conv_pre(x), len(blocks) // len(ups)
        for i, up in enumerate(ups):
            x = up(leaky_relu(x, self.slope))
            x = sum(block(x) for block in blocks[i * count : (i + 1) * count]) / count
        return self.conv_post(leaky_relu(x)).tanh()


class Causal(nn.Module):
    """ParallelWaveGAN's wrapper, which pads on the left alone."""

    def __init__(self, layer):
        super().__init__()
        self.add_module("deconv" if layer.transposed else "conv", layer)

    def forward(self, x):
        if hasattr(self, "conv"):
            return self.conv(nn.functional.pad(x, (self.conv.dilation[0] * (self.conv.kernel_size[0] - 1), 0)))
        stride = self.deconv.stride[0]
        return self.deconv(torch.cat([x[..., :1], x], -1))[..., stride:-stride]


class ParallelWaveGan(nn.Module):
    """Strides of 3 and 2, and one block of 3 taps with the dilations 1 and 2. ESPnet's has the same names."""

    def __init__(self, causal=False, bias=True, paired=True, slope=0.1):
        super().__init__()
        torch.manual_seed(0)

        def conv(inputs, outputs, taps, dilation=1):
            layer = nn.Conv1d(inputs, outputs, taps, 1, 0 if causal else dilation * (taps // 2), dilation, bias=bias)
            return Causal(layer) if causal else layer

        def up(width, u):
            padding = (0, 0) if causal else (u // 2 + u % 2, u % 2)
            layer = nn.ConvTranspose1d(width, width // 2, 2 * u, u, *padding, bias=bias)
            return nn.Sequential(nn.LeakyReLU(slope), Causal(layer) if causal else layer)

        def steps(width, dilations):
            return nn.ModuleList(nn.Sequential(nn.LeakyReLU(slope), conv(width, width, 3, d)) for d in dilations)

        self.input_conv, self.upsamples = conv(5, 16, 7), nn.ModuleList([up(16, 3), up(8, 2)])
        names = {"convs1": (1, 2)} | ({"convs2": (1, 1)} if paired else {})
        self.blocks = nn.ModuleList(nn.ModuleDict({k: steps(width, v) for k, v in names.items()}) for width in (8, 4))
        self.output_conv = nn.Sequential(nn.LeakyReLU(), conv(4, 1, 7), nn.Tanh())

    def forward(self, x):
        x = self.input_conv(x)
        for up, block in zip(self.upsamples, self.blocks, strict=True):
            x = up(x)
            for step in zip(*block.values(), strict=True):
                x = x + nn.Sequential(*step)(x)
        return self.output_conv(x)

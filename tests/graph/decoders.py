"""Small decoders that are unlike one another, written as their users might write them.

`made(name)` gives a module with well-scaled weights, and `module.example(frames, batch)` the arguments of its call.
"""

import math

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm


def well_scaled(module, seed=0):
    """Gives every layer dense random weights that keep its signal near the level of its input."""
    generator = torch.Generator().manual_seed(seed)

    def normal(like, deviation):
        return deviation * torch.randn(like.shape, generator=generator)

    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.Linear):
                taps = layer.weight[0].numel()
                if isinstance(layer, nn.ConvTranspose1d):
                    taps = layer.in_channels / layer.groups * layer.kernel_size[0] / layer.stride[0]
                weight = normal(layer.weight, getattr(layer, "gain", 0.8) / math.sqrt(taps))
                layer.weight = weight if hasattr(layer, "parametrizations") else nn.Parameter(weight)
                if layer.bias is not None:
                    layer.bias.copy_(normal(layer.bias, 0.1 * getattr(layer, "gain", 1)))
            elif isinstance(layer, nn.Embedding):
                layer.weight.copy_(normal(layer.weight, 0.7))
            elif isinstance(layer, nn.BatchNorm1d | nn.InstanceNorm1d | nn.PReLU | Snake):
                for tensor in (*layer.parameters(), *layer.buffers()):
                    if tensor.is_floating_point():
                        tensor.fill_(0 if getattr(layer, "logs", False) else 0.7).add_(normal(tensor, 0.1))
    return module.eval()


def quiet(layer, gain=0.3):
    """Marks a layer whose result should be smaller than its input, as a residual branch's or the audio is."""
    layer.gain = gain
    return layer


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def codes(limit, *shape, seed=0):
    return torch.randint(limit, shape, generator=torch.Generator().manual_seed(seed))


class Snake(nn.Module):
    """With `logs` it is BigVGAN's SnakeBeta, and otherwise it is spelt as in DAC."""

    def __init__(self, channels, logs=False):
        super().__init__()
        self.alpha, self.beta, self.logs = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.ones(channels)), logs

    def forward(self, x):
        alpha, beta = self.alpha[None, :, None], self.beta[None, :, None]
        if self.logs:
            return x + 1.0 / (beta.exp() + 1e-9) * torch.pow(torch.sin(x * alpha.exp()), 2)
        shape = x.shape
        x = x.reshape(shape[0], shape[1], -1)
        return (x + (alpha + 1e-9).reciprocal() * torch.sin(alpha * x).pow(2)).reshape(shape)


class AntiAliased(nn.Module):
    """BigVGAN's own code has one filter and expands it, which the TorchScript exporter fails on."""

    def __init__(self, channels, expands=True):
        super().__init__()
        self.channels, self.expands = channels, expands
        taps = torch.sinc((torch.arange(12) - 5.5) / 2) * torch.hann_window(14, periodic=False)[1:-1]
        self.act, self.taps = (
            Snake(channels, logs=True),
            nn.Buffer((taps / taps.sum()).repeat(1 if expands else channels, 1, 1)),
        )

    def forward(self, x):
        channels = x.shape[1] if self.expands else self.channels
        taps = self.taps.expand(channels, -1, -1) if self.expands else self.taps
        x = 2 * functional.conv_transpose1d(functional.pad(x, (5, 5), "replicate"), taps, stride=2, groups=channels)
        x = functional.pad(self.act(x[..., 15:-15]), (5, 6), "replicate")
        return functional.conv1d(x, taps, stride=2, groups=channels)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Reflecting(nn.Module):
    """Like MelGAN: reflection everywhere, weight norm, and the odd strides 5 and 3."""

    def __init__(self):
        super().__init__()
        layers = [nn.ReflectionPad1d(3), weight_norm(nn.Conv1d(10, 32, 7))]
        for stride, width in (5, 16), (3, 8):
            padding = {"padding": stride // 2 + 1, "output_padding": 1}
            layers += [
                nn.LeakyReLU(0.2),
                weight_norm(nn.ConvTranspose1d(2 * width, width, 2 * stride, stride, **padding)),
            ]
            for dilation in 1, 3:
                dilated = nn.Conv1d(width, width, 3, dilation=dilation, padding=dilation, padding_mode="reflect")
                layers.append(
                    Residual(nn.LeakyReLU(0.2), dilated, nn.LeakyReLU(0.2), quiet(nn.Conv1d(width, width, 1), 0.6))
                )
        self.model = nn.Sequential(*layers, nn.ReflectionPad1d(3), quiet(nn.Conv1d(8, 1, 7)), nn.Tanh())

    def forward(self, mel):
        return self.model(mel)

    def example(self, frames, batch=1, seed=0):
        return (randn(batch, 10, frames, seed=seed),)


class Causal(nn.Module):
    """Like EnCodec's: ELU, padding on the left alone, and upsamplers whose ends are cut off. It takes frames first."""

    def __init__(self):
        super().__init__()
        self.project, self.first = nn.Linear(12, 24), nn.Conv1d(24, 32, 5)
        self.ups = nn.ModuleList([nn.ConvTranspose1d(32, 16, 8, 4), nn.ConvTranspose1d(16, 8, 4, 2)])
        self.convs = nn.ModuleList([quiet(nn.Conv1d(n, n, 3, dilation=2, padding=4), 0.6) for n in (16, 8)])
        self.last = quiet(nn.Conv1d(8, 1, 7))

    def forward(self, latents):
        x = self.first(functional.pad(self.project(latents).transpose(1, 2), (4, 0), "reflect"))
        for up, conv in zip(self.ups, self.convs, strict=True):
            x = up(functional.elu(x))[..., : -up.stride[0]]
            x = x + conv(functional.elu(x))[..., : x.shape[-1]]
        return self.last(functional.pad(functional.elu(x), (6, 0))).clamp(-1, 1).squeeze(1)

    def example(self, frames, batch=1, seed=0):
        return (randn(batch, frames, 12, seed=seed),)


class PitchAndSpeaker(nn.Module):
    """Like NSF-HiFiGAN: a pitch for each frame, a source at the sample rate, a speaker's vector, and gated layers."""

    def __init__(self):
        super().__init__()
        self.pre, self.speaker = nn.Conv1d(9, 32, 7, padding=3), nn.Linear(6, 32)
        self.convs = nn.ModuleList([nn.Conv1d(32, 16, 5, padding=2), nn.Conv1d(16, 8, 5, padding=2)])
        self.sources = nn.ModuleList([nn.Conv1d(1, 16, 8, 4, 2), nn.Conv1d(1, 8, 1)])
        self.gates = nn.ModuleList([nn.Conv1d(n, 2 * n, 3, padding=1) for n in (16, 8)])
        self.styles = nn.ModuleList([nn.Conv1d(6, 2 * n, 1) for n in (16, 8)])
        self.post = quiet(nn.Conv1d(8, 1, 7, padding=3, bias=False))

    def forward(self, mel, f0, source, speaker):
        x = self.pre(torch.cat([mel, (f0.unsqueeze(1) - 150) / 50], 1)) + self.speaker(speaker)[..., None]
        for index, factor in enumerate((3, 4)):
            x = self.convs[index](functional.interpolate(functional.silu(x), scale_factor=factor))
            x = x + self.sources[index](source)
            value, gate = (self.gates[index](x) + self.styles[index](speaker.unsqueeze(-1))).chunk(2, 1)
            x = (x + torch.tanh(value) * torch.sigmoid(gate)) / math.sqrt(2)
        return torch.tanh(self.post(x))

    def example(self, frames, batch=1, seed=0):
        f0, source = 150 + 30 * randn(batch, frames, seed=seed + 1), randn(batch, 1, 12 * frames, seed=seed + 2)
        return randn(batch, 8, frames, seed=seed), f0, source, randn(batch, 6, seed=seed + 3)


class Codec(nn.Module):
    """Like SNAC: codes at two rates, a speaker's number, Snake, depthwise taps, and noise that the model draws."""

    def __init__(self):
        super().__init__()
        self.books = nn.ModuleList([nn.Embedding(20, 4), nn.Embedding(30, 4), nn.Embedding(30, 4)])
        self.outs, self.voices = nn.ModuleList([nn.Conv1d(4, 32, 1) for _ in range(3)]), nn.Embedding(5, 32)
        self.up = nn.Sequential(Snake(32), nn.ConvTranspose1d(32, 16, 8, 4, 2))
        self.level = quiet(nn.Conv1d(16, 16, 1, bias=False))
        unit = Residual(Snake(16), nn.Conv1d(16, 16, 7, 1, 9, 3, 16), Snake(16), quiet(nn.Conv1d(16, 16, 1)))
        self.rest = nn.Sequential(unit, Snake(16), quiet(nn.Conv1d(16, 1, 7, padding=3), 0.1), nn.Tanh())

    def forward(self, coarse, fine, voice):
        x = self.outs[0](self.books[0](coarse).transpose(1, 2)).repeat_interleave(2, 2)
        for index in 1, 2:
            x = x + self.outs[index](self.books[index](fine[:, index - 1]).transpose(1, 2))
        x = self.up((x + self.voices(voice)[:, :, None]) / 2)
        return self.rest(x + torch.randn((x.shape[0], 1, x.shape[2])) * self.level(x))

    def example(self, frames, batch=1, seed=0):
        return (
            codes(20, batch, frames, seed=seed),
            codes(30, batch, 2, 2 * frames, seed=seed),
            codes(5, batch, seed=seed),
        )


class Shuffling(nn.Module):
    """Batch norm, a 2-D convolution with no padding, BigVGAN's activation, and a pixel shuffle."""

    def __init__(self):
        super().__init__()
        self.pre, self.norm, self.act = nn.Conv2d(6, 16, (1, 3)), nn.BatchNorm1d(16), AntiAliased(16, False)
        self.wide, self.prelu = nn.Conv1d(16, 24, 4, padding="same", dilation=3, groups=2), nn.PReLU(8)
        self.head = quiet(nn.Linear(8, 5))

    def forward(self, features):
        x = self.wide(self.act(self.norm(self.pre(features.unsqueeze(2)).squeeze(2))))
        batch, _, rows = x.shape
        x = self.prelu(x.view(batch, 8, 3, rows).permute(0, 1, 3, 2).reshape(batch, 8, 3 * rows))
        return self.head(x.transpose(1, 2)).flatten(1)

    def example(self, frames, batch=1, seed=0):
        return (randn(batch, 6, frames, seed=seed),)


class Styled(nn.Module):
    """Like Kokoro's: instance norm with a style's scale and shift, and an inverse STFT written as convolutions."""

    def __init__(self):
        super().__init__()
        self.pre, self.up = nn.Conv1d(7, 16, 3, padding=1), nn.ConvTranspose1d(16, 16, 6, 2, 2)
        self.norms, self.styles = nn.InstanceNorm1d(16), nn.ModuleList([quiet(nn.Linear(4, 32)) for _ in range(2)])
        self.post, self.basis = (
            quiet(nn.Conv1d(16, 10, 7, padding=3)),
            quiet(nn.ConvTranspose1d(10, 1, 8, 2, bias=False), 0.1),
        )
        self.window = nn.Buffer(torch.hann_window(8).view(1, 1, 8) ** 2)

    def forward(self, asr, style):
        (scale, shift), (gain, bias) = (each(style)[..., None].chunk(2, 1) for each in self.styles)
        x = self.up(functional.leaky_relu((1 + scale) * self.norms(self.pre(asr)) + shift, 0.2))
        centred = x - x.mean(2, keepdim=True)
        x = (1 + gain) * (centred * torch.rsqrt(centred.pow(2).mean(2, keepdim=True) + 1e-5)) + bias
        x = self.post(functional.pad(x, (1, 0), "reflect"))
        size, phase = x[:, :5].exp(), x[:, 5:].sin()
        audio = self.basis(torch.cat([size * phase.cos(), size * phase.sin()], 1))
        envelope = functional.conv_transpose1d(torch.ones_like(x[:, :1]), self.window, stride=2)
        return audio[..., 4:-4] / envelope[..., 4:-4]

    def example(self, frames, batch=1, seed=0):
        return randn(batch, 7, frames, seed=seed), randn(batch, 4, seed=seed + 1)


DECODERS = {each.__name__: each for each in (Reflecting, Causal, PitchAndSpeaker, Codec, Shuffling, Styled)}


def made(name, seed=0):
    return well_scaled(DECODERS[name](), seed)


class UnitSpeaker(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.up = nn.ConvTranspose1d(5 + size, 1, 4, 2, 1)

    def forward(self, mel, speaker):
        rows = functional.interpolate(functional.normalize(speaker)[..., None], size=mel.shape[2])
        return self.up(torch.cat([mel, 9 * rows], 1))

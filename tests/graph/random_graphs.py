"""Seeded random decoders. The first dozen seeds together have every operation of the graph.

`random_module(seed)` is a torch module with an `example(frames, batch)`, and `random_decoder(seed)` its import.
"""

import functools
import random

import torch
from torch import nn
from torch.nn import functional

from tests.graph.decoders import AntiAliased, Snake, codes, quiet, randn, well_scaled
from trtwave.models.decoder.model import Decoder

SPEAKER, CODEBOOK = 5, 11


class Step(nn.Module):
    """A function of the signal, the model's further inputs, and some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x, given):
        return self.function(x, given, *self.layers)


def plain(*layers):
    return Step(lambda x, _, layer: layer(x), nn.Sequential(*layers))


class RandomDecoder(nn.Module):
    """Stages of an upsampler and a few blocks. Each method that draws a part leaves `width` and `rate` as it does."""

    def __init__(self, seed, widths):
        super().__init__()
        self.rng = rng = random.Random(seed)
        self.widths, self.rate, self.width = widths, 1, rng.choice(widths)
        self.bands, self.books, self.frames_first = rng.randint(2, 20), rng.choice([0, 0, 1, 3]), rng.random() < 0.3
        self.takes = {"speaker": rng.random() < 0.6, "source": rng.random() < 0.4}
        self.tables = nn.ModuleList(nn.Embedding(CODEBOOK, self.bands) for _ in range(self.books))
        factors = [rng.randint(2, 5) for _ in range(rng.randint(1, 3))]
        self.hop = torch.tensor(factors).prod().item()
        blocks = [self.residual, self.gate, self.coupling, self.noise, self.down_and_up, self.blocks, self.norm]
        steps = [self.conv(self.bands, self.width)]
        for index, factor in enumerate(factors):
            steps += [self.activation(), self.upsampler(factor)]
            steps += [blocks[(seed + index) % len(blocks)](), rng.choice(blocks[:-1])()]
            steps += [getattr(self, name)() for name, taken in self.takes.items() if taken]
        self.steps = nn.ModuleList([*steps, self.activation(), self.conv(self.width, 1, 0.2), self.ending()])

    def forward(self, x, speaker=None, source=None):
        if self.books:
            x = sum(table(x[:, book]) for book, table in enumerate(self.tables)).transpose(1, 2) / self.books**0.5
        elif self.frames_first:
            x = x.permute(0, 2, 1)
        for step in self.steps:
            x = step(x, {"speaker": speaker, "source": source})
        return x

    def example(self, frames, batch=1, seed=0):
        """The call's keywords."""
        shape = (frames, self.bands) if self.frames_first else (self.bands, frames)
        x = codes(CODEBOOK, batch, self.books, frames, seed=seed) if self.books else randn(batch, *shape, seed=seed)
        further = {
            "speaker": randn(batch, SPEAKER, seed=seed + 1),
            "source": randn(batch, self.hop * frames, seed=seed + 2),
        }
        return {"x": x} | {name: further[name] for name, taken in self.takes.items() if taken}

    def conv(self, inputs, outputs, gain=0.9):
        """It keeps the length, with its padding split between the ends in any way."""
        rng = self.rng
        taps, dilation = rng.choice([1, 2, 3, 3, 4, 5, 7, 11]), rng.choice([1, 1, 2, 3, 5])
        span, mode = dilation * (taps - 1), rng.choice(["constant", "constant", "reflect", "replicate"])
        if mode == "reflect" and span > 6 * self.rate:
            mode = "constant"
        before = rng.choice([span // 2, span // 2, span, rng.randint(0, span)])
        groups = inputs if inputs == outputs and rng.random() < 0.3 else 1
        conv = quiet(nn.Conv1d(inputs, outputs, taps, 1, 0, dilation, groups, rng.random() < 0.8), gain)
        return Step(lambda x, _, conv: conv(functional.pad(x, (before, span - before), mode)), conv)

    def activation(self):
        width, slope = self.width, self.rng.choice([0.01, 0.1, 0.3])
        return self.rng.choice(
            [
                lambda: plain(nn.LeakyReLU(slope)),
                lambda: plain(nn.LeakyReLU(0.1)),
                lambda: plain(nn.ReLU()),
                lambda: plain(nn.PReLU(width)),
                lambda: plain(nn.ELU(1 - slope)),
                lambda: plain(nn.SiLU()),
                lambda: plain(nn.Hardtanh(-0.8, 1.2)),
                lambda: plain(Snake(width)),
                lambda: plain(Snake(width, logs=True)),
                lambda: plain(AntiAliased(width)),
                lambda: plain(nn.BatchNorm1d(width), nn.Tanh()),
                lambda: Step(lambda x, _: torch.sin(x) * torch.exp(0.5 * torch.tanh(x))),
                lambda: Step(lambda x, _: 2 * x / (1 + x.abs())),
            ]
        )()

    def upsampler(self, factor):
        rng, inputs = self.rng, self.width
        self.rate *= factor
        kind = rng.choice(["transposed", "transposed", "transposed", "depthwise", "nearest", "linear", "shuffle"])
        if kind in ("nearest", "linear"):
            return plain(nn.Upsample(scale_factor=factor, mode=kind))
        self.width = outputs = inputs if kind == "depthwise" else rng.choice(self.widths)
        if kind == "shuffle":
            conv = nn.Conv1d(inputs, outputs * factor, 3, padding=1)
            return Step(lambda x, _, conv: conv(x).unflatten(1, (outputs, factor)).transpose(2, 3).flatten(2), conv)
        surplus = rng.choice([0, factor, factor, rng.randint(1, 2 * factor)])
        before = rng.choice([surplus // 2, 0, surplus])
        up = nn.ConvTranspose1d(inputs, outputs, factor + surplus, factor, groups=inputs if kind == "depthwise" else 1)
        return Step(lambda x, _, up: up(x)[..., before : before - surplus or None], up)

    def residual(self):
        parts = [
            self.activation(),
            self.conv(self.width, self.width),
            self.activation(),
            self.conv(self.width, self.width, 0.5),
        ]
        parts = parts[self.rng.choice([0, 2]) :]
        return Step(lambda x, given, *parts: x + functools.reduce(lambda y, part: part(y, given), parts, x), *parts)

    def blocks(self):
        parts = [self.residual() for _ in range(self.rng.randint(2, 3))]
        return Step(lambda x, given, *parts: sum(part(x, given) for part in parts) / len(parts), *parts)

    def gate(self):
        def gated(x, given, conv):
            value, gate = conv(x, given).chunk(2, 1)
            return x + torch.tanh(value) * torch.sigmoid(gate)

        return Step(gated, self.conv(self.width, 2 * self.width))

    def coupling(self):
        half, rest = self.width // 2, self.width - self.width // 2

        def coupled(x, given, conv):
            first, second = x.split([half, rest], 1)
            return torch.cat([first, second - conv(first, given)], 1).flip(1)

        return Step(coupled, self.conv(half, rest, 0.5))

    def noise(self):
        channels = self.rng.choice([1, self.width])
        return Step(
            lambda x, given, conv: x + torch.randn_like(x[:, :channels]) * conv(x, given),
            self.conv(self.width, self.width, 0.3),
        )

    def down_and_up(self):
        stride = self.rng.choice([each for each in range(2, 6) if self.rate % each == 0])
        down = quiet(nn.Conv1d(self.width, self.width, stride + 2, stride, 1), 0.5)
        return Step(lambda x, _, down: x + down(x).repeat_interleave(stride, 2), down)

    def norm(self):
        return plain(nn.InstanceNorm1d(self.width, affine=True)) if self.rng.random() < 0.6 else self.residual()

    def speaker(self):
        def styled(x, given, linear):
            scale, shift = linear(given["speaker"]).unsqueeze(2).chunk(2, 1)
            return x * (1 + scale) + shift

        def joined(x, given, conv):
            return conv(torch.cat([x, given["speaker"][:, :, None].expand(-1, -1, x.shape[2])], 1), given)

        return self.rng.choice(
            [
                lambda: Step(
                    lambda x, given, conv: x + conv(given["speaker"][..., None]),
                    quiet(nn.Conv1d(SPEAKER, self.width, 1)),
                ),
                lambda: Step(styled, quiet(nn.Linear(SPEAKER, 2 * self.width), 0.2)),
                lambda: Step(joined, self.conv(self.width + SPEAKER, self.width)),
            ]
        )()

    def source(self):
        stride = self.hop // self.rate
        conv = quiet(nn.Conv1d(1, self.width, stride + 2 * (stride // 2), stride, stride // 2))
        return Step(lambda x, given, conv: x + conv(given["source"][:, None]), conv)

    def ending(self):
        """Some models give a few samples more or fewer than `hop * T`."""
        change, function = (
            self.rng.choice([0, 0, 0, -1, 3]),
            self.rng.choice([torch.tanh, lambda x: x.clamp(-1, 1), lambda x: x]),
        )
        return Step(lambda x, _: function(functional.pad(x, (change, 0))))


def random_module(seed, widths=(4, 6, 8, 16, 24)):
    return well_scaled(RandomDecoder(seed, widths), seed)


def random_decoder(seed, **sizes):
    module = random_module(seed, **sizes)
    return Decoder.from_module(module, module.example(24))

"""Ways to write one step of a decoder, each a function of a signal [batch, 8, rows] and of a module of layers."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from tests.graph.decoders import randn, well_scaled


class Around(nn.Module):
    """A step between two convolutions."""

    def __init__(self, step):
        super().__init__()
        self.step, self.pre, self.post = step, nn.Conv1d(5, 8, 3, padding=1), nn.ConvTranspose1d(8, 1, 4, 2, 1)
        self.conv, self.linear, self.wide = nn.Conv1d(8, 8, 3), nn.Linear(8, 8), nn.Conv1d(8, 16, 1)
        self.a, self.taps = nn.Parameter(1 + 0.1 * randn(1, 8, 1)), nn.Parameter(0.4 * randn(1, 1, 5))
        self.up = nn.ConvTranspose1d(8, 8, 3, 2, 2, 1, groups=2, dilation=2)
        self.spectral = nn.utils.parametrizations.spectral_norm(nn.Conv1d(8, 8, 1))
        self.norm, self.dropout = nn.InstanceNorm1d(8, track_running_stats=True), nn.Dropout()

    def forward(self, mel):
        return self.post(self.step(self.pre(mel), self))

    def example(self, frames, batch=1, seed=0):
        return (randn(batch, 5, frames, seed=seed),)


def around(step):
    return well_scaled(Around(step))


def in_place(x, _):
    x += 1
    x *= 0.5
    return F.leaky_relu_(x, 0.2)


def masked(x, _):
    mask = torch.arange(x.shape[2])[None, None] < x.shape[2]
    return x.masked_fill(~mask, 0) * mask.to(x.dtype)


def padded_like_encodec(x, m):
    rows = x.shape[-1]
    return m.conv(F.pad(x, (2, (rows + 2 - 3) // 1 + 3 - 2 - rows), "reflect"))[..., :rows]


def padded_by_math_ceil(x, m):
    rows = x.shape[-1]
    frames = (rows - 3 + 2) / 1 + 1
    return m.conv(F.pad(x, (2, math.ceil(frames) - rows), "reflect"))[..., : math.floor(rows / 1)]


def assigned(x, m):
    y = torch.zeros_like(x)
    y[:, 2:] = x[:, :6].tanh()
    y[:, ::2] += x[:, 4:]
    return y


def inverted(spectrum, **options):
    return torch.istft(spectrum, 6, 2, **options)[:, None].expand(-1, 8, -1)


SPELLINGS = {
    "padding by math.ceil": padded_by_math_ceil,
    "assignment to channels": assigned,
    "a 2-D filter along time": lambda x, m: F.conv2d(x[:, None], m.taps[None], padding=(0, 2))[:, 0],
    "2-D filters, time first": lambda x, m: F.conv2d(x.unflatten(1, (4, 2)).mT, m.wide.weight[:4, :4, None]).mT.flatten(
        1, 2
    ),
    "snake, by a cosine": lambda x, m: x + (1 - torch.cos(2 * m.a * x)) / (2 * m.a),
    "snake, by a division": lambda x, m: torch.sin(m.a * x) ** 2 / m.a + x,
    "snake, by a product": lambda x, m: x + 1 / m.a * torch.sin(m.a * x) * torch.sin(m.a * x),
    "snake, by square": lambda x, m: torch.addcmul(x, m.a.reciprocal(), torch.sin(x * m.a).square()),
    "leaky_relu, by where": lambda x, m: torch.where(x >= 0, x, 0.1 * x),
    "leaky_relu, in place": in_place,
    "elu, by where": lambda x, m: torch.where(x < 0, 0.7 * (x.exp() - 1), x),
    "elu, by expm1": lambda x, m: torch.where(x > 0, x, torch.expm1(x)),
    "maximum": lambda x, m: torch.maximum(x, 0.1 * x) + torch.minimum(x, m.a),
    "two clamps": lambda x, m: x.clamp(min=0) + 0.2 * x.clamp(max=0) + F.relu6(x),
    "selu and celu": lambda x, m: F.selu(x) + F.celu(x, 0.5),
    "hard activations": lambda x, m: F.hardswish(x) + F.hardsigmoid(x),
    "tanh gelu": lambda x, m: F.gelu(x, approximate="tanh"),
    "softsign": lambda x, m: F.softsign(x),
    "powers": lambda x, m: 2 ** x.tanh() + x**3 / 9 + (2 + x.sin()) ** -1,
    "a scaled sum": lambda x, m: (m.wide(x)[:, :8] + m.conv(F.pad(x, (1, 1)))) * m.a + 0.3,
    "glu": lambda x, m: F.glu(m.wide(x), 1),
    "unbind": lambda x, m: torch.mul(*m.wide(x).view(x.shape[0], 2, 8, -1).unbind(1)),
    "stack and mean": lambda x, m: torch.stack([x, x.tanh(), -x]).mean(0),
    "channel mean": lambda x, m: x - x.mean(1, keepdim=True),
    "channel shuffle": lambda x, m: x.unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2),
    "channel roll": lambda x, m: x.roll(3, 1),
    "channel index": lambda x, m: x[:, [7, 0, 0, 3, 2, 2, 1, 5]],
    "channel repeat": lambda x, m: x[:, ::2].repeat(1, 2, 1) + x[:, :4].repeat_interleave(2, 1),
    "channel padding": lambda x, m: F.pad(x[:, :5], (0, 0, 1, 2)),
    "constant channels": lambda x, m: torch.cat([x[:, :7], torch.ones_like(x[:, :1])], 1),
    "linear": lambda x, m: m.linear(x.mT).tanh().mT,
    "time first": lambda x, m: m.linear(x.permute(2, 0, 1)).permute(1, 2, 0),
    "rows as a batch": lambda x, m: m.linear(x.mT.reshape(-1, 8)).view(x.shape[0], -1, 8).mT,
    "matmul on the left": lambda x, m: m.linear.weight @ x,
    "einsum": lambda x, m: torch.einsum("bct,dc->bdt", x, m.linear.weight),
    "channels as a batch": lambda x, m: F.conv1d(x.reshape(-1, 1, x.shape[2]), m.taps, padding=2).view_as(x),
    "a 2-D convolution": lambda x, m: F.conv2d(x[..., None], m.conv.weight[..., None], padding=(1, 0))[..., 0],
    "grouped and dilated": lambda x, m: m.up(x),
    "spectral norm": lambda x, m: m.spectral(x),
    "running statistics": lambda x, m: m.dropout(m.norm(x)),
    "instance norm, by var": lambda x, m: (x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt(),
    "repeat on the last axis": lambda x, m: x.repeat_interleave(3, -1).reshape(x.shape[0], 8, -1),
    "expand and reshape": lambda x, m: x[..., None].expand(-1, -1, -1, 3).flatten(2),
    "stack and reshape": lambda x, m: torch.stack([x, torch.zeros_like(x)], -1).flatten(2),
    "resize to a size": lambda x, m: F.interpolate(x, size=4 * x.shape[2]),
    "nearest-exact": lambda x, m: F.interpolate(x, scale_factor=3, mode="nearest-exact"),
    "linear resize": lambda x, m: F.interpolate(x, scale_factor=3, mode="linear"),
    "linear downsampling": lambda x, m: F.interpolate(m.up(x), scale_factor=0.5, mode="linear"),
    "2-D pixel shuffle": lambda x, m: F.pixel_shuffle(m.wide(x)[:, :, None], 2).flatten(1, 2),
    "2-D resize": lambda x, m: F.interpolate(x[:, :, None], scale_factor=(1, 2)).squeeze(2),
    "pool": lambda x, m: F.avg_pool1d(m.up(x), 4, 2, 1),
    "every other row": lambda x, m: m.up(x)[..., 1::2],
    "every fourth row": lambda x, m: m.up(m.up(x))[..., ::4],
    "rows to channels": lambda x, m: m.up(x)[:, :4].unflatten(2, (-1, 2)).transpose(2, 3).flatten(1, 2),
    "padding with a value": lambda x, m: m.conv(F.pad(x, (1, 1), value=-2.0)),
    "padding by a join": lambda x, m: m.conv(torch.cat([x.new_zeros(x.shape[0], 8, 2), x], 2)),
    "padding by its end rows": lambda x, m: torch.cat([x[..., :1].repeat(1, 1, 2), x, x[:, :, -1, None]], 2),
    "padding by flipped rows": lambda x, m: torch.cat([x[..., 1:3].flip(2), x, x[..., -4:-1].flip(2)], 2),
    "padding by zeros_like": lambda x, m: m.conv(torch.cat([torch.zeros_like(x[..., :2]), x], 2)),
    "a delay by a join": lambda x, m: x + torch.cat([x[..., :1], x[..., :-1]], 2),
    "negative padding": lambda x, m: m.conv(F.pad(F.pad(x, (-1, 3)), (1, -1), "replicate")),
    "narrow": lambda x, m: m.conv(F.pad(x, (2, 2))).narrow(2, 1, x.shape[2]),
    "a mask of ones": masked,
    "a computed padding": padded_like_encodec,
    "istft of an exponential": lambda x, m: inverted(
        x[:, :4].exp() * torch.exp(x[:, 4:].sin() * 1j), window=torch.hann_window(6)
    ),
    "istft of two parts": lambda x, m: inverted(x[:, :4] * (x[:, 4:].cos() + 1j * x[:, 4:].sin()), win_length=4),
    "istft of a polar form": lambda x, m: inverted(torch.polar(x[:, :4].exp(), x[:, 4:]), normalized=True),
    "istft of a complex tensor": lambda x, m: inverted(torch.complex(*x.chunk(2, 1)), center=False),
    "a squeeze that does nothing": lambda x, m: x.squeeze(1),
    "casts": lambda x, m: x.double().tanh().float().type_as(x).contiguous().detach(),
}

"""The operations of a graph. Weights are float32 arrays."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from trtwave.graph.graph import Op, Rows, Signal

Floats = NDArray[np.float32]


def _like(array: Floats | Tensor, x: Tensor) -> Tensor:
    """A benchmark puts tensors in the weights' places beforehand, so that no call copies them."""
    return array.to(x) if isinstance(array, Tensor) else torch.tensor(array, dtype=x.dtype, device=x.device)


def _cropped(padding: tuple[int, int]) -> int:
    return -sum(min(each, 0) for each in padding)


def _by_channel(array: Floats, x: Tensor) -> Tensor:
    return _like(array[:, None], x)


@dataclass(frozen=True, eq=False)
class Conv(Op):
    """A convolution that pads with zeros. With one tap, on a vector, it is a linear layer."""

    weight: Floats = field(repr=False)
    """[outputs, inputs, taps], or [channels, 1, taps] if it is depthwise."""
    bias: Floats = field(repr=False)
    padding: tuple[int, int] = (0, 0)
    """Rows before and after the input. A negative number crops."""
    dilation: int = 1
    stride: int = 1
    depthwise: bool = False

    @property
    def span(self) -> int:
        """The rows from its first tap to its last."""
        return self.dilation * (int(self.weight.shape[2]) - 1)

    def compute(self, *inputs: Tensor) -> Tensor:
        x, groups, both = inputs[0], len(self.weight) if self.depthwise else 1, max(min(self.padding), 0)
        if self.padding != (both, both):
            x = functional.pad(x, [each - both for each in self.padding])
        weight, bias = _like(self.weight, x), _like(self.bias, x)
        return functional.conv1d(x, weight, bias, self.stride, both, self.dilation, groups)

    @property
    def min_rows(self) -> int:
        return 1 + _cropped(self.padding)

    def signal(self, *inputs: Signal) -> Signal:
        (x,) = inputs
        if x.rate % self.stride:
            raise ValueError(f"its stride, {self.stride}, does not divide the {x.rate} rows in a frame")
        extra = (x.extra + sum(self.padding) - self.span - 1) // self.stride + 1
        return Signal(len(self.weight), x.rate // self.stride, extra)

    def needs(self, rows: Rows) -> Rows:
        start, last = (row * self.stride - self.padding[0] for row in (rows.start, rows.stop - 1))
        return Rows(start, last + self.span + 1)

    def flops(self, result: Signal) -> int:
        return 2 * self.weight.size * result.rate


@dataclass(frozen=True, eq=False)
class TransposedConv(Op):
    """A transposed convolution, whose full result has `(rows - 1) * stride + taps` rows."""

    weight: Floats = field(repr=False)
    """[inputs, outputs, taps], or [channels, 1, taps] if it is depthwise."""
    bias: Floats = field(repr=False)
    stride: int
    crop: tuple[int, int] = (0, 0)
    """Rows dropped from the start and the end of the full result. A negative number adds rows of the bias alone."""
    depthwise: bool = False

    def compute(self, *inputs: Tensor) -> Tensor:
        x, groups = inputs[0], len(self.weight) if self.depthwise else 1
        weight, both = _like(self.weight, x), self.crop[0]
        if self.crop == (both, both) and both >= 0:
            return functional.conv_transpose1d(x, weight, _like(self.bias, x), self.stride, both, groups=groups)
        full = functional.conv_transpose1d(x, weight, None, self.stride, groups=groups)
        return functional.pad(full, (-self.crop[0], -self.crop[1])) + _by_channel(self.bias, x)

    def signal(self, *inputs: Signal) -> Signal:
        (x,) = inputs
        extra = (x.extra - 1) * self.stride + self.weight.shape[2] - sum(self.crop)
        return Signal(len(self.bias), x.rate * self.stride, extra)

    def needs(self, rows: Rows) -> Rows:
        start, last = rows.start + self.crop[0], rows.stop - 1 + self.crop[0]
        return Rows((start - self.weight.shape[2]) // self.stride + 1, last // self.stride + 1)

    def flops(self, result: Signal) -> int:
        return 2 * self.weight.size * result.rate // self.stride


@dataclass(frozen=True, eq=False)
class Pad(Op):
    """Adds rows at an utterance's ends. The mode `constant` adds zeros, and it alone may crop, by negative numbers."""

    padding: tuple[int, int]
    mode: Literal["constant", "reflect", "replicate"] = "constant"

    def compute(self, *inputs: Tensor) -> Tensor:
        return functional.pad(inputs[0], self.padding, self.mode)

    @property
    def min_rows(self) -> int:
        return 1 + (max(self.padding) if self.mode == "reflect" else _cropped(self.padding))

    def signal(self, *inputs: Signal) -> Signal:
        return inputs[0]._replace(extra=inputs[0].extra + sum(self.padding))

    def needs(self, rows: Rows) -> Rows:
        return Rows(rows.start - self.padding[0], rows.stop - self.padding[0])


@dataclass(frozen=True, eq=False)
class Repeat(Op):
    """Nearest upsampling."""

    factor: int

    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0].repeat_interleave(self.factor, 2)

    def signal(self, *inputs: Signal) -> Signal:
        return Signal(inputs[0].channels, inputs[0].rate * self.factor, inputs[0].extra * self.factor)

    def needs(self, rows: Rows) -> Rows:
        return Rows(rows.start // self.factor, (rows.stop - 1) // self.factor + 1)


Function = Literal["leaky_relu", "elu", "snake", "clamp", "tanh", "sigmoid", "exp", "sin", "reciprocal"]


@dataclass(frozen=True, eq=False)
class Activation(Op):
    """A function of each value, with up to two parameters for each channel.

    `leaky_relu` has the slope a, and so covers ReLU and PReLU. `elu` is `a * (exp(x) - 1)` below zero. `snake` is
    `x + b * sin(a * x) ** 2`. `clamp` keeps to the range from a to b. The other functions have no parameters.
    """

    function: Function
    parameters: tuple[Floats, ...] = field(default=(), repr=False)
    """Each is [channels]."""

    def compute(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        match self.function, [_by_channel(each, x) for each in self.parameters]:
            case "leaky_relu", [slope]:
                return functional.prelu(x, slope[:, 0])
            case "elu", [alpha]:
                return functional.prelu(functional.elu(x), alpha[:, 0])
            case "snake", [frequency, gain]:
                return x + gain * torch.sin(frequency * x) ** 2
            case "clamp", [low, high]:
                return torch.minimum(torch.maximum(x, low), high)
        result: Tensor = getattr(torch, self.function)(x)
        return result


@dataclass(frozen=True, eq=False)
class AntiAliased(Op):
    """BigVGAN's activation: Snake at twice the rate, between two filters of 12 taps that pad by replication."""

    up: Floats = field(repr=False)
    """The 12 taps of the transposed convolution, with its gain of 2."""
    down: Floats = field(repr=False)
    frequency: Floats = field(repr=False)
    gain: Floats = field(repr=False)
    """Snake's a and b, for each channel."""

    def compute(self, *inputs: Tensor) -> Tensor:
        x, channels = inputs[0], len(self.gain)
        up, down = (_like(taps, x).expand(channels, 1, -1) for taps in (self.up, self.down))
        x = functional.conv_transpose1d(functional.pad(x, (5, 5), "replicate"), up, None, 2, 15, groups=channels)
        x = x + _by_channel(self.gain, x) * torch.sin(_by_channel(self.frequency, x) * x) ** 2
        return functional.conv1d(functional.pad(x, (5, 6), "replicate"), down, None, 2, groups=channels)

    def needs(self, rows: Rows) -> Rows:
        return Rows(rows.start - 5, rows.stop + 5)


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """`scale * x + shift`, with constants for each channel."""

    scale: Floats = field(repr=False)
    shift: Floats = field(repr=False)

    def compute(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        return x * _by_channel(self.scale, x) + _by_channel(self.shift, x)


@dataclass(frozen=True, eq=False)
class Broadcasting(Op):
    """An operation on two signals of one size, except that either may be a vector, or have a single channel."""

    def signal(self, *inputs: Signal) -> Signal:
        result = max(inputs, key=lambda each: each.rate)._replace(channels=max(each.channels for each in inputs))
        if any(each.channels not in (1, result.channels) or (each.rate and each[1:] != result[1:]) for each in inputs):
            raise ValueError(f"its inputs differ in size: {' and '.join(map(str, inputs))}")
        return result


@dataclass(frozen=True, eq=False)
class Add(Broadcasting):
    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0] + inputs[1]


@dataclass(frozen=True, eq=False)
class Multiply(Broadcasting):
    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0] * inputs[1]


@dataclass(frozen=True, eq=False)
class Select(Op):
    """Some of the channels, in any order: a slice, a flip or a permutation."""

    channels: tuple[int, ...] = field(repr=False)

    def compute(self, *inputs: Tensor) -> Tensor:
        return inputs[0][:, list(self.channels)]

    def signal(self, *inputs: Signal) -> Signal:
        return inputs[0]._replace(channels=len(self.channels))


@dataclass(frozen=True, eq=False)
class Join(Op):
    """Concatenates along the channels. A vector among signals is repeated for every row."""

    def compute(self, *inputs: Tensor) -> Tensor:
        rows = max(each.shape[2] for each in inputs)
        return torch.cat([each.expand(-1, -1, rows) for each in inputs], 1)

    def signal(self, *inputs: Signal) -> Signal:
        if len({each[1:] for each in inputs if each.rate}) > 1:
            raise ValueError(f"its inputs differ in length: {' and '.join(map(str, inputs))}")
        return max(inputs, key=lambda each: each.rate)._replace(channels=sum(each.channels for each in inputs))


@dataclass(frozen=True, eq=False)
class Embedding(Op):
    """Looks up one channel of an integer input, which it reads directly."""

    table: Floats = field(repr=False)
    """[codes, channels]."""
    channel: int = 0

    def compute(self, *inputs: Tensor) -> Tensor:
        return functional.embedding(inputs[0][:, self.channel].long(), _like(self.table, inputs[0])).transpose(1, 2)

    def signal(self, *inputs: Signal) -> Signal:
        return inputs[0]._replace(channels=self.table.shape[1])


@dataclass(frozen=True, eq=False)
class InstanceNorm(Op):
    """Gives each channel a mean of 0 and a variance of 1 over its utterance."""

    epsilon: float = 1e-5

    def compute(self, *inputs: Tensor) -> Tensor:
        return functional.instance_norm(inputs[0], eps=self.epsilon)

    @property
    def min_rows(self) -> int:
        return 2

    def needs(self, rows: Rows) -> None:
        return None

"""The plain model, in standard operators."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from trtwave.core.precision import Precision
from trtwave.models.deployable import DTYPES, Cast, Conv, Deployable, Pad, Step, buffer
from trtwave.models.interface import Model
from trtwave.models.waveglow.deployable.flows import DeployedWaveGlow, Flow, halves
from trtwave.models.waveglow.rewrites import RewrittenFlow, RewrittenLayer, rewrite_flow
from trtwave.models.waveglow.spec import WaveGlowSpec


def plain_module(model: Model[WaveGlowSpec], precision: Precision) -> Deployable:
    return PlainWaveGlow(model, DTYPES[precision]).rounded(precision)


class PlainWaveGlow(DeployedWaveGlow):
    """The model in standard operators."""

    def __init__(self, model: Model[WaveGlowSpec], dtype: torch.dtype) -> None:
        spec = model.spec
        super().__init__(spec, [PlainFlow(spec, k, rewrite_flow(model, k), dtype) for k in range(len(spec.flows))])
        self.mel, self.upsample = Step(lambda mel: mel, to=dtype), Upsampler(model)
        self.features = Step(partial(_features, spec))

    def conditioning(self, mel: Tensor, z: Tensor) -> Tensor:
        """The upsampled mel, [B, bands * group, columns]."""
        features: Tensor = self.features(self.upsample(self.mel(mel)), z)
        return features


class Upsampler(Conv):
    """From the mel to [B, bands * group, T, phases], or to [B, bands, T, hop] if the group does not divide the hop.

    The transposed convolution is written as an ordinary one over the last few frames, with an output channel for each
    band and each sample of the hop: one dense product, in place of a kernel with a stride of 256.
    """

    def __init__(self, model: Model[WaveGlowSpec]) -> None:
        spec, (weight, bias) = model.spec, model.conv("upsample")
        rows = spec.group if spec.period == 1 else 1
        weight = np.pad(weight, [(0, 0), (0, 0), (0, spec.window * spec.hop - spec.upsample_kernel)])
        weight = weight.reshape(spec.bands, spec.bands, spec.window, -1, rows)[:, :, ::-1]
        weight = weight.transpose(1, 4, 3, 0, 2).reshape(-1, spec.bands, spec.window)
        super().__init__(weight, bias.repeat(spec.hop), padding=0)
        self.history = Pad((0, 0, spec.window - 1), (0, 0, 0))
        self.phases = Step(lambda x: x.reshape(x.shape[0], spec.bands * rows, spec.hop // rows, -1))
        self.frames = Step(partial(torch.transpose, dim0=2, dim1=3))

    def forward(self, x: Tensor) -> Tensor:
        upsampled: Tensor = self.frames(self.phases(self.convolve(self.history(x))))
        return upsampled


def _features(spec: WaveGlowSpec, upsampled: Tensor, z: Tensor) -> Tensor:
    """Lays the upsampler's frames end to end, in as many columns as the noise has."""
    batch = upsampled.shape[0]
    if spec.period > 1:
        samples = upsampled.reshape(batch, spec.bands, -1)[..., : z.shape[2] * spec.group]
        upsampled = samples.reshape(batch, spec.bands, -1, spec.group).transpose(2, 3)
    return upsampled.reshape(batch, spec.bands * spec.group, -1)


class PlainFlow(Flow):
    """A flow whose gated stack is standard operators."""

    def __init__(self, spec: WaveGlowSpec, k: int, weights: RewrittenFlow, dtype: torch.dtype) -> None:
        super().__init__(spec, k, weights.inverse)
        self.ones = Pad((0, 0, 0), (0, 1, 0), 1.0, to=dtype)
        self.start = Conv(weights.start) if spec.layers > 1 else None
        self.out_bias = buffer(weights.out_bias[None, :, None])
        self.layer = nn.ModuleList(map(Layer, weights.layers, spec.dilations))

    def network(self, kept: Tensor, features: Tensor) -> Tensor:
        x, out = self.ones(kept), self.out_bias
        stream = self.start(x) if self.start else None
        for layer in self.layer:
            stream, out = layer(x, stream, out, features)
            x = stream
        return out


class Layer(nn.Module):
    """One gated layer. Its taps read `x`, which in all but the first layer is the residual stream itself."""

    def __init__(self, weights: RewrittenLayer, dilation: int) -> None:
        super().__init__()
        self.cond, self.dilated = Conv(weights.cond), Conv(weights.taps, weights.bias, dilation=dilation)
        self.pre, self.halves = Step(torch.add), halves(len(weights.bias))
        self.tanh, self.sigmoid, self.gated = Step(torch.tanh), Step(torch.sigmoid), Step(torch.mul)
        self.out, self.x = Step(torch.add), Step(torch.add)
        self.residual: Conv | None = None
        self.skip: nn.Module
        if weights.residual.size:
            # One convolution gives the residual and the skip. Given two, TensorRT-RTX runs all of a flow's skips last,
            # and keeps every layer's gated tensor until then. Rows of zeros align the outputs for tensor cores.
            rows = np.concatenate([weights.residual, weights.to_out])
            rows = np.pad(rows, [(0, -len(rows) % 8), (0, 0)])
            self.residual = Conv(rows, np.pad(weights.residual_bias, (0, len(rows) - len(weights.residual))))
            self.skip = SplitSkip(len(weights.residual), len(weights.to_out), len(rows))
        else:
            self.skip = Conv(weights.to_out, to=torch.float32)

    def forward(self, x: Tensor, stream: Tensor | None, out: Tensor, features: Tensor) -> tuple[Tensor | None, Tensor]:
        # ONNX Runtime computes a node's later input first. With `cond` second, it would compute every layer's before
        # any other work, and hold them all in memory.
        cond = self.cond(features)
        signal, gate = self.halves(self.pre(self.dilated(x), cond))
        gated = self.gated(self.tanh(signal), self.sigmoid(gate))
        if self.residual is None:
            return None, self.out(self.skip(gated), out)
        residual, skip = self.skip(self.residual(gated))
        return self.x(stream, residual), self.out(skip, out)


class SplitSkip(nn.Module):
    """Parts a layer's outputs into the residual, and the skip in float32."""

    def __init__(self, residual: int, skip: int, total: int) -> None:
        super().__init__()
        self.sizes = [size for size in (residual, skip, total - residual - skip) if size]
        self.cast = Cast(torch.float32)

    def forward(self, both: Tensor) -> tuple[Tensor, Tensor]:
        residual, skip, *_ = torch.split(both, self.sizes, 1)
        return residual, self.cast(skip)

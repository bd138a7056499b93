"""Two exact rewrites of a flow's gated stack, which every back end uses.

With h conditioning channels, C residual channels and a constant channel of ones appended to `kept`:

    x = start @ kept                                              [C, columns]
    for each layer i:
        pre = conv(kept if i == 0 else x, taps, dilation[i]) + cond @ features + bias
        gated = tanh(pre[:C]) * sigmoid(pre[C:])
        x += residual @ gated + residual_bias                     (not in the last layer)
        out += to_out @ gated                                     [2 h, columns], from out_bias

*Skip into end.* The skip sum is linear and only `end` reads it, so each layer projects straight to the 2 h outputs.
*Start into the first layer.* The first convolution reads the h + 1 channels of `kept` instead of the C of `x`. The
channel of ones carries `start`'s bias, and is zero-padded like the others, which keeps the utterance's edges exact.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trtwave.models.interface import Model
from trtwave.models.waveglow.spec import WaveGlowSpec

Array = NDArray[np.float32]


@dataclass(frozen=True)
class RewrittenLayer:
    """Matrices are [outputs, inputs]. Of 2 C rows, the first C feed the tanh and the rest the sigmoid."""

    taps: Array
    """[2 C, C, kernel], or [2 C, h + 1, kernel] in layer 0. Tap j reads `(j - kernel // 2) * dilation` ahead."""
    cond: Array
    """[2 C, bands * group], over the upsampled mel's channel `band * group + sample`."""
    bias: Array
    """[2 C]: the convolution's and the conditioning's together."""
    residual: Array
    """[C, C], or [0, C] in the last layer."""
    residual_bias: Array
    """[C], or [0] in the last layer."""
    to_out: Array
    """[2 h, C]: the shift's rows, then the log scale's."""


@dataclass(frozen=True)
class RewrittenFlow:
    """All the weights of one flow. Those that no rewrite touches are views of the model's."""

    start: Array
    """[C, h + 1]. The last column is the bias."""
    layers: tuple[RewrittenLayer, ...]
    out_bias: Array
    """[2 h]."""
    inverse: Array
    """[2 h, 2 h]: undoes the flow's 1x1 convolution."""


def rewrite_flow(model: Model[WaveGlowSpec], k: int) -> RewrittenFlow:
    """Flow `k` with both rewrites applied. Products are computed in float64 and rounded once."""

    def pointwise(name: str) -> tuple[Array, Array]:
        weight, bias = model.conv(f"WN.{k}.{name}")
        return weight[..., 0], bias

    channels = model.spec.channels
    start = np.column_stack(pointwise("start"))
    conds, cond_biases = (np.split(array, model.spec.layers) for array in pointwise("cond_layer"))
    end, out_bias = (array.astype(np.float64) for array in pointwise("end"))
    layers = []
    for i, (cond, cond_bias) in enumerate(zip(conds, cond_biases, strict=True)):
        taps, bias = model.conv(f"WN.{k}.in_layers.{i}")
        if i == 0:
            taps = _rounded(start.T.astype(np.float64) @ taps)
        (residual, skip), (residual_bias, skip_bias) = (
            np.split(array, [-channels]) for array in pointwise(f"res_skip_layers.{i}")
        )
        layers.append(RewrittenLayer(taps, cond, bias + cond_bias, residual, residual_bias, _rounded(end @ skip)))
        out_bias += end @ skip_bias
    inverse = np.linalg.inv(model.weights[f"convinv.{k}.conv.weight"][..., 0].astype(np.float64))
    return RewrittenFlow(start, tuple(layers), _rounded(out_bias), _rounded(inverse))


def _rounded(array: NDArray[np.floating]) -> Array:
    return np.ascontiguousarray(array, np.float32)

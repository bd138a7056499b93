"""Lays a model's rewritten weights out as the kernels read them. `plugins/waveglow/layout.h` is the other side.

A matrix [outputs, inputs] is cut along its inputs into blocks of 64 and stored [block, output, 64], so that the tile
that one step of a product reads is contiguous. Channels are padded with zeros, whose gate is zero too.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtwave.checkpoints.weights import as_half
from trtwave.models.interface import Model
from trtwave.models.native.kernels import outside_limits
from trtwave.models.waveglow.cuda.launcher import BLOCK, padded
from trtwave.models.waveglow.rewrites import rewrite_flow
from trtwave.models.waveglow.spec import WaveGlowSpec

Array = NDArray[np.float32]


class PackedFlow(NamedTuple):
    matrices: NDArray[np.float16]
    """[rows, 64]: every layer's taps, then every layer's mix, then every layer's conditioning."""
    biases: Array
    """Every layer's gate bias [phases, 2 C], then every layer's residual bias [C], then the output's [8]."""
    inverse: Array


def unsupported(spec: WaveGlowSpec) -> str | None:
    """Why the kernels cannot serve a model, or None."""
    if spec.custom_dilations:
        dilations = ", ".join(map(str, spec.dilations))
        return f"the model's dilations are {dilations}, and the kernels serve only those that double with each layer"
    if spec.period > 1:
        return f"the model's hop, {spec.hop}, is not a multiple of its group, {spec.group}, as the kernels need"
    return outside_limits(
        "waveglow",
        kChannels=spec.channels,
        kTaps=spec.kernel,
        kGroup=spec.group,
        kLayers=spec.layers,
        kBands=spec.bands,
        kWindow=spec.window,
        kPhases=spec.phases,
        kReach=reach(spec),
    )


def reach(spec: WaveGlowSpec) -> int:
    """The frames between the taps of a flow's last layer, rounded up."""
    return -(-(1 << (spec.layers - 1)) // spec.phases)


def mel_centre(bands: int) -> NDArray[np.float64]:
    """What the kernels take off each band. The gate's bias carries what the upsampler would have made of it."""
    return np.linspace(-2, -6, bands, endpoint=False)


def pack_model(model: Model[WaveGlowSpec]) -> dict[str, NDArray[Any]]:
    """Every array that `Kernels` takes, by name."""
    arrays: dict[str, NDArray[Any]] = {"upsampler": pack_upsampler(model)}
    for k in range(len(model.spec.flows)):
        arrays |= {f"{k}.{name}": array for name, array in pack_flow(model, k)._asdict().items()}
    return arrays


def pack_upsampler(model: Model[WaveGlowSpec]) -> NDArray[np.float16]:
    exact = _upsampler(model)
    rounded = _round_with_carry(exact.reshape(-1, model.spec.bands)).reshape(exact.shape)
    blocks = [_blocks(_pad(matrix, padded(len(matrix)), axis=0)) for matrix in rounded]
    return np.concatenate(blocks).astype(np.float16)


def pack_flow(model: Model[WaveGlowSpec], k: int) -> PackedFlow:
    flow, channels = rewrite_flow(model, k), padded(model.spec.channels)
    steady = np.einsum("pfw,w->pf", _upsampler(model), np.tile(mel_centre(model.spec.bands), model.spec.window))
    steady += np.repeat(model.weights["upsample.bias"], model.spec.group)
    start = _input_columns(np.stack([np.zeros_like(flow.start), flow.start, np.zeros_like(flow.start)], axis=2))
    mixes = [np.concatenate([_residual_rows(start, channels), np.zeros((8, BLOCK), np.float32)])]
    taps, conds, gate_biases, residual_biases = [], [], [], []
    for i, layer in enumerate(flow.layers):
        inputs = _input_columns(layer.taps) if i == 0 else _pad(layer.taps.transpose(0, 2, 1), channels)
        taps.append(_gate_rows(inputs.reshape(len(inputs), -1), channels))
        conds.append(_gate_rows(layer.cond, channels))
        bias = layer.bias[:, None] + layer.cond @ steady.T
        gate_biases.append(_gate_rows(bias.astype(np.float32), channels).T.ravel())
        # The kernels' gate is t + t * tanh(s / 2), which is twice t * sigmoid(s).
        mixes.append(np.concatenate([_residual_rows(layer.residual, channels), _out_rows(layer.to_out)]) / 2)
        residual_biases.append(_residual_rows(layer.residual_bias, channels))
    return PackedFlow(
        as_half(np.concatenate([_blocks(matrix) for matrix in taps + mixes + conds]), f"flow {k}"),
        np.concatenate([*gate_biases, *residual_biases, _out_rows(flow.out_bias)]),
        flow.inverse,
    )


def _upsampler(model: Model[WaveGlowSpec]) -> Array:
    """For each phase, the matrix from a window of mel (frames back, band) to its features (band, sample)."""
    spec = model.spec
    weight = _pad(model.weights["upsample.weight"], spec.window * spec.hop)
    weight = weight.reshape(spec.bands, spec.bands, spec.window, spec.phases, spec.group).transpose(3, 1, 4, 2, 0)
    return weight.reshape(spec.phases, spec.bands * spec.group, -1)


def _round_with_carry(weights: Array) -> Array:
    """Rounds [rows, bands] to fp16 values from band to band, adding each one's rounding error to the next.

    Adjacent bands of a mel are alike, so the errors of their weights then nearly cancel.
    """
    bands, carry = weights.T.copy(), np.zeros(len(weights), np.float32)
    for band in bands:
        wanted = band + carry
        band[:] = as_half(wanted, "the upsampler")
        carry = wanted - band
    return bands.T


def _gate_rows(rows: Array, channels: int) -> Array:
    """Eight tanh rows, then their eight sigmoid rows, and so on: both halves of a gate land in one thread."""
    tanh, sigmoid = (_pad(half, channels, axis=0).reshape(-1, 8, *rows.shape[1:]) for half in np.split(rows, 2))
    return np.stack([tanh, sigmoid / 2], axis=1).reshape(-1, *rows.shape[1:])


def _residual_rows(rows: Array, channels: int) -> Array:
    """Reorders each 32 rows so that the accumulators of one thread are eight adjacent channels: one 16-byte access."""
    order = np.arange(channels).reshape(-1, 4, 4, 2).transpose(0, 2, 1, 3).ravel()
    return _pad(rows, channels, axis=0)[order]


def _out_rows(rows: Array) -> Array:
    """The shift from row 0, and the log scale from row 4."""
    return np.concatenate([_pad(half, 4, axis=0) for half in np.split(rows, 2)])


def _input_columns(taps: Array) -> Array:
    """[outputs, h + 1, 3] to the 64 columns that `plugins/waveglow/inputs.cuh` fills.

    The block has room to carry each value and each weight as an fp16 number plus its rounding error.
    """
    high = as_half(taps, "a flow's first layer").astype(np.float32).transpose(0, 2, 1)
    low, half = taps.transpose(0, 2, 1) - high, taps.shape[1] - 1
    columns = np.zeros((len(taps), 3, 8, 2), np.float32)
    columns[:, :, :half] = high[..., :half, None]
    columns[:, :, 4 : 4 + half, 0] = low[..., :half]
    columns[:, :, 4, 1], columns[:, :, 5, 1] = high[..., half], low[..., half]
    return _pad(columns.reshape(len(taps), -1), BLOCK)


def _blocks(matrix: Array) -> Array:
    return _pad(matrix, padded(matrix.shape[1])).reshape(len(matrix), -1, BLOCK).swapaxes(0, 1).reshape(-1, BLOCK)


def _pad(array: Array, size: int, axis: int = -1) -> Array:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, size - array.shape[axis])
    return np.pad(array, widths)

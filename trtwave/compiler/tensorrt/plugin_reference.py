"""Evaluates an ONNX model of plugin nodes without TensorRT or a GPU, from nothing but each node's own attributes.

    ReferenceEvaluator("model.onnx", new_ops=[GatedStack]).run(None, {"mel": mel, "z": z})

It reads the packed weights as the kernels do, in float32. It checks `packing`, and takes only `mel_centre` from there.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx.reference.op_run import OpRun

from trtwave.errors import InputError
from trtwave.models.waveglow.cuda.launcher import BLOCK, FORMAT_VERSION, NAMESPACE, padded
from trtwave.models.waveglow.cuda.packing import mel_centre

Array = NDArray[Any]


class GatedStack(OpRun):
    """The plugin node, as an operator of ONNX's reference evaluator."""

    op_domain = NAMESPACE

    def _run(self, mel: Array, audio: Array, **fields: Any) -> tuple[Array]:
        if (version := fields["format_version"]) != FORMAT_VERSION:
            raise InputError(f"A plugin node has format version {version}, expected {FORMAT_VERSION}. Upgrade trtwave.")
        channels, layers, half = fields["channels"], fields["layers"], fields["half_width"]
        features = _features(mel, fields)
        matrices = _Matrices(fields["matrices"])
        taps = [matrices.take(2 * channels, 3 * channels if i else BLOCK) for i in range(layers)]
        start, *mixes = (matrices.take(channels + 8, channels if i else BLOCK) for i in range(layers + 1))
        conds = [matrices.take(2 * channels, features.shape[1]) for _ in range(layers)]
        gate_biases, rest = np.split(fields["biases"], [2 * channels * fields["phases"] * layers])
        gate_biases = np.tile(gate_biases.reshape(layers, -1, 2 * channels).swapaxes(1, 2), mel.shape[2])
        residual_biases, out = np.split(rest[:, None], [channels * layers])

        first_input = _first_input(audio)
        x = _in_channel_order(start[:channels] @ first_input)
        per_layer = zip(taps, conds, gate_biases, mixes, np.split(residual_biases, layers), strict=True)
        for i, (tap, cond, gate_bias, mix, residual_bias) in enumerate(per_layer):
            mixed = mix @ _gate(tap @ (_dilate(x, 2**i) if i else first_input) + cond @ features + gate_bias)
            x = x + _in_channel_order(mixed[:, :channels] + residual_bias)
            out = out + mixed[:, channels:]
        return (np.concatenate([out[:, :half], out[:, 4 : 4 + half]], axis=1),)


class _Matrices:
    """Reads matrices stored as [block, output, 64], one after another."""

    def __init__(self, rows: Array) -> None:
        self._rows = rows.reshape(-1, BLOCK)

    def take(self, outputs: int, inputs: int) -> Array:
        blocks, self._rows = np.split(self._rows, [outputs * inputs // BLOCK])
        return blocks.reshape(-1, outputs, BLOCK).swapaxes(0, 1).reshape(outputs, inputs).astype(np.float32)


def _features(mel: Array, fields: dict[str, Any]) -> Array:
    """The upsampled mel without its bias and its centre, [batch, features, columns]."""
    window = np.concatenate([_shift(mel, -back) for back in range(fields["window"])], axis=1)
    upsampler, size = _Matrices(fields["upsampler"]), padded(fields["bands"] * fields["group"])
    window = _pad_channels(window - np.tile(mel_centre(fields["bands"]), fields["window"])[:, None].astype(np.float32))
    phases = [upsampler.take(size, window.shape[1]) @ window for _ in range(fields["phases"])]
    return np.stack(phases, axis=-1).reshape(len(mel), size, -1)


def _first_input(audio: Array) -> Array:
    """The first layer's 64 inputs: 16 for each tap. Those for a value's rounding error stay zero here."""
    batch, half, columns = audio.shape
    slots = np.zeros((batch, 8, 2, columns), np.float32)
    slots[:, :half, 0] = slots[:, 4 : 4 + half, 0] = audio
    slots[:, 4:6, 1] = 1
    return _pad_channels(_dilate(slots.reshape(batch, 16, columns), 1))


def _gate(rows: Array) -> Array:
    """Twice the gate. Rows come as eight for the tanh, then eight for the sigmoid with their weights halved."""
    batch, _, columns = rows.shape
    signal, gate = np.tanh(rows).reshape(batch, -1, 2, 8, columns).transpose(2, 0, 1, 3, 4)
    gated: Array = signal + signal * gate
    return gated.reshape(batch, -1, columns)


def _in_channel_order(rows: Array) -> Array:
    """Undoes the order of the residual rows, in which each 32 are a transposed 4 x 4 of pairs."""
    return rows.reshape(len(rows), -1, 4, 4, 2, rows.shape[2]).swapaxes(2, 3).reshape(rows.shape)


def _dilate(x: Array, dilation: int) -> Array:
    return np.concatenate([_shift(x, -dilation), x, _shift(x, dilation)], axis=1)


def _shift(x: Array, ahead: int) -> Array:
    """`x[..., t + ahead]`, and zero outside the utterance."""
    reach = abs(ahead)
    return np.pad(x, [(0, 0), (0, 0), (reach, reach)])[..., reach + ahead :][..., : x.shape[2]]


def _pad_channels(x: Array) -> Array:
    return np.pad(x, [(0, 0), (0, padded(x.shape[1]) - x.shape[1]), (0, 0)])

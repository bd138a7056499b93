"""Lays a generator's weights out as the kernels read them. `plugins/hifigan/layout.h` describes the layout."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from trtwave.models.hifigan.model import MEAN, SCALE, HifiGan
from trtwave.models.hifigan.spec import Stage
from trtwave.models.native.kernels import Packed

CELL = 8
"""The channels in 16 bytes of fp16."""
GROUP = 32
"""The channels that one step of a product reads. Their weights are padded to a multiple of it."""
BAND_CHANNELS = 2
"""Each band of the input arrives as its fp16 value, and then that value's rounding error."""

Floats = NDArray[np.float32]


def pack_model(model: HifiGan) -> Packed:
    matrices, biases = zip(*((_as_steps(weight), bias) for weight, bias in _convolutions(model)), strict=True)
    weight, bias = model.conv("conv_post")
    post = _padded(weight[0], axes=1, multiple=CELL).reshape(-1, CELL, weight.shape[2]).swapaxes(1, 2)
    bands = model.spec.bands
    normalisation = model.weights.get(MEAN, np.zeros(bands)), model.weights.get(SCALE, np.ones(bands))
    return {
        "matrices": np.concatenate(matrices),
        "biases": np.concatenate(biases),
        "post": np.append(post, bias),
        "normalisation": np.stack(normalisation, axis=1, dtype=np.float32),
    }


def _convolutions(model: HifiGan) -> Iterator[tuple[Floats, Floats]]:
    """The padded weight [columns, inputs, taps] and bias of each convolution that runs on tensor cores, in order."""

    def padded(name: str) -> tuple[Floats, Floats]:
        weight, bias = model.conv(name)
        return _padded(weight, axes=2), _padded(bias, axes=1)

    weight, bias = model.conv("conv_pre")
    yield _padded(weight.repeat(BAND_CHANNELS, axis=1), axes=2), _padded(bias, axes=1)
    for index, stage in enumerate(model.spec.stages):
        yield _by_phase(*padded(f"ups.{index}"), stage)
        for block in range(len(model.spec.blocks)):
            yield from (padded(name) for step in model.spec.convolutions(index, block) for name, _ in step)


def _by_phase(weight: Floats, bias: Floats, stage: Stage) -> tuple[Floats, Floats]:
    """A transposed convolution [inputs, outputs, kernel] as a plain one, with columns by plane, phase and channel.

    Phase p of step t takes tap `p + padding - stride * d` of the input's step t + d.
    """
    inputs, stride = len(weight), stage.stride
    reach = -(-stage.padding // stride)
    margin = reach * stride - stage.padding
    widened = np.pad(weight, [(0, 0), (0, 0), (margin, margin)])
    taps = widened.reshape(inputs, -1, CELL, 2 * reach + 1, stride)[:, :, :, ::-1]
    by_phase = taps.transpose(1, 4, 2, 0, 3).reshape(-1, inputs, 2 * reach + 1)
    return by_phase, np.tile(bias.reshape(-1, CELL), stride).ravel()


def _as_steps(weight: Floats) -> NDArray[np.float16]:
    """From [columns, inputs, taps] to [groups, taps, columns / 8, planes, 8 columns, 8 channels], flattened."""
    columns, inputs, taps = weight.shape
    split = weight.astype(np.float16).reshape(columns // CELL, CELL, inputs // GROUP, GROUP // CELL, CELL, taps)
    return split.transpose(2, 5, 0, 3, 1, 4).ravel()


def _padded(array: Floats, axes: int, multiple: int = GROUP) -> Floats:
    """With zeros after the channels of its first `axes` axes."""
    return np.pad(array, [(0, -size % multiple if axis < axes else 0) for axis, size in enumerate(array.shape)])

"""Rules for convolutions, linear layers, pooling and norms."""

import math
import re
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.graph import ops
from trtwave.graph.importer.builder import Builder
from trtwave.graph.importer.idioms import Moment, as_signal
from trtwave.graph.importer.node import Node, rule
from trtwave.graph.importer.pointwise import activated, combined
from trtwave.graph.importer.timeline import filtered
from trtwave.graph.importer.values import Known, Unsupported, Value, View, WrongAxes, with_size

TWO_SIGNALS = "it multiplies two signals as matrices, as attention does"
_LEAST_DIVISOR = 1e-4
"""The least that a vector is divided by in one step, so that fp16 can hold the reciprocal."""
_DIVISIONS = 3
"""Together they reach a length of 1e-12, under which `F.normalize` stops dividing too."""


class _Window:
    """A convolution's or a pool's settings along time. Any other spatial axis must have size one and be left alone."""

    def __init__(self, node: Node, view: View, kernel: tuple[int, ...]) -> None:
        count = len(kernel)
        if view.rank != count + 2 or view.time in (0, 1) or math.prod(view.channels.shape[2:]) > 1:
            raise WrongAxes("it slides over another axis than time")
        index = count - 1 if view.time is None else view.time - 2
        pads = node.get("pads", [0] * 2 * count)
        if any((kernel[i], pads[i], pads[count + i]) != (1, 0, 0) for i in range(count) if i != index):
            raise Unsupported("its window has two dimensions")
        self.taps: int = kernel[index]
        self.stride: int = node.get("strides", [1] * count)[index]
        self.dilation: int = node.get("dilations", [1] * count)[index]
        self.added: int = node.get("output_padding", [0] * count)[index]
        self.padding: tuple[int, int] = pads[index], pads[count + index]
        if (automatic := node.get("auto_pad", "NOTSET")).startswith("SAME"):
            last = self.stride - self.added if node.kind == "ConvTranspose" else view.length.extra % self.stride
            total = max(self.dilation * (self.taps - 1) + 1 - (last or self.stride), 0)
            less, more = total // 2, (total + 1) // 2
            self.padding = (less, more) if automatic == "SAME_UPPER" else (more, less)


def _grouped(weight: NDArray[Any], groups: int) -> tuple[ops.Floats, bool]:
    """The weight, and whether it is depthwise. Any other grouped weight becomes a dense, block-diagonal one."""
    depthwise = groups > 1 and weight.shape[:2] == (groups, 1)
    if groups > 1 and not depthwise:
        blocks = np.zeros((groups, len(weight) // groups, groups, *weight.shape[1:]), np.float32)
        blocks[range(groups), :, range(groups)] = weight.reshape(groups, -1, *weight.shape[1:])
        weight = blocks.reshape(len(weight), -1, weight.shape[2])
    return np.require(weight, np.float32, "C"), depthwise


@rule("Conv", "FusedConv", "ConvTranspose")
def convolution(builder: Builder, node: Node) -> Value:
    view = as_signal(builder, node.known(0)) if isinstance(node.inputs[0], Known) else node.view()
    if view.rank == 4 and view.time in (2, 3) and view.channels.shape[5 - view.time] > 1:
        return _line_by_line(builder, node, view, 5 - view.time)
    return _convolved(builder, node, view)


def _line_by_line(builder: Builder, node: Node, view: View, across: int) -> View:
    """A 2-D convolution that slides along time alone, as in ParallelWaveGAN. Its other axis is treated as a batch."""
    if node.get("strides", [1, 1])[across - 2] != 1 or node.has(3):
        raise WrongAxes("it slides over another axis than time")
    lines = np.moveaxis(view.channels, across, 0)
    result = _convolved(builder, node, replace(view, channels=lines.reshape(-1, lines.shape[2], 1, 1)))
    return replace(result, channels=np.moveaxis(result.channels.reshape(*lines.shape[:2], -1, 1), 0, across))


def _convolved(builder: Builder, node: Node, view: View) -> View:
    weight, groups, upward = node.constant(1), node.get("group", 1), node.kind == "ConvTranspose"
    window = _Window(node, view, weight.shape[2:])
    sizes = len(weight), weight.shape[1] * groups
    (inputs, outputs), (copies, channels) = sizes if upward else sizes[::-1], view.channels.shape[:2]
    if channels != inputs:
        raise WrongAxes(f"it takes {inputs} channels, and its input has {channels}")
    if node.get("output_shape"):
        raise Unsupported("it has a fixed output_shape")
    # A model may fold channels into the batch axis, to give each of them the same filter.
    weight = weight.reshape(*weight.shape[:2], -1)
    weight, depthwise = _grouped(np.tile(weight, (copies, 1, 1)) if copies > 1 else weight, groups * copies)
    bias = np.tile(node.constant(2, default=np.zeros(outputs)), copies).astype(np.float32)
    common = {"bias": bias, "stride": window.stride, "depthwise": depthwise}
    if view.time is None and (upward or window.taps > 1 or any(window.padding)):
        raise WrongAxes("it has several taps, and its input is a vector")
    if upward:
        spaced = np.zeros((*weight.shape[:2], window.dilation * (window.taps - 1) + 1), np.float32)
        spaced[..., :: window.dilation] = weight
        crop = window.padding[0], window.padding[1] - window.added
        signal = builder.emit(ops.TransposedConv, builder.rows(view), weight=spaced, crop=crop, **common)
    else:
        common |= {"padding": window.padding, "dilation": window.dilation if window.taps > 1 else 1}
        signal = builder.emit(ops.Conv, builder.rows(view), weight=weight, **common)
    result = builder.view(signal, with_size(view.channels.shape, 1, outputs), view.time)
    if node.has(3):
        result = combined(builder, ops.Add, result, node.view(3))
    if function := node.get("activation"):
        result = activated(builder, result, function, node.get("activation_params", ()))
    return result


@rule("MatMul")
def matmul(builder: Builder, node: Node) -> Value:
    if all(isinstance(each, View) for each in node.inputs):
        raise Unsupported(TWO_SIGNALS)
    on_the_right = isinstance(node.inputs[0], View)
    view, weight = node.view(int(not on_the_right)), node.constant(int(on_the_right))
    if math.prod(weight.shape[:-2]) > 1 or weight.ndim < 2 or view.rank < 2 - on_the_right:
        raise Unsupported(f"its weight has the shape {list(weight.shape)}, expected a matrix")
    view = view.with_rank(max(view.rank, weight.ndim if weight.ndim > 2 else 0))
    matrix = weight.reshape(weight.shape[-2:])
    return _linear(builder, view, matrix.T if on_the_right else matrix, view.rank - (1 if on_the_right else 2))


@rule("Einsum")
def einsum(builder: Builder, node: Node) -> Value:
    *operands, result = re.split(",|->", node.get("equation").replace(" ", ""))
    signal = int(isinstance(node.inputs[0], Known))
    if len(operands) != 2 or len(matrix := operands[1 - signal]) != 2 or "." in result:
        raise Unsupported("it is not the product of a signal and a constant matrix")
    axes, weight = operands[signal], node.constant(1 - signal)
    if matrix[0] in axes:
        matrix, weight = matrix[::-1], weight.T
    product = _linear(builder, node.view(signal), weight, axes.index(matrix[1]))
    return product.transposed([axes.replace(matrix[1], matrix[0]).index(axis) for axis in result])


@rule("Gemm", "FusedGemm")
def gemm(builder: Builder, node: Node) -> Value:
    view = node.view().transposed((1, 0)) if node.get("transA") else node.view()
    weight = node.constant(1) if node.get("transB") else node.constant(1).T
    result = builder.affine(
        _linear(builder, view, weight, 1), node.get("alpha", 1), node.get("beta", 1) * node.constant(2, default=0)
    )
    if function := node.get("activation"):
        given = [node.get(f"activation_{name}") for name in ("alpha", "beta")]
        result = activated(builder, result, function, [each for each in given if each is not None])
    return result


def _linear(builder: Builder, view: View, weight: NDArray[Any], axis: int) -> View:
    """A matrix [outputs, inputs] applied along one axis, as a convolution with one tap."""
    if axis == view.time:
        raise WrongAxes("it is a linear layer over time, which fixes the length")
    if view.channels.shape[axis] != weight.shape[1]:
        raise WrongAxes(f"it takes {weight.shape[1]} channels, and its input has {view.channels.shape[axis]}")
    order = [*(each for each in range(view.rank) if each != axis), axis]
    last, copies = view.transposed(order), view.channels.size // weight.shape[1]
    dense, depthwise = _grouped(np.tile(weight[..., None], (copies, 1, 1)), copies)
    signal = builder.emit(
        ops.Conv, builder.select(last), weight=dense, bias=np.zeros(len(dense), np.float32), depthwise=depthwise
    )
    result = replace(builder.view(signal, (*last.channels.shape[:-1], len(weight)), last.time), length=view.length)
    return result.transposed(np.argsort(order).tolist())


@rule("AveragePool")
def average_pool(builder: Builder, node: Node) -> Value:
    window = _Window(node, node.view(), tuple(node.get("kernel_shape")))
    if node.get("ceil_mode") or (any(window.padding) and not node.get("count_include_pad")):
        raise Unsupported("it averages fewer rows at an utterance's ends")
    taps = np.full(window.taps, 1 / window.taps)
    return filtered(builder, node.view(), taps, padding=window.padding, stride=window.stride, dilation=window.dilation)


@rule("ReduceSum", "ReduceMean")
def reduction(builder: Builder, node: Node) -> Value:
    view = node.view()
    axes = node.axes(1, view.rank) or list(range(view.rank))
    if view.time in axes:
        if node.kind == "ReduceMean" and len(axes) == 1 and node.get("keepdims", 1):
            return Moment(view, "mean")
        raise Unsupported("it sums over the whole utterance")
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(view.channels.shape))
    terms = np.moveaxis(view.channels, axes, range(len(axes))).reshape(-1, *shape)
    scale = 1 / len(terms) if node.kind == "ReduceMean" else 1
    if math.prod(shape) == 1:
        result = _summed(builder, view)
    else:
        result = reduce(partial(combined, builder, ops.Add), (replace(view, channels=each) for each in terms))
    result = builder.affine(result, scale)
    return result if node.get("keepdims", 1) else result.squeezed(axes)


def _summed(builder: Builder, view: View) -> View:
    """The sum of all the channels."""
    flat = replace(view, channels=view.channels.reshape(-1, 1), time=None if view.time is None else 1)
    total = _linear(builder, flat, np.ones((1, view.channels.size)), 0)
    return replace(total, channels=total.channels.reshape((1,) * view.rank), time=view.time)


@rule("ReduceL2")
def norm(builder: Builder, node: Node) -> Value:
    """The length of a vector, as in `F.normalize`. A graph has no square root, so Newton's method finds it.

    The vector is first divided by a lower bound on its length, its L1 norm over the root of its size. The root then
    lies between 1 and that of the size, so a few steps reach fp32's precision, and fp16 does not overflow.
    """
    x, times = node.view(), partial(combined, builder, ops.Multiply)
    axes, size = node.axes(1, x.rank) or list(range(x.rank)), x.channels.size
    if x.time is not None or math.prod(x.channels.shape[axis] for axis in axes) != size:
        raise Unsupported("trtwave takes the length of a whole vector, such as a speaker, and not of a signal")
    scaled, bounds = x, []
    for _ in range(_DIVISIONS):
        bound = builder.affine(_summed(builder, activated(builder, scaled, "Abs", ())), size**-0.5)
        bounds.append(builder.activation(bound, "clamp", _LEAST_DIVISOR, math.inf))
        scaled = times(scaled, builder.activation(bounds[-1], "reciprocal"))
    square = builder.activation(_summed(builder, times(scaled, scaled)), "clamp", 1, size)
    root = builder.affine(square, size**-0.25 / 2, size**0.25 / 2)
    for _ in range(4 + (size > 512)):
        quotient = times(square, builder.activation(root, "reciprocal"))
        root = builder.affine(combined(builder, ops.Add, root, quotient), 0.5)
    length = reduce(times, reversed(bounds), root)
    return length if node.get("keepdims", 1) else length.squeezed(axes)


def _along_channels(view: View, *constants: NDArray[Any]) -> list[NDArray[Any]]:
    if view.time == 1 or any(each.size != view.channels.shape[1] for each in constants):
        raise WrongAxes(f"it takes {constants[0].size} channels on its second axis, and its input has others there")
    return [each.astype(np.float64).reshape(-1, *[1] * (view.rank - 2)) for each in constants]


@rule("BatchNormalization")
def batch_norm(builder: Builder, node: Node) -> Value:
    if node.get("training_mode") or len(node.proto.output) > 1:
        raise Unsupported("it takes its statistics from the batch, expected running ones and a model in `eval()`")
    scale, shift, mean, variance = _along_channels(node.view(), *map(node.constant, range(1, 5)))
    gain = scale / np.sqrt(variance + node.get("epsilon", 1e-5))
    return builder.affine(node.view(), gain, shift - gain * mean)


@rule("InstanceNormalization")
def instance_norm(builder: Builder, node: Node) -> Value:
    view = node.view()
    if view.time is None or view.time < 2 or math.prod(view.channels.shape[2:]) > 1:
        raise Unsupported("it normalises over several channels at once, as a group norm does")
    scale, shift = _along_channels(view, node.constant(1), node.constant(2))
    return builder.affine(builder.along_time(view, ops.InstanceNorm, epsilon=node.get("epsilon", 1e-5)), scale, shift)

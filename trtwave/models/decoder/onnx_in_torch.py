"""Runs an ONNX model node by node in torch, so that a decoder's reference can use a GPU.

It follows ONNX's definition of each operator from opset 13 on, and shares no code with the importer, whose graph the
reference judges. Integers that describe shapes stay on the CPU, so that no node waits for the GPU.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from trtwave.graph.importer.source import Source


@contextmanager
def _refusing() -> Iterator[None]:
    """An unknown operator, attribute or rank raises whatever Python or torch then does."""
    try:
        yield
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise NotImplementedError(error) from error


class TorchSession:
    """Making or running it raises `NotImplementedError` if the model has a node that it cannot compute."""

    @_refusing()
    def __init__(self, source: Source, device: torch.device) -> None:
        if source.opset < 13:
            raise NotImplementedError(f"opset {source.opset}")
        graph, self._device = source.proto.graph, device
        self._types = {each.name: _dtype(each.type.tensor_type.elem_type) for each in graph.input}
        self._output = graph.output[0].name
        arrays = {each.name: numpy_helper.to_array(each) for each in graph.initializer} | dict(source.weights)
        self._constants: dict[str, Any] = {name: self._placed(torch.tensor(each)) for name, each in arrays.items()}
        self._constants[""] = None  # An optional input that is left out.
        self._steps: list[tuple[Callable[..., Any], list[str], list[str]]] = []
        for node in graph.node:
            attributes = {each.name: _attribute(each) for each in node.attribute if each.s != b"NOTSET"}
            if node.op_type == "Split":
                attributes["num_outputs"] = len(node.output)
            step = partial(_OPERATORS[node.domain + node.op_type], **attributes), list(node.input), list(node.output)
            if all(name in self._constants for name in node.input):
                self._compute(self._constants, *step)
            else:
                self._steps.append(step)
        self._last_reads = {name: inputs for _, inputs, _ in self._steps for name in inputs}

    @_refusing()
    def run(self, feeds: Mapping[str, Tensor]) -> Tensor:
        values = self._constants | {name: feeds[name].to(dtype) for name, dtype in self._types.items()}
        for operator, inputs, outputs in self._steps:
            self._compute(values, operator, inputs, outputs)
            for name in {name for name in inputs if self._last_reads[name] is inputs}:
                del values[name]
        audio: Tensor = values[self._output]
        return audio

    def _compute(
        self, values: dict[str, Any], operator: Callable[..., Any], inputs: list[str], outputs: list[str]
    ) -> None:
        results = operator(*(values[name] for name in inputs))
        values.update(
            zip(outputs, map(self._placed, results if isinstance(results, tuple) else [results]), strict=True)
        )

    def _placed(self, value: Tensor) -> Tensor:
        return value.to(self._device) if value.is_cpu and value.ndim and value.is_floating_point() else value


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return torch.tensor(numpy_helper.to_array(value)) if isinstance(value, onnx.TensorProto) else value


def _dtype(element_type: int) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, helper.tensor_dtype_to_np_dtype(element_type))).dtype


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] = (1,),
    pads: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1,),
    group: int = 1,
    kernel_shape: object = None,
) -> Tensor:
    before, after = pads
    if before != after:
        x, before = functional.pad(x, pads), 0
    return functional.conv1d(x, weight, bias, strides, before, dilations, group)


def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int] = (1,),
    pads: Sequence[int] = (0, 0),
    output_padding: Sequence[int] = (0,),
    dilations: Sequence[int] = (1,),
    group: int = 1,
    kernel_shape: object = None,
) -> Tensor:
    before, after = pads
    full = functional.conv_transpose1d(x, weight, bias, strides, 0, output_padding, group, dilations)
    return full[..., before : full.shape[-1] - after]


def _pad(x: Tensor, pads: Tensor, value: Tensor | None = None, *, mode: bytes = b"constant") -> Tensor:
    widths = pads.view(2, -1).T.flip(0).flatten().tolist()
    if mode == b"constant":
        return functional.pad(x, widths, value=None if value is None else float(value))
    if any(widths[2:]):
        raise NotImplementedError("padding of several axes")
    return functional.pad(x, widths[:2], {b"edge": "replicate", b"reflect": "reflect"}[mode])


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = index if axes is None else int(axes[index]) % x.ndim, 1 if steps is None else int(steps[index])
        kept = range(x.shape[axis])[start:end:step]
        if step < 0:
            x, kept = x.flip(axis), range(x.shape[axis] - 1 - kept.start, x.shape[axis] - 1 - kept.stop, -step)
        x = x[(slice(None),) * axis + (slice(kept.start, kept.stop, kept.step),)]
    return x


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(each % (x.ndim + len(axes)) for each in axes.tolist()):
        x = x.unsqueeze(axis)
    return x


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in ("Add", "Sub", "Mul", "Pow", "Neg", "Abs", "MatMul", "Where")},
    **{name: getattr(torch, name.lower()) for name in ("Exp", "Sin", "Cos", "Tanh", "Sigmoid", "Relu", "Reciprocal")},
    "Cast": lambda x, to: x.to(_dtype(to)),
    "Clip": lambda x, *bounds: x.clamp(*(each if each is None else each.item() for each in bounds)),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda value: value,
    "ConstantOfShape": lambda shape, value: value.reshape(()).expand(shape.tolist()),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(np.broadcast_shapes(x.shape, shape.tolist())),
    "Gather": lambda x, indices, axis=0: x[(slice(None),) * (axis % x.ndim) + (indices,)],
    "Gemm": lambda a, b, c=0, *, alpha=1.0, beta=1.0, transA=0, transB=0: (
        alpha * (a.T if transA else a) @ (b.T if transB else b) + beta * c
    ),
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Pad": _pad,
    "Range": lambda *bounds: torch.arange(*(each.item() for each in bounds)),
    "ReduceL2": lambda x, axes, keepdims=1: x.square().sum(list(map(int, axes)), bool(keepdims)).sqrt(),
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Slice": _slice,
    "Split": lambda x, sizes=None, *, num_outputs, axis=0: (
        x.chunk(num_outputs, axis) if sizes is None else x.split(sizes.tolist(), axis)
    ),
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Tile": lambda x, repeats: x.repeat(repeats.tolist()),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}

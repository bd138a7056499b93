"""Writes a graph as ONNX nodes for TensorRT and ONNX Runtime, with its precision spelt out in casts.

The last node of an operation has the operation's name, and the nodes before it add their operators' names to that.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op
from trtwave.graph.precision import split

_END = np.iinfo(np.int64).max


def to_onnx(graph: Graph, half: set[str], output: str) -> onnx.GraphProto:
    """The nodes and the weights, in opset 17. The operations in `half` run in fp16, and missing samples are silence."""
    writer = _Writer(graph, half)
    for op in graph.ops:
        writer.write(op)
    writer.place = output
    audio = writer.cast(graph.output, np.float32)
    if (missing := -graph.signals[graph.output].extra) > 0:
        audio = writer.padded(audio, (0, missing))
    writer.node("Squeeze", audio, writer.integers(1))
    writer.name_last(output)
    return writer.proto


class _Writer:
    def __init__(self, graph: Graph, half: set[str]) -> None:
        self.graph, self.half, self.proto = graph, half, onnx.GraphProto()
        self.place, self._split = "", half & split(graph)
        self.dtype: DTypeLike = np.float32
        self._taken = set(graph.signals)
        self._casts: dict[str, str] = {}

    def write(self, op: Op) -> None:
        self.place, self.dtype = op.name, np.float16 if op.name in self.half else np.float32
        x, *others = (self.cast(name, self.dtype) for name in op.inputs)
        if op.name in self._split:
            op, x = self._in_halves(op, x)
        count = len(self.proto.node)
        match op:
            case ops.Conv():
                x = self.padded(x, (min(op.padding[0], 0), min(op.padding[1], 0)))
                pads = [max(each, 0) for each in op.padding]
                self._convolution("Conv", op, x, self.floats(op.bias), pads=pads, dilations=[op.dilation])
            case ops.TransposedConv():
                self._transposed(op, x)
            case ops.Pad():
                self.padded(x, op.padding, {"replicate": "edge"}.get(op.mode, op.mode))
            case ops.Repeat():
                x = self.node("Expand", self.node("Unsqueeze", x, self.integers(3)), self.integers(1, 1, 1, op.factor))
                self.node("Reshape", x, self.integers(0, 0, -1))
            case ops.Activation():
                self._activation(op, x)
            case ops.Affine():
                x = x if (op.scale == 1).all() else self.node("Mul", x, self.by_channel(op.scale))
                if op.shift.any():
                    self.node("Add", x, self.by_channel(op.shift))
            case ops.Add() | ops.Multiply():
                self.node("Add" if isinstance(op, ops.Add) else "Mul", x, *others)
            case ops.Select() if op.channels == tuple(range(op.channels[0], op.channels[-1] + 1)):
                self.node("Slice", x, *map(self.integers, (op.channels[0], op.channels[-1] + 1, 1)))
            case ops.Select():
                self.node("Gather", x, self.integers(*op.channels), axis=1)
            case ops.Join():
                self._join(op, [x, *others])
            case ops.Embedding():
                codes = self.node("Gather", x, self.constant(op.channel, np.int64), axis=1)
                rows = self.node("Gather", self.floats(op.table), self.node("Cast", codes, to=onnx.TensorProto.INT32))
                self.node("Transpose", rows, perm=[0, 2, 1])
            case ops.InstanceNorm():
                ones = np.ones(self.graph.signals[op.name].channels)
                self.node("InstanceNormalization", x, self.floats(ones), self.floats(0 * ones), epsilon=op.epsilon)
            case _:
                raise NotImplementedError(f"{type(op).__name__} has no ONNX form")
        if len(self.proto.node) == count:
            self.node("Identity", x)
        self.name_last(op.name)

    def _in_halves(self, op: Op, high: str) -> tuple[Op, str]:
        """With w = w1 + w2 and x = x1 + x2, one convolution of three times the channels gives w1 x1 + w1 x2 + w2 x1."""
        assert isinstance(op, ops.Conv)
        rest = self.node("Sub", op.inputs[0], self.node("Cast", high, to=onnx.TensorProto.FLOAT))
        x = self.node("Concat", high, self.node("Cast", rest, to=onnx.TensorProto.FLOAT16), high, axis=1)
        rounded = op.weight.astype(np.float16)
        return replace(op, weight=np.concatenate([rounded, rounded, op.weight - rounded], 1)), x

    def _convolution(self, kind: str, op: ops.Conv | ops.TransposedConv, x: str, *bias: str, **more: Any) -> str:
        groups, taps = len(op.weight) if op.depthwise else 1, op.weight.shape[2]
        weight = self.floats(op.weight)
        return self.node(kind, x, weight, *bias, strides=[op.stride], group=groups, kernel_shape=[taps], **more)

    def _transposed(self, op: ops.TransposedConv, x: str) -> None:
        """cuDNN crops both ends alike, so any difference is a node of its own."""
        both, adds_rows = max(min(op.crop), 0), min(op.crop) < 0
        x = self._convolution("ConvTranspose", op, x, *([] if adds_rows else [self.floats(op.bias)]), pads=[both] * 2)
        x = self.padded(x, (both - op.crop[0], both - op.crop[1]))
        if adds_rows:
            self.node("Add", x, self.by_channel(op.bias))

    def _activation(self, op: ops.Activation, x: str) -> None:
        uniform = [float(each[0]) for each in op.parameters] if all(map(_uniform, op.parameters)) else None
        match op.function, uniform:
            case "leaky_relu", [0]:
                self.node("Relu", x)
            case "leaky_relu" | "elu", [alpha]:
                self.node("Elu" if op.function == "elu" else "LeakyRelu", x, alpha=alpha)
            case "leaky_relu" | "elu", None:
                self.node(
                    "PRelu", self.node("Elu", x) if op.function == "elu" else x, self.by_channel(op.parameters[0])
                )
            case "snake", _:
                frequency, gain = map(self.by_channel, op.parameters)
                sine = self.node("Sin", self.node("Mul", x, frequency))
                self.node("Add", x, self.node("Mul", self.node("Mul", sine, sine), gain))
            case "clamp", _:
                for kind, bound in zip(("Max", "Min"), op.parameters, strict=True):
                    with np.errstate(over="ignore"):
                        if np.isfinite(bound.astype(self.dtype)).any():
                            x = self.node(kind, x, self.by_channel(bound))
            case _:
                self.node(op.function.capitalize(), x)

    def _join(self, op: ops.Join, parts: list[str]) -> None:
        timed = [bool(self.graph.signals[name].rate) for name in op.inputs]
        if any(timed) and not all(timed):
            rows = self.node("Slice", self.node("Shape", parts[timed.index(True)]), self.integers(2), self.integers(3))
            parts = [part if has else self.node("Expand", part, rows) for part, has in zip(parts, timed, strict=True)]
        self.node("Concat", *parts, axis=1)

    def padded(self, x: str, padding: tuple[int, int], mode: str = "constant") -> str:
        before, after = padding
        if min(padding) < 0:
            x = self.node("Slice", x, *map(self.integers, (max(-before, 0), after if after < 0 else _END, 2)))
        if max(padding) > 0:
            x = self.node("Pad", x, self.integers(0, 0, max(before, 0), 0, 0, max(after, 0)), mode=mode)
        return x

    def cast(self, name: str, dtype: DTypeLike) -> str:
        if (name in self.half) == (dtype == np.float16):
            return name
        if name not in self._casts:
            self._casts[name] = self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return self._casts[name]

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = self._fresh(kind)
        self.proto.node.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def name_last(self, name: str) -> None:
        self.proto.node[-1].name = self.proto.node[-1].output[0] = name

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> str:
        name = self._fresh("constant")
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def floats(self, values: ArrayLike) -> str:
        return self.constant(values, self.dtype)

    def by_channel(self, values: ops.Floats) -> str:
        return self.floats((values[:1] if _uniform(values) else values).reshape(1, -1, 1))

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def _fresh(self, word: str) -> str:
        names = (f"{self.place}/{word}{number or ''}" for number in range(len(self._taken) + 1))
        self._taken.add(name := next(each for each in names if each not in self._taken))
        return name


def _uniform(values: ops.Floats) -> bool:
    return bool((values == values[0]).all())

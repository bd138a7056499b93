"""Rewrites the head of a whole model so that ONNX Runtime runs it well on many cores.

A text encoder's convolutions have many channels and few rows. ONNX Runtime unfolds such a convolution's input on one
thread, and every thread then packs all of it again. A `MatMul` has its weights packed once, at load. The transposes
around the products cancel in ONNX Runtime's optimiser, which can then fuse the layer norms between them too.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from trtwave.graph.importer.source import Source, nodes_of, reads

_END = np.iinfo(np.int64).max


def with_products(head: Source) -> Source:
    """The head with its dense and depthwise 1-D convolutions written as products, which changes their rounding.

    A head that takes a sine stays as it is: a running phase, such as Kokoro's, amplifies any change in rounding.
    """
    if head.opset < 11 or any(node.op_type in ("Sin", "Cos") for node in nodes_of(head.proto.graph)):
        return head
    proto, weights = onnx.ModelProto(), dict(head.weights)
    proto.CopyFrom(head.proto)
    del proto.graph.node[:]
    for node in head.proto.graph.node:
        settings = {each.name: helper.get_attribute_value(each) for each in node.attribute if node.op_type == "Conv"}
        if node.op_type == "Conv" and _is_taken(np.shape(weights.get(node.input[1], ())), settings):
            _add_product(proto.graph, weights, node, settings)
        else:
            proto.graph.node.append(node)
    read = {name for node in proto.graph.node for name in reads(node)}
    return Source(proto, {name: weight for name, weight in weights.items() if name in read})


def _is_taken(shape: tuple[int, ...], settings: dict[str, Any]) -> bool:
    if len(shape) != 3 or settings.get("strides", [1]) != [1] or settings.get("auto_pad", b"NOTSET") != b"NOTSET":
        return False
    groups = settings.get("group", 1)
    return bool(groups == 1 or shape[:2] == (groups, 1))


def _add_product(
    graph: onnx.GraphProto, weights: dict[str, Any], conv: onnx.NodeProto, settings: dict[str, Any]
) -> None:
    """The taps are shifted on the side that has fewer channels: joined before the product, or summed after it."""
    (signal, weight, *bias), (result,) = conv.input, conv.output
    outputs, inputs, taps = weights[weight].shape
    (dilation,), (before, after) = settings.get("dilations", [1]), settings.get("pads", [0, 0])

    def node(kind: str, *operands: str, **attributes: Any) -> str:
        name = f"{result}/{kind}{len(graph.node)}"
        graph.node.append(helper.make_node(kind, operands, [name], name, **attributes))
        return name

    def constant(values: list[int]) -> str:
        return node("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def shifted(rows: str, tap: int, first: int, channels: int) -> str:
        starts, ends = [tap * dilation, first], [(tap + 1 - taps) * dilation or _END, first + channels]
        return node("Slice", rows, constant(starts), constant(ends), constant([1, 2]))

    def product(rows: str, matrix: Any) -> str:
        weights[f"{result}/matrix"] = np.ascontiguousarray(matrix)
        return node("MatMul", rows, f"{result}/matrix")

    rows = node("Transpose", signal, perm=[0, 2, 1])
    if before or after:
        rows = node("Pad", rows, constant([0, before, 0, 0, after, 0]))
    if settings.get("group", 1) > 1:  # Left as a Conv, it would keep the transposes on both sides.
        weights |= {f"{result}/tap{tap}": weights[weight][:, 0, tap].copy() for tap in range(taps)}
        rows = node("Sum", *(node("Mul", shifted(rows, tap, 0, outputs), f"{result}/tap{tap}") for tap in range(taps)))
    elif taps > 1 and outputs < inputs:
        rows = product(rows, weights[weight].transpose(1, 2, 0).reshape(inputs, -1))
        rows = node("Sum", *(shifted(rows, tap, tap * outputs, outputs) for tap in range(taps)))
    else:
        if taps > 1:
            rows = node("Concat", *(shifted(rows, tap, 0, inputs) for tap in range(taps)), axis=2)
        rows = product(rows, weights[weight].T.reshape(-1, outputs))
    if any(bias):
        rows = node("Add", rows, *bias)
    graph.node.append(helper.make_node("Transpose", [rows], [result], conv.name, perm=[0, 2, 1]))

"""Splits a whole model, from tokens to audio, into its encoder and the largest tail that can be imported."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from trtwave.errors import InputError
from trtwave.graph.importer.cut import Flow
from trtwave.graph.importer.head import with_products
from trtwave.graph.importer.signature import imported
from trtwave.graph.importer.source import Session, Source, nodes_of
from trtwave.graph.importer.values import Length, Unsupported
from trtwave.graph.importer.walk import RANDOM, NoAudio, Refused, why_not

Feeds = Mapping[str, NDArray[Any]]

LATENTS = "latents"
"""The encoder's first output, and a single-speaker Piper voice's only one."""

_MAX_CUTS = 12


class Halves(NamedTuple):
    encoder: Source
    """It has the model's own inputs, and an output for each of the tail's."""
    tail: Source
    example: Feeds
    """What the encoder gives for the feeds."""
    obstacle: onnx.NodeProto
    """The last node that could not be taken."""


def split(source: Source, feeds: Feeds) -> Halves:
    """Splits a model with one output. Each node that the tail's import refuses moves the cut further down."""
    flow = Flow(source.proto.graph)
    blocked = flow.foreign()
    refusal = _refusal(flow.producers[blocked[-1]]) if blocked else None
    for _ in range(_MAX_CUTS):
        if not (cut := flow.cut(blocked)):
            break
        try:
            encoder, tail, example = _halves(source, flow, cut, feeds)
            graph = imported(tail, {name: array.shape for name, array in example.items()}).graph
        except Refused as error:
            if error.node.output[0] not in flow.producers:
                break
            refusal = error
            blocked.append(error.node.output[0])
        except (NoAudio, Unsupported):
            break
        else:
            if refusal is None or graph.signals[graph.output].rate == 1:  # A tail that upsamples nothing is no decoder.
                break
            return Halves(with_products(encoder), tail, example, refusal.node)
    (result,) = Session(source).run(feeds)
    if sum(size > 1 for size in result.shape) > 1:
        raise InputError(
            f"this is a text encoder: it gives features {list(result.shape)}, expected audio; give the decoder that "
            "goes with it, or the whole voice"
        )
    raise refusal or InputError("the model has no convolutional decoder at its end")


def _refusal(node: onnx.NodeProto) -> Refused:
    return Refused(node, 0, Unsupported(why_not(node.op_type)))


class _Crossing(NamedTuple):
    """A tensor that goes from the head to the tail, with its value for the feeds."""

    name: str
    value: NDArray[Any]
    time: int | None
    length: Length
    growth: NDArray[np.int64] | None = None
    """If it holds sizes, by how much each grows with a frame. The tail can then work them out for itself."""


def _crossings(head: Source, flow: Flow, cut: Sequence[str], feeds: Feeds) -> list[_Crossing]:
    """Runs the head on the feeds and on half of them. The sizes that differ show each tensor's time axis and rate."""
    for seed, node in enumerate(each for each in nodes_of(head.proto.graph) if each.op_type in RANDOM):
        if not any(each.name == "seed" for each in node.attribute):
            node.attribute.append(helper.make_attribute("seed", float(seed)))  # Two builds then have one example.
    session = Session(head)
    values, others = session.run(feeds), session.run(_shortened(head, feeds))
    axes = [np.flatnonzero(np.subtract(a.shape, b.shape)).tolist() for a, b in zip(values, others, strict=True)]
    rows = [(a.shape[x[0]], b.shape[x[0]]) if x else None for a, b, x in zip(values, others, axes, strict=True)]
    if max(map(len, axes)) != 1:
        raise Unsupported("no tensor, or more than one axis of one, follows the length")
    frames, fewer = min(filter(None, rows), key=lambda each: abs(each[0] - each[1]))
    crossings = []
    for name, value, other, axis, both in zip(cut, values, others, axes, rows, strict=True):
        rate, rest = divmod(both[0] - both[1], frames - fewer) if both else (0, 0)
        length = Length(rate, both[0] - rate * frames if both else 1)
        if rest or length.extra > 1:
            raise Unsupported(f"{name} has no whole number of rows for each frame")
        growth = None
        if not axis and value.dtype == np.int64 and (name not in flow.data or (value != other).any()):
            growth, remainders = np.divmod(value - other, frames - fewer)
            if remainders.any():
                raise Unsupported(f"{name} is a size that does not follow the frames")
        crossings.append(_Crossing(name, value, axis[0] if axis else None, length, growth))
    return sorted(crossings, key=lambda each: (not each.length.rate, each.length.rate))


def _shortened(source: Source, feeds: Feeds) -> Feeds:
    """The feeds with each sequence cut to half, and each input that holds a sequence's length halved too."""
    axes = {
        each.name: [axis for axis, size in enumerate(each.type.tensor_type.shape.dim) if axis and not size.dim_value]
        for each in source.proto.graph.input
    }
    lengths = {feeds[name].shape[axis] for name in axes for axis in axes[name]} - {1}
    tokens, shorter = min(lengths, default=1), {}
    for name, dynamic in axes.items():
        array = feeds[name]
        kept = [
            n * (tokens - tokens // 2) // tokens if axis in dynamic and n > 1 else n
            for axis, n in enumerate(array.shape)
        ]
        is_length = array.dtype.kind == "i" and array.size == 1 and "len" in name.lower()
        shorter[name] = array * (tokens - tokens // 2) // tokens if is_length else array[tuple(map(slice, kept))]
    return shorter


def _halves(source: Source, flow: Flow, cut: Sequence[str], feeds: Feeds) -> tuple[Source, Source, Feeds]:
    crossings = _crossings(source.part(cut), flow, cut, feeds)
    masks = [each for each in crossings if flow.is_sequence_mask(each.name) and (each.value == 1).all()]
    signals = [each for each in crossings if each.growth is None and not any(each is mask for mask in masks)]
    joint = _Joint(source, {*flow.edges})
    for each in signals:
        stem = LATENTS if each.time is not None else f"{(flow.sources(each.name) or ['style'])[0]}_vector"
        joint.carry(each, stem)
    for each in crossings:
        if each.growth is not None:
            joint.measure(each.name, each.value, each.growth, signals[0])
    for mask in masks:
        if alike := next((each for each in signals if each.length == mask.length), None):
            joint.fill(mask, alike)
        else:
            joint.carry(mask, "mask")
    return *joint.halves(), joint.example


class _Joint:
    """Adds nodes on both sides of a cut. The encoder's make the engine's inputs, and the tail's undo that."""

    def __init__(self, source: Source, taken: set[str]) -> None:
        self.source, self.taken = source, taken
        self.example: dict[str, NDArray[Any]] = {}
        self.ports: list[onnx.ValueInfoProto] = []
        self.ending: list[onnx.NodeProto] = []
        self.opening: list[onnx.NodeProto] = []

    def carry(self, crossing: _Crossing, stem: str) -> None:
        """An input needs whole frames, so a surplus row is sent as a vector, and missing rows are filled with zeros."""
        name, value, time, (_, extra), _ = crossing
        if value.ndim > 3 or (time is not None and (not time or len(value) > 1)):
            self._carry_flat(crossing, stem)
        elif time is None or not extra:
            port = self._port(stem, name, value, time)
            self.opening.append(helper.make_node("Identity", [port], [name]))
        elif extra > 0:
            body, end = np.split(value, [-1], time)
            ports = [
                self._port(stem, self._slice(self.ending, name, 0, -1, time), body, time),
                self._port("last_row", self._slice(self.ending, name, -1, np.iinfo(np.int64).max, time), end, None),
            ]
            self.opening.append(helper.make_node("Concat", ports, [name], axis=time))
        else:
            zeros = np.zeros_like(value.take([0] * -extra, time))
            padded = self._node(self.ending, "Concat", name, self._constant(self.ending, zeros), axis=time)
            port = self._port(stem, padded, np.concatenate([value, zeros], time), time)
            self.opening.append(helper.make_node("Identity", [self._slice(self.opening, port, 0, extra, time)], [name]))

    def _carry_flat(self, crossing: _Crossing, stem: str) -> None:
        """A tensor of any other form, such as an LSTM's result, goes as [1, channels, rows]."""
        name, value, time, *_ = crossing
        order = sorted(range(value.ndim), key=lambda axis: axis == time)
        sizes = [-1 if axis == time else value.shape[axis] for axis in order]
        flat = value.transpose(order).reshape(1, -1, 1 if time is None else value.shape[time])
        moved = self._node(self.ending, "Transpose", name, perm=order)
        moved = self._node(self.ending, "Reshape", moved, self._constant(self.ending, [*flat.shape[:2], -1]))
        self.carry(crossing._replace(name=moved, value=flat, time=None if time is None else 2), stem)
        back = self._node(self.opening, "Reshape", moved, self._constant(self.opening, sizes))
        self.opening.append(helper.make_node("Transpose", [back], [name], perm=np.argsort(order).tolist()))

    def fill(self, mask: _Crossing, alike: _Crossing) -> None:
        """Makes a mask of ones, as long as another tensor."""
        nodes = self.opening
        rows = self._node(nodes, "Gather", self._node(nodes, "Shape", alike.name), self._constant(nodes, [alike.time]))
        sizes = [rows if axis == mask.time else self._constant(nodes, [n]) for axis, n in enumerate(mask.value.shape)]
        shape, one = self._node(nodes, "Concat", *sizes, axis=0), numpy_helper.from_array(mask.value.ravel()[:1])
        nodes.append(helper.make_node("ConstantOfShape", [shape], [mask.name], value=one))

    def measure(self, name: str, sizes: NDArray[Any], growth: NDArray[Any], lead: _Crossing) -> None:
        """Computes sizes from the length of the tensor that has a row for each frame."""
        nodes = self.opening
        frames = self._node(nodes, "Gather", self._node(nodes, "Shape", lead.name), self._constant(nodes, lead.time))
        grown = self._node(nodes, "Mul", frames, self._constant(nodes, growth))
        rest = self._constant(nodes, sizes - growth * lead.value.shape[lead.time or 0])
        nodes.append(helper.make_node("Add", [grown, rest], [name]))

    def halves(self) -> tuple[Source, Source]:
        encoder, tail = (self.source.part([self.source.proto.graph.output[0].name]) for _ in range(2))
        encoder.proto.graph.node.extend(self.ending)
        encoder = encoder.part(each.name for each in self.ports)
        graph = encoder.proto.graph
        del graph.input[:], graph.output[:]
        graph.input.extend(self.source.proto.graph.input)
        graph.output.extend(self.ports)

        graph, given = tail.proto.graph, {name for node in self.opening for name in node.output}
        del graph.node[:], graph.input[:]
        graph.node.extend([*self.opening, *self.source.proto.graph.node])
        for node in graph.node[len(self.opening) :]:  # The tail may still need a node's other outputs.
            node.output[:] = [self._fresh("cut/unused") if name in given else name for name in node.output]
        graph.input.extend(self.ports)
        return encoder, tail.part([graph.output[0].name])

    def _port(self, stem: str, tensor: str, value: NDArray[Any], time: int | None) -> str:
        name = self._fresh(stem)
        shape = [f"{name}_rows" if axis == time else size for axis, size in enumerate(value.shape)]
        declared = helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
        if shape[:1] == [1]:
            declared.type.tensor_type.shape.dim[0].dim_param = "batch"
        self.ports.append(declared)
        self.ending.append(helper.make_node("Identity", [tensor], [name]))
        self.example[name] = value
        return name

    def _slice(self, nodes: list[onnx.NodeProto], tensor: str, start: int, end: int, axis: int) -> str:
        return self._node(nodes, "Slice", tensor, *(self._constant(nodes, [each]) for each in (start, end, axis)))

    def _constant(self, nodes: list[onnx.NodeProto], value: Any) -> str:
        return self._node(nodes, "Constant", value=numpy_helper.from_array(np.asarray(value)))

    def _node(self, nodes: list[onnx.NodeProto], kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [self._fresh(f"cut/{kind}")], **attributes))
        return str(nodes[-1].output[0])

    def _fresh(self, stem: str) -> str:
        name = next(name for number in count() if (name := f"{stem}{number or ''}") not in self.taken)
        self.taken.add(name)
        return name

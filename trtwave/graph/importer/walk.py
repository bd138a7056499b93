"""Walks an ONNX model's nodes in order, with a value for each tensor, and builds the graph on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from trtwave.errors import InputError
from trtwave.graph import ops
from trtwave.graph.graph import Graph
from trtwave.graph.importer import idioms, layers, layout, picks, pointwise  # noqa: F401 (they fill RULES)
from trtwave.graph.importer.binding import Binding, Draw
from trtwave.graph.importer.builder import Builder
from trtwave.graph.importer.node import RULES, Node, evaluated, module_of
from trtwave.graph.importer.source import Source, nodes_of, reads
from trtwave.graph.importer.values import Known, Length, Unsupported, Value, View, WrongLength, with_size

TRIALS = 61, 64, 99
"""The lengths in frames at which shapes are followed. They share no factor, so rounding to a multiple shows."""

_DOMAINS = "", "ai.onnx", "com.microsoft"
NOISE = "RandomNormal", "RandomNormalLike"
RANDOM = *NOISE, "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"
_BAKED = "Tracing has probably baked the example's length into the model, as `int()` or `math.ceil` of a size does"
_REASONS = {
    "it carries a state from row to row, which a convolutional decoder does not": ("LSTM", "GRU", "RNN", "CumSum"),
    "it is part of attention or of a classifier, which a convolutional decoder has not": ("Softmax", "Attention"),
    layers.TWO_SIGNALS: ("MatMul", "Einsum"),
    "trtwave has no norm over channels": ("LayerNormalization", "RMSNormalization", "GroupNormalization"),
    pointwise.NO_ERF: ("Erf",),
    "trtwave has no root or logarithm. If it applies to an input, take it before the call": ("Sqrt", "Log"),
    "trtwave takes a Fourier transform only as a convolution, or as `torch.istft` in a module": ("DFT", "STFT"),
    "trtwave draws only Gaussian noise": RANDOM[len(NOISE) :],
}


def why_not(operator: str) -> str:
    return next((reason for reason, some in _REASONS.items() if operator in some), "trtwave has no operation for it")


class Refused(InputError):
    """A node that cannot be taken."""

    def __init__(self, node: onnx.NodeProto, position: int, cause: Unsupported) -> None:
        module = module_of(node)
        place = f"node {node.name!r}" if node.name else f"the node that gives {node.output[0]!r}"
        reason = f"{cause}. {_BAKED}" if isinstance(cause, WrongLength) else cause
        super().__init__(f"{place} ({node.op_type}{module and f', in {module}'}) cannot be compiled: {reason}")
        self.node, self.position, self.cause = node, position, cause


@dataclass(frozen=True, eq=False)
class Imported:
    graph: Graph
    """As the nodes spell it, before any pass."""
    given: tuple[Binding, ...]
    noise: tuple[Draw, ...]
    fixed_frames: int | None
    """The one length that the model was exported for, if it was."""
    runnable: Source
    """The source with its noise as inputs, and without a fixed length."""


def walk(source: Source, given: Sequence[Binding], fixed_frames: int | None = None) -> Imported:
    """Imports a model with one output, whose inputs are as `given` says."""
    walker = _Walker(source, Builder(given, TRIALS if fixed_frames is None else [fixed_frames]))
    nodes, (output,) = source.proto.graph.node, source.proto.graph.output
    last_reader = {name: index for index, node in enumerate(nodes) for name in reads(node)}
    for index, node in enumerate(nodes):
        try:
            walker.visit(node)
        except Unsupported as cause:
            raise Refused(node, index, cause) from None
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            # A rule takes its node to be valid. NumPy finds that it is not, in a damaged file or a wrong reading.
            raise Refused(node, index, Unsupported(f"its inputs and attributes do not fit ({error})")) from error
        for name in node.input:
            if last_reader.get(name) == index and name != output.name:
                walker.values.pop(name, None)
    audio, builder = walker.values.get(output.name), walker.builder
    if not isinstance(audio, View) or audio.signal not in builder.ops:
        raise NoAudio("the model's result is no signal that it computes from its inputs, expected one channel of audio")
    if audio.time is None or audio.channels.size != 1:
        sizes = ", ".join("time" if axis == audio.time else str(n) for axis, n in enumerate(audio.channels.shape))
        raise NoAudio(f"the model's result has the shape [{sizes}], expected one channel of audio")
    graph = builder.graph(builder.rows(audio))
    return Imported(graph, tuple(given), tuple(builder.noise), fixed_frames, walker.runnable())


class NoAudio(InputError):
    """Every node could be taken, but the result is no waveform."""


class _Walker:
    def __init__(self, source: Source, builder: Builder) -> None:
        self.source, self.builder = source, builder
        self.values: dict[str, Value] = {name: Known((weight,)) for name, weight in source.weights.items()}
        self.values |= {each.name: builder.take(each) for each in builder.given}
        self._take_constants(source.proto.graph)
        self._loosened: dict[str, dict[int, NDArray[Any]]] = {}

    def _take_constants(self, graph: onnx.GraphProto) -> None:
        self.values |= {each.name: Known((numpy_helper.to_array(each),)) for each in graph.initializer}

    def visit(self, proto: onnx.NodeProto) -> None:
        if missing := [name for name in proto.input if name and name not in self.values]:
            raise Unsupported(f"no earlier node gives its input {missing[0]!r}")
        node = Node(proto, [self.values[name] if name else None for name in proto.input], self.source.opset)
        results = self._results(node)
        self.values.update(zip(proto.output, results if isinstance(results, tuple) else (results,), strict=False))
        if node.loosened and self.builder.fixed:
            self._loosened[proto.output[0]] = node.loosened

    def _results(self, node: Node) -> Value | tuple[Value, ...]:
        if node.kind == "If":
            return self._branch(node)
        known = all(isinstance(each, Known | None) for each in node.inputs)
        # A convolution of ones that are as long as the utterance is how an inverse STFT sums its windows.
        sums_windows = node.kind in ("Conv", "ConvTranspose") and known and not node.known(0).constant
        if known and not sums_windows and node.kind not in RANDOM:
            return evaluated(node)
        self.builder.place = module_of(node.proto)
        if node.kind in NOISE:
            return self._noise(node)
        if any(isinstance(each, idioms.Moment) for each in node.inputs):
            return idioms.normalised(self.builder, node)
        if any(isinstance(each, picks.Picked) for each in node.inputs):
            return picks.followed(self.builder, node)
        if node.kind not in RULES or node.proto.domain not in _DOMAINS:
            raise Unsupported(why_not(node.kind))
        return RULES[node.kind](self.builder, node)

    def _branch(self, node: Node) -> tuple[Value, ...]:
        if not isinstance(condition := node.inputs[0], Known) or not condition.constant:
            raise Unsupported("the way that it branches depends on the inputs")
        branch = node.get("then_branch" if condition.at(0).item() else "else_branch")
        self._take_constants(branch)
        for inner in branch.node:
            self.visit(inner)
        return tuple(self.values[each.name] for each in branch.output)

    def _noise(self, node: Node) -> View:
        builder = self.builder
        like = node.tensor(0) if node.inputs else Known.of(np.empty(node.get("shape"), bool))
        shapes = builder.shapes(like)
        time, length = (like.time, like.length) if isinstance(like, View) else builder.time_of(shapes)
        if time is None and builder.fixed and like.rank == 3 and shapes[0][2] % builder.trials[0] == 0:
            time, length = 2, Length(shapes[0][2] // builder.trials[0], 0)  # No signal is as long as it yet.
        if time is not None and length.extra > 0:
            raise Unsupported(f"its noise has {length.extra} rows more than a whole number for each frame")
        name = next(f"noise{n}" for n in range(len(builder.signals) + 1) if f"noise{n}" not in builder.signals)
        short, scale, mean = -min(length.extra, 0), node.get("scale", 1.0), node.get("mean", 0.0)
        binding = Draw(name, with_size(shapes[0], time, 1), time, length.rate, False, False, short, scale, mean)
        builder.noise.append(binding)
        builder.bypassed[node.proto.output[0]] = name
        view = builder.take(binding)
        if short:
            view = builder.along_time(view, ops.Pad, padding=(0, -short))
        return builder.affine(view, scale, mean)

    def runnable(self) -> Source:
        """A copy of the source whose random nodes have become inputs, and whose nodes take any length."""
        output = self.source.proto.graph.output[0].name
        source = self.source.part([output])
        graph = source.proto.graph
        for node in nodes_of(graph):
            result = node.output[0]
            for index, value in self._loosened.get(result, {}).items():
                node.input[index] = f"{result}/any_length{index}" if value.size else ""
                graph.initializer.append(numpy_helper.from_array(value, node.input[index]))
            if name := self.builder.bypassed.get(result):
                node.CopyFrom(helper.make_node("Identity", [name], [result]))
        for each in self.builder.noise:
            graph.input.append(helper.make_tensor_value_info(each.name, onnx.TensorProto.FLOAT, None))
        return source.part([output])

"""An ONNX model as the importer reads it, and as ONNX Runtime runs it for the reference."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from trtwave.core.packages import import_onnxruntime
from trtwave.errors import InputError

_DAMAGED = "this ONNX file is damaged or cut short; download or export it again"
_NARROW = TensorProto.FLOAT16, TensorProto.BFLOAT16
_SMALL = 64
"""A tensor with more elements than this is a weight. Smaller ones may decide shapes, and stay in the model."""
_QUANTISED = "Quantize", "Dequantize", "DynamicQuantize", "QLinear", "ConvInteger", "MatMulInteger", "MatMulNBits"


@dataclass(frozen=True, eq=False)
class Source:
    """A model in fp32. Its weights are held apart, so that nothing copies them and protobuf's 2 GiB is no limit."""

    proto: onnx.ModelProto = field(repr=False)
    weights: Mapping[str, NDArray[np.float32]] = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            proto = onnx.load(path, format="protobuf")
        except DecodeError:
            raise InputError(_DAMAGED) from None
        except (onnx.checker.ValidationError, ValueError) as error:
            raise InputError(f"its weights are in another file, which must lie beside it, whole ({error})") from None
        try:
            return cls.of(proto)
        except InputError:
            raise
        except (ValueError, TypeError, KeyError) as error:  # A tensor of the wrong size, or a name that is no text.
            raise InputError(_DAMAGED) from error

    @classmethod
    def of(cls, proto: onnx.ModelProto, weights: Mapping[str, NDArray[np.float32]] | None = None) -> Self:
        """Normalises a model, changing `proto` in place. `weights` are initializers that it was saved without."""
        if not (proto.graph.node and proto.graph.output and proto.opset_import):
            raise InputError(_DAMAGED)
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto)
        graph, weights = proto.graph, dict(weights or {})
        if quantised := next((each for each in nodes_of(graph) if each.op_type.startswith(_QUANTISED)), None):
            raise InputError(
                f"this model is quantised (it has a {quantised.op_type} node), expected floating-point weights; "
                "give the original model"
            )
        _sort(graph)
        _widen(graph)
        for node in nodes_of(graph):
            _spell_out_padding(node)
        for tensor in graph.initializer:
            if (array := numpy_helper.to_array(tensor)).dtype == np.float32 and array.size > _SMALL:
                weights[tensor.name] = array
        keep(graph.initializer, lambda each: each.name not in weights)
        for name in [name for name, weight in weights.items() if weight.size <= _SMALL or weight.dtype != np.float32]:
            graph.initializer.append(numpy_helper.from_array(weights.pop(name), name))
        constants = weights.keys() | {each.name for each in graph.initializer}
        keep(graph.input, lambda each: each.name not in constants)
        proto.ir_version = max(proto.ir_version, 4)  # Before that, every initializer had to be an input too.
        # Parsing it again frees the memory of the tensors that were taken out.
        return cls(onnx.load_from_string(proto.SerializeToString()), weights)

    @property
    def opset(self) -> int:
        return int(max((each.version for each in self.proto.opset_import if each.domain in ("", "ai.onnx")), default=0))

    def part(self, outputs: Iterable[str]) -> "Source":
        """A copy that gives these outputs, with only the nodes, inputs and weights that they need."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        graph, outputs = proto.graph, list(outputs)
        needed = set(outputs)
        for index in reversed(range(len(graph.node))):
            if needed.isdisjoint(graph.node[index].output):
                del graph.node[index]
            else:
                needed.update(reads(graph.node[index]))
        keep(graph.input, lambda each: each.name in needed)
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        keep(graph.initializer, lambda each: each.name in needed)
        # The recorded shapes decide ONNX Runtime's fusions, and so its rounding, which Kokoro's phase amplifies.
        keep(graph.value_info, lambda each: each.name in needed)
        return Source(proto, {name: weight for name, weight in self.weights.items() if name in needed})

    def audio_part(self) -> "Source":
        """The part that gives the audio, which is the output that is named so, or else the first."""
        names = [each.name for each in self.proto.graph.output]
        named = [name for name in names if name.lower().startswith(("audio", "wav")) and "len" not in name]
        return self.part((named or names)[:1])

    def whole(self) -> bytes:
        """As one ONNX file."""
        proto = onnx.ModelProto()
        proto.CopyFrom(self.proto)
        proto.graph.initializer.extend(numpy_helper.from_array(weight, name) for name, weight in self.weights.items())
        return bytes(proto.SerializeToString())


class RunError(InputError):
    """A model fails on some inputs."""


class Session:
    """Runs a source on the CPU as it is written, and at any length, whatever sizes it declares."""

    def __init__(self, source: Source) -> None:
        onnxruntime, proto = import_onnxruntime(), onnx.ModelProto()
        proto.CopyFrom(source.proto)
        del proto.graph.value_info[:]
        for each in proto.graph.input:
            each.type.tensor_type.ClearField("shape")
        for name, weight in source.weights.items():
            stub = proto.graph.initializer.add(name=name, dims=weight.shape, data_type=TensorProto.FLOAT)
            stub.data_location = TensorProto.EXTERNAL
            stub.external_data.add(key="location", value="in memory")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Errors arrive as exceptions.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(each) for each in source.weights.values()]
        options.add_external_initializers(list(source.weights), self._weights)
        self._types = {each.name: dtype_of(each) for each in proto.graph.input}
        try:
            self._session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions have no common base.
            raise InputError(f"ONNX Runtime cannot load the model ({str(error)[:300]})") from error

    def run(self, feeds: Mapping[str, Any]) -> list[NDArray[Any]]:
        try:
            return list(self._session.run(None, {name: np.asarray(feeds[name], t) for name, t in self._types.items()}))
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run the model ({str(error)[:300]})") from error


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    if not value.type.tensor_type.elem_type:
        raise InputError(f"its input {value.name!r} is not a tensor")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Every node, including those in the branches of an `If`."""
    for node in graph.node:
        yield node
        for branch in _branches(node):
            yield from nodes_of(branch)


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and those of the nodes in its branches."""
    inner = [name for branch in _branches(node) for each in branch.node for name in reads(each)]
    return [name for name in (*node.input, *inner) if name]


def keep(entries: Any, wanted: Any) -> None:
    """Filters a repeated field in place."""
    for index in reversed(range(len(entries))):
        if not wanted(entries[index]):
            del entries[index]


def _branches(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == each.GRAPH]


def _sort(graph: onnx.GraphProto) -> None:
    """Puts each node after those that it reads. Converters to fp16 add their casts at the end."""
    if not all(isinstance(name, str) for node in graph.node for name in (node.name, *node.input, *node.output)):
        raise InputError(_DAMAGED)
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    edges = [(makers[name], index) for index, node in enumerate(graph.node) for name in reads(node) if name in makers]
    if any(maker > reader for maker, reader in edges):
        import networkx  # It takes half a second, and most files are sorted.

        order = networkx.DiGraph(edges)
        order.add_nodes_from(range(len(graph.node)))
        if not networkx.is_directed_acyclic_graph(order):
            raise InputError(_DAMAGED)
        nodes = [graph.node[index] for index in networkx.lexicographical_topological_sort(order)]
        del graph.node[:]
        graph.node.extend(nodes)


def _widen(graph: onnx.GraphProto) -> None:
    """Makes every 16-bit float a float32, and erases the example's shapes from the branches of an `If`."""
    attributes = [each for node in graph.node for each in node.attribute]
    for tensor in (*graph.initializer, *(each.t for each in attributes if each.type == each.TENSOR)):
        if tensor.data_type in _NARROW:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i in _NARROW:
            attribute.i = TensorProto.FLOAT
        elif attribute.type == attribute.GRAPH:
            _widen(attribute.g)
            del attribute.g.value_info[:]
            for value in attribute.g.output:
                value.ClearField("type")
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in _NARROW:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def _spell_out_padding(node: onnx.NodeProto) -> None:
    """torch exports `padding="same"` as `auto_pad`, which ONNX Runtime refuses together with a dilation."""
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute if node.op_type == "Conv"}
    if given.get("auto_pad") == b"SAME_UPPER" and {"kernel_shape", "dilations"} <= given.keys():
        spans = (np.array(given["kernel_shape"]) - 1) * given["dilations"]
        if set(given.get("strides", [1])) == {1}:
            keep(node.attribute, lambda each: each.name not in ("auto_pad", "pads"))
            node.attribute.append(
                onnx.helper.make_attribute("pads", [*(spans // 2).tolist(), *((spans + 1) // 2).tolist()])
            )

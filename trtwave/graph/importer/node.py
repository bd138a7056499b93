"""An ONNX node with the values of its inputs, and the table of rules that turn nodes into operations."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from trtwave.graph.importer.builder import Builder
from trtwave.graph.importer.values import Idiom, Known, Unsupported, Value, View, WrongLength


@dataclass
class Node:
    proto: onnx.NodeProto
    inputs: Sequence[Value | None]
    opset: int
    loosened: dict[int, NDArray[Any]] = field(default_factory=dict)
    """If the model has a fixed length: new constants for some inputs, by index, that make the node take any length."""

    @property
    def kind(self) -> str:
        return self.proto.op_type

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {each.name: helper.get_attribute_value(each) for each in self.proto.attribute}
        return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def tensor(self, index: int) -> View | Known:
        value = self.inputs[index]
        if isinstance(value, View | Known):
            return value
        raise Unsupported(value.refusal if isinstance(value, Idiom) else "it takes a sequence")

    def view(self, index: int = 0) -> View:
        if isinstance(value := self.tensor(index), View):
            return value
        raise Unsupported("the model's inputs decide its parameters, expected constant ones")

    def known(self, index: int, attribute: str = "", default: Any = None) -> Known:
        """An input that does not depend on the model's. Older opsets give some as attributes."""
        if not self.has(index):
            return Known.of(self.get(attribute, default))
        if isinstance(value := self.tensor(index), Known):
            return value
        raise Unsupported(f"its input {self.proto.input[index]!r} depends on the model's inputs, expected a constant")

    def constant(self, index: int, attribute: str = "", default: Any = None) -> NDArray[Any]:
        if not (known := self.known(index, attribute, default)).constant:
            raise WrongLength(f"its input {self.proto.input[index]!r} changes with the length")
        return known.arrays[0]

    def axes(self, index: int, rank: int, default: Any = ()) -> list[int]:
        return [int(axis) % rank for axis in np.ravel(self.constant(index, "axes", default))]

    def axis(self, rank: int, default: int = 0) -> int:
        return int(self.get("axis", default)) % rank


Rule = Callable[[Builder, Node], Value | tuple[Value, ...]]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}
"""The rule of each ONNX operator. It gives the node's results, and is skipped if all its inputs are `Known`."""


def rule(*operators: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def evaluated(node: Node) -> tuple[Known, ...]:
    """Computes a node whose inputs are all known, with ONNX's reference implementation."""
    if node.kind == "Constant" and "value" in node.attributes:
        return (Known((numpy_helper.to_array(node.get("value")),)),)
    inputs = {f"in{index}": each for index, each in enumerate(node.inputs) if isinstance(each, Known)}
    # Without their own names, equal nodes share an evaluator, which is slow to make.
    names = [name and f"in{index}" for index, name in enumerate(node.proto.input)]
    outputs = [f"out{index}" for index in range(len(node.proto.output))]
    alone = helper.make_node(node.kind, names, outputs, domain=node.proto.domain)
    alone.attribute.extend(node.proto.attribute)
    trials = range(max((len(each.arrays) for each in inputs.values()), default=1))
    try:
        evaluator = _evaluator(alone.SerializeToString(), node.opset)
        with np.errstate(all="ignore"):
            results = [evaluator.run(None, {name: each.at(n) for name, each in inputs.items()}) for n in trials]
    except Exception as error:  # Each operator raises whatever NumPy does.
        raise Unsupported(f"its constant result cannot be computed ({str(error)[:200]})") from error
    return tuple(Known.of(*each) for each in zip(*results, strict=True))


@lru_cache
def _evaluator(serialized: bytes, opset: int) -> ReferenceEvaluator:
    node = onnx.NodeProto.FromString(serialized)
    takes, gives = ([onnx.ValueInfoProto(name=name) for name in each if name] for each in (node.input, node.output))
    return ReferenceEvaluator(helper.make_graph([node], "", takes, gives), {"": opset})


def same_at_every_length(values: Sequence[Any], what: str) -> Any:
    if any(each != values[0] for each in values):
        raise WrongLength(f"{what} changes with the length")
    return values[0]


def module_of(node: onnx.NodeProto) -> str:
    """The dotted path of the torch module that a node comes from, as far as its exporter recorded it."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and re.fullmatch(r"\[('[\w.]*'(, )?){2,}\]", entry.value):
            return str(re.findall(r"'([\w.]*)'", entry.value)[-2])
    # TorchScript names a node `/model/model.1/conv/Conv`, and adds `_1` to the module of a second call.
    scopes = node.name.rpartition("/")[0].strip("/").split("/")
    kept = [each for each, inner in zip(scopes, [*scopes[1:], ""], strict=True) if not inner.startswith(f"{each}.")]
    weights = (name.removesuffix(".weight") for name in node.input if name.endswith(".weight"))
    return ".".join(kept) or next(weights, "")

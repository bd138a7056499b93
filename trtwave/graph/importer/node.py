"""An ONNX node with the values of its inputs, and the table of rules that turn nodes into operations."""

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray

from trtwave.graph.importer.builder import BAKED, Builder
from trtwave.graph.importer.values import Idiom, Known, Unsupported, Value, View


@dataclass
class Node:
    proto: onnx.NodeProto
    inputs: Sequence[Value | None]
    opset: int
    loosened: dict[int, NDArray[Any]] = field(default_factory=dict)
    """For a model of fixed length: constants for some of the inputs, with which the node works at every length."""

    @property
    def kind(self) -> str:
        return self.proto.op_type

    @cached_property
    def attributes(self) -> dict[str, Any]:
        values = {each.name: onnx.helper.get_attribute_value(each) for each in self.proto.attribute}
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
            raise Unsupported(f"its input {self.proto.input[index]!r} changes with the length. {BAKED}")
        return known.arrays[0]

    def axes(self, index: int, rank: int, default: Any = ()) -> list[int]:
        return [int(axis) % rank for axis in np.ravel(self.constant(index, "axes", default))]

    def axis(self, rank: int, default: int = 0) -> int:
        return int(self.get("axis", default)) % rank


Rule = Callable[[Builder, Node], Value | tuple[Value, ...]]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}
"""By operator. A rule sees only nodes that have an input which is not `Known`, and gives a value for each output."""


def rule(*operators: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def same_at_every_length(values: Sequence[Any], what: str) -> Any:
    if any(each != values[0] for each in values):
        raise Unsupported(f"{what} changes with the length. {BAKED}")
    return values[0]


def module_of(node: onnx.NodeProto) -> str:
    """The dotted path of the torch module that a node comes from, as far as its exporter recorded it."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes" and re.fullmatch(r"\[('[\w.]*'(, )?){2,}\]", entry.value):
            return str(ast.literal_eval(entry.value)[-2])
    # TorchScript names a node `/model/model.1/conv/Conv`, and adds `_1` to the module of a second call.
    scopes = node.name.rpartition("/")[0].strip("/").split("/")
    kept = [each for each, inner in zip(scopes, [*scopes[1:], ""], strict=True) if not inner.startswith(f"{each}.")]
    weights = (name.removesuffix(".weight") for name in node.input if name.endswith(".weight"))
    return ".".join(kept) or next(weights, "")

"""Chooses where a whole model is cut into a head, which ONNX Runtime runs, and a tail, which is compiled.

The head holds every node that cannot be taken, and all that such a node depends on. The tail holds every other
convolution, and all that depends on one. Between the two, the cut goes where the fewest tensors cross it.
"""

from collections.abc import Collection

import networkx
import onnx

from trtwave.graph.importer.node import RULES
from trtwave.graph.importer.source import reads
from trtwave.graph.importer.walk import NOISE

_CONVOLUTIONS = "Conv", "FusedConv", "ConvTranspose"
_SHAPES = "Shape", "Size"
_COMPARISONS = "Less", "LessOrEqual", "Greater", "GreaterOrEqual"
_IN_IDIOMS = "If", "Sqrt", *NOISE
_REARRANGING = "Cast", "Unsqueeze", "Squeeze", "Reshape", "Expand", "Transpose", "Identity"
_BOOLEAN = 1000
"""The cost of cutting at a comparison, whose result no engine takes. A size costs nothing, and any other tensor 1."""


class Flow:
    """Which tensors of a model depend on which. Constants are left out, since both halves can have them."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.inputs = [each.name for each in graph.input]
        self.edges = networkx.DiGraph()
        self.edges.add_nodes_from(self.inputs)
        self.producers: dict[str, onnx.NodeProto] = {}
        self.data = set(self.inputs)
        """The tensors that depend on the inputs' values, and not just on their sizes."""
        for node in graph.node:
            operands = [name for name in reads(node) if name in self.edges]
            for result in filter(None, node.output) if operands else ():
                self.edges.add_edges_from((name, result) for name in operands)
                self.producers[result] = node
                if node.op_type not in _SHAPES and not self.data.isdisjoint(operands):
                    self.data.add(result)

    def foreign(self) -> list[str]:
        """The results of the nodes that no rule could take, whatever their shapes."""
        return [
            name
            for name, node in self.producers.items()
            if name in self.data
            and (
                node.op_type not in (*RULES, *_IN_IDIOMS)
                or (node.op_type in ("MatMul", "Einsum") and self.data >= {*node.input})
            )
        ]

    def cut(self, blocked: Collection[str]) -> list[str]:
        """The tensors that the head gives to the tail, in the model's order. There are none if there is no tail."""
        head = _reached(self.edges.reverse(copy=False), blocked) | set(self.inputs)
        layers = {name for name, node in self.producers.items() if node.op_type in _CONVOLUTIONS}
        if not (tail := _reached(self.edges, (layers & self.data) - head)):
            return []
        # Each tensor is an edge that can be cut, between its making and its use. The other edges cannot be cut, and
        # run both ways, so that the head never reads a tensor of the tail.
        network = networkx.DiGraph()
        for name in self.edges:
            cost = _BOOLEAN if self._made_by(name, _COMPARISONS) else int(name in self.data)
            network.add_edge(("use", name), ("make", name), capacity=cost)
        for operand, result in self.edges.edges:
            network.add_edges_from([(("make", result), ("use", operand)), (("make", operand), ("make", result))])
        network.add_edges_from((("make", name), "head") for name in head)
        network.add_edges_from(("tail", ("make", name)) for name in tail)
        # The flow runs from the tail to the head, since of several best cuts this gives the one nearest its sink.
        _, (_, earlier) = networkx.minimum_cut(network, "tail", "head")
        head = {name for name in self.edges if ("make", name) in earlier}
        return [name for name in (*self.inputs, *self.producers) if name in head and not head >= {*self.edges[name]}]

    def is_sequence_mask(self, name: str) -> bool:
        """Whether it is `arange(lengths.max()) < lengths`, which is all ones for a single utterance."""
        origin = self._origin(name)
        if not self._made_by(origin, _COMPARISONS):
            return False
        operands = map(self._origin, self.producers[origin].input)
        return any(self._made_by(each, ["Range"]) and each in self.data for each in operands)

    def sources(self, name: str) -> list[str]:
        """The model's inputs on which a tensor depends."""
        earlier = _reached(self.edges.reverse(copy=False), [name])
        return [each for each in self.inputs if each in earlier]

    def _origin(self, name: str) -> str:
        while self._made_by(name, _REARRANGING):
            name = self.producers[name].input[0]
        return name

    def _made_by(self, name: str, operators: Collection[str]) -> bool:
        return name in self.producers and self.producers[name].op_type in operators


def _reached(edges: networkx.DiGraph, starts: Collection[str]) -> set[str]:
    return {name for layer in networkx.bfs_layers(edges, list(starts)) for name in layer} if starts else set()

"""A graph as a torch module: in the arithmetic of its exported model, or as a benchmark's peer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trtwave.checkpoints.weights import as_half
from trtwave.core.precision import Precision
from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op
from trtwave.graph.passes.anti_aliased import spelt_out
from trtwave.graph.precision import halved, split
from trtwave.models.deployable import Deployable, buffer
from trtwave.models.reference import Reference


def exported(graph: Graph, precision: Precision) -> tuple[Graph, set[str]]:
    """The graph that is written as ONNX, and its operations that run in fp16, with the weights that they use."""
    graph = spelt_out(graph)
    half = halved(graph) if precision == "fp16" else set()
    in_halves = split(graph)

    def rounded(op: Op) -> Op:
        if op.name not in half or not isinstance(op, ops.Conv | ops.TransposedConv):
            return op
        weight, bias = as_half(op.weight, op.name), as_half(op.bias, op.name)
        return replace(op, weight=op.weight if op.name in in_halves else weight, bias=bias)  # type: ignore[arg-type]

    return replace(graph, ops=list(map(rounded, graph.ops))), half


def _audio(graph: Graph, arrays: Sequence[Tensor], named: dict[str, Tensor], step: Any) -> Tensor:
    inputs = dict(zip((each.name for each in graph.inputs), arrays, strict=False)) | named
    return nn.functional.pad(graph.run(inputs, step)[:, 0], (0, -graph.signals[graph.output].extra))


class _Layer(nn.Module):
    """One operation. In fp16 it computes in fp32 from rounded inputs and rounds once, as a tensor core does."""

    def __init__(self, op: Op, half: set[str], in_halves: bool) -> None:
        """`half` names the operations that run in fp16, whose results are rounded already."""
        super().__init__()
        self.op, self.half_ops, self.in_halves = op, half, in_halves
        # As buffers, the weights move with the module, and no call has to copy them.
        self._buffers.update({name: buffer(np.asarray(weight)) for name, weight in op.weights.items()})

    def forward(self, *inputs: Tensor) -> Tensor:
        op = replace(self.op, **self._buffers)  # type: ignore[arg-type]
        if op.name not in self.half_ops:
            return op.compute(*inputs)
        operands = [x if name in self.half_ops else x.half().float() for name, x in zip(op.inputs, inputs, strict=True)]
        if self.in_halves:
            operands[0] = operands[0] + (inputs[0] - operands[0]).half()
        return op.compute(*operands).half().float()


class DeployableDecoder(Deployable):
    def __init__(self, graph: Graph, precision: Precision) -> None:
        super().__init__()
        self.graph, half = exported(graph, precision)
        self.like = nn.Buffer(torch.zeros(()))
        in_halves = split(self.graph)
        self._modules.update({op.name: _Layer(op, half, op.name in in_halves) for op in self.graph.ops})

    def forward(self, /, *arrays: Tensor, **named: Tensor) -> Tensor:
        layers: Any = self._modules
        return _audio(self.graph, arrays, named, lambda op, inputs: layers[op.name](*inputs))


class GraphPeer(Reference):
    """Stands in for the module in a benchmark, where the source is a file."""

    def __init__(self, graph: Graph, device: torch.device | str, dtype: torch.dtype) -> None:
        super().__init__()
        self.like = nn.Parameter(torch.zeros((), device=device, dtype=dtype), requires_grad=False)

        def placed(op: Op) -> Op:
            tensors: Any = {key: torch.tensor(np.asarray(each)).to(self.like) for key, each in op.weights.items()}
            return replace(op, **tensors)

        self.graph = replace(graph, ops=list(map(placed, graph.ops)))
        self.graph.readers  # noqa: B018 (torch.compile cannot fill a cached property)

    def forward(self, /, *arrays: Tensor, **named: Tensor) -> Tensor:
        return _audio(self.graph, arrays, named, lambda op, inputs: op.compute(*inputs))

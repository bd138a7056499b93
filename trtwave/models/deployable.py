"""The parts from which a model builds its deployable module, which is traced to ONNX.

A node of the ONNX model is named for the submodule that computes it, so `flow.3.layer.2.dilated` becomes
`flow3/layer2/dilated`. Build logs, profiles and tactic diffs show these names. To name an operation, make it a `Step`.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trtwave.checkpoints.weights import check_fits_half
from trtwave.core.precision import Precision
from trtwave.graph.names import layer_name
from trtwave.models.reference import Vocoding

DTYPES: dict[Precision, torch.dtype] = {"fp16": torch.float16, "fp32": torch.float32}

T = TypeVar("T")
_TRACER = threading.Lock()


def tracing(function: Callable[..., T], *args: Any) -> T:
    """Calls a function that uses torch's exporter, one at a time, since that keeps its state in globals.

    It runs in a new thread, which has none of the caller's autocast or tensor modes: those would be traced into the
    graph. A new thread also has a short Python stack, which the tracer records for every node.
    """
    with _TRACER, ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


class Deployable(Vocoding):
    """A model with its rewrites applied and its casts written out. Inputs and audio are float32 at any precision.

    `forward` is traced once for every shape, so it must not branch on its inputs' sizes or values.
    """

    def rounded(self, precision: Precision) -> Self:
        """Rounds the weights of every `Conv`, and nothing else. A weight past fp16's range is an `InputError`."""
        for name, layer in layers(self) if precision == "fp16" else ():
            if isinstance(layer, Conv):
                for key, weight in layer.named_buffers(recurse=False):
                    check_fits_half(weight.numpy(), name)
                    setattr(layer, key, weight.half())  # NumPy rounds several times more slowly.
        return self.eval()


def layers(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Every submodule, by its name in the ONNX model."""
    return ((layer_name(path), layer) for path, layer in module.named_modules() if path)


def buffer(array: NDArray[np.float32]) -> Tensor:
    """An array as a module's weight. It is copied only if it is not contiguous."""
    return nn.Buffer(torch.from_numpy(np.require(array, np.float32, ("C", "W"))))


class Step(nn.Module):
    """Gives a function a name. With `to`, here and below, the result is then cast to that type."""

    def __init__(self, function: Callable[..., Any], to: torch.dtype | None = None) -> None:
        super().__init__()
        self.function, self.cast = function, to and Cast(to)

    def forward(self, *inputs: Any) -> Any:
        result = self.function(*inputs)
        return self.cast(result) if self.cast else result


class Cast(nn.Module):
    """A change of type, which leaves no node if there is none."""

    def __init__(self, to: torch.dtype) -> None:
        super().__init__()
        self.dtype = to

    def forward(self, x: Tensor) -> Tensor:
        return x if x.dtype == self.dtype else x.to(self.dtype)


class Conv(nn.Module):
    """A 1-D convolution, whose weight is [outputs, inputs, taps] or a matrix. By default it keeps the length."""

    def __init__(
        self,
        weight: NDArray[np.float32],
        bias: NDArray[np.float32] | None = None,
        *,
        dilation: int = 1,
        padding: int | None = None,
        to: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.weight, self.bias = buffer(np.atleast_3d(weight)), None if bias is None else buffer(bias)
        self.dilation, self.cast = dilation, to and Cast(to)
        self.padding = dilation * (self.weight.shape[2] // 2) if padding is None else padding

    def forward(self, x: Tensor) -> Tensor:
        result = self.convolve(x)
        return self.cast(result) if self.cast else result

    def convolve(self, x: Tensor) -> Tensor:
        return nn.functional.conv1d(x, self.weight, self.bias, padding=self.padding, dilation=self.dilation)


class Operator(nn.Module):
    """A step that is traced as the one node that `symbolic` gives, and not as the calls that `compute` makes."""

    def compute(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def symbolic(self, graph: Any, *inputs: Any) -> Any:
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> Tensor:
        result: Tensor = _Opaque.apply(self, *inputs)  # type: ignore[no-untyped-call]
        return result


class _Opaque(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operator: Operator, *inputs: Tensor) -> Tensor:
        return operator.compute(*inputs)

    @staticmethod
    def symbolic(graph: Any, operator: Operator, *inputs: Any) -> Any:
        return operator.symbolic(graph, *inputs)


class Pad(Operator):
    """Pads each axis with a constant. torch's own rule for this spends eight more nodes on reordering the widths."""

    def __init__(
        self, before: Sequence[int], after: Sequence[int], value: float = 0.0, to: torch.dtype | None = None
    ) -> None:
        super().__init__()
        self.before, self.after, self.value, self.cast = before, after, value, to and Cast(to)

    def compute(self, *inputs: Tensor) -> Tensor:
        widths = [
            width for axis in reversed(range(len(self.before))) for width in (self.before[axis], self.after[axis])
        ]
        return nn.functional.pad(inputs[0], widths, value=self.value)

    def symbolic(self, graph: Any, *inputs: Any) -> Any:
        constants = torch.tensor([*self.before, *self.after]), torch.tensor(self.value, dtype=inputs[0].type().dtype())
        return graph.op("Pad", inputs[0], *(graph.op("Constant", value_t=each) for each in constants))

    def forward(self, *inputs: Tensor) -> Tensor:
        result = super().forward(*inputs)
        return self.cast(result) if self.cast else result


class Plugin(Operator):
    """An operator of a TensorRT plugin. Its `fields`, which may be arrays, become the node's attributes."""

    def __init__(self, domain: str, kind: str, fields: Mapping[str, Any], channels: int) -> None:
        """The result has this many channels, and otherwise the type and shape of the last input."""
        super().__init__()
        self.domain, self.kind, self.fields, self.channels = domain, kind, fields, channels

    def compute(self, *inputs: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            raise NotImplementedError(f"{self.kind} runs in TensorRT only. In PyTorch, run the plain model.")
        return inputs[-1][:, :1].repeat(1, self.channels, 1)

    def symbolic(self, graph: Any, *inputs: Any) -> Any:
        result = graph.op(f"{self.domain}::{self.kind}", *inputs)
        return result.setType(inputs[-1].type().with_sizes([None, self.channels, None]))

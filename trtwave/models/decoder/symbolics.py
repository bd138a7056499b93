"""Our own ONNX forms of a few torch operators, which replace the TorchScript exporter's while a module is traced.

The exporter's forms of convolution and of the norms fail where it has lost track of a size, as it does after any
padding, and the importer needs no sizes. Its `repeat_interleave` changes every -1 in the trace when the axis is -1.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.onnx import symbolic_helper, utils

OPSET = 17


def _constant(graph: Any, value: Any) -> Any:
    return graph.op("Constant", value_t=torch.tensor(value))


def _given(value: Any) -> bool:
    return not value.node().mustBeNone()


@symbolic_helper.parse_args("v", "v", "v", "is", "is", "is", "i", "is", "i", "i", "i", "i", "i")
def _convolution(
    graph: Any,
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: int,
    output_padding: list[int],
    groups: int,
    benchmark: int,
    deterministic: int,
    cudnn: int,
    tf32: int = 0,
) -> Any:
    settings = {"strides_i": stride, "pads_i": padding * 2, "dilations_i": dilation, "group_i": groups}
    operands = [x, weight, bias] if _given(bias) else [x, weight]
    if transposed:
        return graph.op("ConvTranspose", *operands, output_padding_i=output_padding, **settings)
    return graph.op("Conv", *operands, **settings)


@symbolic_helper.parse_args("v", "v", "v", "v", "v", "b", "f", "f", "b")
def _norm(
    graph: Any,
    x: Any,
    scale: Any,
    shift: Any,
    mean: Any,
    variance: Any,
    own: bool,
    momentum: float,
    eps: float,
    cudnn: bool,
) -> Any:
    """An instance norm or a batch norm. With `own` it measures its statistics, and otherwise it is given them."""
    channels = graph.op("Shape", x, start_i=1, end_i=2)
    affine = [
        each if _given(each) else graph.op("ConstantOfShape", channels, value_t=torch.tensor([default]))
        for each, default in ((scale, 1.0), (shift, 0.0))
    ]
    if own and graph.original_node.kind() == "aten::instance_norm":
        return graph.op("InstanceNormalization", x, *affine, epsilon_f=eps)
    statistics = affine if own else (mean, variance)  # It may have none, and the importer refuses this mode anyway.
    return graph.op("BatchNormalization", x, *affine, *statistics, epsilon_f=eps, training_mode_i=own)


def _repeat_interleave(graph: Any, x: Any, repeats: Any, axis: Any, size: Any = None) -> Any:
    number = int(symbolic_helper._parse_arg(axis, "i")) if _given(axis) else 0
    x = x if _given(axis) else graph.op("Reshape", x, _constant(graph, [-1]))
    times = graph.op("Reshape", repeats, graph.op("Constant", value_t=torch.zeros(0, dtype=torch.int64)))
    length = graph.op("Mul", graph.op("Gather", graph.op("Shape", x), _constant(graph, number)), times)
    places = graph.op("Range", _constant(graph, 0), length, _constant(graph, 1))
    return graph.op("Gather", x, graph.op("Div", places, times), axis_i=number)


def _clone(graph: Any, x: Any, memory_format: Any = None) -> Any:
    """Every traced call starts by cloning its inputs, which is the moment to erase the sizes that follow from them.

    Wherever the exporter cannot infer a shape it would keep the example's, and take later sizes for constants.
    """
    start = graph.original_node.output()
    pending, seen = [start] if start.isCompleteTensor() else [], set()
    while pending:
        if (value := pending.pop()).unique() not in seen:
            seen.add(value.unique())
            pending += (result for use in value.uses() for result in use.user.outputs())
            if isinstance(kind := value.type(), torch.TensorType) and (sizes := kind.sizes()):
                value.setType(kind.with_sizes([1 if size == 1 else None for size in sizes]))
    return x


_FORMS: dict[str, Any] = {
    "aten::clone": _clone,
    "aten::_convolution": _convolution,
    "aten::instance_norm": _norm,
    "aten::batch_norm": _norm,
    "aten::repeat_interleave": _repeat_interleave,
}


def _rounding(name: str) -> Callable[[torch.Tensor], Any]:
    """`math.ceil` or `math.floor` of a size. Python's own would put the example's length into the trace as a constant.

    EnCodec and its descendants work out their padding in this way. Other threads, which are not tracing, get a number.
    """

    def rounded(size: torch.Tensor) -> Any:
        is_tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        return getattr(size.double(), name)().long() if is_tracing else getattr(math, name)(float(size))

    return rounded


@contextmanager
def own_symbolics() -> Iterator[None]:
    """It also keeps the exporter from printing its whole graph when it fails."""
    with ExitStack() as stack:
        stack.enter_context(patch.object(torch._C, "_jit_onnx_log", lambda *_: None))
        for name in "ceil", "floor":
            stack.enter_context(patch.object(torch.Tensor, f"__{name}__", _rounding(name), create=True))
        for name, form in _FORMS.items():
            utils.register_custom_op_symbolic(name, form, OPSET)
            stack.callback(utils.unregister_custom_op_symbolic, name, OPSET)
        yield

"""Rules for arithmetic and activations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.graph import ops
from trtwave.graph.importer.builder import Builder, steady
from trtwave.graph.importer.node import Node, rule
from trtwave.graph.importer.values import Known, Unsupported, Value, View, WrongAxes, WrongLength, in_order, with_size

NO_ERF = "trtwave has no error function. It takes GELU with approximate='tanh'"
_UNBOUNDED = float("inf")
_MAX_POWER = 8


@rule("Add", "Sub", "Mul", "Div")
def arithmetic(builder: Builder, node: Node) -> Value:
    first, second = node.tensor(0), node.tensor(1)
    if node.kind == "Div" and any(isinstance(each, View) and each.integer for each in (first, second)):
        raise Unsupported("it divides integers")
    if isinstance(first, View) and isinstance(second, View):
        if node.kind == "Sub":
            second = builder.affine(second, -1)
        elif node.kind == "Div":
            second = builder.activation(second, "reciprocal")
        return combined(builder, ops.Add if node.kind in ("Add", "Sub") else ops.Multiply, first, second)
    constant_first = isinstance(first, Known)
    view, constant = _with_constant(builder, node, int(constant_first), int(not constant_first))
    match node.kind, constant_first:
        case "Add", _:
            return builder.affine(view, 1, constant)
        case "Sub", _:
            return builder.affine(view, -1, constant) if constant_first else builder.affine(view, 1, -constant)
        case "Div", False:
            return builder.affine(view, 1 / constant.astype(np.float64))
    return builder.affine(builder.activation(view, "reciprocal") if node.kind == "Div" else view, constant)


def combined(builder: Builder, kind: type[ops.Broadcasting], first: View, second: View) -> View:
    """The sum or the product of two tensors, which broadcast."""
    views = [each.with_rank(max(first.rank, second.rank)) for each in (first, second)]
    length, time = builder.common_length(views), next((each.time for each in views if each.time is not None), None)
    try:
        shape = np.broadcast_shapes(*(each.channels.shape for each in views))
    except ValueError:
        raise WrongAxes("its inputs differ in their numbers of channels") from None
    if time is not None and shape[time] > 1:
        raise WrongAxes("one of its inputs has channels where the other has time")
    spread = [
        replace(each, channels=np.broadcast_to(each.channels, shape)) if each.channels.size > 1 else each
        for each in views
    ]
    signal = builder.emit(kind, *map(builder.select, spread))
    return View(signal, in_order(shape), time, length, first.integer)


def _with_constant(builder: Builder, node: Node, signal: int, constant: int) -> tuple[View, NDArray[Any]]:
    """Two of a node's inputs, broadcast to one shape. The second must be the same at every row."""
    known = node.known(constant)
    view = node.view(signal).with_rank(max(node.view(signal).rank, known.rank))
    shapes = [(1,) * (view.rank - known.rank) + each for each in builder.shapes(known)]
    if view.time is None and not known.constant:
        time, length = builder.time_of(shapes)
        view = replace(view, time=time, length=length)
    if view.time is not None:
        rows = zip((each[view.time] for each in shapes), builder.trials, strict=True)
        if any(size not in (1, view.length.at(frames)) for size, frames in rows):
            raise WrongLength(f"its constant, of shape {list(shapes[0])}, is not as long as its signal")
    if (values := steady(known, view.time, view.rank)) is None:
        raise Unsupported("one of its inputs depends on the length, or on the position in the utterance")
    try:
        shape = np.broadcast_shapes(view.channels.shape, values.shape)
    except ValueError:
        raise WrongAxes(f"its constant, of shape {list(values.shape)}, does not fit its signal's channels") from None
    if shape != with_size(shape, view.time, 1):
        raise WrongAxes("one of its inputs has channels where the other has time")
    if values.shape != shapes[0]:
        node.loosened[constant] = values
    return replace(view, channels=np.broadcast_to(view.channels, shape)), values


@rule("Sum", "Mean")
def total(builder: Builder, node: Node) -> Value:
    result = reduce(partial(combined, builder, ops.Add), map(node.view, range(len(node.inputs))))
    return builder.affine(result, 1 / len(node.inputs) if node.kind == "Mean" else 1)


@rule("Pow")
def power(builder: Builder, node: Node) -> Value:
    if isinstance(node.inputs[0], Known):
        view, base = _with_constant(builder, node, 1, 0)
        if (base > 0).all():
            return builder.activation(builder.affine(view, np.log(base.astype(np.float64))), "exp")
        raise Unsupported("its base is not positive")
    exponents = np.unique(node.constant(1)).tolist()
    if len(exponents) > 1 or abs(exponents[0]) not in range(1, _MAX_POWER + 1):
        raise Unsupported(f"its exponent is {exponents[0]:g}, expected a small whole number")
    result = reduce(partial(combined, builder, ops.Multiply), [node.view()] * abs(int(exponents[0])))
    return result if exponents[0] > 0 else builder.activation(result, "reciprocal")


@rule("Max", "Min")
def extreme(builder: Builder, node: Node) -> Value:
    if len(node.inputs) != 2:
        raise Unsupported(f"it has {len(node.inputs)} inputs, expected 2")
    first, second = node.tensor(0), node.tensor(1)
    if isinstance(first, View) and isinstance(second, View):
        excess = combined(builder, ops.Add, first, builder.affine(second, -1))
        bounds = (0, _UNBOUNDED) if node.kind == "Max" else (-_UNBOUNDED, 0)
        return combined(builder, ops.Add, second, builder.activation(excess, "clamp", *bounds))
    view, bound = _with_constant(builder, node, int(isinstance(first, Known)), int(isinstance(first, View)))
    return builder.activation(view, "clamp", *((bound, _UNBOUNDED) if node.kind == "Max" else (-_UNBOUNDED, bound)))


@rule("Clip")
def clip(builder: Builder, node: Node) -> Value:
    bounds = node.constant(1, "min", -_UNBOUNDED), node.constant(2, "max", _UNBOUNDED)
    return activated(builder, node.view(), "Clip", [each.item() for each in bounds])


@rule("PRelu")
def prelu(builder: Builder, node: Node) -> Value:
    view, slopes = _with_constant(builder, node, 0, 1)
    return builder.activation(view, "leaky_relu", slopes)


def _hard_sigmoid(builder: Builder, x: View, alpha: float, beta: float) -> View:
    return builder.activation(builder.affine(x, alpha, beta), "clamp", 0, 1)


def _swish(builder: Builder, x: View, alpha: float) -> View:
    return combined(builder, ops.Multiply, x, builder.activation(builder.affine(x, alpha), "sigmoid"))


def _softsign(builder: Builder, x: View) -> View:
    divisor = builder.affine(builder.activation(x, "leaky_relu", -1), 1, 1)
    return combined(builder, ops.Multiply, x, builder.activation(divisor, "reciprocal"))


_ACTIVATIONS: dict[str, tuple[dict[str, float], Callable[..., View]]] = {
    "Abs": ({}, lambda b, x: b.activation(x, "leaky_relu", -1)),
    "Celu": ({"alpha": 1}, lambda b, x, alpha: b.affine(b.activation(b.affine(x, 1 / alpha), "elu", 1), alpha)),
    "Clip": ({"min": -_UNBOUNDED, "max": _UNBOUNDED}, lambda b, x, low, high: b.activation(x, "clamp", low, high)),
    "Cos": ({}, lambda b, x: b.activation(b.affine(x, 1, math.pi / 2), "sin")),
    "Elu": ({"alpha": 1}, lambda b, x, alpha: b.activation(x, "elu", alpha)),
    "Exp": ({}, lambda b, x: b.activation(x, "exp")),
    "HardSigmoid": ({"alpha": 0.2, "beta": 0.5}, _hard_sigmoid),
    "HardSwish": ({}, lambda b, x: combined(b, ops.Multiply, x, _hard_sigmoid(b, x, 1 / 6, 0.5))),
    "LeakyRelu": ({"alpha": 0.01}, lambda b, x, alpha: b.activation(x, "leaky_relu", alpha)),
    "Neg": ({}, lambda b, x: b.affine(x, -1)),
    "QuickGelu": ({"alpha": 1.702}, _swish),
    "Reciprocal": ({}, lambda b, x: b.activation(x, "reciprocal")),
    "Relu": ({}, lambda b, x: b.activation(x, "leaky_relu", 0)),
    "Selu": ({"alpha": 1.6732632, "gamma": 1.050701}, lambda b, x, a, g: b.affine(b.activation(x, "elu", a), g)),
    "Sigmoid": ({}, lambda b, x: b.activation(x, "sigmoid")),
    "Sin": ({}, lambda b, x: b.activation(x, "sin")),
    "Softsign": ({}, _softsign),
    "Swish": ({"alpha": 1}, _swish),
    "Tanh": ({}, lambda b, x: b.activation(x, "tanh")),
}
"""For each ONNX activation, the defaults of its attributes, and a function that emits its operations."""


@rule(*_ACTIVATIONS.keys() - {"Clip"})
def activation(builder: Builder, node: Node) -> Value:
    parameters = [node.get(name, default) for name, default in _ACTIVATIONS[node.kind][0].items()]
    return activated(builder, node.view(), node.kind, parameters)


def activated(builder: Builder, view: View, operator: str, parameters: Sequence[float]) -> View:
    if operator not in _ACTIVATIONS:
        raise Unsupported(f"trtwave has no operation for its activation, {operator}")
    defaults, emit = _ACTIVATIONS[operator]
    return emit(builder, view, *(parameters or defaults.values()))


@rule("Gelu")
def gelu(builder: Builder, node: Node) -> Value:
    if node.get("approximate") != "tanh":
        raise Unsupported(NO_ERF)
    x, root = node.view(), math.sqrt(2 / math.pi)
    factor = builder.affine(combined(builder, ops.Multiply, x, x), 2 * 0.044715 * root, 2 * root)
    return combined(builder, ops.Multiply, x, builder.activation(combined(builder, ops.Multiply, x, factor), "sigmoid"))

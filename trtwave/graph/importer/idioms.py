"""Functions that exporters spell in several nodes, some of which a graph has no operation for."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from trtwave.graph import ops
from trtwave.graph.importer.builder import Builder, steady
from trtwave.graph.importer.node import Node, rule
from trtwave.graph.importer.values import Idiom, Known, Unsupported, Value, View, in_order, with_size


@dataclass(frozen=True, eq=False)
class Sign(Idiom):
    """`x > 0` or `x < 0`, on the way to a leaky ReLU or an ELU that is written with `where`."""

    refusal = "it uses a comparison as a mask, which trtwave takes only as an input, or in a leaky ReLU or an ELU"
    of: View
    positive: bool


@rule("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare(builder: Builder, node: Node) -> Value:
    first = isinstance(node.inputs[0], View)
    if not isinstance(bound := node.inputs[first], Known) or bound.at(0).any():
        raise Unsupported("it makes a mask from the values of an input. Make the mask before the call, and pass it in")
    return Sign(node.view(not first), node.kind.startswith("Greater") == first)


@rule("Not")
def negate(builder: Builder, node: Node) -> Value:
    if not isinstance(sign := node.inputs[0], Sign):
        raise Unsupported("it negates a mask that is one of the model's inputs")
    return replace(sign, positive=not sign.positive)


@rule("Where")
def where(builder: Builder, node: Node) -> Value:
    condition, choices = node.inputs[0], [node.tensor(1), node.tensor(2)]
    if isinstance(condition, Known) and len(truths := np.unique(np.concatenate(condition.arrays, None))) == 1:
        node.loosened[0] = truths
        return choices[0 if truths[0] else 1]
    if not isinstance(condition, Sign):
        raise Unsupported("it chooses between signals by a mask")
    x, (above, below) = condition.of, choices if condition.positive else choices[::-1]
    if isinstance(above, View) and above.same(x):
        if isinstance(below, Known) and not below.at(0).any():
            return builder.activation(x, "leaky_relu", 0)
        if isinstance(below, View) and below.channels.shape == x.channels.shape:
            inner, scale, shift = _unscaled(builder, below)
            if _holds(builder, inner, x) and not shift.any():
                return builder.activation(x, "leaky_relu", scale)
            op = builder.ops.get(inner)
            exponential = isinstance(op, ops.Activation) and op.function == "exp" and _holds(builder, op.inputs[0], x)
            if exponential and np.array_equal(scale, -shift):
                return builder.activation(x, "elu", scale)
    raise Unsupported(Sign.refusal)


def _unscaled(builder: Builder, view: View) -> tuple[str, ops.Floats, ops.Floats]:
    """Writes a view as `scale * signal + shift`, by undoing the `Affine` operations that made it."""
    signal, count = builder.select(view), view.channels.size
    scale, shift = np.ones(count, np.float32), np.zeros(count, np.float32)
    while isinstance(op := builder.ops.get(signal), ops.Affine):
        signal, scale, shift = op.inputs[0], scale * op.scale, scale * op.shift + shift
    return signal, scale.reshape(view.channels.shape), shift.reshape(view.channels.shape)


def _holds(builder: Builder, signal: str, view: View) -> bool:
    """Whether a signal is what `Builder.select` makes of a view."""
    op, channels = builder.ops.get(signal), tuple(view.channels.ravel().tolist())
    if signal == view.signal:
        return channels == tuple(range(builder.signals[signal].channels))
    return isinstance(op, ops.Select) and (op.inputs[0], op.channels) == (view.signal, channels)


@dataclass(frozen=True, eq=False)
class Moment(Idiom):
    """A step of `(x - mean) / sqrt(mean((x - mean) ** 2) + epsilon)`, where the means are over time."""

    refusal = "it uses a mean over the whole utterance for something other than an instance norm"
    of: View
    step: Literal["mean", "centred", "squared", "variance", "deviation", "inverse deviation"]
    epsilon: float = 0.0


def normalised(builder: Builder, node: Node) -> Value:
    """The next step of an instance norm, for any node that reads a `Moment`."""
    moments = [each for each in node.inputs if isinstance(each, Moment)]
    moment = max(moments, key=lambda each: each.epsilon)
    x = moment.of

    def role(value: Value | None) -> object:
        if isinstance(value, Moment):
            return value.step if value.of.same(x) else None
        if isinstance(value, Known) and value.constant and value.at(0).size == 1:
            return float(value.at(0).item())
        return "x" if isinstance(value, View) and value.same(x) else None

    match node.kind, *map(role, node.inputs):
        case (("Cast" | "Identity"), _):
            return moment
        case "Sub", "x", "mean":
            return replace(moment, step="centred")
        case ("Mul", "centred", "centred") | ("Pow", "centred", 2):
            return replace(moment, step="squared")
        case "ReduceMean", "squared", *_ if node.axes(1, x.rank) == [x.time] and node.get("keepdims", 1):
            return replace(moment, step="variance")
        case ("Add", "variance", float(epsilon)) | ("Add", float(epsilon), "variance"):
            return replace(moment, epsilon=moment.epsilon + epsilon)
        case ("Sqrt", "variance") | ("Pow", "variance", 0.5):
            return replace(moment, step="deviation")
        case ("Reciprocal", "deviation") | ("Div", 1, "deviation") | ("Pow", "variance", -0.5):
            return replace(moment, step="inverse deviation")
        case (
            ("Div", "centred", "deviation")
            | ("Mul", "centred", "inverse deviation")
            | ("Mul", "inverse deviation", "centred")
        ):
            return builder.along_time(x, ops.InstanceNorm, epsilon=moment.epsilon)
    raise Unsupported(Moment.refusal)


@rule("ScatterND")
def assign(builder: Builder, node: Node) -> View:
    """`x[:, some] = y`, where whole channels are replaced and every row keeps its place."""
    old, new = (as_signal(builder, each) if isinstance(each, Known) else each for each in map(node.tensor, (0, 2)))
    length = builder.common_length([old, new])
    kept, written = in_order(old.channels.shape), in_order(new.channels.shape)
    if builder.fixed or old.time is None or new.time is None or node.get("reduction", "none") != "none":
        raise Unsupported("it writes into a part of a signal")
    sources = []
    for trial, frames in enumerate(builder.trials):
        # Each element is labelled with its channel and its row, and the node is applied to the labels.
        rows = np.arange(length.at(frames))
        before, after = (rows.reshape(with_size((1,) * each.rank, each.time, -1)) for each in (old, new))
        labels = kept * len(rows) + before
        labels[tuple(np.moveaxis(node.known(1).at(trial), -1, 0))] = (kept.size + written) * len(rows) + after
        sources.append((labels - before) / len(rows))
    if (channels := steady(Known(tuple(sources)), old.time, old.rank)) is None or (channels % 1).any():
        raise Unsupported("it writes into a part of a signal, expected whole channels")
    signal = builder.emit(ops.Join, builder.rows(old), builder.rows(new))
    return View(signal, channels.astype(np.intp), old.time, length)


def as_signal(builder: Builder, known: Known) -> View:
    """A tensor that is as long as the utterance and does not change along it, such as the ones under a window."""
    time, length = builder.time_of(builder.shapes(known))
    if (values := steady(known, time, known.rank)) is None:
        raise Unsupported("one of its inputs depends on the position in the utterance")
    return builder.affine(View(builder.ones(length), np.zeros(values.shape, np.intp), time, length), values)

"""Follows rows that a model picks from a signal by their numbers, for which a graph has no operation.

Models pick rows as the first step of something that a graph can do: padding with `cat`, the linear interpolation that
`torch.export` writes, and an inverse STFT's division by its window. The steps vary, so they are not matched one by one.
They are run on a probe, a random tensor that stands in for the signal, and the result shows what they compute.
"""

from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from trtwave.graph import ops
from trtwave.graph.importer import timeline
from trtwave.graph.importer.builder import Builder
from trtwave.graph.importer.node import Node, evaluated
from trtwave.graph.importer.values import Idiom, Known, Unsupported, Value, View, WrongLength, with_size

_MOVES = "Identity", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather", "Expand", "Tile", "Concat"
_STEPS = *_MOVES, "Shape", "Add", "Sub", "Mul", "Div"


@dataclass(frozen=True, eq=False)
class Picked(Idiom):
    refusal = "it reads rows picked by their numbers, which trtwave takes only for padding or linear interpolation"
    of: View
    values: Known
    """What the tensor would hold if the signal were its probe."""


def probe(builder: Builder, view: View) -> Known:
    """Random values for a view. Every view of one signal gets the same ones, and so does a crop of it."""
    signal, start, arrays = view.signal, 0, []
    while isinstance(op := builder.ops.get(signal), ops.Pad) and max(op.padding) <= 0:
        signal, start = op.inputs[0], start - op.padding[0]
    for frames in builder.trials:
        size = builder.signals[signal].channels, max(builder.signals[signal].length(frames), view.length.at(frames))
        rows = start + np.arange(view.length.at(frames)).reshape(with_size((1,) * view.rank, view.time, -1))
        arrays.append(np.random.default_rng([frames, *signal.encode()]).uniform(1, 2, size)[view.channels, rows])
    return Known(tuple(arrays))


def gathered(builder: Builder, view: View, rows: Known) -> Value:
    """A `Gather` along time. One that takes each row several times is nearest upsampling."""
    lengths = [view.length.at(frames) for frames in builder.trials]
    factor = rows.at(0).size // lengths[0]
    if factor and all(np.array_equal(rows.at(n), np.arange(each).repeat(factor)) for n, each in enumerate(lengths)):
        return builder.along_time(view, ops.Repeat, factor=factor) if factor > 1 else view
    arrays = probe(builder, view).arrays
    return Picked(view, Known.of(*(each.take(rows.at(n), view.time) for n, each in enumerate(arrays))))


def followed(builder: Builder, node: Node) -> Value:
    """The result of a node that picks rows, or that reads picked ones."""
    if node.kind == "ScatterND" and isinstance(picked := node.inputs[2], Picked):
        return _written_back(builder, node.view(), node.constant(1), picked)
    picks = [each for each in node.inputs if isinstance(each, Picked)]
    if node.kind == "Cast":
        return picks[0]
    signals = [each for each in node.inputs if isinstance(each, View)]
    if node.kind not in _STEPS or any(each.time is None for each in signals):
        few = len(set(builder.shapes(picks[0].values))) == 1  # They may be all the rows that the example had.
        raise (WrongLength if few else Unsupported)(Picked.refusal)
    inputs = [_stand_in(builder, each) for each in node.inputs]
    (result,) = evaluated(replace(node, inputs=inputs))
    view = signals[0] if signals else picks[0].of
    match node.kind:
        case "Shape":
            return result
        case "Concat" if signals:
            earlier = filter(None, inputs[: node.inputs.index(view)])
            return _padded(builder, view, sum(each.at(0).size for each in earlier) // view.channels.size, result)
        case "Add":
            return _interpolated(builder, view, result.at(0))
        case "Transpose" if result.rank == view.rank:
            view = view.transposed(node.get("perm"))
    return Picked(view, result)


def _stand_in(builder: Builder, value: Value | None) -> Known | None:
    """Probes are in fp64, so that a gain can be read back exactly. ONNX then wants the constants in fp64 too."""
    if isinstance(value, Known):
        return Known(tuple(each.astype(np.float64) if each.dtype.kind == "f" else each for each in value.arrays))
    return probe(builder, value) if isinstance(value, View) else value.values if isinstance(value, Picked) else None


def _padded(builder: Builder, view: View, before: int, result: Known) -> View:
    after = result.at(0).size // view.channels.size - view.length.at(builder.trials[0]) - before
    widths = [(before, after) if axis == view.time else (0, 0) for axis in range(view.rank)]
    arrays = probe(builder, view).arrays
    for mode in "constant", "edge", "reflect":
        if all(np.array_equal(np.pad(each, widths, mode), result.at(n)) for n, each in enumerate(arrays)):
            return timeline.padded(builder, view, (before, after), mode, 0)
    raise Unsupported("it pads a signal with rows that are no reflection or replication of its ends")


def _interpolated(builder: Builder, view: View, result: ops.Floats) -> View:
    source, time = probe(builder, view).at(0), view.time or 0
    old, new = source.shape[time], result.size // view.channels.size
    factor = Fraction(new // old) if new >= old else Fraction(1, old // new)
    places = (np.arange(new) + 0.5) / float(factor) - 0.5
    expected = np.apply_along_axis(lambda row: np.interp(places, np.arange(old), row), time, source)
    # The model's places are in fp32.
    if expected.shape != result.shape or not np.allclose(expected, result, atol=0.01):
        raise Unsupported(f"it adds rows that were picked by their numbers, expected {timeline.RESIZING}")
    return timeline.interpolated(builder, view, factor)


def _written_back(builder: Builder, view: View, places: NDArray[np.int64], picked: Picked) -> View:
    """`audio[:, rows] /= window[rows]` for a few of the first rows, which is how a traced inverse STFT ends."""
    if not picked.of.same(view) or view.channels.size > 1:
        raise Unsupported("it writes into a part of a signal")
    rows, values, arrays = places[..., view.time].ravel(), picked.values, probe(builder, view).arrays
    ratios = [values.at(n).ravel() / each.ravel()[rows] for n, each in enumerate(arrays)]
    if not np.allclose(ratios, ratios[0]):
        raise Unsupported("it moves rows of a signal to other places")
    gains = np.ones(rows.max() + 1, np.float32)
    gains[rows] = ratios[0]
    # The first difference of a signal of ones is an impulse at the first row. A filter turns that into the gains.
    envelope = builder.ones(view.length)
    for taps, bias in ([-1, 1], 0), (gains[::-1] - 1, 1):
        weight, padding = np.array([[taps]], np.float32), (len(taps) - 1, 0)
        envelope = builder.emit(ops.Conv, envelope, weight=weight, bias=np.full(1, bias, np.float32), padding=padding)
    return builder.view(builder.emit(ops.Multiply, builder.rows(view), envelope), view.channels.shape, view.time)

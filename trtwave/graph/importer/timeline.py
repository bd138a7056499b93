"""Rules for nodes that move rows along time: padding, resizing and shuffling."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from trtwave.graph import ops
from trtwave.graph.graph import Op
from trtwave.graph.importer.builder import Builder, steady
from trtwave.graph.importer.node import Node, rule, same_at_every_length
from trtwave.graph.importer.values import Known, Unsupported, Value, View, in_order, with_size

RESIZING = "nearest or linear resizing by a whole factor, without align_corners"
_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate"}
_NEAREST = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    *((way, f"round_prefer_{to}") for way in ("half_pixel", "pytorch_half_pixel") for to in ("floor", "ceil")),
}
"""The settings of `Resize` that repeat each row, when the factor is whole."""


def padded(builder: Builder, view: View, padding: tuple[int, int], mode: str, value: float) -> View:
    """In one of ONNX's modes. Negative padding crops first."""
    if mode not in _MODES:
        raise Unsupported(f"it pads in the mode {mode!r}, expected a constant, reflection or replication")
    if min(padding) < 0:
        view = builder.along_time(view, ops.Pad, padding=tuple(min(each, 0) for each in padding))
    if max(padding) <= 0:
        return view
    shifted = builder.affine(view, shift=-value)
    shifted = builder.along_time(shifted, ops.Pad, padding=tuple(max(each, 0) for each in padding), mode=_MODES[mode])
    return builder.affine(shifted, shift=value)


def joined(builder: Builder, parts: Sequence[View | Known], time: int) -> View:
    """Concatenates along time, where one part is a signal and the others pad it with constants or with a vector."""
    timed = [index for index, each in enumerate(parts) if isinstance(each, View) and each.time is not None]
    if len(timed) > 1:
        raise Unsupported("it joins signals end to end in time. If one is a cache for streaming, leave it out")
    view = parts[timed[0]]
    assert isinstance(view, View)
    sizes = [
        0 if each is view else same_at_every_length([shape[time] for shape in builder.shapes(each)], "its padding")
        for each in parts
    ]
    before, after = sum(sizes[: timed[0]]), sum(sizes[timed[0] :])
    terms = [builder.emit(ops.Pad, builder.rows(view), padding=(before, after))]
    for index, part in enumerate(parts):
        if part is view or (isinstance(part, Known) and not part.at(0).any()):
            continue
        # A mask that is 1 in the padding and 0 elsewhere carries the part's values there.
        inside = builder.emit(ops.Pad, builder.ones(view.length), padding=(before, after))
        outside = builder.affine(builder.view(inside, (1,), 0), -1, 1).signal
        if len(parts) == 2 and isinstance(part, View) and sizes[index] == 1:
            terms.append(builder.emit(ops.Multiply, builder.select(part), outside))
        elif len(parts) == 2 and isinstance(part, Known) and (values := steady(part, time, view.rank)) is not None:
            terms.append(builder.affine(replace(view, signal=outside, channels=0 * view.channels), values).signal)
        else:
            raise Unsupported("it adds rows that differ from one another, such as a cache of earlier ones")
    return builder.view(reduce(partial(builder.emit, ops.Add), terms), view.channels.shape, time)


@rule("Resize", "Upsample")
def resize(builder: Builder, node: Node) -> Value:
    view, old = node.view(), node.opset < 11
    if view.time is None and node.has(3) and view.channels.shape[-1] == 1:  # It repeats a vector for every row.
        time, length = builder.time_of([tuple(each.tolist()) for each in node.known(3).arrays])
        return replace(view, time=time, length=length)
    factor = _factor(builder, node, view)
    mode = node.get("mode", "nearest")
    way = node.get("coordinate_transformation_mode", "asymmetric" if old else "half_pixel")
    rounding = node.get("nearest_mode", "floor" if old else "round_prefer_floor")
    if factor == 1:
        return view
    if mode == "nearest" and factor.denominator == 1 and (way, rounding) in _NEAREST:
        return builder.along_time(view, ops.Repeat, factor=int(factor))
    if mode == "nearest" and factor.numerator == 1 and (way, rounding) == ("asymmetric", "floor"):
        return filtered(builder, view, [1], padding=(0, 1 - factor.denominator), stride=factor.denominator)
    if mode == "linear" and 1 in factor.as_integer_ratio() and way in ("half_pixel", "pytorch_half_pixel"):
        return interpolated(builder, view, factor)
    raise Unsupported(f"it resizes by {factor} in the mode {mode!r} with {way!r} coordinates, expected {RESIZING}")


def _factor(builder: Builder, node: Node, view: View) -> Fraction:
    """The factor by which a `Resize` stretches time."""
    axes, shapes = [axis % view.rank for axis in node.get("axes", range(view.rank))], builder.shapes(view)
    if node.has(3):
        sizes = [dict(zip(axes, node.known(3).at(n).tolist(), strict=True)) for n in range(len(shapes))]
        trials = [[Fraction(new[axis], old[axis]) for axis in axes] for new, old in zip(sizes, shapes, strict=True)]
        factors = same_at_every_length(trials, "its factor")
        node.loosened |= {2: np.array(factors, np.float32), 3: np.zeros(0, np.int64)}
    else:
        scales = node.constant(1 if node.opset < 11 else 2, "scales").tolist()
        factors = [Fraction(each).limit_denominator(10_000) for each in scales]
    stretched = {axis: each for axis, each in zip(axes, factors, strict=True) if each != 1}
    if stretched.keys() - {view.time}:
        raise Unsupported("it resizes another axis than time")
    return next(iter(stretched.values()), Fraction(1))


def interpolated(builder: Builder, view: View, factor: Fraction) -> View:
    """Linear resizing. Downsampling averages the middle one or two rows of each group.

    Upsampling replicates the end rows, and is then a transposed convolution with a triangle.
    """
    up, down = factor.as_integer_ratio()
    if down > 1:
        return filtered(builder, view, np.maximum(1 - np.abs(np.arange(down) + 0.5 - down / 2), 0), stride=down)
    taps = 1 - np.abs((np.arange(-(up // 2), up + up // 2) + 0.5) / up - 0.5)
    view = builder.along_time(view, ops.Pad, padding=(1, 1), mode="replicate")
    return filtered(builder, view, taps, ops.TransposedConv, stride=up, crop=(up + up // 2,) * 2)


def filtered(builder: Builder, view: View, taps: ArrayLike, kind: type[Op] = ops.Conv, **fields: object) -> View:
    """The same filter on every channel."""
    count = view.channels.size
    weight = np.tile(np.asarray(taps, np.float32), (count, 1, 1))
    return builder.along_time(view, kind, weight=weight, bias=np.zeros(count, np.float32), depthwise=True, **fields)


def interleaved(builder: Builder, view: View, factor: int) -> View:
    """From [outer, rows, factor * inner] to [outer, rows * factor, inner]: a pixel shuffle, or a repeat."""
    if factor == 1:
        return view
    phases = view.channels.reshape(len(view.channels), factor, -1)
    if (phases == phases[:, :1]).all():
        return builder.along_time(replace(view, channels=phases[:, :1]), ops.Repeat, factor=factor)
    weight = _shuffle(phases.shape)
    bias = np.zeros(weight.shape[1], np.float32)
    signal = builder.emit(ops.TransposedConv, builder.rows(view), weight=weight, bias=bias, stride=factor)
    return builder.view(signal, phases.shape, 1)


def deinterleaved(builder: Builder, view: View, factor: int) -> View:
    """From [outer, rows * factor, inner] to [outer, rows, factor * inner]."""
    if factor == 1:
        return view
    outer, _, inner = view.channels.shape
    weight = _shuffle((outer, factor, inner))
    bias = np.zeros(len(weight), np.float32)
    signal = builder.emit(ops.Conv, builder.rows(view), weight=weight, bias=bias, stride=factor)
    return builder.view(signal, (outer, 1, factor * inner), 1)


def _shuffle(shape: tuple[int, ...]) -> ops.Floats:
    """The weights [outer * factor * inner, outer * inner, factor] that move channels to rows, or rows to channels."""
    weight = np.zeros((np.prod(shape), shape[0] * shape[2], shape[1]), np.float32)
    weight[in_order(shape), in_order(with_size(shape, 1, 1)), in_order((1, shape[1], 1))] = 1
    return weight

"""Rules for nodes that rearrange a tensor's axes and channels. Most only change a view."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import onnx

from trtwave.graph import ops
from trtwave.graph.importer import picks, timeline
from trtwave.graph.importer.builder import Builder, steady
from trtwave.graph.importer.node import Node, rule, same_at_every_length
from trtwave.graph.importer.values import (
    Known,
    Shape,
    Unsupported,
    Value,
    View,
    WrongAxes,
    WrongLength,
    in_order,
    with_size,
)

_TO_THE_END = 1 << 30
"""Exporters write an open end as the largest integer of some type."""
_FEW_ROWS = 60
"""A slice that keeps more rows, however long the utterance is, is taken for a baked length and not for padding."""


@rule("Identity", "Dropout")
def identity(builder: Builder, node: Node) -> Value:
    if node.kind == "Dropout" and node.constant(2, default=False):
        raise Unsupported("it drops values at random, as in training. Export the model after `eval()`")
    return node.view()


@rule("Cast", "CastLike")
def cast(builder: Builder, node: Node) -> Value:
    if node.kind == "Cast":
        kind = onnx.helper.tensor_dtype_to_np_dtype(node.get("to")).kind
    elif isinstance(like := node.tensor(1), Known):
        kind = like.arrays[0].dtype.kind
    else:
        kind = "i" if like.integer else "f"
    value = node.tensor(0)
    if isinstance(value, Known):
        return Known.of(*(each.astype(np.int64 if kind == "i" else np.float32) for each in value.arrays))
    if kind != "f" and not (kind == "i" and value.integer):
        raise Unsupported("it rounds a signal to integers or booleans, expected floats throughout")
    return replace(value, integer=kind == "i")


@rule("Shape", "Size")
def shape(builder: Builder, node: Node) -> Value:
    shapes = [np.array(each, np.int64) for each in builder.shapes(node.view())]
    if node.kind == "Size":
        return Known.of(*(each.prod() for each in shapes))
    return Known.of(*(each[node.get("start", 0) : node.get("end")] for each in shapes))


@rule("Transpose")
def transpose(builder: Builder, node: Node) -> Value:
    return node.view().transposed(node.get("perm", range(node.view().rank)[::-1]))


@rule("Squeeze")
def squeeze(builder: Builder, node: Node) -> Value:
    view = node.view()
    units = [axis for axis, size in enumerate(view.channels.shape) if size == 1 and axis != view.time]
    axes = node.axes(1, view.rank, units)
    if len(axes) == 1 and axes[0] not in (*units, view.time):
        # torch ignores this, as in XTTS. `torch.export` writes the node anyway, and ONNX Runtime cannot run it.
        builder.bypassed[node.proto.output[0]] = node.proto.input[0]
        return view
    if not set(axes) <= set(units):
        raise WrongAxes("it removes an axis whose size is not 1")
    return view.squeezed(axes)


@rule("Unsqueeze")
def unsqueeze(builder: Builder, node: Node) -> Value:
    view = node.view()
    rank = view.rank + node.constant(1, "axes").size
    axes = node.axes(1, rank)
    time = None if view.time is None else [axis for axis in range(rank) if axis not in axes][view.time]
    return replace(view, channels=np.expand_dims(view.channels, axes), time=time)


@rule("Flatten")
def flatten(builder: Builder, node: Node) -> Value:
    view, axis = node.view(), node.get("axis", 1)
    return _reshaped(builder, view, [(math.prod(each[:axis]), math.prod(each[axis:])) for each in builder.shapes(view)])


@rule("Reshape")
def reshape(builder: Builder, node: Node) -> Value:
    view, targets, shapes = node.view(), node.known(1, "shape"), []
    for trial, old in enumerate(builder.shapes(view)):
        new = [size or old[axis] for axis, size in enumerate(targets.at(trial).tolist())]
        new = [math.prod(old) // -math.prod(new) if size == -1 else size for size in new]
        if math.prod(new) != math.prod(old):
            raise WrongLength(f"it cannot give a tensor {list(old)} the shape {targets.at(trial).tolist()}")
        shapes.append(tuple(new))
    result = _reshaped(builder, view, shapes)
    if result.time is not None:
        node.loosened[1] = np.array(with_size(shapes[0], result.time, -1))
    return result


def _reshaped(builder: Builder, view: View, shapes: Sequence[Shape]) -> View:
    """The axes before time must stay before it. Those after it may merge with it or split from it, as in a shuffle."""
    if view.time is None:
        return replace(view, channels=view.channels.reshape(shapes[0]))
    outer = math.prod(view.channels.shape[: view.time])
    if builder.fixed:
        time = next((i for i, size in enumerate(shapes[0]) if size > 1 and math.prod(shapes[0][:i]) == outer), None)
    else:
        time = builder.time_of(shapes)[0]
    if time is None or math.prod(shapes[0][:time]) != outer:
        raise Unsupported("it lays channels end to end along time, as a group norm does, or cuts time into equal parts")
    shape = with_size(shapes[0], time, 1)
    before, after = view.channels.size // outer, math.prod(shape) // outer
    if before != after:
        common = math.gcd(before, after)
        flat = replace(view, channels=view.channels.reshape(outer, 1, before), time=1)
        view = timeline.deinterleaved(builder, timeline.interleaved(builder, flat, before // common), after // common)
    return replace(view, channels=view.channels.reshape(shape), time=time)


@rule("DepthToSpace")
def pixel_shuffle(builder: Builder, node: Node) -> Value:
    view, size = node.view(), node.get("blocksize")
    shapes = [(n, c // size**2, h, w) for n, c, h, w in builder.shapes(view)]
    if node.get("mode") != "CRD":
        raise Unsupported("its mode is DCR, expected torch's pixel shuffle")
    view = _reshaped(builder, view, [(n, c, size, size, h, w) for n, c, h, w in shapes]).transposed((0, 1, 4, 2, 5, 3))
    return _reshaped(builder, view, [(n, c, h * size, w * size) for n, c, h, w in shapes])


@rule("Slice")
def slice_(builder: Builder, node: Node) -> Value:
    view, starts, ends = node.view(), node.known(1, "starts"), node.known(2, "ends")
    axes = node.axes(3, view.rank, range(starts.at(0).size))
    steps = node.constant(4, default=[1] * len(axes)).tolist()
    for index, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        cuts = [slice(int(starts.at(n)[index]), int(ends.at(n)[index]), step) for n in range(len(builder.trials))]
        sizes = [shape[axis] for shape in builder.shapes(view)]
        kept = [range(size)[cut] for size, cut in zip(sizes, cuts, strict=True)]
        few = sizes[0] // 4 if builder.fixed else _FEW_ROWS
        if axis != view.time:
            channels = np.array(same_at_every_length(kept, "its range of channels"), np.intp)
            view = replace(view, channels=view.channels.take(channels, axis))
        elif abs(step) == 1 and len({*map(len, kept)}) == 1 and len(kept[0]) <= few:
            # Nothing reads this crop. It records that a shorter utterance would lack some of the rows.
            depth = max((min(row, sizes[0] - 1 - row) for row in kept[0]), default=0)
            builder.along_time(view, ops.Pad, padding=(0, -depth))
            return picks.followed(builder, node)
        elif step < 1:
            raise Unsupported("it reverses time")
        elif not builder.fixed and len({cut.stop for cut in cuts}) == 1 and 0 <= cuts[0].stop < _TO_THE_END:
            raise WrongLength(f"it stops at row {cuts[0].stop}, however long the utterance is")
        else:
            crops = [(-rows.start, rows.stop - size) for size, rows in zip(sizes, kept, strict=True)]
            crop = same_at_every_length(crops, "the part that it drops")
            if step > 1:
                view = timeline.filtered(builder, view, [1], padding=crop, stride=step)
            elif any(crop):
                view = builder.along_time(view, ops.Pad, padding=crop)
            node.loosened[2] = np.array(with_size(tuple(ends.at(0)), index, crop[1] or np.iinfo(np.int64).max))
    return view


@rule("Gather")
def gather(builder: Builder, node: Node) -> Value:
    if isinstance(node.inputs[0], Known):
        return _embedded(builder, node.constant(0), node.view(1), node.get("axis", 0))
    view = node.view()
    axis = node.axis(view.rank)
    if axis == view.time:
        return picks.gathered(builder, view, node.known(1))
    indices = node.constant(1)
    if indices.max(initial=0) >= view.channels.shape[axis]:
        raise Unsupported(f"it reads index {indices.max()} of an axis of size {view.channels.shape[axis]}")
    time = view.time if view.time is None or view.time < axis else view.time + indices.ndim - 1
    return replace(view, channels=np.asarray(view.channels.take(indices, axis)), time=time)


@rule("GatherND")
def gather_nd(builder: Builder, node: Node) -> Value:
    """The exporter on `torch.export` writes `x[indices]` so."""
    places = node.known(1)
    if node.get("batch_dims") or places.at(0).shape[-1] != 1:
        raise Unsupported("it picks elements along several axes")
    return gather(builder, replace(node, inputs=[node.inputs[0], Known.of(*(each[..., 0] for each in places.arrays))]))


def _embedded(builder: Builder, table: ops.Floats, codes: View, axis: int) -> View:
    if axis % table.ndim or table.dtype.kind != "f":
        raise Unsupported("it is no lookup of codes in the rows of a table of floats")
    rows = table.reshape(len(table), -1).astype(np.float32, copy=False)
    parts = [_looked_up(builder, rows, codes.signal, channel) for channel in codes.channels.ravel().tolist()]
    signal = parts[0] if len(parts) == 1 else builder.emit(ops.Join, *parts)
    return View(signal, in_order(codes.channels.shape + table.shape[1:]), codes.time, codes.length)


def _looked_up(builder: Builder, table: ops.Floats, codes: str, channel: int) -> str:
    """`Embedding` reads an input directly, so what was done to the codes is done to the table or the result."""
    match op := builder.ops.get(codes):
        case None:
            builder.limits[codes] = min(len(table), builder.limits.get(codes, len(table)))
            return builder.emit(ops.Embedding, codes, table=table, channel=channel)
        case ops.Select():
            return _looked_up(builder, table, op.inputs[0], op.channels[channel])
        case ops.Affine() if op.scale[channel] == 1 and 0 <= op.shift[channel] < len(table):
            return _looked_up(builder, table[int(op.shift[channel]) :], op.inputs[0], channel)
        case ops.Repeat():
            return builder.emit(ops.Repeat, _looked_up(builder, table, op.inputs[0], channel), factor=op.factor)
        case ops.Pad() if op.mode != "constant" or max(op.padding) <= 0:
            found = _looked_up(builder, table, op.inputs[0], channel)
            return builder.emit(ops.Pad, found, padding=op.padding, mode=op.mode)
    raise Unsupported("its codes are computed in the model, expected those of an input")


@rule("Split", "SplitToSequence")
def split(builder: Builder, node: Node) -> Value | tuple[Value, ...]:
    view = node.view()
    if (axis := node.axis(view.rank)) == view.time:
        raise Unsupported("it splits the time axis")
    size = view.channels.shape[axis]
    sizes = node.constant(1, "split", -(-size // len(node.proto.output)) if node.kind == "Split" else 1)
    edges = [0, *accumulate(sizes.tolist())] if sizes.ndim else [*range(0, size, int(sizes)), size]
    if edges[-1] != size:
        raise Unsupported(f"its parts have {edges[-1]} channels, and its input {size}")
    parts = [replace(view, channels=view.channels.take(range(*edge), axis)) for edge in pairwise(edges)]
    if node.kind == "Split":
        return tuple(parts)
    return parts if node.has(1) or node.get("keepdims", 1) else [each.squeezed([axis]) for each in parts]


@rule("SequenceAt")
def sequence_at(builder: Builder, node: Node) -> Value:
    assert isinstance(node.inputs[0], list), "only a split gives a sequence that is not known"
    return node.inputs[0][int(node.constant(1))]


@rule("Expand", "Tile")
def expand(builder: Builder, node: Node) -> Value:
    sizes = node.known(1)
    view = node.view().with_rank(max(node.view().rank, sizes.at(0).size))
    combine = np.broadcast_shapes if node.kind == "Expand" else np.multiply
    try:
        shapes = [tuple(map(int, combine(old, tuple(sizes.at(n))))) for n, old in enumerate(builder.shapes(view))]
    except ValueError:
        raise WrongLength("its shape does not fit that of its input") from None
    if view.time is None:
        units = [tuple(new if old == 1 else 1 for old, new in zip(view.shape(0), each, strict=True)) for each in shapes]
        time, length = builder.time_of(units)
        view = replace(view, time=time, length=length)
    elif [each[view.time] for each in shapes] != [view.length.at(frames) for frames in builder.trials]:
        raise Unsupported("it repeats the whole utterance")
    shape = same_at_every_length([with_size(each, view.time, 1) for each in shapes], "its number of channels")
    if node.kind == "Expand" and node.view().time is not None:
        node.loosened[1] = np.array(shape)
    return replace(view, channels=np.tile(view.channels, np.floor_divide(shape, view.channels.shape)))


@rule("Concat")
def concat(builder: Builder, node: Node) -> Value:
    tensors = [node.tensor(index) for index in range(len(node.inputs))]
    tensors = [each for each in tensors if isinstance(each, View) or each.at(0).size]
    views = [each for each in tensors if isinstance(each, View)]
    axis = node.axis(views[0].rank)
    return (timeline.joined if any(each.time == axis for each in views) else _joined)(builder, tensors, axis)


@rule("Pad")
def pad(builder: Builder, node: Node) -> Value:
    view, mode = node.view(), node.get("mode", "constant")
    value = node.constant(2, "value", 0).item() if mode == "constant" else 0
    widths = node.constant(1, "pads").reshape(2, -1).T.tolist()
    for axis, (before, after) in zip(node.axes(3, view.rank, range(view.rank)), widths, strict=True):
        if axis == view.time:
            view = timeline.padded(builder, view, (before, after), mode, value)
        elif (before or after) and (mode != "constant" or min(before, after) < 0):
            raise WrongAxes("it crops or reflects another axis than time")
        elif before or after:
            ends = [Known.of(np.full(with_size(view.channels.shape, axis, size), value)) for size in (before, after)]
            view = _joined(builder, [ends[0]] * bool(before) + [view] + [ends[1]] * bool(after), axis)
    return view


def _joined(builder: Builder, tensors: Sequence[View | Known], axis: int) -> View:
    """Concatenates along an axis other than time."""
    views = [each for each in tensors if isinstance(each, View)]
    first, length = max(views, key=lambda each: each.time is not None), builder.common_length(views)
    if any(each.time is None for each in views) and first.time is not None:
        raise WrongLength("it joins a signal and a tensor of a fixed length")
    signals, channels, count = [], [], 0
    for part in tensors:
        if isinstance(part, Known):
            if (values := steady(part, first.time, first.rank)) is None:
                raise Unsupported("it adds channels that depend on the position in the utterance")
            part = builder.affine(replace(first, channels=np.zeros(values.shape, np.intp)), 0, values)
        signals.append(builder.select(part))
        channels.append(count + in_order(part.channels.shape))
        count += part.channels.size
    return View(builder.emit(ops.Join, *signals), np.concatenate(channels, axis), first.time, length, first.integer)

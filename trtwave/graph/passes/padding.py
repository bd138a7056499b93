"""Merges zero padding and crops with one another, and into the convolutions beside them."""

from trtwave.graph import ops
from trtwave.graph.graph import Op
from trtwave.graph.passes.rewrite import Edit

Padding = tuple[int, int]


def _composed(first: Padding, second: Padding) -> Padding | None:
    """One padding that does what two do. There is none where zeros take the place of rows that were cropped."""
    if any(earlier < 0 < later for earlier, later in zip(first, second, strict=True)):
        return None
    return first[0] + second[0], first[1] + second[1]


def _zeros(edit: Edit, name: str) -> ops.Pad | None:
    pad = edit.producer(name, ops.Pad)
    return pad if pad and pad.mode == "constant" else None


def merge(edit: Edit, op: Op) -> str | None:
    if (isinstance(op, ops.Pad) and not any(op.padding)) or (isinstance(op, ops.Repeat) and op.factor == 1):
        return op.inputs[0]
    if isinstance(op, ops.Repeat) and (repeat := edit.producer(op.inputs[0], ops.Repeat, private=True)):
        return edit.add(op, inputs=repeat.inputs, factor=op.factor * repeat.factor)
    if _zeros(edit, op.name) and isinstance(op, ops.Pad) and (first := _zeros(edit, op.inputs[0])):
        return (
            edit.add(op, inputs=first.inputs, padding=both) if (both := _composed(first.padding, op.padding)) else None
        )
    return None


def fold_into_producer(edit: Edit, op: Op) -> str | None:
    """A crop of a convolution's result is less padding of its input."""
    if not isinstance(op, ops.Pad) or max(op.padding) > 0:
        return None
    before, after = op.padding
    match source := edit.source(op.inputs[0], private=True):
        case ops.Conv():
            padding = source.padding[0] + before * source.stride, source.padding[1] + after * source.stride
            return edit.add(source, padding=padding)
        case ops.TransposedConv():
            return edit.add(source, crop=(source.crop[0] - before, source.crop[1] - after))
    return None


def fold_into_reader(edit: Edit, op: Op) -> str | None:
    if not isinstance(op, ops.Conv | ops.TransposedConv) or not (pad := _zeros(edit, op.inputs[0])):
        return None
    if isinstance(op, ops.Conv):
        both = _composed(pad.padding, op.padding)
        return edit.add(op, inputs=pad.inputs, padding=both) if both else None
    if min(pad.padding) < 0:
        return None
    crop = op.crop[0] - pad.padding[0] * op.stride, op.crop[1] - pad.padding[1] * op.stride
    return edit.add(op, inputs=pad.inputs, crop=crop)

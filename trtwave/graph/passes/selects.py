"""Cancels slices, flips and joins of channels against one another, and moves them into the weights beside them."""

from itertools import groupby

import numpy as np

from trtwave.graph import ops
from trtwave.graph.graph import Op
from trtwave.graph.passes.rewrite import Edit


def share(edit: Edit, op: Op) -> str | None:
    """The importer selects anew for each node that reads a slice."""
    if not isinstance(op, ops.Select):
        return None
    readers = edit.graph.readers[op.inputs[0]]
    first = next(each for each in readers if isinstance(each, ops.Select) and each.channels == op.channels)
    return None if first is op else first.name


def merge(edit: Edit, op: Op) -> str | None:
    if isinstance(op, ops.Join) and len(op.inputs) == 1:
        return op.inputs[0]
    if isinstance(op, ops.Join):
        slices = [each for name in op.inputs if (each := edit.producer(name, ops.Select))]
        if len(slices) == len(op.inputs) and len({each.inputs for each in slices}) == 1:
            channels = tuple(channel for each in slices for channel in each.channels)
            return slices[0].inputs[0] if _is_all(edit, slices[0].inputs[0], channels) else None
    if not isinstance(op, ops.Select):
        return None
    if _is_all(edit, op.inputs[0], op.channels):
        return op.inputs[0]
    match source := edit.source(op.inputs[0]):
        case ops.Select():
            return edit.add(op, inputs=source.inputs, channels=tuple(source.channels[each] for each in op.channels))
        case ops.Join():
            origins = [(part, channel) for part in source.inputs for channel in range(edit.signals[part].channels)]
            chosen = groupby((origins[each] for each in op.channels), lambda origin: origin[0])
            runs = [(part, tuple(channel for _, channel in run)) for part, run in chosen]
            same_rows = max(edit.signals[part].rate for part, _ in runs) == edit.signals[op.name].rate
            if same_rows and len(runs) <= len(source.inputs):
                parts = tuple(edit.add(op, inputs=(part,), channels=channels) for part, channels in runs)
                return edit.add(source, inputs=parts)
    return None


def _is_all(edit: Edit, name: str, channels: tuple[int, ...]) -> bool:
    return channels == tuple(range(edit.signals[name].channels))


def fold_into_producer(edit: Edit, op: Op) -> str | None:
    """A convolution need not compute the channels that are dropped, and can give the others in any order.

    A linear layer of a vector that is only read in slices, such as a style's scale and shift, becomes one for each.
    """
    if not isinstance(op, ops.Select) or len(set(op.channels)) < len(op.channels):
        return None
    kept = list(op.channels)
    in_slices = not edit.signals[op.name].rate and all(
        isinstance(each, ops.Select) for each in edit.graph.readers[op.inputs[0]]
    )
    match source := edit.source(op.inputs[0], private=not in_slices):
        case ops.Conv(depthwise=False) | ops.TransposedConv(depthwise=False):
            weight = source.weight.take(kept, 0 if isinstance(source, ops.Conv) else 1)
            return edit.add(source, weight=weight, bias=source.bias[kept])
        case ops.Embedding():
            return edit.add(source, table=source.table.take(kept, 1))
    return None


def fold_into_reader(edit: Edit, op: Op) -> str | None:
    """A convolution can take its channels in any order."""
    if not isinstance(op, ops.Conv | ops.TransposedConv) or op.depthwise:
        return None
    select = edit.producer(op.inputs[0], ops.Select)
    if not select or sorted(select.channels) != list(range(edit.signals[select.inputs[0]].channels)):
        return None
    weight = op.weight.take(np.argsort(select.channels), 1 if isinstance(op, ops.Conv) else 0)
    return edit.add(op, inputs=select.inputs, weight=weight)

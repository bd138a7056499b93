"""Merges scales and shifts with one another, and into the weights beside them."""

from trtwave.graph import ops
from trtwave.graph.graph import Op
from trtwave.graph.passes.rewrite import Edit

_MILD = 16
"""A larger scale, or a smaller one than its inverse, is what brings a signal into fp16's best range. It stays."""


def merge(edit: Edit, op: Op) -> str | None:
    if not isinstance(op, ops.Affine):
        return None
    if (op.scale == 1).all() and not op.shift.any():
        return op.inputs[0]
    if first := edit.producer(op.inputs[0], ops.Affine):
        return edit.add(op, inputs=first.inputs, scale=op.scale * first.scale, shift=op.scale * first.shift + op.shift)
    return None


def distribute(edit: Edit, op: Op) -> str | None:
    """Moves the scale of a sum of two convolutions to each of them, where it can be folded."""
    if not isinstance(op, ops.Affine) or not (total := edit.producer(op.inputs[0], ops.Add, private=True)):
        return None
    first, second = total.inputs
    for name in total.inputs:
        is_layer = isinstance(edit.source(name, private=True), ops.Conv | ops.TransposedConv)
        if not is_layer or edit.signals[name].channels != len(op.scale) or first == second:
            return None
    terms = edit.add(op, inputs=(first,)), edit.add(op, inputs=(second,), shift=0 * op.shift)
    return edit.add(total, inputs=terms)


def fold_into_producer(edit: Edit, op: Op) -> str | None:
    if not isinstance(op, ops.Affine):
        return None
    match source := edit.source(op.inputs[0], private=True):
        case ops.Conv() | ops.TransposedConv():
            outputs_first = isinstance(source, ops.Conv) or source.depthwise
            weight = source.weight * (op.scale[:, None, None] if outputs_first else op.scale[:, None])
            return edit.add(source, weight=weight, bias=source.bias * op.scale + op.shift)
        case ops.Embedding():
            return edit.add(source, table=source.table * op.scale + op.shift)
    return None


def fold_into_reader(edit: Edit, op: Op) -> str | None:
    """Only a scale can go there, since a shift would reach the padding too."""
    if not isinstance(op, ops.Conv | ops.TransposedConv) or not (
        affine := edit.producer(op.inputs[0], ops.Affine, private=True)
    ):
        return None
    if affine.shift.any() or not ((abs(affine.scale) >= 1 / _MILD) & (abs(affine.scale) <= _MILD)).all():
        return None
    inputs_first = isinstance(op, ops.TransposedConv) or op.depthwise
    weight = op.weight * (affine.scale[:, None, None] if inputs_first else affine.scale[:, None])
    return edit.add(op, inputs=affine.inputs, weight=weight)

"""Recognises Snake, `x + b * sin(a * x) ** 2`, which every exporter spells in five nodes or more."""

import math
from typing import NamedTuple

import numpy as np

from trtwave.graph import ops
from trtwave.graph.graph import Op
from trtwave.graph.passes.rewrite import Edit


class _Scaled(NamedTuple):
    """`scale * signal + shift`."""

    signal: str
    scale: ops.Floats
    shift: ops.Floats


def recognise(edit: Edit, op: Op) -> str | None:
    for x, other in (op.inputs, op.inputs[::-1]) if isinstance(op, ops.Add) else ():
        if edit.signals[x] == edit.signals[other] and (parameters := _ripple(edit, x, _unscaled(edit, other))):
            return edit.add(ops.Activation(op.name, (x,), "snake", parameters))
    return None


def _ripple(edit: Edit, x: str, term: _Scaled) -> tuple[ops.Floats, ops.Floats] | None:
    """a and b, if a term is `b * sin(a * x) ** 2`, or the same as `b / 2 * (1 - cos(2 * a * x))`."""
    if (phase := _phase(edit, x, term.signal)) is not None:
        is_cosine = (phase.shift == np.float32(math.pi / 2)).all()
        return (
            (phase.scale / np.float32(2), 2 * term.shift) if is_cosine and (term.scale == -term.shift).all() else None
        )
    if not (square := edit.producer(term.signal, ops.Multiply)):
        return None
    left, right = (_unscaled(edit, name) for name in square.inputs)
    first, second = (_phase(edit, x, each.signal) for each in (left, right))
    if first is None or second is None or not np.array_equal(first.scale, second.scale):
        return None
    if any(each.shift.any() for each in (term, left, right, first, second)):
        return None
    return first.scale, term.scale * left.scale * right.scale


def _phase(edit: Edit, x: str, name: str) -> _Scaled | None:
    """The argument, if a signal is the sine of an affine function of x."""
    sine = edit.producer(name, ops.Activation)
    phase = _unscaled(edit, sine.inputs[0], x) if sine and sine.function == "sin" else None
    return phase if phase is not None and phase.signal == x else None


def _unscaled(edit: Edit, name: str, until: str = "") -> _Scaled:
    scale = np.ones(edit.signals[name].channels, np.float32)
    shift = 0 * scale
    while name != until and (affine := edit.producer(name, ops.Affine)):
        name, scale, shift = affine.inputs[0], scale * affine.scale, scale * affine.shift + shift
    return _Scaled(name, scale, shift)

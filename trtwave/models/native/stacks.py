"""Describes a stack of segments to a launcher at once: the first one's record, repeated, with some columns replaced."""

from collections.abc import Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from trtwave.models.segment import Described, Stack

_BUFFER = np.dtype([("data", "u8"), ("row_stride", "i8"), ("on_host", "i4"), ("integer_bytes", "i4")], align=True)
_SCALARS = [("seed", "u8"), ("position", "i8"), ("sizes", "i4", 3), ("sigma", "f4"), ("denoise", "f4"), ("tail", "i4")]


@cache
def _record(inputs: int) -> np.dtype[Any]:
    """`launcher.segment_record`, as a type of NumPy's."""
    return np.dtype([("inputs", _BUFFER, (inputs,)), ("out", _BUFFER), *_SCALARS], align=True)


def describe_stack(stack: Stack, first: bytes, slots: Sequence[str]) -> list[Described]:
    """`first` describes `stack.first`, and `slots` names the input that each of its buffers is for."""
    count, (sigmas, seeds, strengths) = len(stack.outs), zip(*stack.options, strict=True)
    table = np.frombuffer(bytearray(first * count), _record(len(slots)))
    steps = np.array([stack.steps.get(name, 0) for name in slots], np.uint64)
    table["inputs"]["data"] += np.arange(count, dtype=np.uint64)[:, None] * steps
    table["out"]["data"], table["seed"], table["position"] = stack.outs, seeds, stack.positions
    table["sigma"], table["denoise"] = sigmas, strengths
    return list(map(Described, repeat(stack), repeat(stack.first.frames), table.view(f"V{len(first)}").tolist()))

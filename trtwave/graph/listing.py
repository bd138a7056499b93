"""A graph as text for people, and as digests for caches."""

import hashlib
from collections.abc import Mapping
from types import MappingProxyType

import msgspec
import numpy as np

from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op, Signal
from trtwave.graph.names import kind_of
from trtwave.graph.reach import context_of, needed_rows


def listing(graph: Graph, notes: Mapping[str, str] = MappingProxyType({})) -> list[str]:
    """A table with a line for each input and operation. A note, such as the kernel that runs it, ends its line."""
    needed = needed_rows(graph)
    rows = [("name", "operation", "reads", "channels x rows", "reach", "MFLOP/frame", "kernel" if notes else "")]
    entries = [(each.name, "input", "", 0) for each in graph.given] + [(n.name, "noise", "", 0) for n in graph.noise]
    for before, op in zip([None, *graph.ops], graph.ops, strict=False):
        reads = ", ".join("above" if before and name == before.name else name for name in op.inputs)
        entries.append((op.name, _described(op), reads, op.flops(graph.signals[op.name])))
    for name, what, reads, flops in entries:
        signal = graph.signals[name]
        context = context_of(signal, needed[name]) if name in needed else None
        reach = f"-{context.left} +{context.right}" if context else ""
        rows.append(
            (name, what, reads, _size(signal), reach, f"{flops / 1e6:.3f}" if flops else "", notes.get(name, ""))
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _size(signal: Signal) -> str:
    if not signal.rate:
        return f"{signal.channels} (a vector)"
    return f"{signal.channels} x {signal.rate if signal.rate > 1 else ''}T{f'{signal.extra:+}' if signal.extra else ''}"


def _described(op: Op) -> str:
    words = [kind_of(op).replace("_", " ")]
    if isinstance(op, ops.Conv | ops.TransposedConv):
        words.append(f"{op.weight.shape[2]} {'taps' if op.weight.shape[2] > 1 else 'tap'}")
    for name, value in op.settings.items():
        if value is True or name == "mode":
            words.append(name if value is True else value)
        elif name in ("padding", "crop") and any(value):
            words.append(f"{name} {value[0]}|{value[1]}")
        elif name in ("dilation", "stride", "factor") and value > 1:
            words.append(f"{name} {value}")
    return ", ".join(words)


def structure_digest(graph: Graph) -> str:
    """SHA-256 of the operations, their settings and their sizes, without names or the weights' values."""
    numbers = {name: number for number, name in enumerate(graph.signals)}
    inputs = [(each.channels, each.rate, each.dtype, each in graph.noise) for each in graph.inputs]
    steps = [
        (
            type(op).__name__,
            [numbers[name] for name in op.inputs],
            op.settings,
            list(map(np.shape, op.weights.values())),
        )
        for op in graph.ops
    ]
    return hashlib.sha256(msgspec.json.encode([inputs, steps])).hexdigest()


def digest(graph: Graph) -> str:
    """SHA-256 of all that decides the audio, and of the inputs' names and layouts."""
    total = hashlib.sha256(msgspec.json.encode([structure_digest(graph), graph.inputs]))
    for op in graph.ops:
        for weight in op.weights.values():
            total.update(np.ascontiguousarray(weight, "<f4").data)
    return total.hexdigest()

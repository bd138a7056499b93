"""Finds out what a model's inputs are: which axis of each is time, and how many rows it has in a frame.

Neither a file nor an example says so. Each plausible reading is tried in turn, and a wrong one fails at the first
convolution, which finds time where it expects channels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import onnx

from trtwave.errors import InputError
from trtwave.graph.importer.binding import Binding
from trtwave.graph.importer.builder import TooSlow
from trtwave.graph.importer.source import Source, dtype_of
from trtwave.graph.importer.values import Shape, with_size
from trtwave.graph.importer.walk import Imported, NoAudio, Refused, walk

_MAX_READINGS = 256


class Declared(NamedTuple):
    """What is known of an input."""

    name: str
    sizes: tuple[int | None, ...]
    """From the example, or else the file. None is unknown."""
    dynamic: frozenset[int]
    integer: bool


class Reading(NamedTuple):
    given: tuple[Binding, ...]
    frames: int | None
    """The length of the example or of the file, if there is one. Without it, every rate starts at 1."""
    fixed: bool


def imported(source: Source, example: Mapping[str, Shape] | None = None, traced: bool = False) -> Imported:
    """Imports a model with one output. `example` has the shape of an array for each input.

    In a model that we have `traced`, every axis is dynamic, so that does not suggest that an axis is time.
    """
    declared = [declaration(each, example) for each in source.proto.graph.input]
    failures: list[Refused | NoAudio] = []
    for reading in readings(declared):
        try:
            return _with_rates(source, reading)
        except (Refused, NoAudio) as failure:
            vectors = (each for each, given in zip(declared, reading.given, strict=True) if given.time is None)
            if traced or not any(each.dynamic - {0} for each in vectors):
                failures.append(failure)
    if failures:  # The right reading is the one that gets furthest.
        raise max(
            failures, key=lambda each: each.position if isinstance(each, Refused) else len(source.proto.graph.node)
        )
    shapes = ", ".join(
        f"{each.name} {['?' if n is None else n for n in each.sizes]}".replace("'", "") for each in declared
    )
    if example is None and any(each.sizes[1:].count(None) > 1 for each in declared):
        raise InputError(f"the file does not say how many channels its inputs have ({shapes}); give --example")
    raise InputError(
        f"its inputs are {shapes or 'none'}, expected one with a time axis of 2 frames or more, and a whole number of "
        "rows for each of its frames in every other input that has one"
    )


def declaration(value: onnx.ValueInfoProto, example: Mapping[str, Shape] | None) -> Declared:
    tensor, name = value.type.tensor_type, value.name
    sizes = tuple(each.dim_value if each.dim_value > 0 else None for each in tensor.shape.dim)
    integer = dtype_of(value).kind in "iub"
    if example is None:
        if not tensor.HasField("shape"):
            raise InputError(f"the file does not give the shape of its input {name!r}; give --example")
        return Declared(name, sizes, frozenset(axis for axis, size in enumerate(sizes) if size is None), integer)
    shape = example[name]
    sizes = sizes if tensor.HasField("shape") else (None,) * len(shape)
    if len(sizes) != len(shape) or 0 in shape or any(n not in (None, m) for n, m in zip(sizes, shape, strict=True)):
        wanted = ", ".join("any" if size is None else str(size) for size in sizes)
        raise InputError(f"the example's {name!r} has the shape {list(shape)}, expected [{wanted}]")
    return Declared(name, shape, frozenset(axis for axis, size in enumerate(sizes) if size is None), integer)


def readings(declared: Sequence[Declared]) -> Iterator[Reading]:
    """The likeliest come first: a batch axis, time on the last axis, and a signal rather than a vector."""
    fixed = not any(each.dynamic - {0} for each in declared)
    for choice in islice(product(*(list(_choices(each, fixed)) for each in declared)), _MAX_READINGS):
        timed = [
            (each, binding.time) for each, binding in zip(declared, choice, strict=True) if binding.time is not None
        ]
        if len({time in each.dynamic for each, time in timed}) != 1:
            continue
        lengths = {each.name: each.sizes[time] or 0 for each, time in timed}
        frames = min(lengths.values())
        if not frames:
            yield Reading(choice, None, False)
        elif not any(length % frames for length in lengths.values()):
            given = tuple(replace(each, rate=lengths.get(each.name, 0) // frames) for each in choice)
            yield Reading(given, frames, timed[0][1] not in timed[0][0].dynamic)


def _choices(declared: Declared, fixed: bool) -> Iterator[Binding]:
    rank = len(declared.sizes)
    for batched in (True, False) if 0 < rank < 3 else (rank > 0,):
        sizes = (1, *declared.sizes[1:]) if batched else declared.sizes
        axes = [
            each for each in reversed(range(batched, rank)) if each in declared.dynamic or (fixed and sizes[each] != 1)
        ]
        for time in (*sorted(axes, key=lambda axis: sizes[axis] == 1), None):
            shape = with_size(tuple(size or 0 for size in sizes), time, 1)
            binding = Binding(declared.name, shape, time, int(time is not None), batched, declared.integer)
            if binding.channels and binding.layout is not None and (batched or declared.sizes[:1] != (1,)):
                yield binding


def _with_rates(source: Source, reading: Reading) -> Imported:
    """Where no lengths are known, an input's rate is raised whenever a node finds that it has too few rows."""
    given = reading.given
    while True:
        try:
            return walk(source, given, reading.frames if reading.fixed else None)
        except Refused as refusal:
            if reading.frames or not isinstance(cause := refusal.cause, TooSlow):
                raise
            faster = tuple(
                replace(each, rate=each.rate * cause.factor) if each.name in cause.inputs else each for each in given
            )
            if faster == given or not any(each.rate == 1 for each in faster):
                raise
            given = faster

"""Finds out what a model's inputs are: which axis of each is time, and how many rows it has in a frame.

Neither a file nor an example says so. Each plausible reading is tried in turn, and a wrong one fails at the first
convolution, which finds time where it expects channels.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import onnx

from trtwave.errors import InputError
from trtwave.graph.importer.binding import Binding
from trtwave.graph.importer.builder import TooSlow
from trtwave.graph.importer.source import Source, dtype_of
from trtwave.graph.importer.values import Shape, Unsupported, WrongAxes, WrongLength, with_size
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
    """A guess at which axis of each input is time."""

    given: tuple[Binding, ...]
    frames: int | None
    """The length of the example or of the file, if there is one. Without it, the rates are still to be found."""
    fixed: bool
    """Whether the file was exported for that length alone."""


def imported(source: Source, example: Mapping[str, Shape] | None = None, traced: bool = False) -> Imported:
    """Imports a model with one output. `example` has the shape of an array for each input.

    A dynamic axis of a file is probably time, so a reading that takes it for channels is never the one reported. That
    does not hold for a module that we have `traced`, where every axis is dynamic.
    """
    declared = [declaration(each, example) for each in source.proto.graph.input]
    failures: list[Refused | NoAudio] = []
    for reading in readings(declared):
        try:
            if reading.frames:
                return walk(source, reading.given, reading.frames if reading.fixed else None)
            return _with_rates(source, reading.given)
        except (Refused, NoAudio) as failure:
            vectors = (each for each, given in zip(declared, reading.given, strict=True) if given.time is None)
            if traced or not any(each.dynamic - {0} for each in vectors):
                failures.append(failure)
    if failures:
        raise max(failures, key=lambda each: _progress(source, each))
    shapes = ", ".join(
        f"{each.name} {['?' if n is None else n for n in each.sizes]}".replace("'", "") for each in declared
    )
    if example is None and any(each.sizes[1:].count(None) > 1 for each in declared):
        raise InputError(f"the file does not say how many channels its inputs have ({shapes}); give --example")
    raise InputError(
        f"its inputs are {shapes or 'none'}, expected a signal of 2 frames or more. Any other must be a vector, or a "
        "signal with a whole number of rows for each frame. A cache for streaming is neither, and is not needed"
    )


def _progress(source: Source, failure: Refused | NoAudio) -> tuple[int, int, int]:
    """The right reading passes the most layers. A wrong one may pass other nodes, but then a size does not fit."""
    nodes = source.proto.graph.node
    position, cause = (failure.position, failure.cause) if isinstance(failure, Refused) else (len(nodes), None)
    layers = sum(node.op_type.endswith(("Conv", "ConvTranspose", "MatMul", "Gemm")) for node in nodes[:position])
    return layers, 0 if isinstance(cause, WrongAxes) else 1 if isinstance(cause, WrongLength) else 2, position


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


def _with_rates(source: Source, given: tuple[Binding, ...]) -> Imported:
    """Imports a file for which no lengths are known, unless several rates would fit one of its inputs."""
    inputs = zip(source.proto.graph.input, given, strict=True)
    axes = {each.name: value.type.tensor_type.shape.dim[each.time] for value, each in inputs if each.time is not None}
    # The names of the axes may give the rates, as `frames` and `256*frames` do.
    named = {name: re.findall(r"^(?:([1-9]\d*)\*)?(.*)", axis.dim_param)[0] for name, axis in axes.items()}
    units = {unit for _, unit in named.values()}
    stated = len(units) == 1 and all(units) and not all(rate for rate, _ in named.values())
    for name, (rate, _) in named.items() if stated else ():
        given = _faster(given, {name}, int(rate or 1))
    remedy = f"the file does not say how the lengths of {' and '.join(map(repr, axes))} are related; give --example"
    try:
        found = _at_lowest_rates(source, given)
    except Refused as refusal:
        if len(axes) > 1 and not stated and isinstance(refusal.cause, WrongLength):
            raise Refused(refusal.node, refusal.position, Unsupported(f"{refusal.cause}, and {remedy}")) from None
        raise
    for name, factor in product(() if stated and found.given == given else axes, (2, 3, 5)):
        if any(each.rate == 1 for each in _faster(found.given, {name}, factor)):
            with suppress(Refused, NoAudio):
                _at_lowest_rates(source, _faster(found.given, {name}, factor))
                raise InputError(remedy)
    return found


def _at_lowest_rates(source: Source, given: tuple[Binding, ...]) -> Imported:
    """Raises an input's rate whenever a node finds that it has too few rows. Some input must keep the rate 1."""
    try:
        return walk(source, given)
    except Refused as refusal:
        cause = refusal.cause
        faster = _faster(given, cause.inputs, cause.factor) if isinstance(cause, TooSlow) else given
        if faster == given or not any(each.rate == 1 for each in faster):
            raise
    return _at_lowest_rates(source, faster)


def _faster(given: tuple[Binding, ...], names: Collection[str], factor: int) -> tuple[Binding, ...]:
    return tuple(replace(each, rate=each.rate * factor) if each.name in names else each for each in given)

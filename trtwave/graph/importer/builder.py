"""The graph under construction, and the ways to turn a tensor into one of its signals."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trtwave.bundle.inputs import Input
from trtwave.graph import ops
from trtwave.graph.graph import Graph, Op, Signal
from trtwave.graph.importer.binding import Binding, Draw
from trtwave.graph.importer.values import Known, Length, Shape, Unsupported, View, WrongAxes, in_order, with_size


class TooSlow(Unsupported):
    """The node would fit if these inputs had `factor` times as many rows in a frame."""

    def __init__(self, reason: str, inputs: frozenset[str], factor: int) -> None:
        super().__init__(reason)
        self.inputs, self.factor = inputs, factor


class Builder:
    def __init__(self, given: Sequence[Binding], trials: Sequence[int]) -> None:
        self.given, self.trials = given, trials
        """The trial lengths, in frames. A model that was exported at a fixed length has only that one."""
        self.noise: list[Draw] = []
        self.limits: dict[str, int] = {}
        """The codebook's size, for each input of codes."""
        self.bypassed: dict[str, str] = {}
        """For the results of some nodes, the tensor that takes their place when ONNX Runtime runs the source."""
        self.ops: dict[str, Op] = {}
        self.signals: dict[str, Signal] = {}
        self.place = ""
        """The module of the node at hand, which names the operations that it becomes."""
        self._sources: dict[str, frozenset[str]] = {}
        """For each signal, the inputs whose rates decide its own."""

    @property
    def fixed(self) -> bool:
        return len(self.trials) == 1

    def graph(self, output: str) -> Graph:
        """A graph's last operation gives the audio, so any that were emitted after `output` are left out."""
        given: list[Input] = [each.input._replace(limit=self.limits.get(each.name)) for each in self.given]
        needed = list(self.ops.values())[: list(self.ops).index(output) + 1]
        return Graph(given, needed, [each.input for each in self.noise])

    def take(self, binding: Binding) -> View:
        """The view of an input."""
        length = Length(binding.rate, 0 if binding.rate else 1)
        self.signals[binding.name] = Signal(binding.channels, *length)
        self._sources[binding.name] = frozenset([binding.name] if binding.rate else [])
        return View(binding.name, in_order(binding.shape), binding.time, length, binding.integer)

    def emit(self, kind: type[Op], *inputs: str, **fields: Any) -> str:
        """Adds an operation, and gives its result's name."""
        op = kind(f"{self.place}#{len(self.ops)}", inputs, **fields)
        sources = frozenset().union(*(self._sources[name] for name in inputs))
        try:
            self.signals[op.name] = op.signal(*(self.signals[name] for name in inputs))
        except ValueError as error:
            if isinstance(op, ops.Conv):
                factor = Fraction(self.signals[inputs[0]].rate, op.stride).denominator
                raise TooSlow(str(error), sources, factor) from None
            raise Unsupported(str(error)) from None
        self.ops[op.name], self._sources[op.name] = op, sources
        return op.name

    def view(self, signal: str, shape: Shape, time: int | None) -> View:
        """A whole signal as a tensor of this shape, whose size along time is ignored."""
        return View(signal, in_order(with_size(shape, time, 1)), time, Length(*self.signals[signal][1:]))

    def select(self, view: View) -> str:
        """A signal that holds a view's channels, in their order. A vector repeated along time stays a vector."""
        channels = tuple(view.channels.ravel().tolist())
        if channels == tuple(range(self.signals[view.signal].channels)):
            return view.signal
        if not channels:
            raise Unsupported("one of its inputs is empty")
        return self.emit(ops.Select, view.signal, channels=channels)

    def rows(self, view: View) -> str:
        """As `select`, but a repeated vector becomes a signal that holds every row."""
        signal = self.select(view)
        if view.time is None or self.signals[signal].rate:
            return signal
        return self.emit(ops.Multiply, signal, self.ones(view.length))

    def pointwise(self, view: View, kind: type[Op], **fields: Any) -> View:
        signal = self.emit(kind, self.select(view), **fields)
        return replace(view, signal=signal, channels=in_order(view.channels.shape))

    def along_time(self, view: View, kind: type[Op], **fields: Any) -> View:
        """An operation that keeps the channels, and may change the rows."""
        result = self.view(self.emit(kind, self.rows(view), **fields), view.channels.shape, view.time)
        return replace(result, integer=view.integer)

    def affine(self, view: View, scale: ArrayLike = 1, shift: ArrayLike = 0) -> View:
        """The constants broadcast to the shape of the view's channels."""
        return self.pointwise(view, ops.Affine, scale=by_channel(scale, view), shift=by_channel(shift, view))

    def activation(self, view: View, function: ops.Function, *parameters: ArrayLike) -> View:
        arrays = tuple(by_channel(each, view) for each in parameters)
        return self.pointwise(view, ops.Activation, function=function, parameters=arrays)

    def ones(self, length: Length) -> str:
        """One channel of ones. A graph has no constant signals, so it is made from a signal that has those rows."""
        alike = [name for name, signal in self.signals.items() if signal[1:] == length]
        if alike:
            carrier = min(reversed(alike), key=lambda name: self.signals[name].channels)
        else:
            carrier = next(each.name for each in self.given if each.rate == 1)
        carrier = self.emit(ops.Select, carrier, channels=(0,))
        if not alike:
            carrier = self.emit(ops.Repeat, carrier, factor=length.rate)
            carrier = self.emit(ops.Pad, carrier, padding=(0, length.extra))
        return self.emit(ops.Affine, carrier, scale=np.zeros(1, np.float32), shift=np.ones(1, np.float32))

    def shapes(self, value: View | Known) -> list[Shape]:
        """A tensor's shape at each trial length."""
        if isinstance(value, View):
            return [value.shape(frames) for frames in self.trials]
        return [value.at(trial).shape for trial in range(len(self.trials))]

    def time_of(self, shapes: Sequence[Shape]) -> tuple[int | None, Length]:
        """The axis that grows with the trial length, and its length. With one trial, the last as long as any signal."""
        if self.fixed:
            lengths = {each.length(self.trials[0]): Length(*each[1:]) for each in self.signals.values() if each.rate}
            found = [(axis, lengths[size]) for axis, size in enumerate(shapes[0]) if size in lengths]
            return found[-1] if found else (None, Length(0, 1))
        varying = [(axis, sizes) for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
        if not varying:
            return None, Length(0, 1)
        (axis, sizes), (first, second, *_) = varying[0], self.trials
        rate = (sizes[1] - sizes[0]) // (second - first)
        length = Length(rate, sizes[0] - rate * first)
        if len(varying) > 1 or rate < 1 or sizes != tuple(map(length.at, self.trials)):
            raise Unsupported("its result does not have one time axis with a whole number of rows for each frame")
        return axis, length

    def common_length(self, views: Sequence[View]) -> Length:
        """The length of those views that have a time axis, which must all have the same."""
        timed = sorted((each for each in views if each.time is not None), key=lambda each: each.length)
        if not timed:
            return Length(0, 1)
        slow, fast = timed[0], timed[-1]
        if len({each.time for each in timed}) > 1:
            raise WrongAxes("its inputs have time on different axes")
        if slow.length != fast.length:
            reason = f"its inputs have {_rows(slow.length)} and {_rows(fast.length)} rows for T frames"
            if fast.length.rate > slow.length.rate and fast.length.rate % slow.length.rate == 0:
                raise TooSlow(reason, self._sources[slow.signal], fast.length.rate // slow.length.rate)
            raise Unsupported(reason)
        return slow.length


def by_channel(constant: ArrayLike, view: View) -> ops.Floats:
    return np.broadcast_to(constant, view.channels.shape).astype(np.float32).ravel()


def steady(known: Known, time: int | None, rank: int) -> NDArray[Any] | None:
    """One row of a known tensor, brought to this rank, or None if its rows or its trials differ from one another."""
    arrays = [each[(None,) * (rank - each.ndim) + (...,)] for each in known.arrays]
    if time is not None and not all(each.shape[time] for each in arrays):
        return None
    first = arrays[0] if time is None else arrays[0].take([0], time)
    alike = all(with_size(each.shape, time, 1) == first.shape and (each == first).all() for each in arrays)
    return first if alike else None


def _rows(length: Length) -> str:
    return f"{length.rate} T" + (f" {'+-'[length.extra < 0]} {abs(length.extra)}" if length.extra else "")

"""A graph is a flat list of operations on signals. Each operation gives one signal, which has the operation's name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from trtwave.bundle.inputs import Input


class Signal(NamedTuple):
    """The size of a value [batch, channels, rate * T + extra], for an utterance of T frames.

    A vector has one row for the whole utterance: its rate is 0, and its extra 1.
    """

    channels: int
    rate: int
    extra: int = 0

    def length(self, frames: int) -> int:
        return self.rate * frames + self.extra


class Rows(NamedTuple):
    """A range of a signal's rows. It may pass the signal's ends, where padding stands in."""

    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Op(ABC):
    """An operation says how torch computes it, which rows it needs, and what it costs. The defaults are pointwise."""

    name: str
    """Unique in its graph, and readable: layer names in ONNX models and tactic reports come from it."""
    inputs: tuple[str, ...]

    @property
    def weights(self) -> dict[str, Any]:
        """The fields that hold an array, or a tuple of them."""
        return {name: value for name, value in vars(self).items() if _holds_arrays(value)}

    @property
    def settings(self) -> dict[str, Any]:
        """The other fields, less the names."""
        others = self.weights.keys() | {"name", "inputs"}
        return {name: value for name, value in vars(self).items() if name not in others}

    @abstractmethod
    def compute(self, *inputs: Tensor) -> Tensor:
        """The result, in the inputs' type. Every tensor is [batch, channels, rows]."""

    def signal(self, *inputs: Signal) -> Signal:
        """The size of the result. It raises a `ValueError` if the inputs do not fit."""
        return inputs[0]

    @property
    def min_rows(self) -> int:
        """The fewest rows that its input may have. Its result must have one as well."""
        return 1

    def needs(self, rows: Rows) -> Rows | None:
        """The rows of each input, other than a vector, that these rows of the result depend on. None is all of them."""
        return rows

    def flops(self, result: Signal) -> int:
        """Twice the multiply-adds of convolutions, for one frame."""
        return 0


def _holds_arrays(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, tuple) and value else value, np.ndarray)


@dataclass(frozen=True, eq=False)
class Graph:
    """Each operation comes after those that it reads. The last gives the audio, which has one channel."""

    given: Sequence[Input]
    ops: Sequence[Op] = field(repr=False)
    noise: Sequence[Input] = ()
    """Inputs of Gaussian noise, already scaled by sigma, which the runtime draws unless the caller gives them."""

    @property
    def inputs(self) -> tuple[Input, ...]:
        return *self.given, *self.noise

    @property
    def output(self) -> str:
        return self.ops[-1].name

    @cached_property
    def signals(self) -> dict[str, Signal]:
        """The size of every input and result, by name."""
        signals = {each.name: Signal(each.channels, int(each.rate), 0 if each.rate else 1) for each in self.inputs}
        for op in self.ops:
            signals[op.name] = op.signal(*(signals[name] for name in op.inputs))
        return signals

    @cached_property
    def readers(self) -> dict[str, list[Op]]:
        """The operations that read each input and result."""
        readers: dict[str, list[Op]] = {name: [] for name in self.signals}
        for op in self.ops:
            for name in op.inputs:
                readers[name].append(op)
        return readers

    def compute(self, /, **inputs: Tensor) -> Tensor:
        """The last result [batch, 1, samples], for inputs in the engine form."""
        return self.run(inputs, lambda op, operands: op.compute(*operands))

    def run(self, inputs: Mapping[str, Tensor], step: Callable[[Op, list[Tensor]], Tensor]) -> Tensor:
        """The same, where `step` computes each operation. A value is freed after its last reader."""
        values = dict(inputs)
        for op in self.ops:
            values[op.name] = step(op, [values[name] for name in op.inputs])
            for name in set(op.inputs):
                if self.readers[name][-1] is op:
                    del values[name]
        return values[self.output]

"""What stands for an ONNX tensor during an import.

The importer follows one utterance at a few trial lengths at once. A tensor that does not depend on the inputs' values
is `Known`, and is simply computed at each length, so shape arithmetic needs no rules of its own. Any other tensor is a
`View` of one of the graph's signals.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]


class Unsupported(Exception):
    """Why the node at hand cannot be taken, as the end of a sentence about it."""


class WrongAxes(Unsupported):
    """The node finds time where it expects channels. The model's inputs may have been read the wrong way round."""


class WrongLength(Unsupported):
    """The node does not work at every length, because a length is baked in or an input has been given a wrong rate."""


class Length(NamedTuple):
    """`rate * T + extra` rows, for an utterance of T frames."""

    rate: int
    extra: int

    def at(self, frames: int) -> int:
        return self.rate * frames + self.extra


@dataclass(frozen=True, eq=False)
class Known:
    """A constant, or a tensor that depends on the length alone."""

    arrays: tuple[NDArray[Any], ...]
    """One for each trial length, or a single one if they are all equal."""

    @classmethod
    def of(cls, *arrays: Any) -> "Known":
        first, *others = map(np.asarray, arrays)
        return cls((first,) if all(np.array_equal(first, other) for other in others) else (first, *others))

    @property
    def constant(self) -> bool:
        return len(self.arrays) == 1

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim

    def at(self, trial: int) -> NDArray[Any]:
        return self.arrays[0 if self.constant else trial]


@dataclass(frozen=True, eq=False)
class View:
    """A tensor whose elements are those of a signal. Moving or slicing its other axes than time costs no operation."""

    signal: str
    channels: NDArray[np.intp]
    """For each element, the signal's channel that it holds. This has the tensor's shape, but size 1 along time."""
    time: int | None = None
    """Which axis is time. A vector has none, unless the model has repeated it for every row."""
    length: Length = Length(0, 1)  # noqa: RUF009 (it is a tuple)
    integer: bool = False

    @property
    def rank(self) -> int:
        return self.channels.ndim

    def shape(self, frames: int) -> Shape:
        return with_size(self.channels.shape, self.time, self.length.at(frames))

    def with_rank(self, rank: int) -> "View":
        """With leading axes of size one, as broadcasting adds them."""
        added = rank - self.rank
        time = None if self.time is None else self.time + added
        return replace(self, channels=self.channels[(None,) * added + (...,)], time=time)

    def transposed(self, order: Sequence[int]) -> "View":
        axes = [axis % self.rank for axis in order]
        time = None if self.time is None else axes.index(self.time)
        return replace(self, channels=self.channels.transpose(axes), time=time)

    def squeezed(self, axes: Sequence[int]) -> "View":
        time = None if self.time is None else self.time - sum(axis < self.time for axis in axes)
        return replace(self, channels=self.channels.squeeze(tuple(axes)), time=time)

    def same(self, other: "View") -> bool:
        return (self.signal, self.time) == (other.signal, other.time) and np.array_equal(self.channels, other.channels)


class Idiom:
    """A step of something that exporters spell in several nodes. It becomes an operation once it is complete."""

    refusal: str
    """Why a node that is no part of the idiom cannot read it."""


Value = Known | View | Idiom | list[View]


def in_order(shape: Shape) -> NDArray[np.intp]:
    """The channels of a view that holds each of its signal's channels once, in their order."""
    return np.arange(math.prod(shape), dtype=np.intp).reshape(shape)


def with_size(shape: Shape, axis: int | None, size: int) -> Shape:
    return tuple(size if index == axis else each for index, each in enumerate(shape))

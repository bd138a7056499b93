"""The unit of work of every engine: a stretch of an utterance, in the caller's own memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtwave.core.arrays import Array
from trtwave.models.options import Options


@dataclass(slots=True)
class DeviceBuffer:
    """A borrowed vector or matrix in GPU memory. The elements of a row are adjacent."""

    pointer: int
    shape: tuple[int, ...]
    row_stride: int
    """Elements from the start of one row to the start of the next."""
    integer_bytes: int = 0
    """4 or 8 for codes that are signed integers, and 0 for float32."""


@dataclass(slots=True)
class ArrayBuffer(DeviceBuffer):
    """A buffer that keeps its array alive, and can be had as a view of it by an executor that computes with that."""

    base: Array = None
    index: object = ...

    @property
    def array(self) -> Array:
        return self.base[self.index].reshape(self.shape)


Buffer = NDArray[np.float32] | DeviceBuffer


@dataclass(slots=True)
class Segment:
    """A stretch of a model's inputs that is vocoded, and then denoised, as if it were a whole utterance."""

    inputs: Mapping[str, Buffer]
    """By name, each [channels, length]. Noise that is left out is drawn from `seed`, `sigma` and `position`."""
    out: Buffer
    """Receives the audio of a whole number of frames, from frame `skip` on. The other frames are context."""
    frames: int
    """The length of the inputs, context included."""
    skip: int = 0
    seed: int = 0
    sigma: float = 0.0
    position: int = 0
    """The place of the segment's first frame in its utterance, which selects the noise."""
    denoise: float = 0.0
    described: bytes = field(default=b"", init=False, repr=False)
    """The segment as its engine reads it, if `Executor.prepare` has worked that out ahead of the launch."""


class Stack(NamedTuple):
    """Segments that differ from the first only in their addresses, options and positions.

    An executor can describe them all at once, which takes far less time than making a `Segment` for each.
    """

    first: Segment
    steps: Mapping[str, int]
    """By input, the bytes from one segment's buffer to the next one's."""
    outs: Sequence[int]
    """The address of each segment's audio."""
    options: Sequence[Options]
    positions: Sequence[int]
    memory: object
    """Keeps all that memory alive."""


@dataclass(slots=True)
class Described:
    """One segment of a stack, in the form that its engine reads. It stands for a `Segment` in `Executor.run`."""

    stack: Stack
    frames: int
    described: bytes


class Outcome(NamedTuple):
    """What an executor saw of one segment, so that the runtime can check GPU arrays without copying them."""

    low: float
    high: float
    """The range of `Spec.lead`. One of the two is not finite if any input holds NaN, infinity or an invalid code."""
    audio_finite: bool

"""The steps of a launch table, as the passes hold them. `plugins/decoder/decoder.h` says what each kind computes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from trtwave.graph.graph import Signal
from trtwave.graph.ops import Floats, Function

CELL = 8
"""The channels in 16 bytes of fp16. A signal is stored in planes of that many."""
MAX_TERMS = 4
MAX_LANES = 4
AUDIO_TAPS = 8

Kind = IntEnum("Kind", "READ EMBED DENSE DEPTHWISE POINTWISE ANTIALIAS NORMALISE AUDIO", start=0)


def planes(channels: int) -> int:
    return -(-channels // CELL)


class Term(NamedTuple):
    """A view of a step's result."""

    step: "Step"
    slope: float = 1.0
    """A leaky ReLU to undo."""
    first_plane: int = 0
    repeat: int = 1
    """The rows that each stored row stands for, or 0 for a vector."""
    broadcast: bool = False
    """Its first channel stands for all."""
    snaked: bool = False
    """It is the step's second result."""
    planes: range | None = None
    """Those of the mix that it adds to, if not all."""


class Norm(NamedTuple):
    """An instance norm that no step has computed yet, with the vectors that scale and shift its result."""

    epsilon: float
    factor: "Mix | None" = None
    shift: Term | None = None


@dataclass(frozen=True, eq=False)
class Mix:
    """`pad(function(scale * norm(the sum of the terms) + shift))`: a value that a step works out as it reads it."""

    signal: Signal
    """Before padding."""
    terms: tuple[Term, ...]
    norm: "Norm | Step | None" = None
    affine: tuple[Floats, Floats] | None = field(default=None, repr=False)
    function: Function | None = None
    parameters: tuple[Floats, ...] = field(default=(), repr=False)
    padding: tuple[int, int] = (0, 0)
    mode: str = "constant"

    @property
    def is_padded(self) -> bool:
        return self.padding != (0, 0)

    @property
    def is_sum(self) -> bool:
        """Whether it is no more than the sum of its terms."""
        return not (self.norm or self.affine or self.function or self.is_padded)

    @property
    def is_as_stored(self) -> bool:
        """Whether tensor cores can read it as it lies."""
        return replace(self, padding=(0, 0)).is_sum and len(self.terms) == 1 and self.terms[0].slope == 1

    @property
    def is_split(self) -> bool:
        """Whether it holds more than fp16's precision, which storing it should then keep."""
        return any(term.step.split for term in self.terms)

    @property
    def whole(self) -> "Step | None":
        """The step, if the mix has one term that is all of that step's result, row for row."""
        term, *others = self.terms
        return (
            None
            if others or term.repeat != 1 or term.broadcast or term.snaked or term.step.result != self.signal
            else term.step
        )

    @property
    def leak(self) -> tuple[float, float] | None:
        """The scale and the slope, if the sum passes through no more than these, and they are the same for all."""
        scale, shift = self.scale_and_shift()
        slope = self.parameters[0] if self.function == "leaky_relu" else np.ones(1)
        is_uniform = not (np.ptp(scale) or np.ptp(slope) or shift.any()) and scale[0] > 0
        return (float(scale[0]), float(slope[0])) if is_uniform and self.function in (None, "leaky_relu") else None

    def scale_and_shift(self) -> tuple[Floats, Floats]:
        return self.affine or (np.ones(self.signal.channels, np.float32), np.zeros(self.signal.channels, np.float32))


@dataclass(eq=False)
class Step:
    """What one kernel, or one link of a chain, computes."""

    kind: Kind
    name: str
    result: Signal
    mix: Mix | None = None
    factor: Mix | None = None
    residual: Term | None = None
    slope: float = 1.0
    """The result is stored as its leaky ReLU of this slope."""
    snake: tuple[Floats, ...] = field(default=(), repr=False)
    """The parameters of a Snake, through which the step gives a second result."""

    weight: Floats = field(default_factory=lambda: np.empty((0, 0, 1), np.float32), repr=False)
    """A convolution's is [columns, inputs, taps], and an embedding's [the input's channels, codes, channels]."""
    constants: tuple[Floats, ...] = field(default=(), repr=False)
    """A convolution's bias, an input's scale and shift, or the filters and parameters of an anti-aliased Snake."""
    dilation: int = 1
    stride: int = 1
    crop: int = 0
    input: int = 0
    split: bool = False
    """The planes of its fp16 values are followed by those of their rounding errors."""
    epilogue: Mix | None = field(default=None, repr=False)
    """The mix whose affine map and function follow a norm or the audio's convolution. Its terms are not read."""
    epsilon: float = 0.0
    parts: int = 1
    """Into which a norm cuts an utterance's rows, to sum them side by side."""

    margins: tuple[int, int] = (0, 0)
    """The rows that it computes before and after those of the wanted frames."""
    group: int = 0
    lane: int = 0
    serial: int = field(init=False, default_factory=itertools.count().__next__, repr=False)
    """Every step is made after those that it reads."""

    @property
    def taps(self) -> int:
        return 1 if self.kind == Kind.EMBED else int(self.weight.shape[2])

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation

    @property
    def is_transposed(self) -> bool:
        return self.kind == Kind.DENSE and self.stride > 1

    @property
    def rows(self) -> Signal:
        """The rows that its tiles cover."""
        channels, rate, extra = self.result
        if self.is_transposed:
            return Signal(channels, rate // self.stride, -(-(extra + self.crop) // self.stride))
        return Signal(channels, rate, max(extra, 0) if self.kind == Kind.AUDIO else extra)

    def sources(self) -> Iterator["Step"]:
        for mix in filter(None, (self.mix, self.factor)):
            yield from (term.step for term in mix.terms)
            if isinstance(mix.norm, Step):
                yield mix.norm
        if self.residual:
            yield self.residual.step


def result_of(step: Step) -> Mix:
    errors = [Term(step, first_plane=planes(step.result.channels))] if step.split else []
    return Mix(step.result, (Term(step, step.slope), *errors))


def needed_by(last: Step) -> list[Step]:
    """A step and all that it depends on, in the order in which they were made."""
    found, waiting = {last}, [last]
    while waiting:
        fresh = set(waiting.pop().sources()) - found
        found |= fresh
        waiting += fresh
    return sorted(found, key=lambda step: step.serial)

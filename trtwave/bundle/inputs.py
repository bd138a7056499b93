"""A model's named inputs."""

import math
from fractions import Fraction
from typing import Literal, NamedTuple

Layout = Literal["ct", "tc", "t", "c", "c1", "1c", ""]
"""The axes of one utterance's array in the source model: `c` is the channels, `t` is time, and `1` has size one."""


class Input(NamedTuple):
    """One of a model's inputs.

    A caller gives it with `layout` and `dtype`. Engines and golden cases hold every input in one form, the engine form:
    float32 [batch, channels, length]. A vector has length 1 there, and codes are whole numbers, which float32 holds
    exactly.
    """

    name: str
    channels: int
    rate: int | Fraction = 1
    """Its rows in a frame, or 0 for a vector, which holds for a whole utterance. See `Spec.period` for a fraction."""
    axis: str = "frames"
    """What the ONNX model calls its last axis."""
    dtype: Literal["float32", "int64"] = "float32"
    layout: Layout = "ct"
    limit: int | None = None
    """For codes, the size of the codebook: each is at least 0 and less than this."""

    def length(self, frames: int) -> int:
        """Its rows for this many frames. For a signal, that is also the row at which the next frame starts."""
        return math.floor(self.rate * frames) if self.rate else 1

    def shape(self, frames: int) -> tuple[int, int]:
        """In the engine form, without the batch axis."""
        return self.channels, self.length(frames)

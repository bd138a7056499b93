"""Converts an input between the shape that the source model takes and the engine's [batch, channels, rows]."""

import math
from dataclasses import dataclass

from torch import Tensor

from trtwave.bundle.inputs import Input, Layout


@dataclass(frozen=True)
class Binding:
    name: str
    shape: tuple[int, ...]
    """The source's shape for one utterance, with size 1 along time."""
    time: int | None
    """Which axis is time. A vector has none."""
    rate: int
    batched: bool = True
    """Whether the first axis is the batch."""
    integer: bool = False

    @property
    def channels(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Layout | None:
        """None if the channels lie along several axes. Further axes of size one are left out."""
        axes = "".join(
            "t" if axis == self.time else "c" if size > 1 else "1"
            for axis, size in enumerate(self.shape)
            if axis or not self.batched
        )
        layouts: dict[str, Layout] = {"ct": "ct", "tc": "tc", "t": "t", "c": "c", "c1": "c1", "1c": "1c", "": ""}
        layouts |= {"1t": "ct", "t1": "tc", "1": "c", "11": "c1"}
        return layouts.get(axes, layouts.get(axes.replace("1", "")))

    @property
    def input(self) -> Input:
        axis = {0: "one", 1: "frames"}.get(self.rate, f"frames_x{self.rate}")
        dtype = "int64" if self.integer else "float32"
        return Input(self.name, self.channels, self.rate, axis, dtype, self.layout or "")  # type: ignore[arg-type]

    def to_source(self, batch: Tensor) -> Tensor:
        """From the engine form. A source without a batch axis takes one utterance."""
        sizes = [len(batch) if self.batched and not axis else size for axis, size in enumerate(self.shape)]
        if self.time is None:
            return batch.reshape(sizes)
        del sizes[self.time]
        return batch.reshape(*sizes, -1).movedim(-1, self.time).contiguous()

    def to_engine(self, array: Tensor) -> Tensor:
        """The first utterance of an array that the source takes, as [channels, length]."""
        first = array[:1] if self.batched else array
        return (first if self.time is None else first.movedim(self.time, -1)).reshape(self.channels, -1).float()


@dataclass(frozen=True)
class Draw(Binding):
    """Gaussian noise that the source draws itself. The engine gets it before `scale` and `mean` are applied."""

    short: int = 0
    """The rows by which it falls short of a whole number for each frame."""
    scale: float = 1.0
    mean: float = 0.0

    @property
    def layout(self) -> Layout:
        return "ct" if self.rate else "c"

    def to_source(self, batch: Tensor) -> Tensor:
        return super().to_source(batch[..., : batch.shape[-1] - self.short]) * self.scale + self.mean

"""What sets one HiFi-GAN generator apart from another, and the sizes of the published ones."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from trtwave.checkpoints.toolkits import Padding
from trtwave.models.hifigan.spec import Block, Stage

Upsampling = Literal["transposed", "trimmed", "nearest"]
"""A transposed convolution whose taps pass its stride by an odd number gives one sample too many, unless it is trimmed.
The third kind repeats each row, and then applies a plain convolution."""


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The defaults are V1's. Each stage halves the channels, and has its own weights for every one of `blocks`."""

    bands: int = 80
    channels: int = 512
    stages: tuple[Stage, ...] = Stage(8, 16), Stage(8, 16), Stage(2, 4), Stage(2, 4)
    blocks: tuple[Block, ...] = Block(3, (1, 3, 5)), Block(7, (1, 3, 5)), Block(11, (1, 3, 5))
    paired: bool = True
    """Each dilated convolution is followed by a plain one, as in the authors' blocks of type 1."""
    outer_kernel: int = 7
    """The taps of the first and the last convolution."""
    slope: float = 0.1
    """Of every leaky ReLU but the last, which all toolkits leave at PyTorch's default."""
    padding: Padding = "zeros"
    upsampling: Upsampling = "transposed"
    normalises: bool = False
    """It subtracts the tensor `mean` from its input, and divides by the tensor `scale`."""

    def __post_init__(self) -> None:
        kernels = [self.outer_kernel, *(block.kernel for block in self.blocks)]
        is_nearest = self.upsampling == "nearest"
        rules = {
            "upsampling kernels at least as long as their strides": all(
                stage.stride > 0 and (is_nearest or stage.stride <= stage.kernel) for stage in self.stages
            ),
            "convolutions with an odd number of taps": all(kernel % 2 for kernel in kernels),
            "dilations from 1 to 65,535": all(0 < each < 2**16 for block in self.blocks for each in block.dilations),
            "a finite slope": math.isfinite(self.slope),
            "a channel or more in the last stage": self.channels >> len(self.stages) > 0,
            "a hop of less than 65,536 samples": self.hop < 2**16,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise ValueError(f"expected {broken[0]}")

    @property
    def hop(self) -> int:
        return math.prod(stage.stride for stage in self.stages)


class Published(NamedTuple):
    sizes: Sizes
    sample_rate: int


V1 = Sizes()
V2 = replace(V1, channels=128)
V3 = Sizes(
    channels=256,
    stages=(Stage(8, 16), Stage(8, 16), Stage(4, 8)),
    blocks=(Block(3, (1, 2)), Block(5, (2, 6)), Block(7, (3, 12))),
    paired=False,
)
SPEECH_T5 = replace(V1, stages=(Stage(4, 8),) * 4, normalises=True)

KNOWN = {"V1 and V2": Published(V1, 22050), "V3": Published(V3, 22050), "SpeechT5": Published(SPEECH_T5, 16000)}
"""By these, a checkpoint with no config is recognised at any width."""

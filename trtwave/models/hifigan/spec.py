"""The format `trtwave-hifigan`, which release 0.1 wrote: the sizes in its manifest, and what a rebuild must know."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from trtwave.bundle.manifest import Fact
from trtwave.bundle.shapes import Context
from trtwave.checkpoints.weights import Weights, digest
from trtwave.models.interface import Arithmetic, Spec


@dataclass(frozen=True)
class Stage:
    """An upsampler that halves the channels, and makes `stride` rows of each one."""

    stride: int
    kernel: int

    @property
    def padding(self) -> int:
        return (self.kernel - self.stride) // 2


@dataclass(frozen=True)
class Block:
    """A residual block: one step `x += f(x)` for each dilation."""

    kernel: int
    dilations: tuple[int, ...]


@dataclass(frozen=True)
class HifiGanSpec(Spec):
    """Every size of a generator. Each stage has its own weights for every one of `blocks`."""

    FORMAT = "trtwave-hifigan"

    bands: int
    hop: int
    channels: int
    """After `conv_pre`."""
    stages: tuple[Stage, ...]
    blocks: tuple[Block, ...]
    paired: bool
    """Each dilated convolution is followed by a plain one, as in the authors' blocks of type 1."""
    outer_kernel: int = 7
    """The taps of `conv_pre` and `conv_post`."""
    features: Literal["log-mel", "log10-mel", "latents"] = "log-mel"

    def __post_init__(self) -> None:
        stages, kernels = self.stages, [self.outer_kernel, *(block.kernel for block in self.blocks)]
        rules = {
            "at least one stage and one block": stages and self.blocks,
            "strides whose product is the hop": math.prod(stage.stride for stage in stages) == self.hop,
            "upsampling kernels that pass their strides by an even number of taps": all(
                0 < stage.stride <= stage.kernel and (stage.kernel - stage.stride) % 2 == 0 for stage in stages
            ),
            "convolutions with an odd number of taps": all(kernel > 0 and kernel % 2 for kernel in kernels),
            "dilations of 1 or more": all(min(block.dilations, default=0) > 0 for block in self.blocks),
            "a channel or more in the last stage": self.channels >> len(stages) > 0,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise ValueError(f"expected {broken[0]}")

    @property
    def takes_log_mel(self) -> bool:
        return self.features == "log-mel"

    def width(self, stage: int) -> int:
        """The channels that a stage gives."""
        return self.channels >> (stage + 1)

    @property
    def receptive_field(self) -> Context:
        blocks = max(block.kernel // 2 * sum(d + self.paired for d in block.dilations) for block in self.blocks)
        reach = self.outer_kernel // 2
        for stage in reversed(self.stages):
            reach = (reach + blocks + stage.padding + stage.stride - 1) // stage.stride
        reach += self.outer_kernel // 2
        return Context(reach, reach)

    def flops(self, arithmetic: Arithmetic) -> int:
        """No rewrite changes them."""
        taps = sum(block.kernel * len(block.dilations) for block in self.blocks) * (1 + self.paired)
        total, steps = self.bands * self.channels * self.outer_kernel, 1
        for i, stage in enumerate(self.stages):
            total += steps * self.width(i - 1) * self.width(i) * stage.kernel
            steps *= stage.stride
            total += steps * taps * self.width(i) ** 2
        return 2 * (total + steps * self.width(len(self.stages) - 1) * self.outer_kernel)

    def describe(self) -> str:
        strides = " x ".join(str(stage.stride) for stage in self.stages)
        blocks = f"{len(self.blocks)} blocks of type {1 if self.paired else 2}"
        bands = f"{self.bands} bands" if self.takes_log_mel else f"{self.bands} channels of {self.features}"
        return f"HiFi-GAN, {self.channels} channels, {blocks}, {bands}, hop {self.hop} ({strides})"


def implied_config(spec: HifiGanSpec, facts: Sequence[Fact]) -> dict[str, Any]:
    """The entries of the training config without which the checkpoint cannot be read again."""
    return {
        "upsample_rates": [stage.stride for stage in spec.stages],
        "resblock_dilation_sizes": [block.dilations for block in spec.blocks],
        "normalize_before": any((fact.name, fact.value) == ("normalisation", "on") for fact in facts),
    }


def holds(stored: Weights, read: Weights) -> bool:
    """The format kept a Piper voice without its flow, named the tensors otherwise, and stored zeros for a missing bias.

    So it is enough that each stored tensor which is not all zeros is among those that were read.
    """
    ours, theirs = ({digest("", {"": each}) for each in weights.values() if each.any()} for weights in (stored, read))
    return ours <= theirs

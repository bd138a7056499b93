"""Finds a generator among a checkpoint's entries, and gives its tensors the names of the authors' code."""

import re
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trtwave.checkpoints.weights import Weights
from trtwave.errors import InputError
from trtwave.models.hifigan.model import MEAN, SCALE
from trtwave.models.hifigan.spec import HifiGanSpec

_ANCHOR = re.compile(r"(|.*\.)conv_pre\.(?:weight|weight_v|parametrizations\.weight\.original1)")
_NESTED_BLOCK = re.compile(r"resblocks\.(\d{1,4})\.(\d{1,4})\.")
_OWN = "conv_pre.", "ups.", "upsampler.", "resblocks.", "conv_post."

T = TypeVar("T")


class Kernels(NamedTuple):
    """What the tensors' shapes show. They show neither strides nor dilations."""

    bands: int
    channels: int
    outer: int
    stages: tuple[int, ...]
    blocks: tuple[int, ...]
    steps: tuple[int, ...]
    """The residual steps in each block."""
    paired: bool


def find_prefixes(entries: Mapping[str, Any]) -> list[str]:
    """What the names of each generator's tensors begin with. A discriminator may have a `conv_pre`, but no blocks."""
    tensors = [name for name, value in entries.items() if isinstance(value, np.ndarray)]
    prefixes = {match[1] for name in tensors if (match := _ANCHOR.fullmatch(name))}
    return sorted(prefix for prefix in prefixes if any(name.startswith(f"{prefix}resblocks.") for name in tensors))


def renamed(entries: Mapping[str, T]) -> dict[str, T]:
    """transformers calls `ups` `upsampler`. NeMo and DeepLearningExamples number the blocks within each stage."""
    blocks = 1 + max((int(match[2]) for name in entries if (match := _NESTED_BLOCK.match(name))), default=0)

    def rename(name: str) -> str:
        name = _NESTED_BLOCK.sub(lambda match: f"resblocks.{int(match[1]) * blocks + int(match[2])}.", name)
        return re.sub(r"^upsampler\.", "ups.", name)

    return {rename(name): value for name, value in entries.items()}


def read_kernels(weights: Weights) -> Kernels:
    def shape_of(convolution: str) -> tuple[int, ...]:
        if (weight := weights.get(f"{convolution}.weight")) is None:
            raise InputError(f"the HiFi-GAN lacks tensor {convolution}.weight; save the whole generator again")
        if weight.ndim != 3 or 0 in weight.shape:
            raise InputError(
                f"tensor {convolution}.weight has shape {list(weight.shape)}, expected a 1-D convolution's"
            )
        return weight.shape

    def numbered(prefix: str) -> int:
        """How many parts there are. A part that lacks a tensor still counts, so that the error can name it."""
        numbers = {name.removeprefix(prefix).split(".")[0] for name in weights if name.startswith(prefix)}
        return next(n for n in count(1) if str(n) not in numbers)

    channels, bands, outer = shape_of("conv_pre")
    stages = tuple(shape_of(f"ups.{i}")[2] for i in range(numbered("ups.")))
    paired = any(name.startswith("resblocks.0.convs1.") for name in weights)
    firsts = [
        f"resblocks.{b}.{'convs1' if paired else 'convs'}." for b in range(-(-numbered("resblocks.") // len(stages)))
    ]
    blocks = tuple(shape_of(f"{first}0")[2] for first in firsts)
    return Kernels(bands, channels, outer, stages, blocks, tuple(map(numbered, firsts)), paired)


def check_shapes(weights: Weights, spec: HifiGanSpec) -> None:
    expected = spec.tensor_shapes()
    if MEAN in weights or SCALE in weights:
        expected |= dict.fromkeys((MEAN, SCALE), (spec.bands,))
    if extra := sorted(weights.keys() - expected.keys()):
        if extra[0].startswith(("cond.", "cond_layer.")):
            raise InputError(
                "this decoder adds a speaker's embedding to its input, and an engine has no input for one; "
                "use a single-speaker voice"
            )
        place = "within HiFi-GAN's layers" if extra[0].startswith(_OWN) else "which HiFi-GAN does not have"
        raise InputError(f"found tensor {extra[0]}, {place}; this is another architecture, so run it with its own code")
    for name, shape in expected.items():
        if name not in weights:
            raise InputError(f"the HiFi-GAN lacks tensor {name}; save the whole generator again")
        if weights[name].shape != shape:
            raise InputError(
                f"tensor {name} has shape {list(weights[name].shape)}, expected {list(shape)}; "
                "check that the generator's code is unmodified"
            )
    if SCALE in weights and not weights[SCALE].all():
        raise InputError(f"tensor {SCALE} holds a zero, and the mel is divided by it; save the statistics again")

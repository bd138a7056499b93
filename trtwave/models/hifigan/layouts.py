"""Finds a generator among a checkpoint's entries, and gives its tensors the names that `Generator` has."""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trtwave.checkpoints.foreign import NO_LOADER
from trtwave.checkpoints.toolkits import AUTHORS, TOOLKITS, Toolkit
from trtwave.checkpoints.weights import Weights
from trtwave.errors import InputError

_NESTED_BLOCK = re.compile(r"resblocks\.(\d{1,4})\.(\d{1,4})\.")
_LAYER = r"conv_pre|conv_post|ups\.\d+|resblocks\.\d+\.convs[12]\.\d+"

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
    tensors = [f".{name}" for name, value in entries.items() if isinstance(value, np.ndarray)]

    def before(layer: str) -> set[str]:
        return {name[1 : name.index(f".{layer}.") + 1] for name in tensors if f".{layer}." in name}

    spellings = {each.layers for each in TOOLKITS}
    return sorted({prefix for first, _, blocks, _ in spellings for prefix in before(first) & before(blocks)})


def toolkit_of(tensors: Iterable[str]) -> Toolkit:
    names = list(tensors)
    return next((each for each in TOOLKITS if each.tensor and any(n.startswith(each.tensor) for n in names)), AUTHORS)


def renamed(entries: Mapping[str, T], toolkit: Toolkit) -> dict[str, T]:
    """NeMo and DeepLearningExamples also number the blocks within each stage, and blocks of type 2 have `convs`."""
    layers = dict(zip(toolkit.layers, AUTHORS.layers, strict=True))
    blocks = 1 + max((int(match[2]) for name in entries if (match := _NESTED_BLOCK.match(name))), default=0)

    def rename(name: str) -> str:
        layer, dot, rest = name.partition(".")
        name = layers.get(layer, layer) + dot + re.sub(r"\bconvs\.", "convs1.", rest)
        name = _NESTED_BLOCK.sub(lambda match: f"resblocks.{int(match[1]) * blocks + int(match[2])}.", name)
        return re.sub(rf"^({_LAYER}){toolkit.wrapper}\.", r"\1.", name)

    return {rename(name): value for name, value in entries.items()}


def read_kernels(weights: Weights) -> Kernels:
    def shape_of(convolution: str) -> tuple[int, ...]:
        if (weight := weights.get(f"{convolution}.weight")) is not None and weight.ndim == 3 and weight.size:
            return weight.shape
        if others := sorted(name for name in weights if name.startswith(f"{convolution}.") and "weight" in name):
            raise InputError(f"its tensor {others[0]} is not that of any HiFi-GAN that trtwave knows; {NO_LOADER}")
        raise InputError(f"the HiFi-GAN lacks tensor {convolution}.weight; save the whole generator again")

    def numbered(prefix: str) -> int:
        """How many parts there are. A part that lacks a tensor still counts, so that the error can name it."""
        numbers = {name.removeprefix(prefix).split(".")[0] for name in weights if name.startswith(prefix)}
        return next(n for n in count(1) if str(n) not in numbers)

    channels, bands, outer = shape_of("conv_pre")
    stages = tuple(shape_of(f"ups.{i}")[2] for i in range(numbered("ups.")))
    firsts = [f"resblocks.{b}.convs1." for b in range(-(-numbered("resblocks.") // len(stages)))]
    blocks = tuple(shape_of(f"{first}0")[2] for first in firsts)
    paired = any(name.startswith("resblocks.0.convs2.") for name in weights)
    return Kernels(bands, channels, outer, stages, blocks, tuple(map(numbered, firsts)), paired)

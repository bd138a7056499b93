"""What the runtime must know of a decoder. The compiler derives it all from the graph, and the manifest stores it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from trtwave.bundle.inputs import Input, Layout
from trtwave.bundle.shapes import Context
from trtwave.core.arrays import HOST, Array, Arrays
from trtwave.models.interface import Arithmetic, Spec
from trtwave.models.noise import noise

Features = Literal["log-mel", "latents"]
"""What the lead input holds: a mel that the model's mel settings describe, or anything else."""

SOURCE = "trtwave.source"
"""The entry of a checkpoint that holds an ONNX model: its bytes, less the weights, in a saved decoder, or its path."""

NOISE_STRIDE = 1 << 48
"""Noise input k takes the seed's sample number `k * NOISE_STRIDE + row * channels + channel`."""


@dataclass(frozen=True)
class Port:
    """An `Input` as a manifest stores it."""

    name: str
    channels: int
    rate: int = 1
    axis: str = "frames"
    dtype: Literal["float32", "int64"] = "float32"
    layout: Layout = "ct"
    limit: int | None = None

    @classmethod
    def of(cls, source: Input) -> "Port":
        return cls(**source._asdict())

    @property
    def input(self) -> Input:
        return Input(**vars(self))


@dataclass(frozen=True, kw_only=True)
class DecoderSpec(Spec):
    """The fields that have defaults stand in for the properties of `Spec`, which says what they mean."""

    FORMAT = "trtwave-decoder"

    title: str
    """What people call the model, such as `BigVGAN`."""
    ports: tuple[Port, ...]
    noise_ports: tuple[Port, ...] = ()
    features: Features = "latents"
    hop: int
    channels: int
    """Of the widest convolution's result."""
    convolutions: int
    frame_flops: int
    structure: str
    """A digest of the operations and their sizes, without names or weights. Graphs that share it run equally fast."""
    receptive_field: Context = Context(0, 0)  # noqa: RUF009 (it is frozen)
    min_frames: int = 1
    overhang: int = 0
    streamable: bool = True

    def __post_init__(self) -> None:
        ports = (*self.ports, *self.noise_ports)
        if not any(each.rate == 1 for each in self.ports):
            raise ValueError("expected an input with one row for each frame")
        if min(self.hop, self.min_frames, *(each.channels for each in ports)) < 1 or min(p.rate for p in ports) < 0:
            raise ValueError("expected positive sizes")

    @cached_property
    def given(self) -> tuple[Input, ...]:
        return tuple(each.input for each in self.ports)

    @cached_property
    def noise(self) -> tuple[Input, ...]:
        return tuple(each.input for each in self.noise_ports)

    @property
    def bands(self) -> int:  # type: ignore[override]
        return self.lead.channels

    @property
    def takes_log_mel(self) -> bool:
        return self.features == "log-mel"

    def draw(self, seed: int, sigma: float, frames: int, position: int = 0, arrays: Arrays = HOST) -> dict[str, Array]:
        drawn = {}
        for index, each in enumerate(self.noise_ports):
            first = index * NOISE_STRIDE + position * each.rate * each.channels
            samples = noise(seed, sigma, first, each.input.length(frames) * each.channels, arrays)
            drawn[each.name] = arrays.float32(samples.reshape(-1, each.channels).T)
        return drawn

    def flops(self, arithmetic: Arithmetic) -> int:
        """No rewrite changes them by much."""
        return self.frame_flops

    def describe(self) -> str:
        inputs = ", ".join(f"{each.name} ({each.channels})" for each in self.ports)
        return (
            f"{self.title}, {self.channels} channels, {self.convolutions} convolutions, takes {inputs}, hop {self.hop}"
        )

"""What the rest of trtwave asks of a model. Nothing here imports torch, so a deployment can use it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from trtwave.audio.settings import MelSettings
from trtwave.audio.styles import from_natural
from trtwave.bundle.cases import MEL
from trtwave.bundle.inputs import Input
from trtwave.bundle.manifest import Fact
from trtwave.bundle.shapes import Context
from trtwave.checkpoints.containers import METADATA_KEY, Contents
from trtwave.checkpoints.weights import Weights
from trtwave.core.arrays import HOST, Array, Arrays
from trtwave.core.precision import Precision
from trtwave.models.speech import speech

if TYPE_CHECKING:
    import torch

    from trtwave.models.deployable import Deployable
    from trtwave.models.reference import Reference

__all__ = ["Arithmetic", "Hints", "Input", "Loader", "Model", "Spec", "Weights"]

Arithmetic = Literal["reference", "exported", "kernels"]
"""Who computes a model. Exact rewrites leave the exported model less to do than the reference, and kernels less yet."""


class Spec(ABC):
    """A model's sizes, and all that follows from them. A subclass is a frozen dataclass, which the manifest stores."""

    FORMAT: ClassVar[str]
    """The format of its bundles, and its key in the registry."""

    bands: int
    """The channels of `lead`."""
    hop: int
    """The samples in a frame."""
    channels: int
    """The width by which people name the model's size."""

    @property
    def inputs(self) -> tuple[Input, ...]:
        """All that an engine takes: the caller's inputs, and then the noise."""
        return *self.given, *self.noise

    @property
    def given(self) -> tuple[Input, ...]:
        """The inputs that a caller must give, in the source model's order."""
        return (Input(MEL, self.bands),)

    @property
    def lead(self) -> Input:
        """The input by which an utterance's length is counted: the first of those with the lowest rate."""
        return min((each for each in self.given if each.rate), key=lambda each: each.rate)

    @property
    def noise(self) -> tuple[Input, ...]:
        """The inputs that are drawn at random, unless the caller gives them."""
        return ()

    @property
    def takes_log_mel(self) -> bool:
        """Whether `lead` is a log-mel. No mel convention applies to a decoder's latents."""
        return True

    @property
    def sigma(self) -> float:
        """The default scale of the noise."""
        return 1.0

    @property
    def min_frames(self) -> int:
        """The shortest utterance that the model can take. Reflection, for one, needs more rows than it pads."""
        return 1

    @property
    def overhang(self) -> int:
        """The samples that the source model gives beyond `hop * T`, or minus those that it lacks.

        An engine fills missing samples with silence, and gives further ones only to a segment that has room for them.
        """
        return 0

    @property
    def streamable(self) -> bool:
        """False if every sample depends on the whole utterance, which must then never be cut."""
        return True

    @property
    def period(self) -> int:
        """A stretch of an utterance must start on a multiple of this many frames, where every input starts a step."""
        return math.lcm(*(each.rate.denominator for each in self.inputs))

    def aligned(self, frame: int) -> int:
        """The last frame up to this one on which a stretch may start."""
        return frame - frame % self.period

    def draw(self, seed: int, sigma: float, frames: int, position: int = 0, arrays: Arrays = HOST) -> dict[str, Array]:
        """The noise of an utterance from its frame `position` on. It is a function of the seed and the position."""
        return {}

    @property
    @abstractmethod
    def receptive_field(self) -> Context:
        """No frame beyond it can change a sample, whatever the weights."""

    @abstractmethod
    def flops(self, arithmetic: Arithmetic) -> int:
        """Twice the multiply-adds that one frame takes. Padding does not count."""

    @abstractmethod
    def describe(self) -> str:
        """The sizes in one line."""


S = TypeVar("S", bound=Spec, covariant=True)


@dataclass(frozen=True, eq=False)
class Model(ABC, Generic[S]):
    """Sizes and weights, as every later stage sees them, whatever file they came from. The arrays are read-only."""

    spec: S
    weights: Weights = field(repr=False)
    """Contiguous, and with weight norm fused."""
    layout: str = ""
    """How the checkpoint was laid out, in words."""
    mel: MelSettings | None = None
    """The mel settings that the checkpoint carries."""
    sample_rate: int | None = field(default=None, kw_only=True)
    """In Hz, for a model that has no mel settings to hold it."""
    facts: tuple[Fact, ...] = ()
    """What the tensors do not show, and whether each was read, given or assumed."""
    doubts: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By field of `MelSettings`, why the tensors make its stock value unlikely."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Further files that a bundle keeps, by name."""

    @property
    @abstractmethod
    def weight_hash(self) -> str:
        """SHA-256 of all that decides the audio: equal for the same fused weights in any container."""

    @property
    @abstractmethod
    def metadata(self) -> msgspec.Struct:
        """What `save` must record beside the tensors."""

    @abstractmethod
    def reference(self, device: "torch.device | str" = "cpu", dtype: "torch.dtype | None" = None) -> "Reference":
        """The model in plain PyTorch, float32 by default. It uses no rewrite, since the rewrites are judged by it."""

    @abstractmethod
    def deployable(self, precision: Precision) -> "Deployable":
        """The module that is traced to ONNX. It also runs in PyTorch, in the arithmetic of that precision."""

    def with_plugin(self, portable: bool = False) -> "Deployable":
        """The same with the TensorRT plugin's operators, where `Library.HAS_PLUGIN`.

        If `portable`, the plugin offers only the kernels that run on every GPU.
        """
        raise NotImplementedError

    def speech(self) -> NDArray[np.float32]:
        """The mel [bands, T] of a sentence of real speech, as the voice's own front end would give it."""
        mel = speech(self.spec.bands)
        return from_natural(mel, self.mel) if self.mel else mel

    def example(self) -> dict[str, NDArray[np.float32]]:
        """One utterance of typical values for `spec.given`, in the engine form and without the batch axis.

        Any length serves. The golden cases are cut from it, and it is repeated where they need more.
        """
        return {self.spec.lead.name: self.speech()}

    def listing(self) -> list[str]:
        """The lines that `trtwave inspect --graph` prints. Only a decoder has operations to list."""
        reach = self.spec.receptive_field
        return [
            self.spec.describe(),
            "It has kernels and rewrites of its own, and no graph.",
            f"Reach: {reach.left} frames before and {reach.right} after",
            f"Arithmetic: {self.spec.flops('kernels') / 1e6:,.1f} MFLOP a frame",
        ]

    def conv(self, name: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The weight and the bias of a convolution."""
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def save(self, path: Path) -> None:
        """Writes a safetensors file from which `load_checkpoint` gives the same model."""
        path.touch()
        mode = path.stat().st_mode
        safetensors.numpy.save_file(self.weights, path, {METADATA_KEY: msgspec.json.encode(self.metadata).decode()})
        path.chmod(mode)  # safetensors makes the file private, which would lock a server's user out of a bundle.


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the user says of a checkpoint, where a bare state dict cannot show it."""

    glow_old: bool | None = None
    hop: int | None = None
    dilations: Sequence[int] | None = None
    weights_key: str | None = None
    """Which of several sets of weights to take."""
    config: str | PathLike[str] | None = None
    """The JSON or YAML that the model was trained with, if it is not beside the checkpoint."""
    example: str | PathLike[str] | Mapping[str, Any] | None = None
    """Typical inputs for an ONNX file, by name and with a batch axis, or an `.npz` file of them."""


@dataclass(frozen=True, kw_only=True)
class Loader:
    """Reads the checkpoints of one kind of model. Every loader but WaveGlow's gives a `Decoder`."""

    name: str
    recognises: Callable[[Contents], bool]
    """Whether a checkpoint holds such a model, whole or not."""
    read: Callable[[Contents, Hints], Model[Spec]]
    """Raises an `InputError`, which need not name the file, if the model cannot be compiled."""
    open: Callable[[Path], Contents | None] | None = None
    """Opens a file or a folder in a container of this model's own, and gives None for any other."""
    live: str | None = None
    """The module whose `bind` lets `trtwave.compile` take over a live model's inference. Nothing else imports it."""

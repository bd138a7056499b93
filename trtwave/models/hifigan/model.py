"""A HiFi-GAN generator's sizes and weights."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from trtwave.audio.settings import MelSettings
from trtwave.checkpoints.weights import digest
from trtwave.core.precision import Precision
from trtwave.models.hifigan.spec import HifiGanSpec
from trtwave.models.interface import Model

if TYPE_CHECKING:
    import torch

    from trtwave.models.deployable import Deployable
    from trtwave.models.reference import Reference

MEAN, SCALE = "mean", "scale"
"""The optional weights [bands] by which the input is normalised, before `conv_pre` pads it with zeros."""


class Metadata(msgspec.Struct, frozen=True):
    """What a saved model records beside its tensors, which show neither strides nor dilations."""

    spec: HifiGanSpec
    mel: MelSettings | None
    latents: bytes = b""
    version: Literal[1] = 1


@dataclass(frozen=True, eq=False)
class HifiGan(Model[HifiGanSpec]):
    """Its weights are those of `HifiGanSpec.tensor_shapes`, and `MEAN` and `SCALE` if it normalises its input."""

    latents: bytes = field(default=b"", repr=False)
    """For a decoder, what its encoder makes of one sentence: little-endian float32 [bands, T]."""

    @cached_property
    def weight_hash(self) -> str:
        return digest(msgspec.json.encode(self.spec).decode(), self.weights)

    @property
    def metadata(self) -> Metadata:
        return Metadata(self.spec, self.mel, self.latents)

    def speech(self) -> NDArray[np.float32]:
        spec = self.spec
        if self.latents:
            return np.frombuffer(self.latents, "<f4").reshape(spec.bands, -1).astype(np.float32)
        mel = super().speech()
        if spec.features == "latents":  # There is no encoder to ask, and a VITS's prior is a standard normal.
            return np.random.default_rng(0).standard_normal(mel.shape, np.float32)
        return mel / np.float32(np.log(10)) if spec.features == "log10-mel" else mel

    def reference(self, device: "torch.device | str" = "cpu", dtype: "torch.dtype | None" = None) -> "Reference":
        from trtwave.models.hifigan.reference import HifiGanReference

        return HifiGanReference(self).placed(device, dtype)

    def deployable(self, precision: Precision) -> "Deployable":
        from trtwave.models.hifigan.deployable import DeployableHifiGan

        return DeployableHifiGan(self, precision)

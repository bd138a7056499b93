"""A WaveGlow's sizes and weights."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal

import msgspec

from trtwave.audio.settings import MelSettings
from trtwave.checkpoints.weights import digest
from trtwave.core.precision import Precision
from trtwave.models.interface import Model
from trtwave.models.waveglow.spec import WaveGlowSpec

if TYPE_CHECKING:
    import torch

    from trtwave.models.deployable import Deployable
    from trtwave.models.reference import Reference


class Metadata(msgspec.Struct, frozen=True):
    """What a saved model records beside its tensors. Sizes are not here: they are read from the tensors."""

    hop: int
    glow_old: bool
    mel: MelSettings | None
    version: Literal[1, 2] = 1
    """2 if there are dilations, so that a release which would ignore them refuses the file."""
    dilations: tuple[int, ...] | msgspec.UnsetType = msgspec.UNSET


class WaveGlow(Model[WaveGlowSpec]):
    """Its weights are named and shaped as `shapes.tensor_shapes` lists."""

    @cached_property
    def weight_hash(self) -> str:
        swapped = [int(flow.swapped) for flow in self.spec.flows]
        dilations = f" {self.spec.custom_dilations}" if self.spec.custom_dilations else ""
        return digest(f"{self.spec.hop} {swapped}{dilations}", self.weights)

    @property
    def metadata(self) -> Metadata:
        spec = self.spec
        stock = Metadata(spec.hop, any(flow.swapped for flow in spec.flows), self.mel)
        return msgspec.structs.replace(stock, version=2, dilations=spec.dilations) if spec.custom_dilations else stock

    def reference(self, device: "torch.device | str" = "cpu", dtype: "torch.dtype | None" = None) -> "Reference":
        from trtwave.models.waveglow.reference import WaveGlowReference

        return WaveGlowReference(self).placed(device, dtype)

    def deployable(self, precision: Precision) -> "Deployable":
        from trtwave.models.waveglow.deployable import plain_module

        return plain_module(self, precision)

    def with_plugin(self, portable: bool = False) -> "Deployable":
        from trtwave.models.waveglow.deployable import plugin_module

        return plugin_module(self, portable)

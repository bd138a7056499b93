"""HiFi-GAN's compiled kernels."""

import ctypes
from functools import cached_property
from typing import cast

from trtwave.models.hifigan.cuda import launcher, packing
from trtwave.models.hifigan.model import HifiGan
from trtwave.models.hifigan.spec import HifiGanSpec
from trtwave.models.interface import Model
from trtwave.models.native.kernels import Library, Packed, outside_limits
from trtwave.models.native.launcher import check


class HifiGanLibrary(Library[HifiGanSpec]):
    FOLDER = "hifigan"
    SIGNATURES = launcher.SIGNATURES
    VARIANTS = ("generator",)

    @classmethod
    def unsupported(cls, spec: HifiGanSpec) -> str | None:
        return outside_limits(
            cls.FOLDER,
            kBands=spec.bands,
            kChannels=spec.channels,
            kHop=spec.hop,
            kStages=len(spec.stages),
            kBlocks=len(spec.blocks),
            kOuterTaps=spec.outer_kernel,
            kUpsamplerTaps=max(stage.kernel for stage in spec.stages),
            kReach=max(block.kernel // 2 * max(block.dilations) for block in spec.blocks),
        )

    @classmethod
    def pack(cls, model: Model[HifiGanSpec]) -> Packed:
        return packing.pack_model(cast(HifiGan, model))

    @cached_property
    def gap(self) -> int:
        return int(self.functions.trtwave_hifigan_gap(self._shape))

    @property
    def signature(self) -> str:
        return f"{self.spec.channels} channels, {len(self.spec.stages)} stages"

    @property
    def timing_key(self) -> list[object]:
        return [repr(self.spec)]

    @property
    def layer_grid(self) -> tuple[int, int]:
        """Each stage's upsampler, and then all its residual blocks, which run side by side."""
        return len(self.spec.stages), 2

    def layer_name(self, block: int, layer: int) -> str:
        return f"stage{block}/{('upsampler', 'blocks')[layer]}"

    def bytes_needed(self, variant: str, rows: int) -> int:
        return int(self.functions.trtwave_hifigan_bytes(self._shape, self.denoiser, rows))

    def create(self, weights: Packed, device: int, variant: str, rows: int) -> ctypes.c_void_p:
        create, handle = self.functions.trtwave_hifigan_create, ctypes.c_void_p()
        check(self.functions, create(device, self._shape, launcher.Weights.of(weights), self.denoiser, rows, handle))
        return handle

    @cached_property
    def _shape(self) -> launcher.Shape:
        return launcher.Shape.of(self.spec)

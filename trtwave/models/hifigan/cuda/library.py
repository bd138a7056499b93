"""The engine that a stored bundle of the format `trtwave-hifigan` holds. A HiFi-GAN is now built as a decoder."""

import ctypes
from functools import cached_property
from pathlib import Path

from trtwave.audio.denoiser import Denoiser
from trtwave.models.hifigan.cuda import launcher
from trtwave.models.hifigan.spec import HifiGanSpec
from trtwave.models.native.kernels import Library, Packed
from trtwave.models.native.launcher import check


class HifiGanLibrary(Library[HifiGanSpec]):
    SIGNATURES = launcher.SIGNATURES
    VARIANTS = ("generator",)

    def __init__(self, path: Path, spec: HifiGanSpec, denoiser: Denoiser | None, packed: Packed) -> None:
        super().__init__(path, spec, denoiser)
        self.slots = (*self.slots, "z")  # It takes a `trtwave_segment`, and reads no noise from it.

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

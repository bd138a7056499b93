"""WaveGlow's own part of `plugins/include/trtwave/launcher.h`, declared for ctypes."""

import ctypes
from ctypes import POINTER, c_int32, c_size_t, c_void_p
from typing import Self

from trtwave.models.native.launcher import STATUS, Bytes, Denoiser, Signatures
from trtwave.models.waveglow.spec import WaveGlowSpec

NAMESPACE = "trtwave"
FORMAT_VERSION = 1
"""Of the TensorRT plugin's fields, and of the packing of the weights in them."""

BLOCK = 64
"""Inputs that one step of a product reads. Channels and features are padded to a multiple of it."""


def padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


class Shape(ctypes.Structure):
    _fields_ = tuple((name, c_int32) for name in ("bands", "window", "group", "phases", "channels", "layers"))

    @classmethod
    def of(cls, spec: WaveGlowSpec) -> Self:
        return cls(spec.bands, spec.window, spec.group, spec.phases, padded(spec.channels), spec.layers)


class Model(ctypes.Structure):
    _fields_ = (("shape", Shape), ("upsampler", Bytes), ("fold", c_int32))


class StackWeights(ctypes.Structure):
    _fields_ = (("half_width", c_int32), ("matrices", Bytes), ("biases", Bytes))


class Flow(ctypes.Structure):
    _fields_ = (("stack", StackWeights), ("swapped", c_int32), ("inverse", Bytes))


SIGNATURES: Signatures = {
    "vocoder_create": (
        STATUS,
        [c_int32, POINTER(Model), POINTER(Flow), c_int32, POINTER(Denoiser), c_int32, POINTER(c_void_p)],
    ),
    "vocoder_bytes": (c_size_t, [POINTER(Model), c_int32, POINTER(Denoiser), c_int32]),
}

"""The functions of a stored HiFi-GAN engine, declared for ctypes."""

import ctypes
from ctypes import POINTER, c_int32, c_size_t, c_void_p
from typing import Self

from trtwave.models.hifigan.spec import HifiGanSpec
from trtwave.models.native.kernels import Packed
from trtwave.models.native.launcher import STATUS, Bytes, Denoiser, Signatures


class Stage(ctypes.Structure):
    _fields_ = (("stride", c_int32), ("kernel", c_int32))


class Block(ctypes.Structure):
    _fields_ = (("kernel", c_int32), ("dilation_count", c_int32), ("dilations", POINTER(c_int32)))


class Shape(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("bands", "channels", "outer_kernel", "paired", "stage_count", "block_count")),
        ("stages", POINTER(Stage)),
        ("blocks", POINTER(Block)),
    )

    @classmethod
    def of(cls, spec: HifiGanSpec) -> Self:
        """It keeps alive the arrays that it points to."""
        stages = (Stage * len(spec.stages))(*(Stage(stage.stride, stage.kernel) for stage in spec.stages))
        blocks = (Block * len(spec.blocks))()
        for index, block in enumerate(spec.blocks):
            count = len(block.dilations)
            blocks[index] = Block(block.kernel, count, (c_int32 * count)(*block.dilations))
        return cls(spec.bands, spec.channels, spec.outer_kernel, spec.paired, len(stages), len(blocks), stages, blocks)


class Weights(ctypes.Structure):
    _fields_ = (("matrices", Bytes), ("biases", Bytes), ("post", Bytes), ("normalisation", Bytes))

    @classmethod
    def of(cls, packed: Packed) -> Self:
        """Borrows the arrays, which the caller keeps alive."""
        return cls(*(Bytes.of(packed[field[0]]) for field in cls._fields_))


SIGNATURES: Signatures = {
    "hifigan_create": (
        STATUS,
        [c_int32, POINTER(Shape), POINTER(Weights), POINTER(Denoiser), c_int32, POINTER(c_void_p)],
    ),
    "hifigan_bytes": (c_size_t, [POINTER(Shape), POINTER(Denoiser), c_int32]),
    "hifigan_gap": (c_int32, [POINTER(Shape)]),
}

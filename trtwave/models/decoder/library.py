"""The decoder engine's library, with one model's launch table."""

import ctypes
from ctypes import POINTER, c_int32, c_size_t, c_void_p
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, cast

import numpy as np

from trtwave.audio.denoiser import Denoiser
from trtwave.errors import EngineError, InputError
from trtwave.models.decoder.spec import DecoderSpec
from trtwave.models.interface import Model
from trtwave.models.native import launcher
from trtwave.models.native.kernels import Library, Packed, outside_limits
from trtwave.models.native.launcher import STATUS, Bytes

if TYPE_CHECKING:
    from trtwave.models.decoder.model import Decoder

_BYTES, _DENOISER = POINTER(Bytes), POINTER(launcher.Denoiser)


class DecoderLibrary(Library[DecoderSpec]):
    FOLDER = "decoder"
    SIGNATURES: ClassVar[launcher.Signatures] = {
        "decoder_create": (STATUS, [c_int32, _BYTES, _BYTES, _BYTES, _DENOISER, c_int32, POINTER(c_void_p)]),
        "decoder_bytes": (c_size_t, [_BYTES, _DENOISER, c_int32]),
        "decoder_gap": (c_int32, [_BYTES]),
        "decoder_launches": (c_int32, [_BYTES, c_int32, c_int32]),
    }
    VARIANTS = ("generator",)
    DESCRIPTION = "table", "groups", "steps"

    def __init__(self, path: Path, spec: DecoderSpec, denoiser: Denoiser | None, packed: Packed) -> None:
        super().__init__(path, spec, denoiser)
        self._table_bytes = packed["table"]
        self._table = Bytes.of(self._table_bytes)
        self._groups, self._steps = (packed[name].tobytes().decode().splitlines() for name in ("groups", "steps"))

    @classmethod
    def unsupported(cls, spec: DecoderSpec) -> str | None:
        return outside_limits(cls.FOLDER, kInputs=len(spec.inputs), kHop=spec.hop)

    @classmethod
    def pack(cls, model: Model[DecoderSpec]) -> Packed:
        from trtwave.lowering.lower import group_names, listing, lower
        from trtwave.lowering.pack import pack

        graph = cast("Decoder", model).graph
        steps = lower(graph)
        try:
            arrays = pack(graph, steps)
        except OverflowError as error:
            raise InputError(f"The cuda engine cannot hold this model: {error}. Build with --precision fp32.") from None
        texts = {"groups": group_names(steps), "steps": listing(steps)}
        return arrays | {name: np.frombuffer("\n".join(lines).encode(), np.uint8) for name, lines in texts.items()}

    @cached_property
    def gap(self) -> int:
        if gap := self.functions.trtwave_decoder_gap(self._table):
            return int(gap)
        raise EngineError(self.functions.trtwave_last_error().decode())

    @property
    def signature(self) -> str:
        return f"{self.spec.channels} channels, {len(self._steps)} steps"

    @property
    def timing_key(self) -> list[object]:
        return [self._table_bytes.tobytes()]

    @property
    def layer_grid(self) -> tuple[int, int]:
        """A group's lanes run side by side, so a group is the least that can be timed."""
        return len(self._groups), 1

    def layer_name(self, block: int, layer: int) -> str:
        return self._groups[block]

    def outline(self) -> dict[str, list[str]]:
        return super().outline() | {"launches": self._steps}

    def launches(self, tactic: int, shared_bytes: int) -> int:
        """The kernels that a call launches, on a GPU that gives a thread block this much shared memory."""
        return int(self.functions.trtwave_decoder_launches(self._table, tactic, shared_bytes))

    def bytes_needed(self, variant: str, rows: int) -> int:
        return int(self.functions.trtwave_decoder_bytes(self._table, self.denoiser, rows))

    def create(self, weights: Packed, device: int, variant: str, rows: int) -> ctypes.c_void_p:
        arrays, handle = (Bytes.of(weights[name]) for name in ("matrices", "constants")), c_void_p()
        status = self.functions.trtwave_decoder_create(device, self._table, *arrays, self.denoiser, rows, handle)
        launcher.check(self.functions, status)
        return handle

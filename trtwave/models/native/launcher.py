"""The part of `plugins/include/trtwave/launcher.h` that every model's library exports, declared for ctypes."""

import ctypes
import hashlib
import struct
from ctypes import POINTER, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from trtwave.errors import EngineError

ABI_VERSION = 1
FALLBACK_TACTIC = 1
OUT_OF_MEMORY = 2
GROWTH_ROWS = 1024
MAX_TRANSFORM = 4096


class Bytes(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        """Borrows a contiguous array, which the caller keeps alive."""
        return cls(array.ctypes.data, array.nbytes)


class Tactic(ctypes.Structure):
    _fields_ = (("id", c_int32), ("name", c_char_p), ("portable", c_int32), ("fp16_partial", c_int32))


class Denoiser(ctypes.Structure):
    _fields_ = (("window", Bytes), ("bias", Bytes))


class Timing(ctypes.Structure):
    _fields_ = (("kernels_ms", c_float), ("layers_ms", POINTER(c_float)))


def segment_record(inputs: int) -> struct.Struct:
    """A `trtwave_buffer` for each input, and a `trtwave_stretch`. With two inputs, that is a `trtwave_segment`.

    Every call fills these in, and packing one takes a fraction of the time of a ctypes structure.
    """
    return struct.Struct("=" + (inputs + 1) * "Qqii" + "Qqiiiffi")


OUTCOME = struct.Struct("=ff?3x")
"""`trtwave_outcome`. Its last field is 0 or 1, so the low byte is enough."""

STATUS = c_int32
Signatures = dict[str, tuple[Any, list[Any]]]
"""The result and the arguments of each function, by its name after `trtwave_`."""

_SIGNATURES: Signatures = {
    "last_error": (c_char_p, []),
    "tactics": (POINTER(Tactic), [POINTER(c_int32)]),
    "vocoder_destroy": (None, [c_void_p]),
    "vocoder_tactic_refusal": (c_char_p, [c_void_p, c_int32]),
    "vocoder_default_tactic": (c_int32, [c_void_p, c_int64]),
    "vocoder_run": (
        STATUS,
        [c_void_p, c_int32, c_char_p, c_int32, c_void_p, c_char_p, POINTER(Timing)],
    ),
}
_HALVES: Signatures = {
    "vocoder_start": (c_int32, [c_void_p, c_int32, c_char_p]),
    "vocoder_finish": (STATUS, [c_void_p, c_char_p]),
}
"""The two halves of `vocoder_run`, which only some libraries have."""


class OutOfMemoryError(EngineError):
    """The GPU has no room for the weights or the workspace."""


_OPEN: dict[bytes, ctypes.CDLL] = {}
"""By content, so that bundles with the same kernels share one copy of them on the GPU, and one workspace."""


def open_launcher(path: Path, own: Signatures) -> ctypes.CDLL:
    """Loads a library that holds the launcher, and a model's `own` functions. It needs no GPU until a function does."""
    try:
        content = hashlib.sha256(path.read_bytes()).digest()
        library = _OPEN.get(content) or _OPEN.setdefault(content, ctypes.CDLL(str(path)))
    except OSError as error:
        raise EngineError(f"the kernels could not be loaded: {error}") from None
    if (found := library.trtwave_abi_version()) != ABI_VERSION:
        raise EngineError(f"the launcher has ABI version {found}, and this trtwave speaks version {ABI_VERSION}")
    for name, (result, arguments) in (_SIGNATURES | own | (_HALVES if has_halves(library) else {})).items():
        function = getattr(library, f"trtwave_{name}")
        function.restype, function.argtypes = result, arguments
    return library


def has_halves(library: ctypes.CDLL) -> bool:
    return hasattr(library, "trtwave_vocoder_start")


def check(library: ctypes.CDLL, status: int) -> None:
    """Raises the error of a call that failed."""
    if status == OUT_OF_MEMORY:
        raise OutOfMemoryError(
            f"The GPU is out of memory ({library.trtwave_last_error().decode()}). Free some, send less in one call, "
            "or load the bundle with a `memory_limit`."
        )
    if status:
        raise EngineError(f"The cuda engine failed: {library.trtwave_last_error().decode()}.")

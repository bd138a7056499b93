"""Writes mono WAV files as their audio is made. The standard library's writer knows integer PCM only."""

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.delivery.encodings import Encoding, encode_and_count
from trtwave.core import limits
from trtwave.core.files import atomic

_FORMATS: dict[Encoding, tuple[int, int]] = {"int16": (1, 2), "float32": (3, 4), "alaw": (6, 1), "mulaw": (7, 1)}
"""The format tag, and the bytes of a sample."""


def raw_samples(audio: NDArray[np.float32], encoding: Encoding = "int16") -> tuple[bytes, int]:
    """Little-endian samples, and how many were beyond [-1, 1] and so were held at full scale."""
    samples, clipped = encode_and_count(np.asarray(audio, np.float32), encoding)
    return samples.astype(samples.dtype.newbyteorder("<"), copy=False).tobytes(), clipped


def check_wav_size(samples: int, encoding: Encoding) -> None:
    size = samples * _FORMATS[encoding][1]
    limits.check("The WAV", size, limits.WAV_BYTES, "bytes or more", "Split the mel, or use --stream.")


def write_wav(
    path: Path,
    audio: NDArray[np.float32] | Iterable[NDArray[np.float32]],
    sample_rate: int,
    encoding: Encoding = "int16",
) -> int:
    """Writes audio, whole or in pieces, and returns how many samples were clipped. It never leaves part of a file."""
    size = clipped = 0
    with atomic(path) as draft, draft.open("wb") as file:
        file.write(_header(0, sample_rate, encoding))
        for piece in [audio] if isinstance(audio, np.ndarray) else audio:
            samples, count = raw_samples(piece, encoding)
            size, clipped = size + len(samples), clipped + count
            check_wav_size(size // _FORMATS[encoding][1], encoding)
            file.write(samples)
        file.write(bytes(size % 2))  # A chunk is padded to an even length.
        file.seek(0)
        file.write(_header(size, sample_rate, encoding))
    return clipped


def _header(size: int, sample_rate: int, encoding: Encoding) -> bytes:
    """All that comes before `size` bytes of samples."""
    tag, width = _FORMATS[encoding]
    fields = struct.pack("<HHIIHH", tag, 1, sample_rate, sample_rate * width, width, 8 * width)
    if encoding == "int16":
        chunks = struct.pack("<4sI16s", b"fmt ", 16, fields)
    else:  # Any other format states that it has no more fields, and counts its samples.
        chunks = struct.pack("<4sI16sH4sII", b"fmt ", 18, fields, 0, b"fact", 4, size // width)
    body = b"WAVE" + chunks + struct.pack("<4sI", b"data", size)
    return struct.pack("<4sI", b"RIFF", len(body) + size + size % 2) + body

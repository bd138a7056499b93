"""The sample rate and encoding that a caller asks for."""

from typing import Any, NamedTuple

import numpy as np

from trtwave.audio.delivery.encodings import ENCODINGS, Encoding
from trtwave.core import limits
from trtwave.errors import InputError

_MINIMUM_RATE = 1000
"""A lower one was surely meant in kHz."""


class Format(NamedTuple):
    voice_rate: int | None
    """None for a voice that records none, which cannot be resampled."""
    sample_rate: int | None
    encoding: Encoding

    @property
    def resamples(self) -> bool:
        return self.sample_rate != self.voice_rate

    @property
    def is_native(self) -> bool:
        """Whether an engine's audio is already in it."""
        return self.sample_rate == self.voice_rate and self.encoding == "float32"


def read_format(voice_rate: int | None, sample_rate: Any, encoding: Any) -> Format:
    """Checks a caller's choices. A `sample_rate` of None is the voice's own."""
    if not isinstance(encoding, str) or encoding not in ENCODINGS:
        raise InputError(f"encoding is {encoding!r}, and one of {', '.join(map(repr, ENCODINGS))} is expected.")
    if sample_rate is None:
        return Format(voice_rate, voice_rate, encoding)
    is_number = isinstance(sample_rate, int | float | np.integer | np.floating)
    if not is_number or not _MINIMUM_RATE <= sample_rate <= limits.SAMPLE_RATE or sample_rate % 1:
        raise InputError(
            f"sample_rate is {sample_rate!r}, and a whole number of Hz from {_MINIMUM_RATE:,} to "
            f"{limits.SAMPLE_RATE:,} is expected."
        )
    if voice_rate is None:
        raise InputError(
            "sample_rate is given, and this voice records no rate to resample from. Build it with --sampling-rate."
        )
    return Format(voice_rate, int(sample_rate), encoding)

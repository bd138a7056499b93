"""Resamples audio with soxr: whole, or as a stream that can go back to an earlier state."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.delivery.format import Format

Audio = NDArray[np.float32]

_REACH = 256
"""More than soxr's filter reads before an output sample, in samples of the lower of the two rates."""


def resample(audio: Audio, voice_rate: int, rate: int) -> Audio:
    resampled: Audio = _soxr().resample(audio, voice_rate, rate)
    return resampled


@dataclass(slots=True)
class Resampler:
    """The state of a stream between two pieces. A push that fails keeps the state that it had.

    soxr's own state cannot be copied, so it moves on to the next `Resampler`. If this one is then given the same piece
    again, it repeats its answer. For another piece it starts soxr anew on its latest input, which changes the audio by
    soxr's own rounding.
    """

    voice_rate: int
    rate: int
    _recent: tuple[Audio, ...] = ()
    """The pieces that later audio may depend on, each [samples, channels]."""
    _start: int = 0
    """The input samples before them."""
    _given: int = 0
    """The output samples that the stream has had."""
    _running: list[tuple[Any, int]] = field(default_factory=list)
    """soxr's stream and the index of its next output sample, until some thread pops them."""
    _answer: "tuple[Audio, bool, Audio, Resampler | None] | None" = None

    @classmethod
    def to(cls, wanted: Format) -> "Resampler | None":
        """The state of a new stream, or None if it keeps the voice's rate."""
        voice_rate, rate, _ = wanted
        return cls(voice_rate, rate) if voice_rate and rate and rate != voice_rate else None

    def after(self, piece: Audio, last: bool) -> "tuple[Audio, Resampler | None]":
        """Resamples [N] or [B, N], which must not be changed afterwards. Returns the audio, and any next state."""
        if (answer := self._answer) and answer[1] == last and np.array_equal(answer[0], piece):
            return answer[2:]
        columns = piece[:, None] if piece.ndim == 1 else np.ascontiguousarray(piece.T)
        recent, start = (*self._recent, columns), self._start
        try:
            stream, index = self._running.pop()
        except IndexError:
            stream, index, columns = self._restarted(recent)
        made = stream.resample_chunk(columns, last)
        audio = made[self._given - index :, 0] if piece.ndim == 1 else made[self._given - index :].T
        given, needed = self._given + audio.shape[-1], self._first_needed()
        while start + len(recent[0]) <= needed and len(recent) > 1:
            start, recent = start + len(recent[0]), recent[1:]
        running = [(stream, index + len(made))]
        following = None if last else Resampler(self.voice_rate, self.rate, recent, start, given, running)
        self._answer = piece, last, audio, following
        return audio, following

    def _restarted(self, recent: tuple[Audio, ...]) -> tuple[Any, int, Audio]:
        """A new stream of soxr's, the index of its first output sample, and the input that it has to catch up on."""
        first = self._first_needed()
        columns = np.concatenate(recent)[first - self._start :] if len(recent) > 1 else recent[0]
        stream = _soxr().ResampleStream(self.voice_rate, self.rate, columns.shape[1])
        return stream, first * self.rate // self.voice_rate, columns

    def _first_needed(self) -> int:
        """The input sample to restart from. An output sample must fall exactly on it."""
        voice_rate, rate = self.voice_rate, self.rate
        first = self._given * voice_rate // rate - _REACH * voice_rate // min(voice_rate, rate)
        return max(0, first - first % (voice_rate // math.gcd(voice_rate, rate)))


def _soxr() -> Any:
    import soxr  # It loads a native library, which most deployments never need.

    return soxr

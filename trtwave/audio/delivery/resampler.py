"""Resamples audio with soxr: whole, or as a stream that can go back to an earlier state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Audio = NDArray[np.float32]
Rates = tuple[int, int]
"""The voice's, and the one that is wanted."""

_REACH = 256
"""More than soxr's filter reads before an output sample, in samples of the lower of the two rates."""
_GAP = bytes(64)


def resample(audio: Audio, rates: Rates) -> Audio:
    resampled: Audio = _soxr().resample(audio, *rates)
    return resampled


@dataclass(slots=True, eq=False)
class Resampler:
    """The state of some channels between two pieces. A push that fails keeps the state that it had.

    soxr's own state cannot be copied, so it moves on to the next `Resampler`. If this one is used again, it repeats its
    answer for the same piece, and otherwise starts soxr anew on its `past`. That gives the same bits if the past is
    whole, and otherwise the same audio but for soxr's rounding.
    """

    rates: Rates
    limit: int = 0
    """If not 0, it keeps its whole past, and should be given fewer samples than this in all."""
    past: Sequence[Sequence[Audio]] = ()
    """Its latest pieces, each as a vector for every channel."""
    forgotten: int = 0
    taken: int = 0
    given: int = 0
    """The input samples before `past`, all the input samples, and all the output samples."""
    _running: list[tuple[Any, int]] = field(default_factory=list)
    """soxr's stream and the index of its next output sample, until some thread pops them."""
    _answer: "tuple[Sequence[Audio], bool, Audio, Resampler] | None" = None

    def after(self, piece: Sequence[Audio], last: bool) -> "tuple[Audio, Resampler]":
        """Resamples a vector for each channel to [channels, samples], and returns that and the next state.

        It keeps the vectors, so they must not be changed.
        """
        if (answer := self._answer) and answer[1] == last and all(map(np.array_equal, answer[0], piece)):
            return answer[2:]
        past, unread = (*self.past, piece), piece
        try:
            stream, index = self._running.pop()
        except IndexError:
            start = self.forgotten + -self.forgotten % self._period()
            stream, index = _soxr().ResampleStream(*self.rates, len(piece)), start * self.rates[1] // self.rates[0]
            if self.past:
                unread = [np.concatenate(own)[start - self.forgotten :] for own in zip(*past, strict=True)]
        made = stream.resample_chunk(_interleaved(unread), last)
        audio = made[self.given - index :].T
        if last:
            following = Resampler(self.rates)
        else:
            taken, given, running = self.taken + len(piece[0]), self.given + audio.shape[1], (stream, index + len(made))
            following = Resampler(self.rates, self.limit, past, self.forgotten, taken, given, [running])
        if not self.limit:
            following._forget()
            self._answer = piece, last, audio, following
        return audio, following

    def only(self, channels: Sequence[int], limit: int) -> "Resampler":
        """The state of some of its channels."""
        past = [[piece[channel] for channel in channels] for piece in self.past]
        return Resampler(self.rates, limit, past, self.forgotten, self.taken, self.given)

    def _forget(self) -> None:
        """Drops the pieces that no later audio depends on."""
        (voice_rate, rate), count = self.rates, 0
        needed = self.given * voice_rate // rate - _REACH * voice_rate // min(self.rates) - self._period()
        while count < len(self.past) and (end := self.forgotten + len(self.past[count][0])) <= needed:
            self.forgotten, count = end, count + 1
        self.past = self.past[count:]

    def _period(self) -> int:
        """An output sample falls exactly on every input sample that is a multiple of this, so soxr can start there."""
        return self.rates[0] // math.gcd(*self.rates)


def _interleaved(rows: Sequence[Audio]) -> Audio:
    """Vectors of one length as the columns of [samples, rows].

    `np.stack` would give up the GIL for each vector, and wait to get it back. The gaps keep the vectors from sharing
    a few sets of the cache, which makes the transposition five times as quick when their length is a power of two.
    """
    if len(rows) == 1:
        return np.ascontiguousarray(rows[0])[:, None]
    joined = _GAP.join([*map(np.ascontiguousarray, rows), b""])  # type: ignore[list-item]
    return np.frombuffer(joined, np.float32).reshape(len(rows), -1)[:, : len(rows[0])].T.copy()


def _soxr() -> Any:
    import soxr  # It loads a native library, which most deployments never need.

    return soxr

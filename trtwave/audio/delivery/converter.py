"""Resamples and encodes an engine's audio, whole or as it comes. Several utterances are converted in parallel."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.delivery.encodings import encode
from trtwave.audio.delivery.format import Format
from trtwave.audio.delivery.parallel import in_shares
from trtwave.core.shutdown import NATIVE_CODE

Audio = NDArray[np.float32]

_SHORT = 4096
"""A shorter piece counts as this many samples. Most are first or last ones, where the resampler has more to do."""


class Converter:
    """Converts audio [N] or [B, N]. It keeps the resampler's state, so that the pieces of a stream have no seams."""

    def __init__(self, wanted: Format) -> None:
        self.format = wanted
        self._resamplers: list[Any] = []
        self._flushed = False
        self.saturated = 0
        """Samples so far that an integer encoding has held at full scale."""

    def piece(self, audio: Audio, last: bool) -> NDArray[Any]:
        """The next piece of a stream. The resampler holds some audio back until the last one."""
        return convert_pieces([self], [audio], last)[0]

    def whole(self, audio: Audio, lengths: Sequence[int] | None = None) -> NDArray[Any]:
        """Whole utterances. With `lengths`, in samples, each is resampled alone and then padded with silence."""
        return self.many([audio], lengths)[0]

    def many(self, audios: Sequence[Audio], lengths: Sequence[int] | None = None) -> list[NDArray[Any]]:
        """`whole` for each of a list. `lengths` has one for each row of them all."""
        rows = [row for audio in audios for row in np.atleast_2d(audio)]
        if lengths:
            rows = [row[:length] for row, length in zip(rows, lengths, strict=True)]
        with NATIVE_CODE:
            results = in_shares(self._whole_rows, rows, sum(map(len, rows)))
        self.saturated += sum(saturated for _, saturated in results)
        parts = (part for part, _ in results)
        return [self._padded([next(parts) for _ in np.atleast_2d(audio)], audio.shape) for audio in audios]

    def _whole_rows(self, rows: Sequence[Audio]) -> list[tuple[NDArray[Any], int]]:
        voice_rate, rate, encoding = self.format
        resampled = (_soxr().resample(row, voice_rate, rate) if self.format.resamples else row for row in rows)
        return [(encode(row, encoding), _saturated(row, self.format)) for row in resampled]

    def _padded(self, parts: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
        """The rows of an array that had this shape before it was converted."""
        voice_rate, rate, encoding = self.format
        samples = int(shape[-1] * rate / voice_rate + 0.5) if rate and voice_rate else shape[-1]
        if len(parts) == 1 and len(parts[0]) >= samples:
            return parts[0].reshape(*shape[:-1], -1)
        padded = np.empty((len(parts), max(samples, *map(len, parts))), parts[0].dtype)
        silence = encode(np.zeros(1, np.float32), encoding)
        for row, part in zip(padded, parts, strict=True):
            row[: len(part)], row[len(part) :] = part, silence
        return padded.reshape(*shape[:-1], -1)

    def _resampled(self, audio: Audio, last: bool) -> Audio:
        if self._flushed:
            return audio
        self._flushed = last
        if not self._resamplers:
            rows = 1 if audio.ndim == 1 else len(audio)
            self._resamplers = [_soxr().ResampleStream(*self.format[:2], 1) for _ in range(rows)]
        if audio.ndim == 1:
            resampled: Audio = self._resamplers[0].resample_chunk(audio, last)
            return resampled
        return np.stack([each.resample_chunk(row, last) for each, row in zip(self._resamplers, audio, strict=True)])


def convert_pieces(converters: Sequence[Converter], audios: Sequence[Audio], last: bool) -> list[NDArray[Any]]:
    """The next piece of each of several streams of one format and batch size. Each result has memory of its own."""
    wanted = converters[0].format

    def convert(share: Sequence[tuple[Converter, Audio]]) -> list[NDArray[Any]]:
        pieces = [converter._resampled(audio, last) if wanted.resamples else audio for converter, audio in share]
        if wanted.encoding == "float32":
            return pieces if wanted.resamples else [piece.copy() for piece in pieces]
        joined = np.concatenate(pieces, -1)  # A piece is too short to pay for NumPy's calls.
        if _saturated(joined, wanted):
            for (converter, _), piece in zip(share, pieces, strict=True):
                converter.saturated += _saturated(piece, wanted)
        encoded, edges = encode(joined, wanted.encoding), accumulate((each.shape[-1] for each in pieces), initial=0)
        return [encoded[..., start:stop].copy() for start, stop in pairwise(edges)]

    with NATIVE_CODE:
        return in_shares(convert, list(zip(converters, audios, strict=True)), len(audios) * max(audios[0].size, _SHORT))


def _saturated(audio: Audio, wanted: Format) -> int:
    if wanted.encoding == "float32" or not audio.size or -1 <= audio.min() <= audio.max() <= 1:
        return 0
    return int(np.count_nonzero(np.abs(audio) > 1))


def _soxr() -> Any:
    import soxr  # It loads a native library, which most deployments never need.

    return soxr

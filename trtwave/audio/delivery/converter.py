"""Resamples and encodes an engine's audio, whole or as it comes. Several utterances are converted in parallel."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.delivery.encodings import encode
from trtwave.audio.delivery.format import Format
from trtwave.audio.delivery.parallel import begin, in_shares
from trtwave.audio.delivery.resamplers import Audio, Resampler, advance, in_step, soxr
from trtwave.core.shutdown import NATIVE_CODE

_ENCODED_TOGETHER = 32
_SHORT = 4096
"""A shorter piece counts as this many samples. Most are first or last ones, where the resampler has more to do."""

_Converted = tuple[NDArray[Any], int]
"""A row in the wanted format, and how many of its samples saturate."""


class Converter:
    """Converts audio [N] or [B, N]. It keeps the resampler's state, so that the pieces of a stream have no seams."""

    def __init__(self, wanted: Format) -> None:
        self.format = wanted
        voice_rate, rate, _ = wanted
        self.resampler = Resampler((voice_rate, rate)) if voice_rate and rate and wanted.resamples else None
        self.saturated = 0
        """Samples so far that an integer encoding has held at full scale."""
        self._begun: list[tuple[Sequence[int], Callable[[], list[_Converted]]]] = []

    def piece(self, audio: Audio, last: bool) -> NDArray[Any]:
        """The next piece of a stream. The resampler holds some audio back until the last one."""
        return convert_pieces([self], [audio], [last])[0]

    def whole(self, audio: Audio, lengths: Sequence[int] | None = None) -> NDArray[Any]:
        """Whole utterances. With `lengths`, in samples, each is resampled alone and then padded with silence."""
        return self.many([audio], lengths)[0]

    def many(self, audios: Sequence[Audio], lengths: Sequence[int] | None = None) -> list[NDArray[Any]]:
        """`whole` for each of a list. `lengths` has one for each row of them all."""
        rows = [row for audio in audios for row in np.atleast_2d(audio)]
        if lengths:
            rows = [row[:length] for row, length in zip(rows, lengths, strict=True)]
        results: dict[int, _Converted] = {}
        rest = sorted(set(range(len(rows))).difference(*[indices for indices, _ in self._begun]))
        self.begin({index: rows[index] for index in rest}, joins=True)
        with NATIVE_CODE:
            while self._begun:
                indices, result = self._begun.pop()
                results.update(zip(indices, result(), strict=True))
        self.saturated += sum(saturated for _, saturated in results.values())
        parts = (results[index][0] for index in range(len(rows)))
        return [self._padded([next(parts) for _ in np.atleast_2d(audio)], audio.shape) for audio in audios]

    def begin(self, rows: Mapping[int, Audio], joins: bool = False) -> None:
        """Has other threads start on some rows of the next call of `many`, by their indices among all of its rows."""
        audios = list(rows.values())
        self._begun.append((list(rows), begin(self._whole_rows, audios, sum(map(len, audios)), joins)))

    def _whole_rows(self, rows: Sequence[Audio]) -> list[_Converted]:
        voice_rate, rate, encoding = self.format
        resampled = (soxr().resample(row, voice_rate, rate) if self.format.resamples else row for row in rows)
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


def convert_pieces(
    converters: Sequence[Converter], audios: Sequence[Audio], lasts: Sequence[bool]
) -> list[NDArray[Any]]:
    """The next piece, [N] or [B, N], of each of several streams of one format. Each result has memory of its own.

    Streams that share a resampler keep their `audios` for a while, so those must not be changed.
    """
    wanted, resamplers = converters[0].format, [each.resampler for each in converters if each.resampler]
    pieces = [audio[0] if audio.ndim > 1 and len(audio) == 1 else audio for audio in audios]

    def convert(indices: Sequence[int]) -> tuple[NDArray[Any], Audio | None]:
        """The group's encoded rows, and their samples if any of them saturate."""
        rows = list(pieces[indices[0]]) if pieces[indices[0]].ndim > 1 else [pieces[index] for index in indices]
        if not resamplers:
            encoded = encode(audio := np.array(rows), wanted.encoding)
        else:
            interleaved = advance([resamplers[index] for index in indices], rows, lasts[indices[0]])
            audio, encoded = interleaved.T, np.ascontiguousarray(encode(interleaved, wanted.encoding).T)
        return encoded, audio if _saturated(audio, wanted) else None

    groups = in_step(resamplers, pieces, lasts) if resamplers else _of_one_shape(pieces)
    # Encoding alone is too quick to share out.
    samples = sum([len(each) * max(pieces[each[0]].size, _SHORT) for each in groups]) if resamplers else 0
    with NATIVE_CODE:
        blocks = in_shares(lambda share: list(map(convert, share)), groups, samples)
    # Each of these small copies gives up the GIL, so threads would spend their time waiting to get it back.
    results: list[Any] = [None] * len(audios)
    for indices, (encoded, loud) in zip(groups, blocks, strict=True):
        for place, index in enumerate(indices):
            own = place if audios[index].ndim == 1 else slice(place, place + len(audios[index]))
            results[index] = encoded[own].copy()
            if loud is not None:
                converters[index].saturated += _saturated(loud[own], wanted)
    return results


def _of_one_shape(audios: Sequence[Audio]) -> list[list[int]]:
    """Groups of pieces to encode as one array, since a single piece is too short to pay for NumPy's calls."""
    alike: defaultdict[object, list[int]] = defaultdict(list)
    for index, audio in enumerate(audios):
        alike[index if audio.ndim > 1 else (len(audio), index // _ENCODED_TOGETHER)].append(index)
    return list(alike.values())


def _saturated(audio: Audio, wanted: Format) -> int:
    if wanted.encoding == "float32" or not audio.size or -1 <= audio.min() <= audio.max() <= 1:
        return 0
    return int(np.count_nonzero(np.abs(audio) > 1))

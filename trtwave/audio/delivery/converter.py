"""Resamples and encodes an engine's audio, whole or as it comes. Several utterances are converted in parallel."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.delivery.banks import Lane, Piece, in_step, resampled
from trtwave.audio.delivery.encodings import count_saturated, encode, encode_and_count
from trtwave.audio.delivery.format import Format
from trtwave.audio.delivery.parallel import begin
from trtwave.audio.delivery.resampler import Audio, Resampler, resample
from trtwave.core.shutdown import NATIVE_CODE

_ENCODED_TOGETHER = 1 << 17
"""Arrays are encoded as one up to this many samples, which stay in the cache."""

_Converted = tuple[NDArray[Any], int]
"""Audio in the wanted format, and how many of its samples saturate."""
ConvertedPiece = tuple[NDArray[Any], int, Lane]
"""The same for a stream's piece, with the lane in which the stream goes on."""


class Converter:
    """Converts audio [N] or [B, N]. It keeps the resampler's state, so that the pieces of a stream have no seams."""

    def __init__(self, wanted: Format) -> None:
        self.format, self._lane = wanted, new_lane(wanted)
        self.saturated = 0
        """Samples so far that an integer encoding has held at full scale."""
        self._begun: list[tuple[Sequence[int], Callable[[], list[_Converted]]]] = []

    def piece(self, audio: Audio, last: bool) -> NDArray[Any]:
        """The next piece of a stream. The resampler holds some audio back until the last one."""
        ((converted, saturated, self._lane),) = convert_pieces(self.format, [Piece(self._lane, audio, last)])
        self.saturated += saturated
        return converted

    def many(self, audios: Sequence[Audio], lengths: Sequence[int] | None = None) -> list[NDArray[Any]]:
        """Converts whole utterances. Each of `audios` is one utterance, or a batch of them.

        `lengths` has the samples of every utterance. Each is then resampled alone, and padded with silence.
        """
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
        rates = self._lane[0].rates
        return _encoded((resample(row, rates) if self.format.resamples else row for row in rows), self.format)

    def _padded(self, parts: Sequence[NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
        """The rows of an array that had this shape before it was converted."""
        voice_rate, rate, encoding = self.format
        samples = int(shape[-1] * rate / voice_rate + 0.5) if rate and voice_rate else shape[-1]
        if len(parts) == 1 and len(parts[0]) >= samples:
            is_shared = encoding != "float32" and parts[0].base is not None
            return (parts[0].copy() if is_shared else parts[0]).reshape(*shape[:-1], -1)
        padded = np.empty((len(parts), max(samples, *map(len, parts))), parts[0].dtype)
        silence = encode(np.zeros(1, np.float32), encoding)
        for row, part in zip(padded, parts, strict=True):
            row[: len(part)], row[len(part) :] = part, silence
        return padded.reshape(*shape[:-1], -1)


def new_lane(wanted: Format) -> Lane:
    """That of a stream that has had no audio yet. It is used only if the format `resamples`."""
    return Resampler((wanted.voice_rate or 0, wanted.sample_rate or 0)), 0


def convert_pieces(wanted: Format, pieces: Sequence[Piece]) -> list[ConvertedPiece]:
    """Converts a piece of each of several streams, and changes none of them. The results may be views of one array."""
    if len(pieces) == 1:
        return [_alone(wanted, pieces[0])]
    if not wanted.resamples:  # Encoding alone is too quick to share out.
        encoded = _encoded([each.audio for each in pieces], wanted)
        return [(*own, each.lane) for own, each in zip(encoded, pieces, strict=True)]
    results: list[Any] = [None] * len(pieces)

    def convert(share: Sequence[list[int]]) -> list[tuple[Audio, list[Lane], _Converted]]:
        blocks = [resampled([pieces[index] for index in group]) for group in share]
        encoded = _encoded([block for block, _ in blocks], wanted)
        return [(*block, own) for block, own in zip(blocks, encoded, strict=True)]

    groups = in_step(pieces)
    with NATIVE_CODE:
        converted = begin(convert, groups, sum([each.audio.size for each in pieces]), joins=True)()
    for group, (block, lanes, (codes, saturated)) in zip(groups, converted, strict=True):
        for index, lane in zip(group, lanes, strict=True):
            audio, channel = pieces[index].audio, lane[1]
            own = channel if audio.ndim == 1 else slice(channel, channel + len(audio))
            results[index] = codes[own], saturated and count_saturated(block[own]), lane
    return results


def _alone(wanted: Format, piece: Piece) -> ConvertedPiece:
    """Grouping and sharing out would take a lone piece longer than its encoding does."""
    lane, audio, _ = piece
    if wanted.resamples:
        with NATIVE_CODE:
            block, (lane,) = resampled([piece])
        audio = block[0] if audio.ndim == 1 else block
    return *encode_and_count(audio, wanted.encoding), lane


def _encoded(audios: Iterable[Audio], wanted: Format) -> list[_Converted]:
    """Encodes short arrays together, and gives views of the result.

    Each NumPy call gives up the GIL, and getting it back from another thread takes longer than a short array's work.
    """
    if wanted.encoding == "float32":
        return [encode_and_count(audio, "float32") for audio in audios]
    results: list[_Converted] = []
    for group in _together(audios):
        if len(group) == 1:
            results.append(encode_and_count(group[0], wanted.encoding))
            continue
        joined = np.frombuffer(b"".join(map(np.ascontiguousarray, group)), np.float32)  # type: ignore[arg-type]
        (encoded, is_loud), start = encode_and_count(joined, wanted.encoding), 0
        for audio in group:
            own = encoded[start : (start := start + audio.size)].reshape(audio.shape)
            results.append((own, is_loud and count_saturated(audio)))
    return results


def _together(audios: Iterable[Audio]) -> Iterator[list[Audio]]:
    group: list[Audio] = []
    size = 0
    for audio in audios:
        if group and size + audio.size > _ENCODED_TOGETHER:
            yield group
            group, size = [], 0
        group.append(audio)
        size += audio.size
    yield from [group] if group else ()

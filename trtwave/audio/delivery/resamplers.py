"""Resamples the pieces of many streams.

A call of soxr for one piece takes about as long as a thread needs to get the GIL back, so threads cannot share such
calls. Streams that advance in step are therefore the channels of one resampler, a *bank*, which gives each the same
bits as it would get alone. soxr cannot split its state, so a stream that falls out of step resamples its past again.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Audio = NDArray[np.float32]

_NARROWEST, _WIDEST = 4, 32
"""The streams in a shared bank."""
_BANK_SAMPLES = 1 << 17
"""Streams with long pieces share narrower banks, of about this many samples a step, so that more threads can work."""
_HISTORY = 1 << 18
"""The most samples for which a stream stays in shared banks. This bounds its memory, and the time to catch up."""
_SERIALS = itertools.count()
_GAP = bytes(64)


def soxr() -> Any:
    import soxr  # It loads a native library, which most deployments never need.

    return soxr


class _Bank:
    def __init__(self, rates: tuple[int, int], width: int, history: list[Sequence[Audio]] | None) -> None:
        self.width, self._soxr, self.history = width, soxr().ResampleStream(*rates, width), history
        """A shared bank has a `history` of all that it has been given."""
        self.limit = _HISTORY - next(_SERIALS) % 16 * _HISTORY // 32
        """Banks that start together end at different times, so that their streams do not all catch up at once."""

    def take_turn(self, turn: int, rows: Sequence[Audio]) -> bool:
        """Records the pieces that a shared bank is about to be fed. It returns False if others came first."""
        assert self.history is not None
        self.history.append(rows)
        return self.history[turn] is rows

    def feed(self, rows: Sequence[Audio], last: bool) -> Audio:
        """Resamples a piece for each channel, to [width, samples]."""
        audio = _interleaved(rows) if self.width > 1 else np.ascontiguousarray(rows[0])[:, None]
        resampled: Audio = self._soxr.resample_chunk(audio, last).T
        return resampled


@dataclass(slots=True)
class Resampler:
    """One stream's place in a bank."""

    rates: tuple[int, int]
    bank: _Bank | None = None
    channel: int = 0
    pieces: int = 0
    """The entries of the bank's history that are its own."""
    taken: int = 0
    given: int = 0
    """Samples in and out so far."""

    @property
    def can_go_back(self) -> bool:
        """Whether it can still be used after a `fork` of it has advanced, by resampling its past in a new bank."""
        return self.bank is None or self.bank.history is not None

    def fork(self) -> "Resampler":
        return Resampler(self.rates, self.bank, self.channel, self.pieces, self.taken, self.given)

    def past(self) -> list[Audio]:
        history = self.bank.history if self.bank else None
        return [each[self.channel] for each in (history or [])[: self.pieces]]


def in_step(resamplers: Sequence[Resampler], audios: Sequence[Audio], lasts: Sequence[bool]) -> list[list[int]]:
    """The indices of the streams, in groups that `advance` can take. Different threads may advance them at once.

    Each of `audios` is a vector, or the rows of a batched stream, which has a bank to itself.
    """
    alike: defaultdict[object, list[int]] = defaultdict(list)
    groups = []
    for index, (each, audio, last) in enumerate(zip(resamplers, audios, lasts, strict=True)):
        limit = _HISTORY if each.bank is None else 0 if each.bank.history is None else each.bank.limit
        if audio.ndim > 1 or each.taken + len(audio) >= limit:
            groups.append([index])
        else:
            alike[each.rates, each.bank, each.taken, each.given, each.pieces, len(audio), last].append(index)
    for indices in alike.values():
        count, samples = len(indices), len(audios[indices[0]])
        width = min(max(_BANK_SAMPLES // max(samples, 1), _NARROWEST), _WIDEST)
        banks = 1 if _keeps_bank(resamplers[indices[0]], count) else count if count < _NARROWEST else -(-count // width)
        groups += [indices[count * bank // banks : count * (bank + 1) // banks] for bank in range(banks)]
    return groups


def advance(members: Sequence[Resampler], rows: Sequence[Audio], last: bool) -> Audio:
    """Resamples the next piece of each stream of a group, given all their rows. Returns [rows, samples]."""
    first, samples = members[0], len(rows[0])
    resampled = _continued(members, rows, last)
    if resampled is None:
        if first.taken:
            rows = [np.concatenate([*each.past(), row]) for each, row in zip(members, rows, strict=True)]
        bank = _Bank(first.rates, len(rows), [rows] if len(members) > 1 else None)
        resampled = bank.feed(rows, last)[:, first.given :]
        for channel, each in enumerate(members):
            each.bank, each.channel, each.pieces = bank, channel, 0
    for each in members:
        each.pieces += 1
        each.taken += samples
        each.given += resampled.shape[1]
        if last:
            each.bank = None
    return np.ascontiguousarray(resampled)


def _continued(members: Sequence[Resampler], rows: Sequence[Audio], last: bool) -> Audio | None:
    """Resamples with the bank that the streams have, or returns None if they need a new one."""
    first, bank = members[0], members[0].bank
    if bank and bank.history is None:
        return bank.feed(rows, last)
    if not (bank and _keeps_bank(first, len(members))):
        return None
    channels = [each.channel for each in members]
    if not (is_whole := channels == list(range(bank.width))):
        own, silence = dict(zip(channels, rows, strict=True)), np.zeros_like(rows[0])
        rows = [own.get(channel, silence) for channel in range(bank.width)]
    if not bank.take_turn(first.pieces, rows):
        return None
    return bank.feed(rows, last) if is_whole else bank.feed(rows, last)[channels]


def _interleaved(rows: Sequence[Audio]) -> Audio:
    """Vectors of one length as the columns of [samples, rows].

    `np.stack` would give up the GIL for each vector, and wait to get it back. The gaps keep the vectors from sharing
    a few sets of the cache, which makes the transposition five times as quick when their length is a power of two.
    """
    joined = _GAP.join([*map(np.ascontiguousarray, rows), b""])  # type: ignore[list-item]
    return np.frombuffer(joined, np.float32).reshape(len(rows), -1)[:, : len(rows[0])].T.copy()


def _keeps_bank(member: Resampler, count: int) -> bool:
    """Whether this many streams, which are at the place of `member`, are most of a bank that is still in step."""
    bank = member.bank
    return bool(bank and bank.history and len(bank.history) == member.pieces and 2 * count > bank.width)

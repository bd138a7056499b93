"""Resamples the pieces of many streams.

A call of soxr for one piece takes about as long as a thread needs to get the GIL back, so threads cannot share such
calls. Streams that advance in step are therefore the channels of one resampler, a *bank*, which gives each the same
bits as it would get alone. soxr cannot split its state, so a stream that falls out of step resamples its past again.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Audio = NDArray[np.float32]

_NARROWEST, _WIDEST = 4, 32
"""The streams in a shared bank."""
_HISTORY = 1 << 18
"""The most samples for which a stream stays in shared banks. This bounds its memory, and the time to catch up."""
_SERIALS = itertools.count()
_GAP = bytes(64)


def soxr() -> Any:
    import soxr  # It loads a native library, which most deployments never need.

    return soxr


class _Bank:
    def __init__(self, rates: tuple[int, int], width: int, shared: bool) -> None:
        self.width, self._soxr = width, soxr().ResampleStream(*rates, width)
        self.history: list[Sequence[Audio]] | None = [] if shared else None
        """All that a shared bank has been given."""
        self.limit = _HISTORY - next(_SERIALS) % 16 * _HISTORY // 32
        """Banks that start together end at different times, so that their streams do not all catch up at once."""

    def feed(self, rows: Sequence[Audio], last: bool) -> Audio:
        """Resamples a piece for each channel, to [samples, width]."""
        if self.history is not None:
            self.history.append(rows)
        audio = _interleaved(rows) if self.width > 1 else np.ascontiguousarray(rows[0])[:, None]
        resampled: Audio = self._soxr.resample_chunk(audio, last)
        return resampled


class Resampler:
    """One stream's place in a bank."""

    def __init__(self, rates: tuple[int, int]) -> None:
        self.rates = rates
        self.bank: _Bank | None = None
        self.channel = self.pieces = 0
        """Its channel in the bank, and the entries of the bank's history that are its own."""
        self.taken = self.given = 0
        """Samples in and out so far."""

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
        count = len(indices)
        shares = count >= _NARROWEST or _keeps_bank(resamplers[indices[0]], count)
        banks = -(-count // _WIDEST) if shares else count
        groups += [indices[count * bank // banks : count * (bank + 1) // banks] for bank in range(banks)]
    return groups


def advance(members: Sequence[Resampler], rows: Sequence[Audio], last: bool) -> Audio:
    """Resamples the next piece of each stream of a group, given all their rows. Returns [samples, rows]."""
    first, samples = members[0], len(rows[0])
    if first.bank and first.bank.history is None:
        resampled = first.bank.feed(rows, last)
    elif first.bank and _keeps_bank(first, len(members)):
        channels = [each.channel for each in members]
        if channels == list(range(first.bank.width)):
            resampled = first.bank.feed(rows, last)
        else:
            own, silence = dict(zip(channels, rows, strict=True)), np.zeros_like(rows[0])
            rows = [own.get(channel, silence) for channel in range(first.bank.width)]
            resampled = first.bank.feed(rows, last)[:, channels]
    else:
        if first.taken:
            rows = [np.concatenate([*each.past(), row]) for each, row in zip(members, rows, strict=True)]
        bank = _Bank(first.rates, len(rows), shared=len(members) > 1)
        resampled = bank.feed(rows, last)[first.given :]
        for channel, each in enumerate(members):
            each.bank, each.channel, each.pieces = bank, channel, 0
    for each in members:
        each.pieces += 1
        each.taken += samples
        each.given += len(resampled)
        if last:
            each.bank = None
    return resampled


def _interleaved(rows: Sequence[Audio]) -> Audio:
    """Vectors of one length as the columns of [samples, rows].

    `np.stack` would give up the GIL for each vector, and wait to get it back. The gaps keep the vectors from sharing
    a few sets of the cache, which makes the transposition five times as quick when their length is a power of two.
    """
    joined = _GAP.join([*map(np.ascontiguousarray, rows), b""])  # type: ignore[list-item]
    return np.frombuffer(joined, np.float32).reshape(len(rows), -1)[:, : len(rows[0])].T.copy()


def _keeps_bank(member: Resampler, count: int) -> bool:
    """Only most of a bank's streams together may advance it, so two calls can never both do so."""
    bank = member.bank
    return bool(bank and bank.history and len(bank.history) == member.pieces and 2 * count > bank.width)

"""Has streams that advance in step share a resampler, a *bank*, as its channels.

A call of soxr for one piece takes about as long as a thread needs to get the GIL back, so threads gain little on such
calls. A bank needs one call for all its streams, and gives each the bits that it would get alone. A stream that falls
out of step has its past resampled again.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trtwave.audio.delivery.resampler import Audio, Resampler

_NARROWEST, _WIDEST = 4, 32
"""The streams in a new bank."""
_BANK_SAMPLES = 1 << 17
"""Streams with long pieces share narrower banks, of about this many samples a step, so that more threads can work."""
_HISTORY = 1 << 18
"""The most samples for which a stream stays in banks. This bounds its memory, and the time to catch up."""
_SERIALS = itertools.count()

Lane = tuple[Resampler, int]
"""A stream's resampler, and its first channel there."""


class Piece(NamedTuple):
    lane: Lane
    audio: Audio
    """[N] or [B, N]."""
    last: bool


def in_step(pieces: Sequence[Piece]) -> list[list[int]]:
    """The indices of the pieces, in groups for `resampled`. Different threads may take the groups at once."""
    alike: defaultdict[tuple[Resampler | None, int, bool], list[int]] = defaultdict(list)
    groups = []
    for index, ((bank, _), audio, last) in enumerate(pieces):
        samples = audio.shape[-1]
        if audio.size > samples or bank.taken + samples >= (bank.limit if bank.past else _HISTORY) or not samples:
            groups.append([index])
        else:
            alike[bank if bank.past else None, samples, last].append(index)
    for (shared, samples, _), indices in alike.items():
        count, width = len(indices), min(max(_BANK_SAMPLES // samples, _NARROWEST), _WIDEST)
        banks = 1 if shared and _is_most_of(shared, count) else count if count < _NARROWEST else -(-count // width)
        groups += [indices[count * bank // banks : count * (bank + 1) // banks] for bank in range(banks)]
    return groups


def resampled(group: Sequence[Piece]) -> tuple[Audio, list[Lane]]:
    """The group's audio as [channels, samples], and the lane in which each of its streams goes on."""
    (bank, _), first, last = group[0]
    if len(group) == 1 and not bank.limit:
        audio, bank = bank.after(list(first) if first.ndim > 1 else [first], last)
        return audio, [(bank, 0)]
    rows, channels = [each.audio.ravel() for each in group], [each.lane[1] for each in group]
    if bank.limit and _is_most_of(bank, len(group)):
        own, silence = dict(zip(channels, rows, strict=True)), np.zeros_like(rows[0])
        rows = [own.get(channel, silence) for channel in range(len(bank.past[0]))]
    else:
        # Banks that start together end at different times, so that their streams do not all catch up at once.
        limit = _HISTORY - next(_SERIALS) % 16 * _HISTORY // 32 if len(group) > 1 else 0
        bank, channels = bank.only(channels, limit), list(range(len(group)))
    audio, bank = bank.after(rows, last)
    return audio, [(bank, channel) for channel in channels]


def _is_most_of(bank: Resampler, streams: int) -> bool:
    return streams > 1 and 2 * streams > len(bank.past[0])

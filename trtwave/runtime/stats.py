"""What the callers of one vocoder have got from it."""

import weakref
from bisect import bisect_left
from dataclasses import dataclass

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
"""The upper bounds of a histogram's buckets, in seconds."""


@dataclass(frozen=True)
class Histogram:
    bounds: tuple[float, ...]
    counts: tuple[int, ...]
    """The times up to each bound and past the one before, and then those past the last."""
    sum: float

    @property
    def count(self) -> int:
        return sum(self.counts)


@dataclass(frozen=True)
class Stats:
    """Totals since the vocoder was loaded, and two gauges. A request is a call, or a push or finish of one stream."""

    requests: int
    """Those that gave audio, or none because none was due."""
    errors: int
    """Those that raised."""
    audio_seconds: float
    """It stays 0 for a voice with no sample rate."""
    late_pieces: int
    """Pieces that came after a listener would have played all of their stream's earlier audio."""
    open_streams: int
    waiting: int
    """Calls and streams that are queued for the engine."""
    first_audio_seconds: Histogram
    """From a call, or from a stream's first piece, to its first audio."""
    request_seconds: Histogram


class Timer:
    def __init__(self) -> None:
        self._counts, self._sum = [0] * (len(BUCKETS) + 1), 0.0

    def add(self, seconds: float, count: int = 1) -> None:
        self._counts[bisect_left(BUCKETS, seconds)] += count
        self._sum += seconds * count

    def histogram(self) -> Histogram:
        return Histogram(BUCKETS, tuple(self._counts), self._sum)


class Recorder:
    """It needs no lock, since Python switches threads only at calls and loops, and no addition here holds either."""

    def __init__(self) -> None:
        self.errors = self.frames = self.late_pieces = 0
        self.first_audio, self.requests = Timer(), Timer()
        self.streams: weakref.WeakSet[object] = weakref.WeakSet()

    def add_call(self, seconds: float, frames: int) -> None:
        self.first_audio.add(seconds)
        self.requests.add(seconds)
        self.frames += frames

    def stats(self, frame_seconds: float, waiting: int) -> Stats:
        requests = self.requests.histogram()
        return Stats(
            requests=requests.count,
            errors=self.errors,
            audio_seconds=self.frames * frame_seconds,
            late_pieces=self.late_pieces,
            open_streams=len(self.streams),
            waiting=waiting,
            first_audio_seconds=self.first_audio.histogram(),
            request_seconds=requests,
        )

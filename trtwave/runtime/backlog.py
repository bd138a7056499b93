"""The work that waits for one engine, and the policy that makes batches of it. Nothing here locks or runs."""

import heapq
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from trtwave.models.segment import Outcome, Segment

WHOLE_SLACK = 0.25
"""The slack of a whole call, for each of its slices."""
STREAM_SLACK = 0.2
"""The maximum slack of a stream, however much audio it has in hand. Being smaller, it puts streams first."""


@dataclass(slots=True, eq=False)
class Work:
    """A whole call, or the next audio of one or more streams."""

    segments: list[Segment]
    slack: float = WHOLE_SLACK
    """Seconds until its audio is needed. Work that can wait lets later work pass for that long, and no longer."""
    whole: bool = True
    """Whether it is a whole call."""
    callers: int = 1
    """How many calls or streams it counts as, towards the bound on the queue."""
    follows: bool = False
    """Whether its caller has just queued other work, so that finding the engine busy is no sign of contention."""
    stops: dict[int, int] | None = None
    """If its batches are fixed, and shared with nobody: where each stops, by the index at which it starts."""
    outcomes: list[Outcome] = field(default_factory=list)
    """Of the segments that have run."""
    error: BaseException | None = None
    progress: Callable[[], object] | None = None
    """Called by the thread that runs the engine, after each batch but its last."""
    wake: Callable[[], object] | None = None
    """Called once, from any thread, when work that was queued has ended."""

    @property
    def ended(self) -> bool:
        return self.error is not None or len(self.outcomes) == len(self.segments)


Share = tuple[Work, list[Segment]]
"""The part of a batch that belongs to one piece of work."""


class Capacity(NamedTuple):
    """How much an engine is given at once."""

    gap: int
    """The rows that a segment takes beside its frames."""
    segments: int
    rows: int
    """What the engine's profile allows."""
    slice_rows: int
    """What it runs in a few milliseconds, at nearly its best rate."""


class Backlog:
    """Earliest deadline first. A long call is queued anew after each slice, so it neither blocks nor starves.

    A batch is one slice if it is `sliced`, which keeps the wait of new work short. Otherwise it fills the profile.
    """

    def __init__(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self.callers = 0
        """The calls and streams that are waiting."""
        self._heap: list[tuple[float, int, Work]] = []
        self._arrivals = itertools.count()

    def __len__(self) -> int:
        return len(self._heap)

    @property
    def deadline(self) -> float:
        """That of the most urgent work."""
        return self._heap[0][0]

    def add(self, work: Work) -> None:
        entry = time.monotonic() + work.slack, next(self._arrivals), work
        self.callers += work.callers
        heapq.heappush(self._heap, entry)

    def remove(self, work: Work) -> bool:
        """Returns whether it was waiting."""
        before, rest = len(self._heap), sorted(entry for entry in self._heap if entry[2] is not work)
        self._heap, self.callers = rest, sum(entry[2].callers for entry in rest)
        return len(rest) < before

    def clear(self) -> list[Work]:
        waiting, self._heap, self.callers = self._heap, [], 0
        return [work for _, _, work in waiting]

    def take_batch(self, sliced: bool) -> list[Share]:
        """Removes the most urgent work, as much as makes one batch."""
        batch: list[Share] = []
        rows, count = self._room(sliced), self.capacity.segments
        while self._heap and rows > 0 and count > 0:
            work = self._heap[0][2]
            if batch and work.stops:
                break
            segments, used = self._fit(work, rows, count)
            # Audio that is needed now does not share its batch with a large part of a whole call, which would delay it.
            delays = batch and not batch[0][0].slack and work.whole and 2 * used > self.capacity.slice_rows
            if batch and (used > rows or delays):
                break
            heapq.heappop(self._heap)
            self.callers -= work.callers
            batch.append((work, segments))
            rows, count = 0 if work.stops else rows - used, count - len(segments)
        return batch

    def next_of(self, work: Work, sliced: bool) -> list[Segment]:
        """The next batch of a caller who has the engine alone."""
        return self._fit(work, self._room(sliced), self.capacity.segments)[0]

    def _room(self, sliced: bool) -> int:
        return min(self.capacity.rows, self.capacity.slice_rows) if sliced else self.capacity.rows

    def _fit(self, work: Work, rows: int, count: int) -> tuple[list[Segment], int]:
        """The next segments of `work` that fit, or else just one, and the rows that they take."""
        start = stop = len(work.outcomes)
        if work.stops:
            return work.segments[start : work.stops[start]], rows
        used, gap = 0, self.capacity.gap
        for segment in work.segments[start : start + min(count, rows)]:
            size = segment.frames + gap
            if used and used + size > rows:
                break
            stop, used = stop + 1, used + size
        return work.segments[start:stop], used

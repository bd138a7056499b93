"""Times interchangeable kernels against one another, and remembers the timings."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from trtwave.core.files import atomic, cache_folder
from trtwave.core.hashes import fingerprint
from trtwave.errors import InputError
from trtwave.tuning.record import Candidate, Record, read_record, write_record
from trtwave.tuning.timer import Timer, burst

_FIRST_PASS_MS, _SECOND_PASS_MS = 50, 2000
"""The longest that each candidate is timed at first, and that those close to the best are timed again.

A GPU takes about a second to settle at its power limit. Until then, a kernel that draws more can seem the faster.
"""
_CLOSE = 1.1


class Trial(NamedTuple):
    """A candidate, and the way to time it."""

    candidate: Candidate
    """With `skipped` set if it cannot run or gave a wrong result."""
    timer: Timer
    """Its work has been run before, so nothing is left to load."""


def autotune(trials: Sequence[Trial], known: Iterable[Candidate] = ()) -> list[Candidate]:
    """Times the candidates that are not skipped, unless `known` has timings for them all, and chooses the fastest."""
    running = [trial for trial in trials if not trial.candidate.skipped]
    timed = {candidate.tactic: candidate for candidate in known if candidate.time_ms is not None}
    if all(trial.candidate.tactic in timed for trial in running):
        for candidate, _ in running:
            earlier = timed[candidate.tactic]
            candidate.time_ms, candidate.spread_ms, candidate.origin = earlier.time_ms, earlier.spread_ms, "cached"
    else:
        _time(running)
    if running:
        min((trial.candidate for trial in running), key=lambda candidate: candidate.time_ms or 0).chosen = True
    return [trial.candidate for trial in trials]


def _time(trials: Sequence[Trial]) -> None:
    times = [burst(trial.timer, _FIRST_PASS_MS) for trial in trials]
    best = min(map(statistics.median, times), default=0)
    close = [index for index, runs in enumerate(times) if statistics.median(runs) <= _CLOSE * best]
    if len(close) > 1:
        for index in close:
            times[index] = burst(trials[index].timer, _SECOND_PASS_MS)
    for (candidate, _), runs in zip(trials, times, strict=True):
        low, candidate.time_ms, high = statistics.quantiles(runs, n=4, method="inclusive")
        candidate.spread_ms = high - low


def remembered(key: Sequence[object], search: Callable[[Record | None], Record], *, fresh: bool = False) -> Record:
    """Runs `search` with the record that it last gave for `key`, if there is a whole one, and keeps the new one."""
    path, earlier = cache_folder("tactics", f"{fingerprint(key)}.json"), None
    if not fresh:
        with suppress(InputError):
            earlier = read_record(path)
    record = search(earlier)
    with suppress(OSError), atomic(path) as draft:
        write_record(record, draft)
    return record

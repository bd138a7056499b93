"""Cuts an utterance into overlapping windows, and packs windows into groups that an engine can take at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtwave.bundle.shapes import Context
from trtwave.errors import InputError


@dataclass(slots=True)
class Window:
    """Frames `start` to `stop` are vocoded, and the audio of `keep_start` to `keep_stop` is kept."""

    start: int
    keep_start: int
    keep_stop: int
    stop: int


def windows(
    keep_start: int, keep_stop: int, frames: int, context: Context, longest: int, period: int = 1, shortest: int = 1
) -> list[Window]:
    """Covers `keep_start` to `keep_stop` of an utterance of `frames` with the fewest windows of at most `longest`.

    Each starts at a multiple of `period`, and takes more context if it would have fewer than `shortest` frames.
    """
    end, cut = min(frames, max(keep_stop + context.right, shortest)), []
    while keep_start < keep_stop:
        start = max(0, min(keep_start - context.left, end - shortest)) // period * period
        stop = min(end, start + longest)
        kept = keep_stop if stop == end else stop - context.right
        if kept <= keep_start:
            raise InputError(
                f"The engine takes at most {longest} frames at once, and splitting this input needs "
                f"{context.left + period + context.right}: one frame and its context. Build with a longer profile."
            )
        cut.append(Window(start, keep_start, kept, stop))
        keep_start = kept
    return cut


def groups(lengths: Sequence[int], batch: int, rows: int) -> dict[int, int]:
    """Cuts a list of segments into runs of at most `batch` of them and `rows` frames, or else of one segment.

    Returns the index at which each run stops, by the index at which it starts.
    """
    stops: dict[int, int] = {}
    start = used = 0
    for index, length in enumerate(lengths):
        if index - start == batch or used + length > rows:
            start, used = index, 0
        stops[start], used = index + 1, used + length
    return stops

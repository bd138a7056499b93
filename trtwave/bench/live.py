"""How many live callers an engine carries: each pushes a piece of input as often as a piece is heard."""

import asyncio
import math
import time
from functools import partial

import msgspec
import numpy as np

from trtwave.bench.interfaces import tasks
from trtwave.bench.speech import PIECE, Speech, frame_seconds, pieces_of
from trtwave.core.progress import SILENT, Progress
from trtwave.runtime.scheduler import MAXIMUM_WAITING
from trtwave.runtime.vocoder import Vocoder
from trtwave.tuning.timer import wall_clock

DEADLINE_MS = 100
"""Callers are carried if 99% of their pieces are back within this."""
_SHARES = 0.95, 0.85, 0.7, 0.5, 0.25
"""The loads to try, as shares of the callers that the engine's throughput would allow."""


class LiveLoad(msgspec.Struct, frozen=True):
    """The time from when a piece is due until its audio is back. A late push counts against it."""

    callers: int
    pieces: int
    median_ms: float
    p99_ms: float

    def __str__(self) -> str:
        return f"{self.callers:,}, whose pieces take {self.median_ms:.1f} ms, and 99% of them under {self.p99_ms:.1f}"


def piece_seconds(vocoder: Vocoder) -> float:
    return PIECE * frame_seconds(vocoder)


def live_capacity(vocoder: Vocoder, speech: Speech, seconds: float = 3, progress: Progress = SILENT) -> LiveLoad | None:
    """Tries fewer and fewer callers for `seconds` each, and returns the first load that meets the deadline."""
    with progress.step("Finding how many live callers it carries"):
        maximum = min(tasks_real_time(vocoder, speech, 64, 16), MAXIMUM_WAITING)
        for share in _SHARES:
            if (load := paced(vocoder, speech, math.ceil(share * maximum), seconds)).p99_ms <= DEADLINE_MS:
                return load
    return None


def paced(vocoder: Vocoder, speech: Speech, callers: int, seconds: float) -> LiveLoad:
    """Runs so many asyncio callers at the pace of speech, each from a random start."""
    period, latencies = piece_seconds(vocoder), []
    pieces = pieces_of(vocoder.spec, speech, math.ceil(seconds / period) + 1)

    async def call(due: float) -> None:
        with vocoder.open_stream() as live:
            for piece in pieces:
                await asyncio.sleep(due - time.perf_counter())
                if (await live.apush(piece)).size:
                    latencies.append(1000 * (time.perf_counter() - due))
                due += period

    async def main() -> None:
        starts = time.perf_counter() + np.random.default_rng(0).uniform(0, period, callers)
        await asyncio.gather(*map(call, starts.tolist()))

    asyncio.run(main())
    return LiveLoad(callers, len(latencies), *np.percentile(latencies or [math.inf], [50, 99]).tolist())


def tasks_real_time(vocoder: Vocoder, speech: Speech, callers: int, count: int) -> float:
    """The multiple of real time of asyncio callers who each push `count` pieces without a pause."""
    milliseconds = wall_clock(partial(tasks, vocoder, [pieces_of(vocoder.spec, speech, count)] * callers, {}))()
    return 1000 * callers * count * piece_seconds(vocoder) / milliseconds

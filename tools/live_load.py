"""Measures the scheduler under many callers, each case beside its peer in the same run.

python -m tools.live_load engines/w256
"""

import argparse
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import trtwave
from trtwave.bench.live import paced, piece_seconds, tasks_real_time
from trtwave.bench.speech import PIECE, Mel, pieces_of
from trtwave.cli import console
from trtwave.models.workload import repeated, speech

Fact = tuple[str, str]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_threads(callers: int, work: Callable[[], object]) -> float:
    """The seconds from when all the threads are ready until the last has done its work."""
    ready = threading.Barrier(callers + 1)
    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(lambda: (ready.wait(), work())) for _ in range(callers)]
        ready.wait()
        return seconds_of(lambda: [each.result() for each in running])


def throughput(vocoder: trtwave.Vocoder, mel: Mel, callers: int, count: int) -> Iterator[Fact]:
    """Independent callers, against the same work given to the engine as one batch."""
    pieces, sentence = pieces_of(vocoder.spec, mel, count), repeated(mel, 88)
    stacked, heard = [np.stack([piece] * callers) for piece in pieces], callers * count * piece_seconds(vocoder)
    list(vocoder.stream(stacked[:4]))  # Lets the engine's buffers grow.
    peer = heard / seconds_of(lambda: list(vocoder.stream(stacked)))
    yield f"{callers} streams stacked in one batch", f"{peer:,.0f} x real time"
    vocoder([sentence] * callers)
    repeats = max(1, count // 3)
    said = callers * repeats * 88 / PIECE * piece_seconds(vocoder)
    listed = said / seconds_of(lambda: [len(vocoder([sentence] * callers)) for _ in range(repeats)])
    yield f"A list of {callers} mels of 88 frames", f"{listed:,.0f} x real time"

    rate = heard / in_threads(callers, lambda: list(vocoder.stream(pieces)))
    yield f"{callers} threads, each a stream", f"{rate:,.0f} x real time, {rate / peer:.0%} of the stack"
    rate = tasks_real_time(vocoder, mel, callers, count)
    yield f"{callers} asyncio tasks, each a stream", f"{rate:,.0f} x real time, {rate / peer:.0%} of the stack"
    rate = said / in_threads(callers, lambda: [len(vocoder(sentence)) for _ in range(repeats)])
    yield f"{callers} threads that call with 88 frames", f"{rate:,.0f} x real time, {rate / listed:.0%} of the list"


def beside_a_job(vocoder: trtwave.Vocoder, mel: Mel, frames: int, rounds: int) -> Iterator[Fact]:
    """A new stream every 10 to 30 ms, while another thread vocodes batches of 8 without a pause."""
    batch, first = np.stack([repeated(mel, frames)] * 8), repeated(mel, 2 * PIECE)
    rng = np.random.default_rng(0)
    waits: list[float] = []

    def job() -> float:
        return seconds_of(lambda: [len(vocoder(batch)) for _ in range(rounds)])

    vocoder(batch)
    alone = job()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(job)
        while not (waits and running.done()):
            time.sleep(rng.uniform(0.01, 0.03))
            waits.append(1000 * seconds_of(lambda: vocoder.open_stream().push(first)))
    finding = f"{statistics.median(waits):.1f} ms at the median of {len(waits)}, and {max(waits):.1f} at worst"
    yield f"First audio beside batches of 8 x {frames}", f"{finding}; the job keeps {alone / running.result():.0%}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--callers", type=int, default=64, help="who push without a pause")
    parser.add_argument("--pieces", type=int, default=40, help="that each of those pushes")
    parser.add_argument("--job-frames", type=int, default=2048)
    parser.add_argument("--streams", type=int, default=400, help="that push at the pace of speech")
    parser.add_argument("--seconds", type=float, default=30, help="for which those do")
    args = parser.parse_args(argv)
    # A vocoder whose callers have met keeps its batches small, so each case's lone peer runs on a fresh one.
    with trtwave.load(args.bundle) as vocoder:
        mel = speech(vocoder.spec.bands)
        facts = [("Engine", repr(vocoder)), *throughput(vocoder, mel, args.callers, args.pieces)]
    with trtwave.load(args.bundle) as vocoder:
        facts += beside_a_job(vocoder, mel, args.job_frames, max(1, args.pieces // 4))
        facts.append((f"Live streams for {args.seconds:g} s", str(paced(vocoder, mel, args.streams, args.seconds))))
    console.table([], facts)


if __name__ == "__main__":
    main()

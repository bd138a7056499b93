"""Times whole calls under an earlier version of trtwave and under this one, in turn, on the same GPU.

    python -m tools.compare_speed ../earlier engines/earlier engines/w256 --shape 1x18 --shape 8x862

Each version runs in a process of its own, on the bundle that it built.
"""

# Those processes import this module before they know their version, so its top imports no trtwave.
import argparse
import hashlib
import multiprocessing
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from trtwave import Vocoder


class Timing(NamedTuple):
    ms: float
    audio_hash: str


class Version(NamedTuple):
    """Its methods run in its own process, and use only what every release offers."""

    tree: Path
    bundle: Path
    memory_limit: int | None

    def describe(self) -> str:
        return f"{self.tree}: {_vocoder(self)!r}"

    def time(self, mel: NDArray[np.float32], torch_device: str | None, seconds: float) -> Timing:
        """The median of calls back to back, less the first third, in which a GPU settles at its power limit."""
        vocoder = _vocoder(self)
        given: Any = mel
        if torch_device:
            import torch

            given = torch.as_tensor(mel, device=torch_device)
        audio: Any = vocoder(given, seed=0)
        audio_hash = hashlib.sha256(np.asarray(audio.cpu() if torch_device else audio).tobytes()).hexdigest()
        times: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(times) < 3:
            vocoder(given)
            times.append(1000 * (time.perf_counter() - start))
        return Timing(statistics.median(times[len(times) // 3 :]), audio_hash)


@cache
def _vocoder(version: Version) -> "Vocoder":
    sys.path.insert(0, str(version.tree))
    import trtwave

    if not Path(trtwave.__file__).is_relative_to(version.tree / "trtwave"):
        sys.exit(f"trtwave was imported from {trtwave.__file__}, and not from {version.tree}. Name a checkout of it.")
    return trtwave.load(version.bundle, memory_limit=version.memory_limit)


def turns(rounds: int) -> Iterator[int]:
    """Each version goes first in every other round, so that a card which is warming up favours neither."""
    for index in range(rounds):
        yield from (1, 0) if index % 2 else (0, 1)


def summary(earlier: Sequence[Timing], current: Sequence[Timing]) -> list[str]:
    """Each version's time, the median and the range of the rounds' ratios, and whether the audio is the same."""
    ratios = [before.ms / after.ms for before, after in zip(earlier, current, strict=True)]
    return [
        *(f"{statistics.median(each.ms for each in timings):.3f}" for timings in (earlier, current)),
        f"{statistics.median(ratios):.3f}",
        f"{min(ratios):.3f} to {max(ratios):.3f}",
        "yes" if len({each.audio_hash for each in (*earlier, *current)}) == 1 else "no",
    ]


def main(argv: Sequence[str] | None = None) -> None:
    from trtwave.bundle.bundle import Bundle
    from trtwave.bundle.shapes import Shape
    from trtwave.cli import console
    from trtwave.models.registry import spec_of
    from trtwave.models.workload import speech, speech_case

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier_tree", type=Path, help="a checkout of the earlier version")
    parser.add_argument("earlier_bundle", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--shape", action="append", required=True, metavar="BxT", help="repeatable")
    parser.add_argument("--torch", metavar="DEVICE", help="pass torch tensors on this device, such as cuda")
    parser.add_argument("--memory-limit", type=int, metavar="BYTES", help="for both, to time the low-memory variant")
    parser.add_argument("--rounds", type=int, default=4, help="(default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=2.5, help="of each turn (default: %(default)s)")
    args = parser.parse_args(argv)
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    shapes, spec = [Shape.parse(text) for text in args.shape], spec_of(Bundle.open(args.bundle))
    versions = (
        Version(args.earlier_tree.resolve(), args.earlier_bundle, args.memory_limit),
        Version(Path(__file__).resolve().parents[1], args.bundle, args.memory_limit),
    )
    rows = []
    with ExitStack() as stack:
        processes = [
            stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))) for _ in versions
        ]
        for process, version in zip(processes, versions, strict=True):
            console.say(process.submit(version.describe).result())
        for shape in shapes:
            mel = speech_case(spec, speech(spec.bands), shape).mel
            timings: list[list[Timing]] = [[] for _ in versions]
            for turn in turns(args.rounds):
                timing = processes[turn].submit(versions[turn].time, mel, args.torch, args.seconds)
                timings[turn].append(timing.result())
            rows.append([shape, *summary(*timings)])
    headers = ["Shape", "Earlier, ms", "Current, ms", "Times faster", "Over the rounds", "Same bits"]
    console.table(headers, rows, right=headers[1:4])


if __name__ == "__main__":
    main()

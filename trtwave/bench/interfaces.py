"""Times the same utterances through each interface, to show how much of the engine's speed it keeps."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from trtwave.bench.speech import PIECE, Speech, batch_of, frame_seconds, utterance
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import EngineError
from trtwave.runtime.vocoder import Vocoder
from trtwave.tuning.timer import wall_clock

_PHONE: dict[str, Any] = {"sample_rate": 8000, "encoding": "mulaw"}
_STUDIO: dict[str, Any] = {"sample_rate": 48000, "encoding": "int16"}
_RUNS, _ENOUGH_MS = 5, 400
"""After one run to warm up, a time is the median of this many runs, or of as few as take this long."""


class Load(NamedTuple):
    utterances: int = 256
    frames: int = 257
    files: int = 1000


CPU_LOAD = Load(2, 65, 4)


class Interface(msgspec.Struct, frozen=True):
    name: str
    real_time: float
    share: float
    """Of the speed of the first interface: a list on the GPU, or from NumPy if torch cannot make GPU tensors."""


def measure_interfaces(
    vocoder: Vocoder,
    bundle: Path,
    speech: Speech,
    load: Load,
    to_gpu: Callable[[Any], Any] | None = None,
    progress: Progress = SILENT,
) -> list[Interface]:
    """`to_gpu` makes a GPU tensor of a NumPy array."""
    load = load._replace(frames=max(load.frames, vocoder.spec.min_frames))
    heard, speeds = load.frames * frame_seconds(vocoder), {}
    for name, work in _cases(vocoder, speech, load, to_gpu):
        with progress.step(f"Timing: {name}"):
            speeds[name] = 1000 * load.utterances * heard / _median_ms(work)
    with progress.step("Timing: trtwave infer"):
        seconds = _infer_seconds(vocoder, bundle, speech, load)
        speeds[f"trtwave infer of {load.files:,} files, less its start"] = load.files * heard / seconds
    base = next(iter(speeds.values()))
    return [Interface(name, speed, speed / base) for name, speed in speeds.items()]


def _median_ms(work: Callable[[], object]) -> float:
    work()
    times: list[float] = []
    while len(times) < _RUNS and sum(times) < _ENOUGH_MS:
        times.append(wall_clock(work)())
    return statistics.median(times)


def _cases(
    vocoder: Vocoder, speech: Speech, load: Load, to_gpu: Callable[[Any], Any] | None
) -> Iterator[tuple[str, Callable[[], object]]]:
    spec, starts = vocoder.spec, range(0, load.utterances * load.frames, load.frames)
    wholes = [utterance(spec, speech, load.frames, start) for start in starts]
    steps = [
        [utterance(spec, speech, min(PIECE, load.frames - offset), start + offset) for start in starts]
        for offset in range(0, load.frames, PIECE)
    ]
    stacked = list(map(batch_of, steps))

    def placed(values: Sequence[Any]) -> list[Any]:
        assert to_gpu
        return [
            {k: to_gpu(v) for k, v in each.items()} if isinstance(each, Mapping) else to_gpu(each) for each in values
        ]

    if to_gpu:
        yield "A list on the GPU", partial(vocoder, placed(wholes))
    yield "A list from NumPy", partial(vocoder, wholes)
    yield "A list from NumPy, as 8 kHz mu-law", partial(vocoder, wholes, **_PHONE)
    yield "A list from NumPy, as 48 kHz int16", partial(vocoder, wholes, **_STUDIO)
    for source in "NumPy", *["GPU tensors"] * bool(to_gpu):
        batches = stacked if source == "NumPy" else placed(stacked)
        pieces = list(zip(*(steps if source == "NumPy" else map(placed, steps)), strict=True))
        for delivery, options in ("", {}), (", as 8 kHz mu-law", _PHONE):
            yield f"push_many from {source}{delivery}", partial(_push_many, vocoder, batches, len(wholes), options)
            yield f"A task for each stream, from {source}{delivery}", partial(tasks, vocoder, pieces, options)


def _push_many(vocoder: Vocoder, steps: Sequence[Any], count: int, options: Mapping[str, Any]) -> None:
    streams = [vocoder.open_stream(**options) for _ in range(count)]
    for index, step in enumerate(steps, 1):
        vocoder.push_many(streams, step, finish=index == len(steps))


def tasks(vocoder: Vocoder, callers: Sequence[Sequence[Any]], options: Mapping[str, Any]) -> None:
    """Runs an asyncio task for each caller, which pushes its pieces without a pause."""

    async def call(pieces: Sequence[Any]) -> None:
        live = vocoder.open_stream(**options)
        for piece in pieces:
            await live.apush(piece)
        await live.afinish()

    async def main() -> None:
        await asyncio.gather(*map(call, callers))

    asyncio.run(main())


def _infer_seconds(vocoder: Vocoder, bundle: Path, speech: Speech, load: Load) -> float:
    """Runs the command, and times it from when it says that it is vocoding until it names its last file.

    The files are in the temporary folder, whose disk counts. TMPDIR names another.
    """
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for index in range(load.files):
            inputs = utterance(vocoder.spec, speech, load.frames, index * load.frames)
            paths.append(Path(folder, f"{index}.npz" if isinstance(inputs, Mapping) else f"{index}.npy"))
            with paths[-1].open("wb") as file:  # Scratch files need not wait for the disk, as `save_array` does.
                np.savez(file, **inputs) if isinstance(inputs, Mapping) else np.lib.format.write_array(file, inputs)
        device = "cpu" if vocoder.device is None else str(vocoder.device)
        order = "--frames-first" if vocoder.spec.lead.layout == "tc" else "--bands-first"
        options = "-o", folder, "--backend", vocoder.backend, "--device", device, order
        command = [sys.executable, "-u", "-m", "trtwave", "infer", *map(str, [bundle, *paths]), *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
            lines = [(time.perf_counter(), line.rstrip()) for line in child.stdout or ()]
    if child.returncode:
        raise EngineError(f"`trtwave infer` failed: {lines[-1][1] if lines else f'exit status {child.returncode}'}")
    return lines[-1][0] - next(moment for moment, line in lines if line.startswith("Vocoding"))

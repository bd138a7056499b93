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
from typing import Any

import msgspec
import numpy as np

from trtwave.bench.speech import PIECE, Speech, batch_of, frame_seconds, utterance
from trtwave.bundle.shapes import Shape
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import EngineError
from trtwave.runtime.vocoder import Vocoder
from trtwave.tuning.timer import wall_clock

_PHONE: dict[str, Any] = {"sample_rate": 8000, "encoding": "mulaw"}
_STUDIO: dict[str, Any] = {"sample_rate": 48000, "encoding": "int16"}
_TASKS = "a task for each stream"
_RUNS, _ENOUGH_MS = 6, 2000
"""Each case runs this often, or until it has taken this long. The first run warms up, unless it is the only one.

A card takes about a second to settle at its power limit, and runs faster until then.
"""
_UTTERANCES, _FRAMES, _FILES = 256, 257, 1000
_CPU_SHAPE = Shape(2, 65)
_LIST_MS = 500
"""A slow engine gets fewer utterances and files, so that a list takes at most about this long."""

_Case = tuple[str, Callable[[], object]]


class Interface(msgspec.Struct, frozen=True):
    name: str
    real_time: float
    share: float
    """Of the speed of the first interface: a list on the GPU, or from NumPy if torch cannot make GPU tensors."""


def default_shape(vocoder: Vocoder, speech: Speech) -> Shape:
    spec, (count, frames) = vocoder.spec, _CPU_SHAPE if vocoder.device is None else (_UTTERANCES, _FRAMES)
    frames = max(frames if spec.streamable else min(frames, vocoder.max_frames), spec.min_frames)
    few = [utterance(spec, speech, frames)] * min(count, 8)
    each_ms = _median_ms(partial(vocoder, few)) / len(few)
    while count > len(few) and count * each_ms > _LIST_MS:
        count //= 2
    return Shape(count, frames)


def measure_interfaces(
    vocoder: Vocoder,
    bundle: Path,
    speech: Speech,
    shape: Shape,
    to_gpu: Callable[[Any], Any] | None = None,
    progress: Progress = SILENT,
) -> list[Interface]:
    """`to_gpu` makes a GPU tensor of a NumPy array."""
    heard, files = shape.frames * frame_seconds(vocoder), min(_FILES * shape.batch // _UTTERANCES, _FILES)
    sources = {"GPU tensors": to_gpu} if to_gpu else {}
    cases = {
        f"From {source}: {name}": work
        for source, place in (sources | {"NumPy": np.asarray}).items()
        for name, work in _cases(vocoder, speech, shape, place)
    }
    with progress.step("Timing the interfaces"):
        # Tasks come last. They contend for the engine, which then slices even a lone caller's batches for a while.
        times = {name: _median_ms(cases[name]) for name in sorted(cases, key=lambda name: _TASKS in name)}
    speeds = {name: 1000 * shape.batch * heard / times[name] for name in cases}
    with progress.step("Timing trtwave infer"):
        seconds = _infer_seconds(vocoder, bundle, speech, Shape(files, shape.frames))
        speeds[f"trtwave infer of {files:,} files, less its start"] = files * heard / seconds
    base = next(iter(speeds.values()))
    return [Interface(name, speed, speed / base) for name, speed in speeds.items()]


def _median_ms(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < _RUNS and sum(times) < _ENOUGH_MS:
        times.append(wall_clock(work)())
    return statistics.median(times[1:] or times)


def _cases(vocoder: Vocoder, speech: Speech, shape: Shape, place: Callable[[Any], Any]) -> Iterator[_Case]:
    """`place` makes a caller's array of a NumPy one."""

    def placed(value: Any) -> Any:
        return {name: place(each) for name, each in value.items()} if isinstance(value, Mapping) else place(value)

    spec, starts = vocoder.spec, range(0, shape.batch * shape.frames, shape.frames)
    wholes = [placed(utterance(spec, speech, shape.frames, start)) for start in starts]
    yield "a list", partial(vocoder, wholes)
    yield "a list, as 48 kHz int16", partial(vocoder, wholes, **_STUDIO)
    yield "a list, as 8 kHz mu-law", partial(vocoder, wholes, **_PHONE)
    if not spec.streamable:
        return
    steps = [
        [utterance(spec, speech, min(PIECE, shape.frames - offset), start + offset) for start in starts]
        for offset in range(0, shape.frames, PIECE)
    ]
    stacked = [placed(batch_of(step)) for step in steps]
    callers = [list(map(placed, pieces)) for pieces in zip(*steps, strict=True)]
    for name, run in (
        ("push_many", partial(_in_step, vocoder, stacked, shape.batch)),
        ("push_many, staggered", partial(_staggered, vocoder, callers)),
        (_TASKS, partial(tasks, vocoder, callers)),
    ):
        yield name, partial(run, {})
        yield f"{name}, as 8 kHz mu-law", partial(run, _PHONE)


def _in_step(vocoder: Vocoder, steps: Sequence[Any], count: int, options: Mapping[str, Any]) -> None:
    """All the streams start together, and each step's pieces are stacked."""
    streams = [vocoder.open_stream(**options) for _ in range(count)]
    for index, step in enumerate(steps, 1):
        vocoder.push_many(streams, step, finish=index == len(steps))


def _staggered(vocoder: Vocoder, callers: Sequence[Sequence[Any]], options: Mapping[str, Any]) -> None:
    """A few streams join at each step, and later leave likewise. Each step's pieces are a list."""
    length = len(callers[0])
    streams = [
        (vocoder.open_stream(**options), own, index * length // len(callers)) for index, own in enumerate(callers)
    ]
    for step in range(2 * length - 1):
        now = [
            (live, own[step - start], start + length - step == 1)
            for live, own, start in streams
            if 0 <= step - start < length
        ]
        if now:
            vocoder.push_many(*zip(*now, strict=True))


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


def _infer_seconds(vocoder: Vocoder, bundle: Path, speech: Speech, shape: Shape) -> float:
    """Runs the command, and times it from when it says that it is vocoding until it names its last file.

    The files are in the temporary folder, whose disk counts. TMPDIR names another.
    """
    with tempfile.TemporaryDirectory() as folder:
        paths = []
        for index in range(shape.batch):
            inputs = utterance(vocoder.spec, speech, shape.frames, index * shape.frames)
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

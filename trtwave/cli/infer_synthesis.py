"""The work of `infer`: utterances are vocoded in batches, and written or played."""

import argparse
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.conventions import MelWarning
from trtwave.audio.delivery.converter import Converter
from trtwave.audio.delivery.encodings import Encoding
from trtwave.audio.delivery.format import Format
from trtwave.audio.wav import check_wav_size, raw_samples, write_wav
from trtwave.cli.output_names import OutputNames
from trtwave.cli.pipeline import File, Job, Pipeline
from trtwave.cli.utterance_files import Utterance
from trtwave.core.progress import Progress
from trtwave.errors import InputError, TrtwaveError, TrtwaveWarning
from trtwave.runtime.checks import NonFiniteAudioError
from trtwave.runtime.inputs import cut
from trtwave.runtime.streaming import growing_sizes
from trtwave.runtime.vocoder import Vocoder

Audio = NDArray[np.float32]

_FIRST_PIECE = 32
"""Frames, for --stream."""
_BATCH_SAMPLES = 1 << 22
"""About three minutes of audio. It keeps a GPU busy for much longer than the next batch takes to gather."""
_BATCHES_AHEAD = 2
"""One is prepared while the other is on the GPU. The main thread meanwhile hands on the audio of an earlier one."""


class _Item(NamedTuple):
    file: File
    utterance: Utterance


@dataclass(frozen=True)
class Synthesis:
    vocoder: Vocoder
    names: OutputNames | None
    """None writes to standard output."""
    format: Format
    """Its `voice_rate` is the one that the user declared, which the vocoder does not know."""
    args: argparse.Namespace
    pipeline: Pipeline
    progress: Progress
    _callers: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(_BATCHES_AHEAD, "trtwave batches"))
    _started: deque[tuple[Sequence[_Item], Future[list[Audio] | None]]] = field(default_factory=deque)

    def __enter__(self) -> Self:
        # Each mel has been judged whole, which tells more than the vocoder can from a range or from a piece.
        warnings.simplefilter("ignore", MelWarning)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._callers:
            if kind is None:
                self._finish_batches()

    def share(self, utterances: Sequence[Utterance]) -> float:
        """How much of a batch they fill. The CPU gains nothing from batches, and a listener would wait for them."""
        if self.vocoder.device is None or self.names is None:
            return 1
        return sum(each.frames for each in utterances) * self.vocoder.spec.hop / _BATCH_SAMPLES

    def __call__(self, files: Iterable[tuple[File, list[Utterance]]]) -> None:
        batch: list[_Item] = []
        filled = 0.0
        for file, utterances in files:
            file.utterances = [each.name for each in utterances]
            for item in (_Item(file, each) for each in utterances):
                alone = self.share([item.utterance]) >= 1 or item.utterance.frames > self.vocoder.max_frames
                if alone or filled >= 1:
                    self._start_batch(batch)
                    batch, filled = [], 0.0
                if alone:
                    self._finish_batches()
                    self._run_alone(item)
                else:
                    batch.append(item)
                    filled += self.share([item.utterance])
        self._start_batch(batch)

    def _start_batch(self, items: Sequence[_Item]) -> None:
        if items:
            for item in items:
                item.file.open += 1
            self._started.append((items, self._callers.submit(self._vocode_batch, items)))
            self._finish_batches(_BATCHES_AHEAD)

    def _finish_batches(self, left: int = 0) -> None:
        while len(self._started) > left:
            items, audios = self._started.popleft()
            self._deliver(items, audios.result())
            for item in items:
                item.file.open -= 1

    def _vocode_batch(self, items: Sequence[_Item]) -> list[Audio] | None:
        """None if any of them fails."""
        try:
            return list(self.vocoder([item.utterance.inputs for item in items], **self._options))
        except (TrtwaveError, MemoryError):
            return None

    def _deliver(self, items: Sequence[_Item], audios: Sequence[Audio] | None) -> None:
        if audios is None:  # Halving finds the utterances at fault, and keeps the others in batches.
            for half in filter(None, (items[: len(items) // 2], items[len(items) // 2 :])):
                self._run_alone(half[0]) if len(half) == 1 else self._deliver(half, self._vocode_batch(half))
        else:
            self.pipeline.catch_up(2 * len(items))
            pairs = zip(items, audios, strict=True)
            self.pipeline.later(
                [Job(item.file, partial(self._delivery(item), audio), item.utterance.name) for item, audio in pairs]
            )

    def _run_alone(self, item: _Item) -> None:
        file, utterance = item
        self.pipeline.catch_up()
        self.pipeline.now(file, partial(self._delivery(item), self._vocode(utterance)), utterance.name)

    def _delivery(self, item: _Item) -> "_Delivery":
        (file, utterance), spec = item, self.vocoder.spec
        target = self.names.take(file.path, utterance.name) if self.names else None
        samples = utterance.frames * spec.hop
        return _Delivery(target, samples, self.format, self.args.encoding, utterance.doubt, bool(spec.noise))

    @cached_property
    def _options(self) -> dict[str, Any]:
        return {name: getattr(self.args, name) for name in ("sigma", "seed", "denoise", "context")}

    def _vocode(self, utterance: Utterance) -> Iterator[Audio]:
        """A long utterance is streamed, so that neither it nor its audio is ever whole in memory."""
        vocoder, frames = self.vocoder, utterance.frames
        if not vocoder.spec.streamable or (frames <= vocoder.max_frames and self.names):
            yield vocoder(utterance.inputs, **self._options)
            return

        def pieces() -> Iterator[dict[str, Any]]:
            start, longest = 0, max(vocoder.max_frames // 2, 1)
            sizes = growing_sizes(longest if self.names else _FIRST_PIECE, longest)
            while start < frames:
                yield cut(vocoder.spec, utterance.inputs, start, start := start + next(sizes))

        with self.progress.step(f"{frames:,} frames", frames) as advance:
            for audio in vocoder.stream(pieces(), **self._options):
                advance(audio.size // vocoder.spec.hop)
                yield audio


@dataclass(frozen=True)
class _Delivery:
    """Writes or plays one utterance's audio. It holds no vocoder, so that another process can do it."""

    target: Path | None
    samples: int
    format: Format
    encoding: Encoding
    doubt: str | None
    noisy: bool

    def __call__(self, audio: Audio | Iterator[Audio]) -> Path | None:
        doubt, (voice_rate, rate, _) = self.doubt, self.format
        converted = _resampled(audio, self.format) if self.format.resamples else audio
        try:
            if self.target and rate and voice_rate:
                check_wav_size(self.samples * rate // voice_rate, self.encoding)
                clipped = write_wav(self.target, converted, rate, self.encoding)
            else:
                clipped = sum(_play(piece, self.encoding) for piece in converted)
        except NonFiniteAudioError as error:
            if doubt is None:
                raise
            raise InputError(f"{doubt} It made the engine overflow, so no audio was made.") from error
        if doubt:
            warnings.warn(doubt, TrtwaveWarning, stacklevel=1)
        if clipped:
            remedy = " A lower sigma may help." if self.noisy and not doubt else ""
            message = f"{clipped:,} samples were beyond 1.0, and were clipped to full scale.{remedy}"
            warnings.warn(message, TrtwaveWarning, stacklevel=1)
        return self.target


def _resampled(audio: Audio | Iterator[Audio], wanted: Format) -> Iterator[Audio]:
    converter = Converter(wanted)
    for piece in [audio] if isinstance(audio, np.ndarray) else audio:
        yield converter.piece(piece, last=False)
    yield converter.piece(np.zeros(0, np.float32), last=True)


def _play(audio: Audio, encoding: Encoding) -> int:
    samples, clipped = raw_samples(audio, encoding)
    sys.stdout.buffer.write(samples)
    sys.stdout.buffer.flush()
    return clipped

"""The work of `infer`: utterances are vocoded in batches, and written or played."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.conventions import MelWarning
from trtwave.audio.delivery.converter import Converter
from trtwave.audio.delivery.encodings import Encoding
from trtwave.audio.delivery.format import Format
from trtwave.audio.wav import check_wav_size, raw_samples, write_wav
from trtwave.cli.output_names import OutputNames
from trtwave.cli.pipeline import File, Pipeline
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


class _Job(NamedTuple):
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

    def __post_init__(self) -> None:
        # Each mel has been judged whole, which tells more than the vocoder can from a range or from a piece.
        warnings.simplefilter("ignore", MelWarning)

    def share(self, utterances: Sequence[Utterance]) -> float:
        """How much of a batch they fill. The CPU gains nothing from batches, and a listener would wait for them."""
        if self.vocoder.device is None or self.names is None:
            return 1
        return sum(each.frames for each in utterances) * self.vocoder.spec.hop / _BATCH_SAMPLES

    def __call__(self, files: Iterable[tuple[File, list[Utterance]]]) -> None:
        batch: list[_Job] = []
        filled = 0.0
        for file, utterances in files:
            file.utterances = [each.name for each in utterances]
            for job in (_Job(file, each) for each in utterances):
                alone = self.share([job.utterance]) >= 1 or job.utterance.frames > self.vocoder.max_frames
                if alone or filled >= 1:
                    self._run_batch(batch)
                    batch, filled = [], 0.0
                if alone:
                    self._run_alone(job)
                else:
                    batch.append(job)
                    filled += self.share([job.utterance])
        self._run_batch(batch)

    def _run_batch(self, jobs: Sequence[_Job]) -> None:
        audios = None
        with suppress(TrtwaveError, MemoryError):
            audios = self.vocoder([job.utterance.inputs for job in jobs], **self._options) if jobs else []
        if audios is None:  # Halving finds the utterances at fault, and keeps the others in batches.
            for half in jobs[: len(jobs) // 2], jobs[len(jobs) // 2 :]:
                self._run_alone(half[0]) if len(half) == 1 else self._run_batch(half)
        elif jobs:
            self.pipeline.catch_up(len(jobs))
            for (file, utterance), audio in zip(jobs, audios, strict=True):
                write = partial(self._deliver, utterance, self._target(file, utterance), audio)
                self.pipeline.later(file, write, utterance.name)

    def _run_alone(self, job: _Job) -> None:
        file, utterance = job
        self.pipeline.catch_up()
        deliver = partial(self._deliver, utterance, self._target(file, utterance), self._vocode(utterance))
        self.pipeline.now(file, deliver, utterance.name)

    def _target(self, file: File, utterance: Utterance) -> Path | None:
        return self.names.take(file.path, utterance.name) if self.names else None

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

    def _deliver(self, utterance: Utterance, target: Path | None, audio: Audio | Iterator[Audio]) -> Path | None:
        doubt, (voice_rate, rate, _), encoding = utterance.doubt, self.format, self.args.encoding
        converted = _resampled(audio, self.format) if self.format.resamples else audio
        try:
            if target and rate and voice_rate:
                check_wav_size(utterance.frames * self.vocoder.spec.hop * rate // voice_rate, encoding)
                clipped = write_wav(target, converted, rate, encoding)
            else:
                clipped = sum(_play(piece, encoding) for piece in converted)
        except NonFiniteAudioError as error:
            if doubt is None:
                raise
            raise InputError(f"{doubt} It made {self.vocoder.precision} overflow, so no audio was made.") from error
        if doubt:
            warnings.warn(doubt, TrtwaveWarning, stacklevel=1)
        if clipped:
            remedy = " A lower sigma may help." if self.vocoder.spec.noise and not doubt else ""
            message = f"{clipped:,} samples were beyond 1.0, and were clipped to full scale.{remedy}"
            warnings.warn(message, TrtwaveWarning, stacklevel=1)
        return target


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

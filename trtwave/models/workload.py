"""The inputs that verification, autotuning and the benchmarks run, at any size."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.cases import Case, Inputs, stacked
from trtwave.bundle.shapes import Shape
from trtwave.core.arrays import Array
from trtwave.models.interface import Spec
from trtwave.models.segment import Segment
from trtwave.models.speech import DEMO_MEL, speech

__all__ = ["DEMO_MEL", "SIGMA", "repeated", "segments_of", "shortest_checked", "speech", "speech_case", "stretch"]

SIGMA = 0.6


def repeated(signal: Array, rows: int, start: int = 0) -> NDArray[np.float32]:
    """These rows of a signal [channels, length], which starts again whenever it ends."""
    taken: NDArray[np.float32] = np.asarray(signal).take(np.arange(start, start + rows) % signal.shape[1], axis=1)
    return taken


def shortest_checked(spec: Spec) -> int:
    """The fewest frames at which audio is compared. A norm over fewer rows is ill-conditioned in any arithmetic."""
    return spec.min_frames if spec.streamable else max(spec.min_frames, 8)


def stretch(spec: Spec, speech: Inputs, frames: int, start: int = 0) -> dict[str, NDArray[np.float32]]:
    """The caller's inputs for `frames` frames of one utterance from `start` on, which is repeated if it is shorter."""
    return {each.name: repeated(speech[each.name], each.length(frames), each.length(start)) for each in spec.given}


def speech_case(spec: Spec, speech: Inputs | NDArray[np.float32], shape: Shape) -> Case:
    """Typical inputs and noise in any shape, with room for the audio. Zeros would run faster, and hide faults.

    `speech` is one utterance, such as `Bundle.speech`. A model with one input takes a bare array too.
    """
    batch, frames = shape.batch, max(shape.frames, spec.min_frames)
    given = speech if isinstance(speech, Mapping) else {spec.lead.name: speech}
    utterances = [
        stretch(spec, given, frames, row * frames) | spec.draw(row, spec.sigma, frames) for row in range(batch)
    ]
    return Case("speech", stacked(utterances), np.empty((batch, frames * spec.hop), np.float32), spec.lead.name)


def segments_of(case: Case, audio: NDArray[np.float32]) -> list[Segment]:
    return [Segment(inputs, out, case.shape.frames) for inputs, out in zip(case.utterances(), audio, strict=True)]

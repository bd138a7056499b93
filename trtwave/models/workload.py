"""The speech that verification, autotuning and the benchmarks run."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.cases import MEL, Case, stacked
from trtwave.bundle.shapes import Shape
from trtwave.models.interface import Spec
from trtwave.models.segment import Segment

DEMO_MEL = Path(__file__).with_name("hello.npy")
"""The mel of one sentence: a float32 [80, frames] array, for `numpy.load`."""

SIGMA = 0.6


def speech(bands: int) -> NDArray[np.float32]:
    """The demo sentence's mel, stretched or squeezed along frequency to this many bands."""
    mel: NDArray[np.float32] = np.load(DEMO_MEL)
    return mel.take(np.linspace(0, len(mel) - 1, bands).round().astype(np.intp), axis=0)


def repeated(speech: NDArray[np.float32], frames: int, start: int = 0) -> NDArray[np.float32]:
    """A mel [bands, T], going round for as long as it takes."""
    return speech.take(np.arange(start, start + frames), axis=1, mode="wrap")


def speech_case(spec: Spec, speech: NDArray[np.float32], shape: Shape) -> Case:
    """Real speech and noise in any shape, with room for the audio. Zeros would run faster, and hide faults."""
    batch, frames = shape
    utterances = [{MEL: repeated(speech, frames, row * frames)} | spec.draw(row, SIGMA, frames) for row in range(batch)]
    return Case("speech", stacked(utterances), np.empty((batch, frames * spec.hop), np.float32))


def segments_of(case: Case, audio: NDArray[np.float32]) -> list[Segment]:
    return [Segment(inputs, out, case.shape.frames) for inputs, out in zip(case.utterances(), audio, strict=True)]

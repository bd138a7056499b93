"""What a build measures on the PyTorch reference: the golden cases, the context and the denoiser's bias."""

import math

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.settings import MelSettings
from trtwave.audio.stft import stft
from trtwave.bundle.cases import MEL, Case
from trtwave.bundle.shapes import Context, Shape
from trtwave.core.arrays import HOST
from trtwave.errors import InputError
from trtwave.models.interface import Model, Spec
from trtwave.models.reference import Reference
from trtwave.models.workload import SIGMA

SHAPES = {"speech": Shape(1, 87), "batch": Shape(3, 13), "one frame": Shape(1, 1)}


def golden_cases(model: Model[Spec]) -> list[Case]:
    reference, rng, spec = model.reference(), np.random.default_rng(0), model.spec
    cases = []
    for name, (batch, frames) in SHAPES.items():
        mel = np.stack([_loud_ended(part, frames) for part in np.array_split(model.speech(), batch, axis=1)])
        noise = {
            each.name: SIGMA * rng.standard_normal((batch, *each.shape(frames)), np.float32) for each in spec.noise
        }
        inputs = {MEL: mel, **noise}
        cases.append(Case(name, inputs, reference.infer(**inputs)))
    if not all(np.isfinite(case.audio).all() for case in cases):
        raise InputError(
            "The checkpoint gives NaN or infinite audio for real speech in PyTorch, in fp32. "
            "Its training has probably diverged: build an earlier checkpoint."
        )
    return cases


def _loud_ended(mel: NDArray[np.float32], frames: int) -> NDArray[np.float32]:
    """The stretch whose quieter end is loudest. Silence there would hide a wrong last frame, or a leak."""
    loudness = np.exp(mel).sum(axis=0)
    start = int(np.minimum(loudness[: len(loudness) - frames + 1], loudness[frames - 1 :]).argmax())
    return mel[:, start : start + frames]


SEAM_DB = -80
"""The maximum error in any frame, against the clip's level. fp16's own is about -57 dB."""
MARGIN = 1.25
"""Other speech carries an error a little further than the stretch that was measured."""

_SIGMA = 1.0  # the maximum in common use
_CUT = 4
_FIRST_SPAN = 24


def measure_context(model: Model[Spec], mel: NDArray[np.float32]) -> Context:
    """The context that keeps a seam under `SEAM_DB` in the loudest stretch of `mel` [bands, T], times `MARGIN`."""
    reference, bound, span = model.reference(), model.spec.receptive_field, _FIRST_SPAN
    cut = model.spec.aligned(_CUT + model.spec.period - 1)
    while True:
        span = min(span, bound.left + 1)
        left, right = _disturbed(reference, model.spec, _loudest(mel, span + cut), cut)
        context = Context(min(math.ceil(left * MARGIN), bound.left), min(math.ceil(right * MARGIN), bound.right))
        # The frames of the margin must have been seen to be quiet, or the error may go on past them.
        if max(context.left, context.right) <= span:
            return context
        span *= 2


def _loudest(mel: NDArray[np.float32], frames: int) -> NDArray[np.float32]:
    mel = np.pad(mel, ((0, 0), (0, max(0, frames - mel.shape[1]))), "symmetric")
    start = int(np.convolve(mel.mean(0), np.ones(frames), "valid").argmax())
    return mel[:, start : start + frames]


def _disturbed(reference: Reference, spec: Spec, mel: NDArray[np.float32], cut: int) -> tuple[int, int]:
    """How many frames are disturbed after a cut, and how many before one."""
    frames = mel.shape[1]

    def audio(start: int, stop: int) -> NDArray[np.float64]:
        noise = spec.draw(0, _SIGMA, stop - start, start)
        return reference.infer(mel[:, start:stop], **noise).reshape(-1, spec.hop).astype(np.float64)

    whole = audio(0, frames)
    allowed = np.mean(whole**2) * 10 ** (SEAM_DB / 10)

    def reach(error: NDArray[np.float64]) -> int:
        quiet = np.mean(error**2, 1) <= allowed
        return int(np.flatnonzero(~quiet).max(initial=0)) + 1

    return reach(audio(cut, frames) - whole[cut:]), reach((audio(0, frames - cut) - whole[:-cut])[::-1])


_FRAMES = 88
"""The length of the zero mel by which NVIDIA's denoiser defines the bias."""


def measure_bias(model: Model[Spec], settings: MelSettings, context: Context) -> NDArray[np.float32]:
    """The first STFT frame's magnitudes [bins], in the audio for a zero mel and no noise.

    Only the frames that can reach that one are vocoded.
    """
    spec = model.spec
    frames = min(_FRAMES, settings.n_fft // 2 // spec.hop + 1 + context.right)
    zeros = {each.name: np.zeros(each.shape(frames), np.float32) for each in spec.inputs}
    return np.asarray(np.abs(stft(HOST, model.reference().infer(**zeros), settings, stop=1)[0]), np.float32)

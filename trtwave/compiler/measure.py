"""What a build measures on the PyTorch reference: the golden cases, the streaming context and the denoiser's bias."""

import math

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.settings import MelSettings
from trtwave.audio.stft import stft
from trtwave.bundle.cases import Case, stacked
from trtwave.bundle.inputs import Input
from trtwave.bundle.shapes import Context, Shape
from trtwave.core.arrays import HOST
from trtwave.errors import InputError
from trtwave.models.interface import Model, Spec
from trtwave.models.reference import Reference
from trtwave.models.workload import shortest_checked, stretch

Signal = NDArray[np.float32]

SEAM_DB = -80
"""The maximum error that a cut may leave in a frame, relative to the clip's level. fp16 alone leaves about -57 dB."""
MARGIN = 1.25
"""The measured context is multiplied by this, since other speech may carry an error a little further."""

_SPEECH, _BATCH = Shape(1, 87), Shape(3, 13)
_MAX_SIGMA = 1.0  # the largest in common use
_CUT = 4
"""The frames that are cut off a mel to see how far that disturbs the audio."""
_FIRST_SPAN = 24
"""The frames beside the cut that are compared at first. It is doubled until the disturbance ends within them."""
_BIAS_FRAMES = 88
"""The length of the zero mel by which NVIDIA's denoiser defines the bias."""


def golden_cases(model: Model[Spec], max_frames: int | None = None) -> list[Case]:
    """The short cases that a bundle carries, so that any machine can verify an engine without PyTorch."""
    reference, rng, spec = model.reference(), np.random.default_rng(0), model.spec
    least = shortest_checked(spec)
    shapes = {"speech": _SPEECH, "batch": _BATCH, "one frame" if least == 1 else "shortest": Shape(1, 1)}
    example = model.example()
    length = max(example[spec.lead.name].shape[1], _SPEECH.frames, _BATCH.batch * least)
    example = stretch(spec, example, length)
    example = {each.name: _varying(each, example[each.name], rng) for each in spec.given}
    cases = []
    for name, shape in shapes.items():
        batch, frames = shape.batch, max(min(shape.frames, max_frames or shape.frames), least)
        parts = np.array_split(np.arange(length), batch)
        starts = [int(part[_loud_ended(example[spec.lead.name][:, part], frames)]) for part in parts]
        rows = [_other_speaker(spec, stretch(spec, example, frames, start), row) for row, start in enumerate(starts)]
        noise = {
            each.name: spec.sigma * rng.standard_normal((batch, *each.shape(frames)), np.float32) for each in spec.noise
        }
        inputs = {**stacked(rows), **noise}
        cases.append(Case(name, inputs, reference.infer(**inputs), spec.lead.name))
    if all(np.isfinite(case.audio).all() for case in cases):
        return cases
    if spec.takes_log_mel:
        raise InputError(
            "The checkpoint gives NaN or infinite audio for real speech in PyTorch, in fp32. "
            "Its training has probably diverged: build an earlier checkpoint."
        )
    raise InputError(
        "The model gives NaN or infinite audio for its example, in fp32. Give inputs from real speech with --example, "
        "or build an earlier checkpoint if its training has diverged."
    )


def _varying(kind: Input, signal: Signal, rng: np.random.Generator) -> Signal:
    """An example of zeros or ones serves to trace a model, but would hide an engine that reads the wrong frame."""
    if not kind.rate or np.ptp(signal, axis=1).any():
        return signal
    if kind.limit:
        return rng.integers(kind.limit, size=signal.shape).astype(np.float32)
    return signal + rng.standard_normal(signal.shape, np.float32) if kind.dtype == "float32" else signal


def _loud_ended(mel: Signal, frames: int) -> int:
    """The start of the stretch whose quieter end is loudest. Silence there would hide a wrong last frame, or a leak."""
    loudness = np.logaddexp.reduce(mel, axis=0)
    return int(np.minimum(loudness[: len(loudness) - frames + 1], loudness[frames - 1 :]).argmax())


def _other_speaker(spec: Spec, utterance: dict[str, Signal], row: int) -> dict[str, Signal]:
    """Each row of a batch gets vectors of its own, so that an engine which mixes them up fails."""
    for each in spec.given:
        if each.rate == 0 and each.limit:
            utterance[each.name] = (utterance[each.name] + row) % each.limit
        elif each.rate == 0 and each.dtype == "float32":
            share, vector = row / (_BATCH.batch + 1), utterance[each.name]
            utterance[each.name] = vector * (1 - share) if vector.any() else vector + share
    return utterance


def stream_context(model: Model[Spec]) -> Context:
    """The receptive field, which is exact for any input, unless a sentence of real speech shows that less will do."""
    spec = model.spec
    has_real_speech = spec.takes_log_mel and not (model.mel and model.mel.front_end.unknown)
    if has_real_speech and spec.streamable and len(spec.given) == 1:
        return measure_context(model, model.example()[spec.lead.name])
    return spec.receptive_field


def measure_context(model: Model[Spec], mel: Signal) -> Context:
    """The context that keeps a seam under `SEAM_DB` in the loudest stretch of `mel` [bands, T], times `MARGIN`.

    Cutting a mel disturbs the audio near the cut, less with each frame. So one run with the start cut off, compared
    with the whole, gives the error for every amount of left context, and one with the end cut off does for the right.
    """
    reference, spec, bound, span = model.reference(), model.spec, model.spec.receptive_field, _FIRST_SPAN
    cut = spec.aligned(_CUT + spec.period - 1)
    while True:
        span = max(min(span, max(bound.left, bound.right) + 1), spec.min_frames)
        left, right = _disturbed(reference, spec, _loudest(mel, span + cut), cut)
        context = Context(min(math.ceil(left * MARGIN), bound.left), min(math.ceil(right * MARGIN), bound.right))
        # The margin must lie within the frames that were compared, or the error might go on beyond them.
        if max(context.left, context.right) <= span:
            return context
        span *= 2


def _loudest(mel: Signal, frames: int) -> Signal:
    mel = np.pad(mel, ((0, 0), (0, max(0, frames - mel.shape[1]))), "symmetric")
    start = int(np.convolve(mel.mean(0), np.ones(frames), "valid").argmax())
    return mel[:, start : start + frames]


def _disturbed(reference: Reference, spec: Spec, mel: Signal, cut: int) -> tuple[int, int]:
    """How many frames are disturbed after a cut, and how many before one."""
    frames = mel.shape[1]

    def audio(start: int, stop: int) -> NDArray[np.float64]:
        inputs = {spec.lead.name: mel[:, start:stop], **spec.draw(0, _MAX_SIGMA, stop - start, start)}
        return reference.infer(**inputs).reshape(-1, spec.hop).astype(np.float64)

    whole = audio(0, frames)
    allowed = np.mean(whole**2) * 10 ** (SEAM_DB / 10)

    def reach(error: NDArray[np.float64]) -> int:
        quiet = np.mean(error**2, 1) <= allowed
        return int(np.flatnonzero(~quiet).max(initial=0)) + 1

    return reach(audio(cut, frames) - whole[cut:]), reach((audio(0, frames - cut) - whole[:-cut])[::-1])


def measure_bias(model: Model[Spec], settings: MelSettings, context: Context) -> Signal:
    """The tones that a model adds to everything: the first STFT frame's magnitudes [bins] for a zero mel and no noise.

    Only the frames that can reach that one are vocoded.
    """
    spec = model.spec
    reach = settings.n_fft // 2 // spec.hop + 1 + context.right if spec.streamable else _BIAS_FRAMES
    frames = max(min(_BIAS_FRAMES, reach), spec.min_frames)
    zeros = {each.name: np.zeros(each.shape(frames), np.float32) for each in (spec.lead, *spec.noise)}
    audio = model.reference().infer(**stretch(spec, model.example(), frames) | zeros)
    return np.asarray(np.abs(stft(HOST, audio, settings, stop=1)[0]), np.float32)

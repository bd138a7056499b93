"""Compares engines with the PyTorch reference on the user's own inputs."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray

from trtwave.audio.mel import mel_with
from trtwave.audio.settings import MelSettings
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case, Inputs, stacked
from trtwave.bundle.scoring import score
from trtwave.core.gpu import Gpu
from trtwave.errors import InputError, TrtwaveError
from trtwave.models.interface import Model, Spec
from trtwave.models.reference import without_onednn
from trtwave.models.registry import load_checkpoint
from trtwave.runtime.checks import invalid_values
from trtwave.runtime.inputs import EngineForm, InputReader, cut
from trtwave.runtime.vocoder import Vocoder
from trtwave.verify.fp16 import HalfModel, Headroom
from trtwave.verify.shapes import torch_has_cuda
from trtwave.verify.unplanned import Unplanned

Audio = NDArray[np.float32]

SEED = 0
_WINDOW = 768
"""The frames that the reference vocodes at once, beside their context. It bounds the memory that a long mel takes."""


class Expected(NamedTuple):
    """What PyTorch makes of one utterance."""

    case: Case
    """With the fp32 reference's audio."""
    half: Audio | None
    headroom: Headroom | None
    """Both from fp16 arithmetic, and None if the weights themselves do not fit it."""


class Figures(msgspec.Struct, frozen=True):
    """How an engine did on one utterance. A figure that could not be measured is NaN."""

    frames: int = 0
    snr_db: float = math.nan
    worst_frame_db: float = math.nan
    log_mel_distance: float = math.nan
    """The mean absolute difference between the mels of the two sounds."""
    fp16_snr_db: float = math.nan
    """That of fp16 arithmetic in PyTorch. It and the headroom are the model's, whatever the engine."""
    headroom_db: float = math.nan
    headroom_layer: str | None = None
    failure: str | None = None

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Sorts the worst first: failures, of those the ones that overflow, and then by SNR."""
        return not self.failure, not self.headroom_db < 0, -math.inf if math.isnan(self.snr_db) else self.snr_db


class Comparer:
    """Holds a bundle's model in PyTorch, and nothing of any utterance."""

    def __init__(self, bundle: Bundle, device: str, sigma: float) -> None:
        model, thread = load_checkpoint(bundle.weights), ThreadPoolExecutor(1)
        self._spec, self._sigma, self._device = model.spec, sigma, device
        self._half = thread.submit(_half_model, model, device)  # It is first needed after the reference has run.
        thread.shutdown(wait=False)
        self._reference = model.reference(device)

    def expected(self, given: Inputs) -> Expected:
        """`given` is one utterance in the engine form. One thread at a time may call this."""
        spec, given = self._spec, {name: np.array(array, np.float32) for name, array in given.items()}
        frames, reader = given[spec.lead.name].shape[1], InputReader(spec)
        if error := invalid_values(reader, given, reader.subject()):
            raise error
        if frames < spec.min_frames:
            raise InputError(f"{reader.subject()} has {frames} frames, and this voice needs {spec.min_frames} or more.")
        hop = spec.hop
        audio, half, headrooms = np.empty(frames * hop, np.float32), np.empty(frames * hop, np.float32), []
        with torch.backends.cudnn.flags(enabled=False), without_onednn(), torch.inference_mode():
            for start, kept, stop in self._windows(frames):
                inputs = cut(spec, given, start, stop) | spec.draw(SEED, self._sigma, stop - start, start)
                source = slice((kept.start - start) * hop, (kept.stop - start) * hop)
                target = slice(kept.start * hop, kept.stop * hop)
                tensors = {name: torch.tensor(array[None], device=self._device) for name, array in inputs.items()}
                with Unplanned():
                    exact = self._reference(**tensors)  # A GPU computes this while the fp16 model is being launched.
                if half_model := self._half.result():
                    rounded, headroom = half_model.run(tensors)
                    half[target] = rounded[0, source].cpu().numpy()
                    headrooms.append(headroom)
                audio[target] = exact[0, source].cpu().numpy()
        least = min(headrooms, key=lambda each: each.db, default=None)
        case = Case("mel", stacked([given]), audio[None], spec.lead.name)
        return Expected(case, half if headrooms else None, least)

    def compare(self, vocoder: Vocoder, expected: Expected, min_snr: float) -> tuple[Figures, Audio | None]:
        """Runs the engine as a deployment would, drawing its own noise. There is no audio if it refuses the input."""
        case, (figures, faults) = expected.case, _in_fp16(vocoder, expected, min_snr)
        try:
            audio = vocoder(EngineForm(case.utterances()[0]), sigma=self._sigma, seed=SEED)
        except TrtwaveError as error:
            return msgspec.structs.replace(figures, failure=". ".join([*faults, str(error).rstrip(".")])), None
        result = score(case, audio[None], min_snr)
        if math.isnan(result.snr_db):
            return msgspec.structs.replace(figures, failure=result.failure), None
        return msgspec.structs.replace(
            figures,
            snr_db=result.snr_db,
            worst_frame_db=result.worst_frame_db,
            log_mel_distance=float(np.abs(mel_of(vocoder, audio) - mel_of(vocoder, case.audio[0])).mean()),
            failure="; ".join(filter(None, [*faults, result.failure])) or None,
        ), audio

    def _windows(self, frames: int) -> Iterator[tuple[int, range, int]]:
        """Overlaps by the whole receptive field, so that the joined audio is exactly that of one run."""
        spec, field = self._spec, self._spec.receptive_field
        window = _WINDOW if spec.streamable else frames
        for first in range(0, frames, window):
            kept = range(first, min(first + window, frames))
            start = max(0, min(first - field.left, frames - spec.min_frames))
            yield spec.aligned(start), kept, min(frames, kept.stop + field.right)


def _half_model(model: Model[Spec], device: str) -> HalfModel | None:
    with suppress(InputError):  # A weight is too large for fp16, so the bundle has fp32 engines only.
        return HalfModel(model, device)
    return None


def mel_of(vocoder: Vocoder, audio: Audio) -> NDArray[np.float32]:
    """The mel of what would be heard: by the voice's front end, or the stock one if trtwave cannot compute that."""
    settings = vocoder.mel_settings
    if settings is None or settings.front_end.unknown or not vocoder.spec.takes_log_mel:
        rate = vocoder.sample_rate or MelSettings.sample_rate
        settings = MelSettings(rate, fmax=min(MelSettings.fmax, rate / 2))
    return np.asarray(mel_with(np.pad(audio.clip(-1, 1), (0, max(settings.n_fft - len(audio), 0))), settings))


def _in_fp16(vocoder: Vocoder, expected: Expected, min_snr: float) -> tuple[Figures, list[str]]:
    """The figures of fp16 arithmetic, and those of its faults that count against this engine."""
    case, half, headroom = expected
    if half is None or headroom is None:
        return Figures(case.shape.frames), []
    result = score(case, half[None], min_snr)
    figures = Figures(result.frames, fp16_snr_db=result.snr_db, headroom_db=headroom.db, headroom_layer=headroom.layer)
    if vocoder.precision != "fp16":
        return figures, []
    if headroom.overflows:
        return figures, [str(headroom)]
    # On the CPU the engine computes in fp32, so its own figures say too little of a GPU's.
    return figures, [f"in fp16 arithmetic {result.failure}"] if result.failure and vocoder.device is None else []


def torch_device(gpu: Gpu | None) -> str:
    """The GPU, if torch can use it."""
    if gpu is not None and torch_has_cuda():
        with suppress(RuntimeError):  # This torch has no kernels for the GPU.
            return str(torch.ones(1, device=f"cuda:{gpu.index}").add(1).device)
    return "cpu"

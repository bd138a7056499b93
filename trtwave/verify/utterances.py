"""Compares an engine with what PyTorch makes of one of the user's own utterances."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from trtwave.audio.mel import mel_with
from trtwave.audio.settings import MelSettings
from trtwave.bundle.scoring import score
from trtwave.errors import TrtwaveError
from trtwave.runtime.inputs import EngineForm
from trtwave.runtime.vocoder import Vocoder
from trtwave.verify.expected import SEED, Audio, Expected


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


def compare(vocoder: Vocoder, expected: Expected, min_snr: float) -> tuple[Figures, Audio | None]:
    """Runs the engine as a deployment would, drawing its own noise. There is no audio if it refuses the input."""
    case, (figures, faults) = expected.case, _in_fp16(vocoder, expected, min_snr)
    try:
        audio = vocoder(EngineForm(case.utterances()[0]), sigma=expected.sigma, seed=SEED)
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


def mel_of(vocoder: Vocoder, audio: Audio) -> NDArray[np.float32]:
    """The mel of what would be heard: by the voice's front end, or the stock one if trtwave cannot compute that."""
    settings = vocoder.mel_settings
    if settings is None or settings.front_end.unknown or not vocoder.spec.takes_log_mel:
        rate = vocoder.sample_rate or MelSettings.sample_rate
        settings = MelSettings(rate, fmax=min(MelSettings.fmax, rate / 2))
    return np.asarray(mel_with(np.pad(audio.clip(-1, 1), (0, max(settings.n_fft - len(audio), 0))), settings))


def _in_fp16(vocoder: Vocoder, expected: Expected, min_snr: float) -> tuple[Figures, list[str]]:
    """The figures of fp16 arithmetic, and those of its faults that count against this engine."""
    case, _, half, headroom = expected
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

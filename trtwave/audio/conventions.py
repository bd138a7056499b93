"""Recognises a mel that follows another convention than the voice's.

Most voices take the natural logarithm of magnitudes, and `settings` may be left out for those. A mel for any other is
converted to that scale to be judged, and one for a front end that trtwave cannot compute is not judged at all.

A doubt is a sentence that names the likely convention and the remedy. The thresholds lie between what was measured on
recorded, predicted, whispered, noisy and clipped speech in each convention; the tests hold both sides of each.
"""

import inspect
import math
import warnings
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.settings import FrontEnd, MelSettings
from trtwave.audio.styles import compressed, from_natural, to_natural
from trtwave.core.arrays import HOST, Array, arrays_of
from trtwave.errors import InputError, TrtwaveWarning

SCALES = {"ln": 1.0, "log10": math.log(10), "db": math.log(10) / 20}
"""The factor that turns each scale into the natural logarithm."""

MIN_BANDS = 20
"""A mel with fewer bands is too coarse for its content to be judged."""
_MIN_FRAMES = 24
"""A shorter stretch may be one loud sound, whose statistics are not those of speech."""
_SAMPLE_FRAMES = 512
_QUIET = -8.0
"""Speech in the right convention falls below this, unless it is very loud or noisy. A compressed scale does not."""
_LOG10_FLOOR = -10.0
"""Silence, as ESPnet and Parallel WaveGAN write it."""

_EXPECTED = "and the voice expects ln(magnitude), about -11.5 to 2."
_LOG10 = "a base-10 logarithm (log10): multiply it by ln(10), as `infer --mel-scale log10` does"

_scale_of = attrgetter("gain", "exponent", "unit_area", "bias", "floor", "scale", "shift", "limits", "unknown")
_USUAL_SCALE = _scale_of(FrontEnd)


class MelWarning(TrtwaveWarning):
    """A doubt about a mel's convention, padding or orientation."""


class _Levels(NamedTuple):
    """Landmarks in the values of a voice's own front end."""

    least: float
    silence: float
    faint: float
    """Only digital silence and band-limited audio fall below this."""
    quiet: float
    loud: float
    most: float


@lru_cache
def _levels(settings: MelSettings) -> _Levels:
    natural = np.tile([-np.inf, -14, _QUIET, 2, 5], (settings.bands, 1))
    silence, faint, quiet, loud, most = from_natural(natural, settings).T.tolist()
    margin = 2.5 * max(settings.front_end.scale)  # An acoustic model overshoots the floor, and any limits.
    return _Levels(min(silence) - margin, min(silence), min(faint), max(quiet), max(loud), max(most) + margin / 2)


def _own(settings: MelSettings | None) -> MelSettings | None:
    """The settings, unless their values are on the usual scale."""
    if settings is None or isinstance(own := settings.style, str):
        return None
    return settings if _scale_of(own) != _USUAL_SCALE else None


def warn(doubt: str | None, category: type[TrtwaveWarning] = MelWarning) -> None:
    """Shows a doubt, if there is one, as a warning at the line that called into trtwave."""
    if doubt is None:
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("trtwave."):
        frame, level = frame.f_back, level + 1
    warnings.warn(doubt, category, stacklevel=level)


def rescale(mel: NDArray[Any], scale: str | None, settings: MelSettings | None = None) -> NDArray[Any]:
    """A mel [bands, frames] in one of `SCALES` as the voice expects it. None says that it is so already."""
    if scale is None or (scale == "ln" and not _own(settings)):
        return mel
    own = (settings or MelSettings()).front_end
    if own.unknown:
        raise InputError(f"--mel-scale cannot convert to this voice's mel, since {own.unknown}. Leave it out.")
    return np.asarray(compressed(HOST, np.exp(np.multiply(mel, SCALES[scale], dtype=np.float64)), own), np.float32)


def range_doubt(low: float, high: float, subject: str, settings: MelSettings | None = None) -> str | None:
    """Judges a mel, or a piece of one, by its range alone."""
    if low == high == 0:
        return None
    if own := _own(settings):
        fits = own.front_end.unknown or _levels(own).least <= low <= high <= _levels(own).most
        return None if fits else _unlike_its_own(f"{subject} runs from {low:.3g} to {high:.3g}", own)
    if low >= 0 and high <= 1:
        likely = "normalised to [0, 1]: undo that"
    elif 12 < high < 35 and low > -17 and not 0 <= low < 0.01:
        likely = "Kaldi's filter bank, the logarithm of power on the 16-bit scale: compute it again"
    elif low >= 0:
        likely = "linear magnitudes, decibels above a floor, or of samples not divided by 32768: compute it again"
    elif low < -30 or high > 12:
        likely = "decibels (dB): multiply it by ln(10) / 20, as `infer --mel-scale db` does"
    elif low < -14:
        likely = "the logarithm of power, or of magnitudes with a lower floor: compute it again"
    elif low == -4 and high <= 4:
        likely = "normalised to [-4, 4]: undo that"
    elif abs(low + 5) < 1e-6:
        likely = _LOG10
    else:
        return None
    return f"{subject} runs from {low:.3g} to {high:.3g}, {_EXPECTED} It looks like {likely}."


def safe_range(settings: MelSettings | None = None) -> tuple[float, float, float]:
    """A mel draws no `range_doubt` if its minimum is between the first two values, and its maximum below the third."""
    if own := _own(settings):
        return (
            (-math.inf, math.inf, math.inf)
            if own.front_end.unknown
            else (_levels(own).least, math.inf, _levels(own).most)
        )
    return -14, -5.5, 12


def is_ordinary(low: float, high: float, settings: MelSettings | None = None) -> bool:
    """Whether its range alone shows a mel to be speech in the voice's convention."""
    if own := _own(settings):
        return _levels(own).faint < low < _levels(own).quiet and not range_doubt(low, high, "", own)
    return low < _QUIET and abs(low - _LOG10_FLOOR) > 1e-5 and not range_doubt(low, high, "")


def mel_doubt(mel: Array, low: float, high: float, subject: str, settings: MelSettings | None = None) -> str | None:
    """Judges a mel [bands, frames] whose range is known. The values of ordinary speech are not read."""
    if is_ordinary(low, high, settings):
        return None
    return range_doubt(low, high, subject, settings) or _statistics_doubt(mel, subject, _own(settings))


def whole_doubt(mel: NDArray[Any], subject: str, settings: MelSettings | None = None) -> str | None:
    """Every doubt about a mel [bands, frames] on the host, at the cost of reading all of it."""
    low, high, own = float(mel.min()), float(mel.max()), _own(settings)
    if not (math.isfinite(low) and math.isfinite(high)):
        return None  # The vocoder reports this as an error.
    convention = range_doubt(low, high, subject, own) or _statistics_doubt(mel, subject, own)
    # In another convention, a constant other than zero is probably silence.
    padding = None if convention and mel[0, -1] != 0 else _padding_doubt(mel, subject, own)
    return " ".join(filter(None, (convention, padding))) or None


def padding_doubt(batch: Array, settings: MelSettings | None = None) -> str | None:
    """Finds a row of [batch, bands, frames] that is padded with a loud constant. Most batches show one frame only."""
    arrays, own = arrays_of(batch), _own(settings)
    for row in np.flatnonzero(_is_padding(arrays.to_host(batch[:, :, -1:])[:, :, 0].T, own)).tolist():
        if doubt := _padding_doubt(arrays.to_host(batch[row]), f"Mel {row}", own):
            return doubt
    return None


def _is_padding(frames: NDArray[Any], own: MelSettings | None) -> NDArray[np.bool_]:
    """Which columns of [bands, frames] have one value in every band, and are not silence."""
    quiet = _QUIET if own is None else math.inf if own.front_end.unknown else _levels(own).quiet
    return np.asarray((frames == frames[0]).all(0) & (frames[0] > quiet) & (len(frames) > 1))


def _padding_doubt(mel: NDArray[Any], subject: str, own: MelSettings | None) -> str | None:
    if not _is_padding(mel[:, -1:], own)[0]:
        return None
    padded = int(np.argmin(_is_padding(mel, own)[::-1]))
    if padded == 0:
        return None  # A mel that is constant throughout is a probe, as the denoiser's is.
    value, silence = float(mel[0, -1]), _levels(own).silence if own else math.log(FrontEnd.floor)
    return (
        f"{subject} ends in {padded:,} frames of {'zero padding' if value == 0 else f'padding at {value:.3g}'}, "
        f"which is loud noise, since silence is {silence:.3g}. Give each utterance's frames as `lengths`: "
        'an argument of the call, or an entry of the file, as in {"mel": mel, "lengths": lengths}.'
    )


def _unlike_its_own(finding: str, own: MelSettings) -> str:
    """The advice is a condition, so that following it cannot spoil a mel that was right."""
    levels = _levels(own)
    return (
        f"{finding}, and the voice expects {own.front_end.name}'s mel, about {levels.silence:.3g} to "
        f"{levels.loud:.3g}, as `vocoder.mel` computes it. If it is a plain logarithm of magnitudes instead, "
        "`infer --mel-scale` converts it."
    )


def _statistics_doubt(mel: Array, subject: str, own: MelSettings | None) -> str | None:
    """Recognises the conventions that share the right one's range, from the middle of the mel."""
    bands, frames = mel.shape
    # A logarithm with a bias hides the quiet bands, which the statistics need.
    if bands < MIN_BANDS or frames < _MIN_FRAMES or (own and (own.front_end.unknown or own.front_end.bias > 1e-4)):
        return None
    start = max(frames - _SAMPLE_FRAMES, 0) // 2
    sample = arrays_of(mel).to_host(mel[:, start : start + _SAMPLE_FRAMES]).astype(np.float32)
    live = np.ptp(sample, axis=0) > 0  # Digital silence and padding say nothing of the scale.
    if own:
        live &= (sample > from_natural(np.full((bands, 1), -np.inf), own) + 1e-4).any(0)
    sample = sample if live.all() else sample[:, live]
    if sample.shape[1] < _MIN_FRAMES:
        return None
    natural = to_natural(sample, own) if own else sample
    if not ((likely := _likely_convention(natural)) or (own and _is_too_wide(natural))):
        return None
    finding = f"{subject} has mean {sample.mean():.2f} and standard deviation {sample.std():.2f}"
    return _unlike_its_own(finding, own) if own else f"{finding}, {_EXPECTED} It looks like {likely}."


def _is_too_wide(natural: NDArray[np.float32]) -> bool:
    """Whether even its louder frames are faint and widely spread, as a natural logarithm is when taken for log10."""
    louder = natural[:, natural.mean(0) >= np.median(natural.mean(0))]
    return bool(louder.mean() < -7.5 and louder.std() > 3.3)


def _likely_convention(sample: NDArray[np.float32]) -> str | None:
    """What a stretch of speech seems to be, if not the natural logarithm of magnitudes."""
    if (mean := float(sample.mean())) <= -4.3 or (deviation := float(sample.std())) < 0.3:
        return None
    # The chance fluctuation of a band from frame to frame does not depend on the level. By this measure it is 0.3 to
    # 0.6 in a recording's natural logarithm, and 2.3 times less in log10. A predicted mel is smooth too, but wider.
    smooth = float(np.median(np.abs(np.diff(sample, 2)))) < 0.24
    if mean > 2.5:
        return "the mel of 16-bit samples that were not divided by 32768: subtract ln(32768)"
    if mean > (-1 if smooth else -0.5):
        return "normalised to mean 0 and variance 1: undo that with the statistics of the model that made it"
    return _LOG10 if smooth and deviation < 1.15 else None

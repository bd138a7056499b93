"""Computes the mel of audio in any style, on any library's arrays."""

import math

from trtwave.audio.settings import MelSettings, Style, settings_for
from trtwave.audio.stft import cut_frames
from trtwave.audio.styles import FULL_SCALE, analysis, compressed
from trtwave.core import limits
from trtwave.core.arrays import HOST, Array, arrays_of, as_array, is_float
from trtwave.errors import InputError

_BLOCK, _HOST_BLOCK = 2048, 128
"""Frames transformed at once. On the host, larger temporaries would be page-faulted in afresh for each call."""


def mel(
    audio: Array,
    style: Style = "tacotron2",
    *,
    sample_rate: int | None = None,
    n_fft: int | None = None,
    hop: int | None = None,
    window: int | None = None,
    bands: int | None = None,
    fmin: float | None = None,
    fmax: float | None = None,
) -> Array:
    """The mel [..., bands, frames] of audio [N] or [B, N]: floats in [-1, 1], or int16.

    The result is float32, and the same kind of array as `audio`, on the same device. A setting that is left out is
    the style's own, and each style has 80 bands:

    - `tacotron2`, which WaveGlow is trained with, takes 22,050 Hz and gives N // 256 + 1 frames.
    - `hifigan` takes 22,050 Hz and gives N // 256 frames.
    - `kaldi` takes 16,000 Hz and gives a frame for every 25 ms that fits, 10 ms apart.

    `sample_rate` says what the audio's rate is. Nothing is resampled.
    """
    sizes = {"n_fft": n_fft, "hop": hop, "window": window, "bands": bands}
    return mel_with(audio, settings_for(style, sample_rate=sample_rate, fmin=fmin, fmax=fmax, **sizes))


def mel_with(audio: Array, settings: MelSettings) -> Array:
    """`mel`, for settings that are already known."""
    own = settings.front_end
    if own.unknown:
        raise InputError(f"trtwave cannot compute this voice's mel, since {own.unknown}. Use {own.name}'s own code.")
    audio, style, hop = _read_audio(audio), analysis(settings), settings.hop
    samples, minimum = audio.shape[-1], style.size - 2 * style.padding
    if samples < minimum:
        raise InputError(
            f"The audio has {samples:,} samples, and a frame in the {settings.style} style takes {minimum:,}. "
            "Pass a longer clip."
        )
    count = (samples - minimum) // hop + 1
    limits.check("The audio", count, limits.MEL_FRAMES, "frames", "Split it.")
    owner = arrays_of(audio)
    arrays = owner if owner.computes else HOST
    with owner.on(None):
        audio = arrays.adopt(audio) if is_float(audio) else arrays.adopt(audio) / FULL_SCALE
        _check_peak(max(float(audio.max()), -float(audio.min())))
        if own.preemphasis:
            audio = arrays.join([audio[..., :1], audio[..., 1:] - own.preemphasis * audio[..., :-1]])
        filters, result = arrays.from_host(style.filters), arrays.empty(*audio.shape[:-1], settings.bands, count)
        block = _HOST_BLOCK if arrays is HOST else _BLOCK
        for start in range(0, count, block):
            stop, first = min(start + block, count), start * hop - style.padding
            frames = cut_frames(arrays, audio, first, stop - start, style.size, hop, reflect=own.reflects)
            filtered = filters @ arrays.transposed(style.measure(arrays, frames, settings))
            if own.silences_last_frame and stop == count:
                filtered[..., -1] = 0
            result[..., start:stop] = compressed(arrays, filtered, own)
        return owner.adopt(result)


def _read_audio(value: object) -> Array:
    audio = as_array(value, "The audio")
    shape = list(audio.shape)
    if not shape:
        raise InputError(
            f"The audio is of type {type(value).__name__}, and an array of samples is expected. "
            "Read a recording first, as `soundfile.read` does."
        )
    if len(shape) > 2 or 0 in shape:
        raise InputError(f"The audio has shape {shape}, and [samples] or [batch, samples], not empty, is expected.")
    if len(shape) == 2 and shape[1] <= 2 < shape[0]:
        raise InputError(f"The audio has shape {shape}, which looks like [samples, channels]. Average the channels.")
    if not is_float(audio) and str(audio.dtype).removeprefix("torch.") != "int16":
        raise InputError(f"The audio holds {audio.dtype}. Pass floats in [-1, 1], or int16.")
    return audio


def _check_peak(peak: float) -> None:
    if not math.isfinite(peak):
        raise InputError("The audio holds NaN or infinity. Check whatever produced it.")
    if peak > 16:
        raise InputError(f"The audio peaks at {peak:.0f}, far outside [-1, 1]. Divide 16-bit values by {FULL_SCALE}.")

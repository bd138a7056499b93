"""The short-time Fourier transform of the mel and of the denoiser, and its inverse, on any library's arrays.

Frame t is centred on sample t * hop. The signal is reflected at its ends, repeatedly if it is shorter than the padding.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.settings import MelSettings, Taper
from trtwave.core.arrays import Array, Arrays


def stft(arrays: Arrays, audio: Array, settings: MelSettings, start: int = 0, stop: int | None = None) -> Array:
    """Frames `start` to `stop` of the transform of [..., N], as [..., frames, bins]. There are N // hop + 1 in all."""
    hop, size = settings.hop, settings.n_fft
    stop = audio.shape[-1] // hop + 1 if stop is None else stop
    frames = cut_frames(arrays, audio, start * hop - size // 2, stop - start, size, hop)
    return arrays.xp.fft.rfft(frames * arrays.from_host(window(settings)))


def cut_frames(
    arrays: Arrays, audio: Array, first: int, count: int, size: int, hop: int, *, reflect: bool = True
) -> Array:
    """[..., count, size]: frames `hop` apart from sample `first` on. Past its ends the audio is reflected, or zero."""
    samples, stop = audio.shape[-1], first + (count - 1) * hop + size
    if first >= 0 and stop <= samples:
        padded = audio[..., first:stop]
    else:
        wanted, period = arrays.arange(first, stop), max(2 * (samples - 1), 1)
        padded = audio[..., arrays.xp.minimum(wanted % period, period - wanted % period)]
        padded = padded if reflect else padded * ((wanted >= 0) & (wanted < samples))
    if isinstance(padded, np.ndarray):  # A view costs far less than an index of that size.
        return np.lib.stride_tricks.sliding_window_view(padded, size, -1)[..., ::hop, :]
    return padded[..., arrays.arange(0, count)[:, None] * hop + arrays.arange(0, size)]


def inverse_stft(arrays: Arrays, spectrum: Array, settings: MelSettings, samples: int) -> Array:
    """The signal [..., samples] whose transform is nearest to `spectrum`."""
    xp, taper = arrays.xp, arrays.from_host(window(settings))
    signal = _overlap_add(arrays, xp.fft.irfft(spectrum, settings.n_fft) * taper, settings.hop)
    weight = _overlap_add(arrays, xp.broadcast_to(taper**2, (spectrum.shape[-2], settings.n_fft)), settings.hop)
    kept = slice(settings.n_fft // 2, settings.n_fft // 2 + samples)
    return signal[..., kept] / xp.clip(weight[kept], 1e-20, None)


def _overlap_add(arrays: Arrays, frames: Array, hop: int) -> Array:
    *batch, count, size = frames.shape
    parts = -(-size // hop)
    total = arrays.empty(*batch, count + parts, hop)
    total[...] = 0
    for part in range(parts):
        columns = frames[..., part * hop : (part + 1) * hop]
        total[..., part : part + count, : columns.shape[-1]] += columns
    return total.reshape(*batch, -1)


@cache
def window(settings: MelSettings, taper: Taper = "hann", periodic: bool = True) -> NDArray[np.float32]:
    """The window function, centred in `n_fft` samples."""
    values = getattr(np, "hanning" if taper == "hann" else taper)(settings.window + periodic)[: settings.window]
    before = (settings.n_fft - settings.window) // 2
    return np.asarray(np.pad(values, (before, settings.n_fft - settings.window - before)), np.float32)

"""The arithmetic of the mel front ends: where frames lie, what is measured in each, the filters and the logarithm."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.settings import FrontEnd, MelSettings
from trtwave.audio.stft import window
from trtwave.core.arrays import HOST, Array, Arrays

FULL_SCALE = 32768
"""The 16-bit sample that stands for 1.0."""

_TINY = 1e-12


class Analysis(NamedTuple):
    """A mel is `compressed(filters @ measure(frame))`, for frames of `size` samples, a hop apart."""

    size: int
    padding: int
    """Samples that are added at each end of the audio."""
    measure: Callable[[Arrays, Array, MelSettings], Array]
    """From frames [..., size] to float64 [..., bins]. In float64, neither TF32 nor autocast can round the product."""
    filters: NDArray[np.float64]
    """[bands, bins]."""


@lru_cache
def analysis(settings: MelSettings) -> Analysis:
    if settings.style == "kaldi":
        edges = np.linspace(_to_htk(settings.fmin), _to_htk(settings.fmax), settings.bands + 2)
        return Analysis(settings.window, 0, _kaldi_power, _triangles(edges, _to_htk(_frequencies(settings))))
    size = settings.n_fft
    padding = size // 2 if settings.front_end.centred else (size - settings.hop) // 2
    return Analysis(size, padding, _magnitude, _filters(settings))


def compressed(arrays: Arrays, filtered: Array, front_end: FrontEnd) -> Array:
    """The mel of the filters' outputs [..., bands, frames]."""
    xp, (scale, shift) = arrays.xp, (arrays.from_host(_by_band(each)) for each in (front_end.scale, front_end.shift))
    mel = xp.log(xp.clip(filtered + front_end.bias, front_end.floor, None)) * scale + shift
    return xp.clip(mel, *front_end.limits) if front_end.limits else mel


def from_natural(mel: NDArray[Any], settings: MelSettings) -> NDArray[np.float32]:
    """About what the voice's front end makes of the sound whose mel [bands, frames] in Tacotron 2's style is given."""
    own = settings.front_end
    if own.unknown or isinstance(settings.style, str):
        return np.asarray(mel, np.float32)
    stock_sums, sums = _filter_sums(settings)
    filtered = sums * (own.gain * np.exp(mel, dtype=np.float64) / stock_sums) ** own.exponent
    return np.asarray(compressed(HOST, filtered, own), np.float32)


def to_natural(mel: NDArray[Any], settings: MelSettings) -> NDArray[np.float32]:
    """The inverse of `from_natural`."""
    own, (stock_sums, sums) = settings.front_end, _filter_sums(settings)
    filtered = np.exp(((mel - _by_band(own.shift)) / _by_band(own.scale)).clip(max=200)) - own.bias
    return np.asarray(np.log((filtered.clip(_TINY) / sums) ** (1 / own.exponent) / own.gain * stock_sums), np.float32)


def _filter_sums(settings: MelSettings) -> list[NDArray[np.float64]]:
    """What Tacotron 2's filters and the voice's own give for a flat spectrum, each [bands, 1]."""
    both = replace(settings, style="tacotron2"), settings
    return [analysis(each).filters.sum(1, keepdims=True).clip(_TINY) for each in both]


def _by_band(values: tuple[float, ...]) -> NDArray[np.float64]:
    return np.array(values, np.float64)[:, None]


def _magnitude(arrays: Arrays, frames: Array, settings: MelSettings) -> Array:
    xp, own = arrays.xp, settings.front_end
    spectrum = xp.fft.rfft(frames * arrays.from_host(window(settings, own.taper, own.periodic)))
    magnitude = arrays.float64(xp.abs(spectrum))
    if own.power_bias or own.power_floor:
        magnitude = xp.sqrt(xp.clip(magnitude**2 + own.power_bias, own.power_floor, None))
    return magnitude if own.gain == own.exponent == 1 else (own.gain * magnitude) ** own.exponent


def _kaldi_power(arrays: Arrays, frames: Array, settings: MelSettings) -> Array:
    """On the 16-bit scale, with each frame's mean removed, a pre-emphasis of 0.97 and Povey's window. No dither."""
    frames = arrays.float64(frames) * FULL_SCALE
    frames = frames - frames.mean(-1)[..., None]
    # The window's first value is 0, so the sample that has no predecessor can be left out.
    emphasised = frames[..., 1:] - 0.97 * frames[..., :-1]
    povey = arrays.from_host(np.hanning(settings.window)[1:] ** 0.85)
    return arrays.xp.abs(arrays.xp.fft.rfft(emphasised * povey, settings.n_fft)) ** 2


def _filters(settings: MelSettings) -> NDArray[np.float64]:
    own = settings.front_end
    edges = _htk_edges(settings) if own.htk else _slaney_edges(settings)
    triangles = _triangles(edges, _frequencies(settings))
    return triangles * 2 / (edges[2:] - edges[:-2])[:, None] if own.unit_area else triangles


def _slaney_edges(settings: MelSettings) -> NDArray[np.float64]:
    """Frequencies that are evenly spaced on Slaney's scale: linear to 1 kHz, then logarithmic."""
    knee, hz_per_mel, log_step = 1000.0, 200 / 3, math.log(6.4) / 27

    def to_mel(hz: float) -> float:
        return min(hz, knee) / hz_per_mel + math.log(max(hz, knee) / knee) / log_step

    mels = np.linspace(to_mel(settings.fmin), to_mel(settings.fmax), settings.bands + 2)
    return np.where(mels < to_mel(knee), mels * hz_per_mel, knee * np.exp((mels - to_mel(knee)) * log_step))


def _htk_edges(settings: MelSettings) -> NDArray[np.float64]:
    return np.asarray(700 * np.expm1(np.linspace(_to_htk(settings.fmin), _to_htk(settings.fmax), settings.bands + 2)))


def _to_htk(hz: Any) -> Any:
    """HTK's scale is a multiple of this."""
    return np.log1p(hz / 700)


def _frequencies(settings: MelSettings) -> NDArray[np.float64]:
    return np.asarray(np.fft.rfftfreq(settings.n_fft, 1 / settings.sample_rate), np.float64)


def _triangles(edges: NDArray[np.float64], places: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each row rises from one edge to 1 at the next, and falls to 0 at the one after."""
    low, peak, high = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    return np.asarray(np.minimum((places - low) / (peak - low), (high - places) / (high - peak)).clip(min=0))

"""How audio becomes a mel. The defaults are those of NVIDIA's Tacotron 2 and WaveGlow."""

import math
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, get_args

from trtwave.core import limits
from trtwave.errors import InputError

Style = Literal["tacotron2", "hifigan", "kaldi"]
STYLES: tuple[Style, ...] = get_args(Style)
Taper = Literal["hann", "hamming", "blackman", "bartlett"]


@dataclass(frozen=True)
class FrontEnd:
    """How a voice's toolkit makes a mel, apart from its sizes. The defaults are Tacotron 2's.

    The fields are in the order in which they apply. Each frame's spectrum X gives the mel

        magnitude = gain * sqrt(max(|X|^2 + power_bias, power_floor))
        mel = clip(scale * ln(max(filters @ magnitude^exponent + bias, floor)) + shift, limits)
    """

    name: str = field(compare=False)
    """The toolkit's."""
    preemphasis: float = 0.0
    centred: bool = True
    """Each end is padded by `n_fft / 2` samples if so, and otherwise by `(n_fft - hop) / 2`."""
    reflects: bool = True
    """The padding is a reflection of the audio if so, and otherwise zeros."""
    taper: Taper = "hann"
    periodic: bool = True
    power_bias: float = 0.0
    power_floor: float = 0.0
    gain: float = 1.0
    exponent: float = 1.0
    htk: bool = False
    """The filters are evenly spaced on HTK's scale if so, and otherwise on Slaney's."""
    unit_area: bool = True
    """Each filter has an area of 1 if so, and otherwise a height of 1."""
    bias: float = 0.0
    floor: float = 1e-5
    scale: tuple[float, ...] = (1.0,)
    shift: tuple[float, ...] = (0.0,)
    """Both have one value, or one for each band. They hold the base of the logarithm, and any normalisation."""
    limits: tuple[float, float] | None = None
    silences_last_frame: bool = False
    unknown: str = ""
    """Why trtwave cannot compute this mel, if it cannot. The other fields then mean nothing."""

    def __post_init__(self) -> None:
        numbers = [*self.scale, *self.shift, *(each for each in vars(self).values() if isinstance(each, float))]
        if not (all(map(math.isfinite, numbers)) and min(self.floor, self.gain, self.exponent, *self.scale) > 0):
            raise InputError("its settings are not all finite, or its floor, exponent or scale is not above 0")

    def __str__(self) -> str:
        return f"{self.name}, not computed" if self.unknown else self.name


STOCK: dict[Style, FrontEnd] = {
    "tacotron2": FrontEnd("tacotron2"),
    "hifigan": FrontEnd("hifigan", centred=False, power_bias=1e-9),
    "kaldi": FrontEnd("kaldi", floor=2.0**-23),  # Its frames and filters are its own, in `styles`.
}


@dataclass(frozen=True)
class MelSettings:
    """The short-time Fourier transform and filter bank that a voice was trained with. The denoiser shares the first."""

    sample_rate: int = 22050
    n_fft: int = 1024
    hop: int = 256
    window: int = 1024
    """The length of the window function, in samples."""
    bands: int = 80
    fmin: float = 0.0
    fmax: float = 8000.0
    style: Style | FrontEnd = "tacotron2"
    """The name of a stock front end, or the voice's own. The denoiser ignores it."""

    def __post_init__(self) -> None:
        rules = {
            f"a style among {', '.join(STYLES)}": isinstance(self.style, FrontEnd) or self.style in STYLES,
            f"0 < sample_rate <= {limits.SAMPLE_RATE}": 0 < self.sample_rate <= limits.SAMPLE_RATE,
            f"an even n_fft of at most {limits.FFT_SIZE}": self.n_fft % 2 == 0 and self.n_fft <= limits.FFT_SIZE,
            "0 < hop < window <= n_fft": 0 < self.hop < self.window <= self.n_fft,
            "0 < bands <= n_fft / 2 + 1": 0 < self.bands <= self.bins,
            "0 <= fmin < fmax <= sample_rate / 2": 0 <= self.fmin < self.fmax <= self.sample_rate / 2,
            "statistics for all the bands": not isinstance(self.style, FrontEnd)
            or {len(self.style.scale), len(self.style.shift)} <= {1, self.bands},
        }
        for rule, holds in rules.items():
            if not holds:
                found = ", ".join(f"{name} {value}" for name, value in vars(self).items() if name in rule.split())
                raise InputError(
                    f"The mel settings have {found}, expected {rule}. Give those that the voice was trained with."
                )

    @property
    def front_end(self) -> FrontEnd:
        return self.style if isinstance(self.style, FrontEnd) else STOCK[self.style]

    @property
    def bins(self) -> int:
        """Frequencies in one frame of the transform."""
        return self.n_fft // 2 + 1


def check_rate(rate: int) -> None:
    if not 0 < rate <= limits.SAMPLE_RATE:
        raise InputError(f"The sample rate is {rate}, expected 0 < sample_rate <= {limits.SAMPLE_RATE}, in hertz.")


def completed(**known: Any) -> MelSettings:
    """The settings that are known, with stock values for the rest, changed only as far as it takes to fit them.

    A highest frequency of None is half the sample rate.
    """
    hop = known.get("hop", MelSettings.hop)
    stock_window = MelSettings.window if hop < MelSettings.window else 4 * hop
    window = known.setdefault("window", known.get("n_fft", stock_window))
    known.setdefault("n_fft", max(MelSettings.n_fft, 1 << (window - 1).bit_length()))
    nyquist = known.get("sample_rate", MelSettings.sample_rate) / 2
    if known.setdefault("fmax", min(MelSettings.fmax, nyquist)) is None:
        known["fmax"] = nyquist
    return MelSettings(**known)


def settings_for(style: object, **given: object) -> MelSettings:
    """A style's stock settings, with those of `given` that are not None in their place."""
    if not isinstance(style, str) or style not in STYLES:
        raise InputError(f"style is {style!r}, and one of {', '.join(STYLES)} is expected.")
    chosen: dict[str, Any] = {name: _number(name, value) for name, value in given.items() if value is not None}
    if style == "kaldi":
        # Kaldi takes 25 ms every 10 ms, in the next power of two, and filters from 20 Hz to half the sample rate.
        rate = chosen.setdefault("sample_rate", 16000)
        window = chosen.setdefault("window", rate * 25 // 1000)
        chosen = {"n_fft": 1 << (window - 1).bit_length(), "hop": rate // 100, "fmin": 20.0, "fmax": rate / 2} | chosen
    return MelSettings(style=style, **chosen)


def _number(name: str, value: object) -> float:
    frequency = name in ("fmin", "fmax")
    if isinstance(value, Real) and not isinstance(value, bool):
        if frequency:
            return float(value)
        if isinstance(value, Integral):
            return int(value)
    raise InputError(f"{name} is {value!r}, and a {'number' if frequency else 'whole number'} is expected.")

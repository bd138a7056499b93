"""How audio becomes a mel. The defaults are those of NVIDIA's Tacotron 2 and WaveGlow."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from trtwave.core import limits
from trtwave.errors import InputError

Style = Literal["tacotron2", "hifigan", "kaldi"]
STYLES: tuple[Style, ...] = get_args(Style)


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
    style: Style = "tacotron2"
    """Whose front end: it decides the padding, the window function and the filters. The denoiser ignores it."""

    def __post_init__(self) -> None:
        rules = {
            f"a style among {', '.join(STYLES)}": self.style in STYLES,
            f"0 < sample_rate <= {limits.SAMPLE_RATE}": 0 < self.sample_rate <= limits.SAMPLE_RATE,
            f"an even n_fft of at most {limits.FFT_SIZE}": self.n_fft % 2 == 0 and self.n_fft <= limits.FFT_SIZE,
            "0 < hop < window <= n_fft": 0 < self.hop < self.window <= self.n_fft,
            "0 < bands <= n_fft / 2 + 1": 0 < self.bands <= self.bins,
            "0 <= fmin < fmax <= sample_rate / 2": 0 <= self.fmin < self.fmax <= self.sample_rate / 2,
        }
        for rule, holds in rules.items():
            if not holds:
                raise InputError(f"Found {self}, expected {rule}. Give the settings that the voice was trained with.")

    @property
    def bins(self) -> int:
        """Frequencies in one frame of the transform."""
        return self.n_fft // 2 + 1


def check_rate(rate: int) -> None:
    if not 0 < rate <= limits.SAMPLE_RATE:
        raise InputError(f"The sample rate is {rate}, expected 0 < sample_rate <= {limits.SAMPLE_RATE}, in hertz.")


def completed(**known: Any) -> MelSettings:
    """The settings that are known, with stock values for the rest, changed only as far as it takes to fit them."""
    hop = known.get("hop", MelSettings.hop)
    stock_window = MelSettings.window if hop < MelSettings.window else 4 * hop
    window = known.setdefault("window", known.get("n_fft", stock_window))
    known.setdefault("n_fft", max(MelSettings.n_fft, 1 << (window - 1).bit_length()))
    known.setdefault("fmax", min(MelSettings.fmax, known.get("sample_rate", MelSettings.sample_rate) / 2))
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

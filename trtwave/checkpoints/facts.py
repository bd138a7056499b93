"""What a model's tensors do not show, and whether each such fact was read, given or assumed."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from trtwave.audio.conventions import MIN_BANDS
from trtwave.audio.settings import MelSettings
from trtwave.bundle.manifest import Fact
from trtwave.errors import TrtwaveWarning

RATE = "sample_rate"
CHECKPOINT, SAVED = "the checkpoint", "the saved model"
"""The origins of facts that come from no other file."""

MEL_FLAGS = {
    "sample_rate": "--sampling-rate",
    "window": "--win-length",
    "n_fft": "--n-fft",
    "fmin": "--mel-fmin",
    "fmax": "--mel-fmax",
}
FLAGS = MEL_FLAGS | {"style": "--style"}
"""The flag of each setting that a build decides. `MEL_FLAGS` has those that are numbers."""

TITLES = {
    "style": "mel style",
    "sample_rate": "sample rate",
    "n_fft": "FFT size",
    "fmin": "filters from",
    "fmax": "filters up to",
}
UNITS = {"sample_rate": "Hz", "fmin": "Hz", "fmax": "Hz", "hop": "samples", "window": "samples"}


class Audio(NamedTuple):
    """The fields of `Model` that describe its audio. If `doubts` names the rate, `sample_rate` is a guess."""

    mel: MelSettings | None
    sample_rate: int
    facts: tuple[Fact, ...]
    doubts: dict[str, str]


def saved_audio(mel: MelSettings) -> Audio:
    """The settings that `Model.save` recorded."""
    facts = (Fact(name, shown(getattr(mel, name)), "read", SAVED, flag) for name, flag in FLAGS.items())
    return Audio(mel, mel.sample_rate, tuple(facts), {})


def warn(message: str) -> None:
    """Reports a doubt about a checkpoint that loads all the same."""
    warnings.warn(message, TrtwaveWarning, stacklevel=3)


def has_published_bands(bands: int) -> bool:
    """Whether a mel has the published vocoders' 80 bands, or so few that the model is a miniature for tests."""
    return bands == MelSettings.bands or bands < MIN_BANDS


def shown(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def table(facts: Iterable[Fact]) -> list[str]:
    """A line for each fact: what it is, its value, its source, and the flag that sets it."""
    rows = [
        (TITLES.get(fact.name, fact.name), f"{fact.value} {UNITS.get(fact.name, '')}".strip(), _source(fact))
        for fact in facts
    ]
    titles, values = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    return [f"{title:{titles}}  {value:{values}}  {source}" for title, value, source in rows]


def _source(fact: Fact) -> str:
    origin = f"from {fact.origin}" if fact.origin and fact.source == "read" else fact.origin
    return " ".join(filter(None, [fact.source, origin, fact.flag and f"({fact.flag})"]))

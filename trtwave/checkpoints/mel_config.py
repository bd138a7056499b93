"""Reads a voice's sample rate and mel settings from its configs, and says what it could not follow."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from trtwave.audio.settings import STOCK, FrontEnd, MelSettings, Style, completed
from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import Config, Source, warn
from trtwave.checkpoints.facts import FLAGS, MEL_FLAGS, RATE, shown
from trtwave.checkpoints.toolkits import AUTHORS, KEYS
from trtwave.errors import InputError

SAVED = "the saved model"

_LEAST = {RATE: 1000, "fmin": 0, "fmax": 1000}
"""Anything less is no frequency in hertz, but kilohertz, or a number whose thousands are set off by a point."""
_KNOWN = {name for setting in KEYS for name in AUTHORS.names(setting)}
_SUSPECT = re.compile(r"(?!.*(loss|channel|weight))(.*_)?(sampl\w*(rate|freq)|sr|hz|hop|win|fft|mel|f_?m(in|ax))(_.*)?")
"""The name of an unknown setting that is probably the mel's. It is reported, and its value is never used."""


class Audio(NamedTuple):
    """The fields of `Model` that its configs decide."""

    mel: MelSettings | None
    sample_rate: int
    facts: tuple[Fact, ...]
    doubts: dict[str, str]


def read_audio(config: Config, bands: int | None, hop: int, style: Style, published_rate: int | None) -> Audio:
    """The settings of a model with this hop, and with these bands if it takes a mel.

    `style` is that of the model's authors. `published_rate` is theirs too, if the model is one that they published.
    """
    doubts = list(config.ignored)
    found = {name: each for name in (MEL_FLAGS if bands else [RATE]) if (each := reading(config, name, doubts))}
    rate = int(found[RATE][0]) if RATE in found else published_rate or MelSettings.sample_rate
    doubts += _unknown_settings(config, [flag for name, flag in MEL_FLAGS.items() if name not in found and bands])
    for doubt in doubts:
        warn(f"{doubt}.")
    if RATE not in found and not (doubts or published_rate):
        doubts.append("no config gives it, and the model differs from those that were published at a single rate")
    unsure = {RATE: doubts[0]} if RATE not in found and doubts else {}
    facts = {RATE: Fact(RATE, str(rate), "read", found[RATE][1], FLAGS[RATE])} if RATE in found else {}
    if bands is None:
        return Audio(None, rate, tuple(facts.values()), unsure)

    toolkit, values = config.main.toolkit, {RATE: rate, "bands": bands, "hop": hop, "style": style}
    found = {name: (value, f"{toolkit.name}'s default") for name, value in toolkit.defaults.items()} | found
    for name in ("n_fft", "window", "fmax", "fmin"):
        if name in found:
            value, origin = found[name]
            try:
                value = getattr(completed(**values | {name: value}), name)
                values[name], facts[name] = value, Fact(name, shown(value), "read", origin, FLAGS[name])
            except InputError:
                warn(f"Ignoring {origin}: {shown(value)} does not fit the other settings. Give {FLAGS[name]}.")
    mel = completed(**values)
    own = _front_end(config.main, mel, config)
    for other in config.sources if config.main.file.kind != "given" else ():
        if other.toolkit is toolkit and other.get("hop") and _front_end(other, mel, config) != own:
            warn(f"Taking the mel of {config.main.file.name}, though {other.file.name} differs. --config chooses.")
    mel = replace(mel, style=next((name for name, stock in STOCK.items() if stock == own), own))
    if toolkit.front_end is not AUTHORS.front_end or own.unknown:
        facts["style"] = Fact("style", str(mel.style), "read", f"{toolkit.name}'s conventions", FLAGS["style"])
    return Audio(mel, rate, tuple(facts.values()), unsure)


def reading(config: Config, name: str, doubts: list[str]) -> tuple[Any, str] | None:
    """A setting's value and its origin. A highest frequency of None is half the sample rate, as in librosa."""
    readings = []
    for source in config.sources:
        if (found := source.get(name)) is None or (found.is_null and name not in ("fmin", "fmax")):
            continue
        if name == RATE and (twins := _differing_rates(source)):
            doubts.append(f"{twins} differ")
            continue
        value = source.value(name) if not found.is_null else 0.0 if name == "fmin" else None
        is_number = isinstance(value, int | float) and _LEAST.get(name, 1) <= value < 1e9
        if found.is_null or (is_number and (name in ("fmin", "fmax") or value % 1 == 0)):
            readings.append((value if name in ("fmin", "fmax") else int(value), found.origin))
        else:
            unit = "hertz" if name in _LEAST else "samples"
            doubts.append(f"{found.origin} is {found.text!r}, which is no number of {unit}")
    for value, origin in readings[1:] if config.sources[0].file.kind != "given" else ():
        if value != readings[0][0]:
            warn(f"Taking {shown(readings[0][0])} from {readings[0][1]}, though {origin} gives {shown(value)}.")
    return readings[0] if readings else None


def _front_end(source: Source, mel: MelSettings, config: Config) -> FrontEnd:
    try:
        return source.toolkit.front_end(source, mel, config.folder)
    except InputError as error:
        return FrontEnd(source.toolkit.name, unknown=str(error))


def _differing_rates(source: Source) -> str:
    rates = [each for name in source.toolkit.names(RATE) if (each := source.at_home(name)) and each.number]
    return " and ".join(each.origin for each in rates) if len({each.number for each in rates}) > 1 else ""


def _unknown_settings(config: Config, missing: list[str]) -> list[str]:
    """Names what a config of no known toolkit holds that may be one of the missing settings."""
    source = config.main if config.main.get("hop") else max(config.sources, key=lambda each: each.file.kind != "inside")
    names = [name for name in source.places.keys() - _KNOWN if _SUSPECT.fullmatch(name)]
    suspects = [
        f"{name}={each.text}" for name in sorted(names) if (each := source.find(name)) and (each.number or 0) > 9
    ]
    if missing and suspects and source.toolkit is AUTHORS:
        return [f"{source.file.name} has {', '.join(suspects[:8])}, which may stand for one of {', '.join(missing)}"]
    return []


def saved_audio(mel: MelSettings) -> Audio:
    """The settings that `Model.save` recorded."""
    facts = (Fact(name, shown(getattr(mel, name)), "read", SAVED, flag) for name, flag in FLAGS.items())
    return Audio(mel, mel.sample_rate, tuple(facts), {})

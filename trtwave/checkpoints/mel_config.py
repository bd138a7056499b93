"""Reads a voice's sample rate and mel settings from its configs, and says what it could not follow."""

import re
from dataclasses import replace
from typing import Any

from trtwave.audio.settings import STOCK, MelSettings, Style, completed
from trtwave.checkpoints.config import Config, Setting, Source
from trtwave.checkpoints.facts import FLAGS, MEL_FLAGS, RATE, Audio, shown, warn
from trtwave.checkpoints.toolkits import AUTHORS, KEYS
from trtwave.errors import InputError

_LEAST = {RATE: 1000, "fmin": 0, "fmax": 1000}
"""The least plausible values in hertz. A smaller one is probably in kilohertz, or is 22.050 written for 22,050."""
_KNOWN = {name for setting in KEYS for name in AUTHORS.names(setting)}
_SUSPECT = re.compile(r"(?!.*(loss|channel|weight))(.*_)?(sampl\w*(rate|freq)|sr|hz|hop|win|fft|mel|f_?m(in|ax))(_.*)?")
"""The name of an unknown setting that is probably the mel's. It is reported, and its value is never used."""
_UNPUBLISHED = "no config gives it, and the model differs from those that were published at a single rate"


def read_audio(config: Config, bands: int | None, hop: int, style: Style, published_rate: int | None) -> Audio:
    """`bands` is None if the model takes no mel. `style` and `published_rate` apply where no config says otherwise."""
    doubts, main, toolkit = list(config.ignored), config.main, config.main.toolkit
    found = {name: each for name in (MEL_FLAGS if bands else [RATE]) if (each := reading(config, name, doubts))}
    if bands and (missing := ", ".join(flag for name, flag in MEL_FLAGS.items() if name not in found)):
        suspects = [each for source in config.sources if source.toolkit is AUTHORS for each in _suspects(source)]
        doubts += [f"{each.origin}={each.text} may stand for one of {missing}" for each in suspects[:8]]
    for doubt in doubts:
        warn(f"{doubt}.")
    rate = found[RATE].value if RATE in found else published_rate or MelSettings.sample_rate
    unsure = {} if RATE in found or (published_rate and not doubts) else {RATE: [*doubts, _UNPUBLISHED][0]}
    facts = [found[RATE].fact(RATE, rate, FLAGS[RATE])] if RATE in found else []
    if bands is None:
        return Audio(None, rate, tuple(facts), unsure)

    found = {name: Setting(value, f"{toolkit.name}'s default") for name, value in toolkit.defaults.items()} | found
    if window := found.get("window"):
        found.setdefault("n_fft", Setting(1 << (window.value - 1).bit_length(), f"{window.origin}, rounded up"))
    values = {RATE: rate, "bands": bands, "hop": hop, "style": style}
    for name in filter(found.__contains__, ("n_fft", "window", "fmax", "fmin")):
        value, origin = found[name]
        try:
            values[name] = getattr(completed(**values | {name: value}), name)
            facts.append(found[name].fact(name, shown(values[name]), FLAGS[name]))
        except InputError:
            warn(f"Ignoring {origin}: {shown(value)} does not fit the other settings. Give {FLAGS[name]}.")
    own = config.front_end(main, mel := completed(**values))
    for other, _ in config.stated("hop"):
        if other.toolkit is toolkit and config.front_end(other, mel) != own:
            warn(f"Taking the mel of {main.file.name}, though {other.file.name} differs. --config chooses.")
    mel = replace(mel, style=next((name for name, stock in STOCK.items() if stock == own), own))
    if toolkit.front_end is not AUTHORS.front_end or own.unknown:
        facts.append(Setting(own, f"{toolkit.name}'s conventions").fact("style", mel.style, FLAGS["style"]))
    return Audio(mel, rate, tuple(facts), unsure)


def reading(config: Config, name: str, doubts: list[str]) -> Setting | None:
    """A setting in samples or hertz. A highest frequency of None is half the sample rate, as in librosa."""
    is_edge, readings = name in ("fmin", "fmax"), dict[str, Any]()
    for source, found in config.stated(name):
        value = source.measure(name, found)
        if found.is_null:
            readings |= {found.origin: 0.0 if name == "fmin" else None} if is_edge else {}
        elif isinstance(value, int | float) and _LEAST.get(name, 1) <= value < 1e9 and (is_edge or value % 1 == 0):
            readings[found.origin] = value if is_edge else int(value)
        else:
            unit = "hertz" if name in _LEAST else "samples"
            doubts.append(f"{found.origin} is {found.shown!r}, expected a number of {unit}")
    if len(set(readings.values())) > 1:
        doubts.append(" but ".join(f"{origin} gives {shown(value)}" for origin, value in readings.items()))
        if name in (RATE, "hop"):  # For the others, the most trusted is a better guess than the stock value.
            return None
    return next((Setting(value, origin) for origin, value in readings.items()), None)


def _suspects(source: Source) -> list[Setting]:
    """The numbers under unknown names that look like those of a mel's settings."""
    found = map(source.find, filter(_SUSPECT.fullmatch, sorted(source.places.keys() - _KNOWN)))
    return [each for each in found if each and (each.number or 0) > 9]

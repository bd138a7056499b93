"""Reads a voice's sample rate and mel settings from its configs, and says what it could not follow."""

import re
from dataclasses import replace
from typing import Any

from trtwave.audio.settings import STOCK, MelSettings, Style, completed
from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import Config
from trtwave.checkpoints.facts import FLAGS, MEL_FLAGS, RATE, Audio, shown, warn
from trtwave.checkpoints.toolkits import AUTHORS, KEYS
from trtwave.errors import InputError

_LEAST = {RATE: 1000, "fmin": 0, "fmax": 1000}
"""Anything less is no frequency in hertz, but kilohertz, or a number whose thousands are set off by a point."""
_KNOWN = {name for setting in KEYS for name in AUTHORS.names(setting)}
_SUSPECT = re.compile(r"(?!.*(loss|channel|weight))(.*_)?(sampl\w*(rate|freq)|sr|hz|hop|win|fft|mel|f_?m(in|ax))(_.*)?")
"""The name of an unknown setting that is probably the mel's. It is reported, and its value is never used."""
_UNPUBLISHED = "no config gives it, and the model differs from those that were published at a single rate"


def read_audio(config: Config, bands: int | None, hop: int, style: Style, published_rate: int | None) -> Audio:
    """`bands` is None if the model takes no mel. `style` is its authors', and so is the rate, if it is their model."""
    doubts, toolkit = list(config.ignored), config.main.toolkit
    found = {name: each for name in (MEL_FLAGS if bands else [RATE]) if (each := reading(config, name, doubts))}
    if bands and (missing := [flag for name, flag in MEL_FLAGS.items() if name not in found]):
        doubts += [f"{each} may stand for one of {', '.join(missing)}" for each in _suspects(config)]
    for doubt in doubts:
        warn(f"{doubt}.")
    rate = found[RATE][0] if RATE in found else published_rate or MelSettings.sample_rate
    unsure = {} if RATE in found or (published_rate and not doubts) else {RATE: [*doubts, _UNPUBLISHED][0]}
    facts = [Fact(RATE, str(rate), "read", found[RATE][1], FLAGS[RATE])] if RATE in found else []
    if bands is None:
        return Audio(None, rate, tuple(facts), unsure)

    found = {name: (value, f"{toolkit.name}'s default") for name, value in toolkit.defaults.items()} | found
    if "window" in found:
        found.setdefault("n_fft", (1 << (found["window"][0] - 1).bit_length(), f"{found['window'][1]}, rounded up"))
    values = {RATE: rate, "bands": bands, "hop": hop, "style": style}
    for name in filter(found.__contains__, ("n_fft", "window", "fmax", "fmin")):
        value, origin = found[name]
        try:
            values[name] = getattr(completed(**values | {name: value}), name)
            facts.append(Fact(name, shown(values[name]), "read", origin, FLAGS[name]))
        except InputError:
            warn(f"Ignoring {origin}: {shown(value)} does not fit the other settings. Give {FLAGS[name]}.")
    own = config.front_end(mel := completed(**values))
    mel = replace(mel, style=next((name for name, stock in STOCK.items() if stock == own), own))
    if toolkit.front_end is not AUTHORS.front_end or own.unknown:
        facts.append(Fact("style", str(mel.style), "read", f"{toolkit.name}'s conventions", FLAGS["style"]))
    return Audio(mel, rate, tuple(facts), unsure)


def reading(config: Config, name: str, doubts: list[str]) -> tuple[Any, str] | None:
    """A setting's value and its origin. A highest frequency of None is half the sample rate, as in librosa."""
    is_edge, readings = name in ("fmin", "fmax"), dict[str, Any]()
    for source, found in config.stated(name):
        value = source.measure(name, found)
        if found.is_null:
            readings |= {found.origin: 0.0 if name == "fmin" else None} if is_edge else {}
        elif isinstance(value, int | float) and _LEAST.get(name, 1) <= value < 1e9 and (is_edge or value % 1 == 0):
            readings[found.origin] = value if is_edge else int(value)
        else:
            doubts.append(f"{found.origin} is {found.text!r}, no number of {'hertz' if name in _LEAST else 'samples'}")
    if len(set(readings.values())) > 1:
        doubts.append(" but ".join(f"{origin} gives {shown(value)}" for origin, value in readings.items()))
        if name in (RATE, "hop"):  # For the others, the most trusted is a better guess than the stock value.
            return None
    return next(((value, origin) for origin, value in readings.items()), None)


def _suspects(config: Config) -> list[str]:
    """What the configs of no known toolkit hold that looks like a setting of the mel."""
    plain = [source for source in config.sources if source.toolkit is AUTHORS]
    found = (
        source.find(name)
        for source in plain
        for name in sorted(source.places.keys() - _KNOWN)
        if _SUSPECT.fullmatch(name)
    )
    return [f"{each.origin}={each.text}" for each in found if each and (each.number or 0) > 9][:8]

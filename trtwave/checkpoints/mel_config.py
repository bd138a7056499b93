"""Reads a voice's mel settings from its configs, and says what it could not follow."""

from itertools import takewhile
from typing import NamedTuple

from trtwave.audio.settings import MelSettings, Style
from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import CHECKPOINT, Config, Setting, key_of, paths_of, setting_at, settings_in, warn
from trtwave.checkpoints.config_files import ConfigFile
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.facts import FLAGS, MEL_FLAGS, shown
from trtwave.checkpoints.mel_names import AUDIO_WORDS, DERIVED, FRONT_END, NAMES, OTHER_WORDS
from trtwave.errors import InputError

SAVED = "the saved model"

_MIN_RATE = 1000
_KNOWN = {key for keys in NAMES.values() for key in keys} | FRONT_END.keys()


class Reading(NamedTuple):
    value: float
    """In samples or hertz."""
    origin: str


class MelConfig:
    """The mel settings in all of a checkpoint's configs. `bands` and `hop` are the model's, where they are known."""

    def __init__(self, contents: Contents, bands: int | None, hop: int | None = None) -> None:
        self.bands, self.found = bands, dict[str, Reading]()
        self.sources: list[ConfigFile] = []
        """The configs that describe this model, in order of trust."""
        self._style: Setting | None = None
        sections = [_Section(source) for source in Config(contents).sources]
        for section in sections:
            if self._fits(section, hop):
                self._merge(section)
                self.sources.append(section.source)
        missing = [flag for name, flag in MEL_FLAGS.items() if name not in self.found]
        for section in sections:
            if any(section.source is source for source in self.sources):
                section.warn_of_the_rest(missing)

    def _fits(self, section: "_Section", hop: int | None) -> bool:
        """A config file with other bands or another hop is another model's, such as the one that makes the mels."""
        for name, own in ("bands", self.bands), ("hop", hop):
            theirs = section.found.get(name)
            if section.source.name != CHECKPOINT and theirs and own not in (None, theirs.value):
                clash = f"{theirs.origin} is {shown(theirs.value)}, and this model's is {own}"
                if section.source.named:
                    raise InputError(f"{clash}; give the config that it was trained with")
                warn(f"Ignoring {section.source.name}, which seems to be another model's: {clash}.")
                return False
        return True

    def _merge(self, section: "_Section") -> None:
        self._style = self._style or section.style
        for name, reading in section.found.items():
            first = self.found.setdefault(name, reading)
            if first.value != reading.value and not self.sources[0].named:
                warn(_disagreement(first, reading))

    def settings(self, hop: int, style: Style = "tacotron2") -> tuple[MelSettings | None, tuple[Fact, ...]]:
        """What was read, completed by the stock settings, and a fact for each setting that was read."""
        read = {name: reading.value for name, reading in self.found.items() if name != "bands"}
        if not read:
            return None, ()
        rate = int(read.get("sample_rate", MelSettings.sample_rate))
        window = int(read.get("window", read.get("n_fft", MelSettings.window)))
        n_fft = int(read.get("n_fft", 1 << (window - 1).bit_length()))
        fmin, fmax = read.get("fmin", MelSettings.fmin), read.get("fmax", min(MelSettings.fmax, rate / 2))
        style = self._style.value if self._style else style
        try:
            mel = MelSettings(rate, n_fft, hop, window, self.bands or MelSettings.bands, fmin, fmax, style)
        except InputError as error:
            warn(f"Ignoring the checkpoint's mel settings. {error}")
            return None, ()
        flags = ((name, flag) for name, flag in MEL_FLAGS.items() if name in read)
        facts = [Fact(name, shown(read[name]), "read", self.found[name].origin, flag) for name, flag in flags]
        return mel, (*facts, self._style.fact("style", style, FLAGS["style"])) if self._style else tuple(facts)


class _Section:
    """One config's audio settings: those beside its hop or sample rate, and else the nearest to them."""

    def __init__(self, source: ConfigFile) -> None:
        self.source, self.found = source, dict[str, Reading]()
        self.style: Setting | None = None
        self._paths = paths_of(source, _KNOWN)
        anchors = [path for name in ("hop", *NAMES) for path in self._paths if key_of(path) in NAMES[name]]
        anchors = [path for path in anchors if not setting_at(source, path).is_null]
        self._home = anchors[0].split(".")[:-1] if anchors else None
        if self._home is None:
            return
        for name in NAMES:
            self._read(name)
        if any(key_of(path) == "n_window_stride" for path in self._paths):
            self.found.setdefault("fmax", Reading(self._rate / 2, f"{source.name}, by NeMo's default"))
            self.style = Setting("tacotron2", f"{source.name}, by NeMo's default")
        for path in paths_of(source, ["exact_pad"])[:1]:
            padding = setting_at(source, path)
            self.style = Setting("hifigan" if padding.text.lower() == "true" else "tacotron2", padding.origin)

    @property
    def _rate(self) -> float:
        return self.found["sample_rate"].value if "sample_rate" in self.found else MelSettings.sample_rate

    def _distance(self, path: str) -> tuple[int, int]:
        section = path.split(".")[:-1]
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(section, self._home or [], strict=False))
        return -len(list(shared)), len(section)

    def _read(self, name: str) -> None:
        paths = [path for key in NAMES[name] for path in self._paths if key_of(path) == key]
        nearest = min(map(self._distance, paths), default=None)
        readings = [(path, self._reading(name, path)) for path in paths if self._distance(path) == nearest]
        for path, reading in readings:
            if reading and self.found.setdefault(name, reading).value != reading.value and key_of(path) not in DERIVED:
                warn(_disagreement(self.found[name], reading))

    def _reading(self, name: str, path: str) -> Reading | None:
        setting, key = setting_at(self.source, path), key_of(path)
        if setting.is_null:  # As in librosa, a highest frequency of null is half the sample rate.
            return Reading(self._rate / 2, setting.origin) if name == "fmax" else None
        value = setting.number
        if value is not None and name in ("hop", "window") and (key.endswith("_ms") or 0 < value < 1):
            value = float(int(value * self._rate / (1000 if key.endswith("_ms") else 1) + 1e-6))
        elif value is not None and key == "num_freq":
            value = 2 * (value - 1)
        whole = value is not None and value.is_integer() and value >= (_MIN_RATE if name == "sample_rate" else 1)
        if value is not None and value < 1e9 and (whole or name in ("fmin", "fmax")):
            return Reading(value, setting.origin)
        unit = "hertz" if name in ("sample_rate", "fmin", "fmax") else "bands" if name == "bands" else "samples"
        remedy = f" Give {flag}." if (flag := (MEL_FLAGS | {"hop": "--hop"}).get(name)) else ""
        warn(f"Ignoring {setting.origin}, which is {setting.text!r} and no number of {unit}.{remedy}")
        return None

    def warn_of_the_rest(self, missing: list[str]) -> None:
        """Names the keys that were not understood, if a setting that they might have given is left to assumption."""
        beside: dict[str, Setting] = {}
        unknown: dict[str, str] = {}
        for path in settings_in(self.source):
            key, at_home = key_of(path), path.split(".")[:-1] == self._home
            if at_home and key in FRONT_END:
                beside[key] = setting_at(self.source, path)
            elif key not in _KNOWN and self._may_be_audio(path, at_home):
                setting = setting_at(self.source, path)
                if setting.number is not None:
                    unknown[path] = setting.text
        if others := [f"{key}={each.text}" for key, each in beside.items() if each.text.lower() not in FRONT_END[key]]:
            warn(f"The voice was trained on mels with {', '.join(others)}, unlike trtwave's. Use its own front end.")
        if missing and unknown:
            paths = sorted(unknown, key=lambda path: (not AUDIO_WORDS.search(key_of(path)), path))
            listed = ", ".join(f"{path}={unknown[path]}" for path in paths[:8]) + (", ..." if paths[8:] else "")
            warn(
                f"In {self.source.name}, trtwave does not know {listed}. "
                f"If any is a setting of the mel, give it as one of {', '.join(missing)}."
            )
        elif missing and self.source.named and not self.found:
            warn(f"{self.source.name} has no mel setting that trtwave knows. Give them as {', '.join(missing)}.")

    def _may_be_audio(self, path: str, at_home: bool) -> bool:
        key = key_of(path)
        if AUDIO_WORDS.search(key):
            return not any(word in key for word in ("loss", "channel", "weight", "lambda"))
        return at_home and not OTHER_WORDS.search(key)


def _disagreement(taken: Reading, other: Reading) -> str:
    return f"Taking {shown(taken.value)} from {taken.origin}, though {other.origin} gives {shown(other.value)}."


def saved_facts(mel: MelSettings | None) -> tuple[Fact, ...]:
    """The facts of the settings that `Model.save` recorded."""
    if mel is None:
        return ()
    return tuple(Fact(name, shown(getattr(mel, name)), "read", SAVED, flag) for name, flag in FLAGS.items())

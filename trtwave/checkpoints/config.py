"""Looks settings up in a checkpoint and in the configs that describe it, each by its own toolkit's names."""

import math
import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os.path import commonprefix
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from trtwave.audio.settings import FrontEnd, MelSettings
from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config_files import ConfigFile
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.facts import CHECKPOINT, RATE
from trtwave.checkpoints.toolkits import AUTHORS, KEYS, TOOLKITS, Toolkit
from trtwave.errors import InputError

_ELSEWHERE = re.compile("loss|discriminator|optim|pitch|energy|speaker_enc", re.IGNORECASE)
"""Sections that use the names of a vocoder's settings for their own."""
_REFERENCE = re.compile(r"\$\{(?:model\.)?\.*([\w.]+)\}|<(\w+)>")
"""OmegaConf's `${sample_rate}`, and HyperPyYAML's `!ref <sample_rate>`."""

T = TypeVar("T")


class Setting(NamedTuple):
    value: Any
    origin: str
    """As in `config.json: data.sampling_rate`."""

    @property
    def text(self) -> str:
        """A plain value as a short string. torch keeps a 1-D convolution's settings in tuples of one."""
        value = self.value[0] if isinstance(self.value, list | tuple) and len(self.value) == 1 else self.value
        value = value.item() if isinstance(value, np.ndarray) else value
        plain = value is None or isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 1e18)
        return str(value).strip()[:200] if plain else type(value).__name__

    @property
    def is_null(self) -> bool:
        return self.text.lower() in ("none", "null", "~", "")

    @property
    def shown(self) -> str:
        """Any value as a config would spell it, for a message."""
        # YAML's aliases can make a small file stand for a list too long to print.
        spelt = reprlib.repr(self.value) if isinstance(self.value, list | tuple | dict) else self.text
        return spelt[:80].translate(str.maketrans("()", "[]", "'")).replace(",]", "]")

    @property
    def number(self) -> float | None:
        """None unless it is a finite number of 0 or more."""
        try:
            number = float(self.text)
        except ValueError:
            return None
        return number if 0 <= number < math.inf else None

    def converted(self, kind: type[T], expected: str) -> T:
        """The value as such a type. YAML's numbers are still strings, and a boolean may be spelled in any case."""
        value = self.text.lower().replace("_", "") if kind in (bool, int, float) else self.value
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError:
            raise InputError(f"{self.origin} is {self.shown}, expected {expected}") from None

    def fact(self, name: str, value: object, flag: str = "") -> Fact:
        return Fact(name, str(value), "read", self.origin, flag)


class Source:
    """One config. Its toolkit is the one whose `marks` it has, or else the one that the tensors' names show."""

    def __init__(self, file: ConfigFile, toolkit: Toolkit) -> None:
        self.file, self.places = file, dict[str, list[list[str]]]()
        """By name in lower case, the path of each setting that may be the vocoder's."""
        for path, value in file.entries.items():
            is_tensor = isinstance(value, np.ndarray) and value.size != 1
            if not (is_tensor or isinstance(value, Mapping) or _ELSEWHERE.search(path.rpartition(".")[0])):
                self.places.setdefault(path.rpartition(".")[2].strip().lower(), []).append(path.split("."))
        self.toolkit = toolkit = next((each for each in TOOLKITS if self.places.keys() & each.marks.split()), toolkit)
        anchors = next(filter(None, map(self.places.get, toolkit.names("hop") + toolkit.names(RATE))), [[""]])
        self.home = min(anchors, key=lambda path: (toolkit.section not in path, len(path), path))[:-1]
        """The section that describes the audio: that of the hop, or else of the rate."""

    def find(self, *names: str) -> Setting | None:
        """The setting with any of these names. Ties go to the nearest to `home`, the least nested, and one not null."""
        paths = [path for name in names for path in sorted(self.places.get(name, []))]
        paths.sort(key=lambda path: (-len(commonprefix([path[:-1], self.home])), len(path), self._at(path).is_null))  # noqa: RUF071 (these are lists)
        return self._at(paths[0]) if paths else None

    def get(self, setting: str) -> Setting | None:
        """A setting of `KEYS` under any of its names, or any other under its own."""
        return self.find(*self.toolkit.names(setting) or [setting])

    def at_home(self, name: str) -> Setting | None:
        """The setting of this name in the `home` section itself."""
        return next((self._at(path) for path in self.places.get(name, []) if path[:-1] == self.home), None)

    def option(self, name: str, default: T) -> T:
        """A setting in the `home` section, in the type of its default. Null is False, 0 or the empty string."""
        setting, kind = self.at_home(name), type(default)
        if setting is None or setting.is_null:
            return default if setting is None else kind()
        return Setting(setting.text, setting.origin).converted(kind, "true or false" if kind is bool else "a number")

    def measure(self, setting: str, found: Setting) -> Any:
        """`found` as a number of samples or hertz, or as nested tuples of numbers. None if it is anything else."""
        if (number := found.number) is None or isinstance(found.value, list | tuple):
            with suppress(InputError):
                return found.converted(tuple[int | tuple[int, ...], ...], "whole numbers")
        elif setting in ("hop", "window") and ((in_ms := found.origin.endswith("_ms")) or number < 1):
            rate = ((stated := self.get(RATE)) and stated.number) or MelSettings.sample_rate
            return int(min(number * rate, 1e12) / (1000 if in_ms else 1) + 1e-6)
        return 2 * (number - 1) if number and found.origin.endswith("num_freq") else number

    def _at(self, path: list[str]) -> Setting:
        """The setting, or the one that it refers to."""
        entries, seen = self.file.entries, [".".join(path)]
        while isinstance(value := entries[seen[-1]], str) and (reference := _REFERENCE.fullmatch(value)):
            name = f".{reference[1] or reference[2]}"
            targets = [other for other in entries if f".{other}".endswith(name) and other not in seen]
            if not targets or len(seen) > 8:
                break
            seen.append(min(targets, key=len))
        return Setting(value, f"{self.file.name}: {seen[0]}")


class Config:
    """A checkpoint's configs, in order of trust: the one that was given, its own entries, and those beside it.

    `sizes` is what the tensors show, by setting. A config that states another value belongs to another model. The one
    exception is `channels`, which may differ in a config that was given or that has one of the usual names.
    """

    def __init__(self, contents: Contents, sizes: Mapping[str, Any], toolkit: Toolkit = AUTHORS) -> None:
        self.folder = contents.path.parent if contents.path else None
        self.ignored: list[str] = []
        """Why each config that may be this model's was not used."""
        self._sizes = {name: size for name, size in sizes.items() if size is not None}
        inside = Source(ConfigFile(CHECKPOINT, contents.entries, "inside"), toolkit)
        files = self._chosen([Source(each, toolkit) for each in contents.configs])
        self.sources = sorted([inside, *files], key=lambda each: each.file.kind != "given")
        self.main = max(self.sources, key=lambda each: (each.toolkit is not toolkit, each.get("hop") is not None))
        """The one that describes the front end."""

    def find(self, *settings: str) -> Setting | None:
        return next(filter(None, (source.get(each) for source in self.sources for each in settings)), None)

    def stated(self, setting: str) -> Iterator[tuple[Source, Setting]]:
        """Each config's value for a setting, or only the most trusted if the user gave a config.

        One config may state the rate under two names, and both are returned.
        """
        sources = [each for each in self.sources if each.get(setting)]
        for source in sources[:1] if self.sources[0].file.kind == "given" else sources:
            twins = map(source.at_home, source.toolkit.names(RATE) if setting == RATE else ())
            yield from ((source, found) for found in (source.get(setting), *twins) if found)

    def front_end(self, source: Source, mel: MelSettings) -> FrontEnd:
        try:
            return source.toolkit.front_end(source, mel, self.folder)
        except InputError as error:
            return FrontEnd(source.toolkit.name, unknown=str(error))

    def check_hop(self, hop: int) -> None:
        if (setting := self.main.get("hop")) and self.main.measure("hop", setting) not in (None, hop):
            raise InputError(f"{setting.origin} is {setting.shown}, and its strides make a hop of {hop}; correct it")

    def _chosen(self, sources: list[Source]) -> list[Source]:
        """The config files that describe this model. Raises an `InputError` if they disagree."""
        usable = []
        for source in sources:
            name, by_name = source.file.name, source.file.kind != "other"
            if reason := source.file.fault or (by_name and self._clash(source, "channels")):
                if source.file.kind == "given":
                    raise InputError(f"{reason}; give the config that it was trained with")
                self.ignored.append(f"{name} cannot be used: {reason.removeprefix(f'{name}: ')}")
            elif by_name or (not self._clash(source) and any(map(source.get, self._sizes.keys() - {"bands", "hop"}))):
                usable.append(source)
        # One named after the checkpoint comes first, and then one whose `channels` fit too.
        usable = [each for each in usable if each.file.kind == "namesake" and any(map(each.get, KEYS))] or usable
        usable = [each for each in usable if not self._clash(each) and any(map(each.get, KEYS))] or usable
        if any(each.file.fault and each.file.kind != "other" for each in sources):
            usable = [each for each in usable if each.file.kind != "other"]  # The broken one may be the model's own.
        if any(each.get(RATE) for each in usable):  # The rate is known, so the unusable ones need no warning.
            self.ignored.clear()
        options = [name for each in usable if each.toolkit.section for name in each.places if each.at_home(name)]
        for name in [*KEYS, *options]:
            stated = {it.origin: each.measure(name, it) or it.text for each in usable if (it := each.get(name))}
            if len(set(stated.values())) > 1:
                raise InputError(f"several configs fit it, and {' and '.join(stated)} differ; name one with --config")
        return usable

    def _clash(self, source: Source, excepted: str = "") -> str | None:
        """How a config contradicts the tensors, or None."""
        for name, size in self._sizes.items():
            if name != excepted and (found := source.get(name)) and source.measure(name, found) not in (None, size):
                return f"{found.origin} is {found.shown}, and this model's is {Setting(size, '').shown}"
        return None

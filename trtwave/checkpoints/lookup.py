"""Looks a setting up in one config, by its exact name."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config_files import ConfigFile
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
        return str(self.value)[:80].translate(str.maketrans("()", "[]", "'")).replace(",]", "]")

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


class Lookup:
    """Of several settings of one name, it takes the nearest to `home`, and then the least nested."""

    def __init__(self, file: ConfigFile) -> None:
        self.file, self.home = file, list[str]()
        """`home` is the path of the section that describes the audio."""
        self.places: dict[str, list[list[str]]] = {}
        """By name in lower case, the path of each setting that may be the vocoder's."""
        for path, value in file.entries.items():
            is_tensor = isinstance(value, np.ndarray) and value.size != 1
            if not (is_tensor or isinstance(value, Mapping) or _ELSEWHERE.search(path.rpartition(".")[0])):
                self.places.setdefault(path.rpartition(".")[2].strip().lower(), []).append(path.split("."))

    def settle_in(self, names: Iterable[str], section: str) -> None:
        """Makes `home` the section of the first of these settings that is there, preferring one named `section`."""
        paths = next(filter(None, map(self.places.get, names)), [[""]])
        self.home = min(paths, key=lambda path: (section not in path, len(path), path))[:-1]

    def find(self, *names: str) -> Setting | None:
        """Of those that are equally near, it takes the first name whose value is not null."""
        found = [(path, self._at(".".join(path))) for name in names for path in sorted(self.places.get(name, []))]
        found.sort(key=lambda each: (-self._shared(each[0]), len(each[0]), each[1].is_null))
        return found[0][1] if found else None

    def at_home(self, name: str) -> Setting | None:
        return next((self._at(".".join(path)) for path in self.places.get(name, []) if path[:-1] == self.home), None)

    def option(self, name: str, default: T) -> T:
        """A setting at home, in the type of its default. Null is False, 0 or the empty string."""
        setting, kind = self.at_home(name), type(default)
        if setting is None or setting.is_null:
            return default if setting is None else kind()
        return Setting(setting.text, setting.origin).converted(kind, "true or false" if kind is bool else "a number")

    def _shared(self, path: list[str]) -> int:
        """How many of the sections that lead to it lead home too."""
        return max(count for count in range(len(path)) if path[:count] == self.home[:count])

    def _at(self, path: str) -> Setting:
        """The setting, or the one that it refers to."""
        entries, seen = self.file.entries, [path]
        while isinstance(value := entries[seen[-1]], str) and (reference := _REFERENCE.fullmatch(value)):
            name = f".{reference[1] or reference[2]}"
            targets = [other for other in entries if f".{other}".endswith(name) and other not in seen]
            if not targets or len(seen) > 8:
                break
            seen.append(min(targets, key=len))
        return Setting(value, f"{self.file.name}: {path}")

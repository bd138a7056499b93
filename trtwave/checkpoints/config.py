"""Looks settings up in a checkpoint and in the configs that go with it."""

import math
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config_files import ConfigFile
from trtwave.checkpoints.containers import Contents
from trtwave.errors import TrtwaveWarning

CHECKPOINT = "the checkpoint"
NULLS = "none", "null", "~", ""

_ELSEWHERE = re.compile("loss|discriminator|optim|pitch|energy|speaker_enc", re.IGNORECASE)
"""Sections that use the names of a vocoder's settings for their own."""
_REFERENCE = re.compile(r"\$\{(?:model\.)?\.*([\w.]+)\}|<(\w+)>")
"""OmegaConf's `${sample_rate}`, and HyperPyYAML's `!ref <sample_rate>`."""


class Setting(NamedTuple):
    value: Any
    origin: str
    """As in `config.json: data.sampling_rate`."""

    @property
    def text(self) -> str:
        """A plain value as a short string. torch keeps a 1-D convolution's settings in tuples of one."""
        value = self.value[0] if isinstance(self.value, list | tuple) and len(self.value) == 1 else self.value
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        plain = value is None or isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 1e18)
        return str(value).strip()[:80] if plain else type(value).__name__

    @property
    def is_null(self) -> bool:
        return self.text.lower() in NULLS

    @property
    def number(self) -> float | None:
        """None unless it is a finite number of 0 or more."""
        try:
            number = float(self.text)
        except ValueError:
            return None
        return number if 0 <= number < math.inf else None

    def fact(self, name: str, value: object, flag: str = "") -> Fact:
        return Fact(name, str(value), "read", self.origin, flag)


class Config:
    """In order of trust: the config that the user named, the checkpoint's own entries, and the configs beside it."""

    def __init__(self, contents: Contents) -> None:
        own = ConfigFile(CHECKPOINT, contents.entries)
        self.sources = sorted([own, *contents.configs], key=lambda source: not source.named)

    def find(self, *names: str) -> Setting | None:
        """The first setting of any of these names, in whatever section. A list is one setting."""
        return next((setting_at(source, path) for source in self.sources for path in paths_of(source, names)), None)


def key_of(path: str) -> str:
    return path.rpartition(".")[2].strip().lower()


def settings_in(source: ConfigFile) -> Iterator[str]:
    """The paths of the entries that may be the vocoder's settings."""
    for path, value in source.entries.items():
        is_tensor = isinstance(value, np.ndarray) and value.size != 1
        if not (is_tensor or isinstance(value, Mapping) or _ELSEWHERE.search(path.rpartition(".")[0])):
            yield path


def paths_of(source: ConfigFile, names: Collection[str]) -> list[str]:
    """Where settings of these names are: a front end's section first, and then the least nested."""
    paths = [path for path in settings_in(source) if key_of(path) in names]
    return sorted(paths, key=lambda path: ("preprocessor" not in path, path.count("."), len(path), path))


def setting_at(source: ConfigFile, path: str) -> Setting:
    """The setting, or the one that it refers to."""
    value, seen = source.entries[path], {path}
    while isinstance(value, str) and (reference := _REFERENCE.fullmatch(value)):
        name = f".{reference[1] or reference[2]}"
        targets = [other for other in source.entries if f".{other}".endswith(name) and other not in seen]
        if not targets or len(seen) > 8:
            break
        seen.add(target := min(targets, key=len))
        value = source.entries[target]
    return Setting(value, f"{source.name}: {path}")


def warn(message: str) -> None:
    """Reports a doubt about a checkpoint that loads all the same."""
    warnings.warn(message, TrtwaveWarning, stacklevel=3)

"""Chooses the configs that describe a checkpoint, and reads each as its toolkit does."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trtwave.audio.settings import FrontEnd, MelSettings
from trtwave.checkpoints.config_files import ConfigFile
from trtwave.checkpoints.containers import Contents
from trtwave.checkpoints.facts import CHECKPOINT, RATE, warn
from trtwave.checkpoints.lookup import Lookup, Setting
from trtwave.checkpoints.toolkits import AUTHORS, KEYS, TOOLKITS, Toolkit
from trtwave.errors import InputError


class Source(Lookup):
    """One config, with the toolkit that wrote it: the one whose mark it has, or else that of the tensors."""

    def __init__(self, file: ConfigFile, toolkit: Toolkit) -> None:
        super().__init__(file)
        self.toolkit = next((each for each in TOOLKITS if self.places.keys() & each.marks.split()), toolkit)
        self.settle_in(self.toolkit.names("hop") + self.toolkit.names(RATE), self.toolkit.section)

    def get(self, setting: str) -> Setting | None:
        """A setting of `KEYS` under any of its names, or any other under its own."""
        return self.find(*self.toolkit.names(setting) or [setting])

    def value(self, setting: str) -> Any:
        return (found := self.get(setting)) and self.measure(setting, found)

    def measure(self, setting: str, found: Setting) -> Any:
        """Its number, in samples or hertz, or its nested tuples of numbers. None if it is anything else."""
        if (number := found.number) is None or isinstance(found.value, list | tuple):
            with suppress(InputError):
                return found.converted(tuple[int | tuple[int, ...], ...], "whole numbers")
        elif setting in ("hop", "window") and ((in_ms := found.origin.endswith("_ms")) or number < 1):
            rate = ((stated := self.get(RATE)) and stated.number) or MelSettings.sample_rate
            return int(min(number * rate, 1e12) / (1000 if in_ms else 1) + 1e-6)
        return 2 * (number - 1) if number and found.origin.endswith("num_freq") else number


class Config:
    """A checkpoint's configs, in order of trust: the one that was given, its own entries, and those beside it.

    `sizes` is what the tensors show, by setting. A config that states another value is another model's. Only the
    width, `channels`, may differ, in a config that is the checkpoint's by its name.
    """

    def __init__(self, contents: Contents, sizes: Mapping[str, Any], toolkit: Toolkit = AUTHORS) -> None:
        self.folder = contents.path.parent if contents.path else None
        self.ignored: list[str] = []
        """Why each config that may be this model's was not used."""
        self._sizes = {name: size for name, size in sizes.items() if size is not None}
        inside = Source(ConfigFile(CHECKPOINT, contents.entries, "inside"), toolkit)
        files = [Source(each, toolkit) for each in contents.configs]
        self._is_given = any(each.kind == "given" for each in contents.configs)
        if self._is_given and (clash := self._clash(files[0], "channels")):
            raise InputError(f"{clash}; give the config that it was trained with")
        self.sources = [*files, inside] if self._is_given else [inside, *self._chosen(files)]
        self.main = max(self.sources, key=lambda each: (each.toolkit is not toolkit, each.get("hop") is not None))
        """The one that describes the front end."""

    def find(self, *settings: str) -> Setting | None:
        return next(filter(None, (source.get(each) for source in self.sources for each in settings)), None)

    def stated(self, setting: str) -> list[tuple[Source, Setting]]:
        """What each config says, unless one was given that says it. A config may give the rate under two names."""
        twins = [(each, each.at_home(name)) for each in self.sources for name in each.toolkit.names(RATE)]
        pairs = [(each, each.get(setting)) for each in self.sources] + (twins if setting == RATE else [])
        stated = [(source, found) for source, found in pairs if found]
        return [each for each in stated if each[0] is stated[0][0]] if self._is_given else stated

    def check_hop(self, hop: int) -> None:
        if (setting := self.main.get("hop")) and self.main.value("hop") not in (None, hop):
            raise InputError(f"{setting.origin} is {setting.shown}, and its strides make a hop of {hop}; correct it")

    def front_end(self, mel: MelSettings) -> FrontEnd:
        def of(source: Source) -> FrontEnd:
            try:
                return source.toolkit.front_end(source, mel, self.folder)
            except InputError as error:
                return FrontEnd(source.toolkit.name, unknown=str(error))

        own = of(self.main)
        for other, _ in self.stated("hop"):
            if other.toolkit is self.main.toolkit and of(other) != own:
                warn(f"Taking the mel of {self.main.file.name}, though {other.file.name} differs. --config chooses.")
        return own

    def _chosen(self, sources: list[Source]) -> list[Source]:
        usable = []
        for source in sources:
            name, by_name = source.file.name, source.file.kind != "other"
            if reason := source.file.fault or (by_name and self._clash(source, "channels")):
                self.ignored.append(f"{name} cannot be used: {reason.removeprefix(f'{name}: ')}")
            elif by_name or (not self._clash(source) and any(map(source.get, self._sizes.keys() - {"bands", "hop"}))):
                usable.append(source)
        usable = [each for each in usable if each.file.kind == "namesake" and any(map(each.get, KEYS))] or usable
        usable = [each for each in usable if not self._clash(each) and any(map(each.get, KEYS))] or usable
        if any(each.file.fault and each.file.kind != "other" for each in sources):
            usable = [each for each in usable if each.file.kind != "other"]  # The broken one may be the model's own.
        if any(each.get(RATE) for each in usable):
            self.ignored.clear()
        options = [name for each in usable if each.toolkit.section for name in each.places if each.at_home(name)]
        for name in [*KEYS, *options]:
            stated = {found.origin: each.value(name) or found.text for each in usable if (found := each.get(name))}
            if len(set(stated.values())) > 1:
                raise InputError(f"several configs fit it, and {' and '.join(stated)} differ; name one with --config")
        return usable

    def _clash(self, source: Source, excepted: str = "") -> str | None:
        for name, size in self._sizes.items():
            if name != excepted and (found := source.get(name)) and source.value(name) not in (None, size):
                return f"{found.origin} is {found.shown}, and this model's is {Setting(size, '').shown}"
        return None

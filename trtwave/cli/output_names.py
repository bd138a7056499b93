"""Names the outputs of a command that turns many files into many files."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from trtwave.cli import console
from trtwave.errors import InputError


class OutputNames:
    """Gives each output the path `folder/STEM + ending`, numbering the stem if it is taken by an output or an input."""

    def __init__(self, folder: Path, ending: str, inputs: Sequence[Path]) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, and -o takes a folder. Give another name.")
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._ending = folder, ending
        # Case is folded, since many file systems fold it.
        self._wanted = {(path.stem + ending).casefold() for path in inputs}
        # `Path.exists` would raise for an input that cannot be reached, which must not stop the others.
        self._taken = {path.name.casefold() for path in filter(os.path.exists, inputs) if path.parent.samefile(folder)}
        # Each stem resumes its count, or n inputs of one name would take n * n steps.
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(2))

    def take(self, source: Path, utterance: str = "") -> Path:
        """The path for the output of `source`, or of the utterance of that name in it."""
        stem = f"{source.stem}_{utterance}" if utterance else source.stem
        name = plain = stem + self._ending
        if name.casefold() in self._taken or (utterance and name.casefold() in self._wanted):
            numbered = (f"{stem}_{number}{self._ending}" for number in self._numbers[stem.casefold()])
            name = next(name for name in numbered if not self._is_spoken_for(name))
            console.warning(f"{source}: {plain} belongs to another file, so this is {name}.")
        self._taken.add(name.casefold())
        return self._folder / name

    def _is_spoken_for(self, name: str) -> bool:
        return name.casefold() in self._taken or name.casefold() in self._wanted

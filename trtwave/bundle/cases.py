"""Inputs with the reference's audio for them, and the file in which a bundle keeps its golden ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.shapes import Shape
from trtwave.core.arrays import Array
from trtwave.core.collector import COLLECTOR_PAUSED

MEL, AUDIO = "mel", "audio"
"""The names of a mel vocoder's input, and of every engine's output."""

Inputs = Mapping[str, Array]
"""An engine's inputs, by name. Each is float32."""


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    inputs: Inputs
    """In the engine form: each is [batch, channels, length]."""
    audio: NDArray[np.float32]
    """[batch, frames * hop]."""
    lead: str = MEL
    """The name of the input that has one row for each frame: `Spec.lead`."""

    @property
    def mel(self) -> NDArray[np.float32]:
        return np.asarray(self.inputs[self.lead])

    def utterances(self) -> list[Inputs]:
        """The inputs of each utterance, without the batch axis."""
        return [{name: array[row] for name, array in self.inputs.items()} for row in range(len(self.audio))]

    @property
    def shape(self) -> Shape:
        batch, _, frames = self.inputs[self.lead].shape
        return Shape(batch, frames)

    @property
    def hop(self) -> int:
        return int(self.audio.shape[1]) // self.shape.frames


def stacked(utterances: Sequence[Inputs]) -> Inputs:
    """The inputs of utterances of one length, as a batch."""
    return {name: np.stack([each[name] for each in utterances]) for name in utterances[0]}


def write_cases(path: Path, cases: Iterable[Case]) -> None:
    """Each array is named `CASE.INPUT`. A case's lead comes first, and its audio last."""
    arrays: dict[str, Any] = {}
    for case in cases:
        for name in (case.lead, *case.inputs):
            arrays[f"{case.name}.{name}"] = case.inputs[name]
        arrays[case.name if AUDIO in case.inputs else f"{case.name}.{AUDIO}"] = case.audio
    np.savez(path, **arrays)


def read_cases(path: Path) -> list[Case]:
    cases: defaultdict[str, dict[str, NDArray[np.float32]]] = defaultdict(dict)
    with COLLECTOR_PAUSED, np.load(path) as arrays:
        for key in arrays.files:
            case, _, name = key.partition(".")
            cases[case][name] = arrays[key]
    return [Case(name, audio=each.popitem()[1], inputs=each, lead=next(iter(each))) for name, each in cases.items()]

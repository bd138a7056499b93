"""Reads any file that a command takes as a voice's input into utterances: mels, named inputs, or a recording."""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from trtwave.audio import inputs
from trtwave.audio.conventions import SCALES, rescale, whole_doubt
from trtwave.audio.mel_files import Container, read_container
from trtwave.audio.mel_reader import MelReader, UnclearSquareError
from trtwave.audio.orientation import consensus
from trtwave.audio.settings import MelSettings
from trtwave.cli.workers import MainProcessOnlyError
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import InputError
from trtwave.models.interface import Spec
from trtwave.runtime.encoder import Encoder
from trtwave.runtime.inputs import EngineForm, InputReader
from trtwave.runtime.vocoder import Vocoder

_CONSULTED = 128
"""The most files that are read to learn whether frames or bands come first. They are spread over the whole list."""
_SAY_WHICH = "Say which comes first, with --frames-first or --bands-first."


class Utterance(NamedTuple):
    name: str
    """Its key or its index in the file, in a spelling that suits a file's name. Empty if the file holds no other."""
    inputs: EngineForm
    """Without a batch axis. A mel may be of any float type, and mapped and not yet read."""
    frames: int
    doubt: str | None
    """What seems wrong with its mel, judged whole."""


def add_reading_options(add: Callable[..., object]) -> None:
    add("--mel-scale", choices=SCALES, help="the logarithm that mel files hold (default: the voice's own)")
    for flag, axes in ("--frames-first", "[frames, bands]"), ("--bands-first", "[bands, frames]"):
        add(flag, action=_Orientation, dest="frames_first", nargs=0, help=f"a square mel lies as {axes}")


class _Orientation(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, *_: Any, **__: Any) -> None:
        frames_first = self.option_strings == ["--frames-first"]
        if namespace.frames_first not in (None, frames_first):
            parser.error("--frames-first and --bands-first contradict each other")
        namespace.frames_first = frames_first


class _AbsentEncoder:
    """An encoder stays in the main process. It takes far longer than the files, and runs well in threads."""

    @property
    def inputs(self) -> NoReturn:
        raise MainProcessOnlyError


@dataclass
class UtteranceReader:
    """Reads files for one voice, from any thread or process. Its errors do not name the file."""

    spec: Spec
    settings: MelSettings | None
    scale: str | None = None
    frames_first: bool | None = None
    others: Sequence[str] = ()
    """Files of the same command, which may show how a square mel lies."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Of the mel settings, for recordings."""
    encoder: Encoder | None = None
    """The head of a whole model, if the bundle has one."""

    def __post_init__(self) -> None:
        inputs.check_scale(self.scale, self.spec.takes_log_mel)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"encoder": self.encoder and _AbsentEncoder()}

    @classmethod
    def of(
        cls, vocoder: Vocoder, args: argparse.Namespace, paths: Sequence[Path], overrides: Mapping[str, Any]
    ) -> Self:
        """With the options of `add_reading_options`."""
        scale, frames_first = args.mel_scale, args.frames_first
        others = list(map(str, paths[:: len(paths) // _CONSULTED + 1]))
        return cls(vocoder.spec, vocoder.mel_settings, scale, frames_first, others, overrides, vocoder.encoder)

    def __call__(self, path: Path, progress: Progress = SILENT) -> list[Utterance]:
        container, lead = read_container(path), self.spec.lead
        if container is None:
            if len(self.spec.given) > 1:
                raise InputError(
                    f"this voice takes {self._wanted}, and a recording cannot give them; save them as .npz"
                )
            settings = inputs.recording_settings(self.settings if self.spec.takes_log_mel else None, self.overrides)
            return [self._utterance("", {lead.name: inputs.mel_of_recording(path, settings, progress)})]
        found = self._named(container) or self._encoded(container) or self._mels(container)
        if left := inputs.left_out(container, found.keys):
            progress.note(f"{path}: left out {left}, as no {found.kind}.")
        return [
            self._utterance(name, arrays | {lead.name: rescale(arrays[lead.name], self.scale, self.settings)})
            for name, arrays in found.utterances
        ]

    @property
    def _wanted(self) -> str:
        return ", ".join(each.name for each in self.spec.given)

    @property
    def _takes_one_mel(self) -> bool:
        """Whether the only input is a matrix of floats, as a mel is. It may then have any key, and be transposed."""
        lead = self.spec.lead
        return len(self.spec.given) == 1 and lead.dtype == "float32" and lead.layout in ("ct", "tc")

    def _mels(self, container: Container) -> inputs.Found:
        lead, log_mel, encoder = self.spec.lead, self.spec.takes_log_mel, self.encoder
        has_floats = any(array.dtype.kind == "f" and array.ndim > 1 for _, array in container.arrays)
        if not self._takes_one_mel or (encoder and not has_floats):
            whole = f", or the whole model's {', '.join(each.name for each in encoder.inputs)}" if encoder else ""
            raise InputError(
                f"this file holds {inputs.contents(container)}, expected arrays named {self._wanted}{whole}; "
                "`trtwave inspect` gives their shapes"
            )
        try:
            return inputs.find_mels(container, lead.name, lead.channels, self.frames_first, log_mel)
        except UnclearSquareError as error:
            if self._others_frames_first is None:
                raise InputError(f"{error} {_SAY_WHICH}") from None
            return inputs.find_mels(container, lead.name, lead.channels, self._others_frames_first, log_mel)

    @cached_property
    def _others_frames_first(self) -> bool | None:
        def orientations() -> Iterator[bool]:
            for path in map(Path, self.others):
                with suppress(InputError):
                    if container := read_container(path):
                        yield from inputs.orientations(container, self.spec.bands)

        return consensus(orientations())

    def _named(self, container: Container) -> inputs.Found | None:
        if self._takes_one_mel:
            return None
        names = [each.name for each in self.spec.given]
        if len(names) == len(container.arrays) == 1:  # The only array needs no name.
            return self._rows({"": {names[0]: container.arrays[0][1]}}, {container.arrays[0][0]}, container)
        groups, keys = inputs.groups_of(container, names)
        return self._rows(groups, keys, container) if groups else None

    def _encoded(self, container: Container) -> inputs.Found | None:
        """Feeds have names, so a bare array does not cost the opening of the encoder."""
        if self.encoder is None or not any(key for key, _ in container.arrays):
            return None
        groups, keys = inputs.groups_of(container, [each.name for each in self.encoder.inputs])
        encoded = {name: self.encoder(feeds, self.spec.given) for name, feeds in groups.items()}
        return self._rows(encoded, keys, None) if groups else None

    def _rows(self, groups: Mapping[str, Mapping[str, Any]], keys: set[str], file: Container | None) -> inputs.Found:
        """The utterances in groups of arrays that lie as the source model takes them, with or without a batch axis.

        `file` is None for what an encoder gave, which has no padding and is never transposed.
        """
        spec, found = self.spec, inputs.Found([], keys, "input of this voice")
        reader, lengths = InputReader(spec), inputs.lengths_by_prefix(file) if file else {}
        for prefix, arrays in groups.items():
            subject = f"The utterance {prefix}" if len(groups) > 1 else "The file"
            given = reader.read(arrays, subject)
            reader.check_whole(given, subject)
            if given.square and file:
                given.inputs[spec.lead.name] = self._upright(given.inputs[spec.lead.name])
            batch = reader.convert(given)
            leads = found.trimmed(list(batch[spec.lead.name]), lengths.get(prefix))
            for row, lead in enumerate(leads):
                own = {each.name: batch[each.name][row, :, : each.length(lead.shape[1])] for each in spec.given}
                found.add([prefix] * (len(groups) > 1) + [str(row)] * (len(leads) > 1), own)
        return found

    def _upright(self, square: Any) -> Any:
        """A square log-mel among other inputs, which has been read as the model's own layout has it."""
        declared = None if self.frames_first is None else self.frames_first != (self.spec.lead.layout == "tc")
        try:
            return MelReader(self.spec.bands, declared).read_whole(square, f"The input {self.spec.lead.name}")
        except UnclearSquareError as error:
            raise InputError(f"{error} {_SAY_WHICH}") from None

    def _utterance(self, name: str, arrays: Mapping[str, Any]) -> Utterance:
        lead = arrays[self.spec.lead.name]
        is_mel = self.spec.takes_log_mel and lead.size
        doubt = whole_doubt(lead, f"The mel {name}".rstrip(), self.settings) if is_mel else None
        return Utterance(name, EngineForm(arrays), lead.shape[1], doubt)

"""Finds the utterances among the arrays of a file, whatever its toolkit called them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.mel import mel_with
from trtwave.audio.mel_files import Container, read_container
from trtwave.audio.mel_reader import MelReader
from trtwave.audio.recordings.read import read_audio
from trtwave.audio.settings import MelSettings
from trtwave.core.progress import Progress
from trtwave.errors import InputError

_LENGTHS = re.compile(r"(?i)((mel|feat|spec|output|dec)s?_|o)?len(gth)?s?")
"""What toolkits call the frames of each row in a padded batch. A text's lengths have other names."""
_WEIGHT = re.compile(r".*\.(weight(_[gv])?|weight\.original[01])")
_OWN_FEATURES = "This voice takes the features of its own acoustic model"
_NAME_BYTES = 120
_LISTED = 6


Entry = tuple[str, NDArray[Any]]
Arrays = dict[str, NDArray[Any]]


class Found(NamedTuple):
    """What was taken from a file."""

    utterances: list[tuple[str, Arrays]]
    """The name of each, and its inputs as [channels, length]."""
    keys: set[str]
    """Those of the arrays that were used."""
    kind: str
    """What the other arrays are not."""

    def add(self, keys: Sequence[str], arrays: Arrays) -> None:
        """A key is free text, and must not lead an output out of its folder or past the length of a name."""
        name = re.sub(r"[^\w.+-]+", "_", "_".join(keys)).encode()[-_NAME_BYTES:].decode(errors="ignore")
        self.utterances.append((name, arrays))

    def trimmed(self, rows: list[NDArray[Any]], lengths: Entry | None) -> list[NDArray[Any]]:
        """The rows of a batch without their padding, if the file gives their lengths."""
        if lengths is None:
            return rows
        self.keys.add(lengths[0])
        return _trimmed(rows, *lengths)


def check_scale(scale: str | None, log_mel: bool) -> None:
    if scale not in (None, "ln") and not log_mel:
        raise InputError(f"{_OWN_FEATURES}, so --mel-scale does not apply. Leave it out, and give them unchanged.")


def recording_settings(own: MelSettings | None, overrides: Mapping[str, Any]) -> MelSettings:
    """How a recording becomes the input of a voice whose settings are `own`, or None if it takes no log-mel."""
    if own is None:
        raise InputError(f"{_OWN_FEATURES}, which trtwave cannot compute from a recording. Save that model's output.")
    return replace(own, **overrides)


def mel_of_recording(path: Path, settings: MelSettings, progress: Progress) -> NDArray[np.float32]:
    mel: NDArray[np.float32] = mel_with(read_audio(path, settings.sample_rate, progress), settings)
    return mel


def read_mel_file(path: Path) -> NDArray[Any] | None:
    """The only array in a container of mels, as it lies there, or None if the file may be a recording."""
    container = read_container(path)
    if container is None:
        return None
    if len(container.arrays) != 1:
        raise InputError(f"this file holds {contents(container)}, expected one mel; save it alone")
    return container.arrays[0][1]


def find_mels(container: Container, name: str, bands: int, frames_first: bool | None, log_mel: bool) -> Found:
    """Every mel, as the input `name`. `frames_first` says how square ones lie, where that is known."""
    batches = _mels_among(container, bands)
    reader = MelReader(bands, True if frames_first is None and container.kaldi else frames_first, log_mel)
    reader.look_ahead([array for _, array in batches])
    found = Found([], {key for key, _ in batches}, f"mel of {bands} bands")
    lengths, some_have_frames = lengths_by_prefix(container), any(array.size for _, array in batches)
    for key, array in batches:
        prefix = [key] if len(batches) > 1 else []
        if some_have_frames and not array.size:  # The vocoder refuses this one, and the file's others go on.
            found.add(prefix, {name: np.empty((bands, 0), np.float32)})
            continue
        batch = reader.read_whole(array, f"The mel {key}" if prefix else "The mel")
        rows = found.trimmed(list(batch) if batch.ndim == 3 else [batch], lengths.get(key.rpartition(".")[0]))
        for index, mel in enumerate(rows):
            found.add([*prefix, str(index)] if len(rows) > 1 else prefix, {name: mel})
    return found


def orientations(container: Container, bands: int) -> Iterator[bool]:
    """For each mel whose shape shows it, whether its frames come first."""
    shapes = (array.shape[-2:] for _, array in _mels_among(container, bands))
    return (shape[1] == bands for shape in shapes if len(set(shape)) == 2 and bands in shape)


def groups_of(container: Container, names: Sequence[str]) -> tuple[dict[str, Arrays], set[str]]:
    """The arrays `NAME` or `PREFIX.NAME` by their prefix, and their keys. There are none unless a group is whole.

    An array with no prefix, such as a speaker's, serves every group that lacks its own.
    """
    groups: dict[str, Arrays] = {}
    keys = set()
    for key, array in container.arrays:
        if name := max((name for name in names if key == name or key.endswith(f".{name}")), key=len, default=None):
            groups.setdefault(key.removesuffix(name)[:-1], {})[name] = array
            keys.add(key)
    if len(groups) > 1 and len(groups.get("", names)) < len(names):
        shared = groups.pop("")
        groups = {prefix: shared | arrays for prefix, arrays in groups.items()}
    return (groups, keys) if any(len(arrays) == len(names) for arrays in groups.values()) else ({}, set())


def left_out(container: Container, used: set[str]) -> str | None:
    left = [entry for entry in container.arrays if entry[0] not in used]
    return contents(Container(left, [], False)) if left else None


def lengths_by_prefix(container: Container) -> dict[str, Entry]:
    """The entries that give the frames of each row of a batch. Each belongs to the arrays that share its prefix."""
    parted = ((entry[0].rpartition("."), entry) for entry in reversed(container.arrays))
    return {prefix: entry for (prefix, _, name), entry in parted if _LENGTHS.fullmatch(name)}


def _mels_among(container: Container, bands: int) -> list[Entry]:
    """The entries that are meant as mels. Where there is no choice, `MelReader` says what is wrong with them."""
    if any(_WEIGHT.fullmatch(key) for key, _ in container.arrays):
        raise InputError("this is a checkpoint, expected a mel or a recording; check the order of the arguments")
    if len(container.arrays) == 1 or (container.kaldi and container.arrays):
        return container.arrays
    mels = [
        (key, array)
        for key, array in container.arrays
        if array.dtype.kind == "f" and array.ndim in (2, 3) and bands in array.shape[-2:]
    ]
    if not mels:
        raise InputError(
            f"this file holds {contents(container)}, expected a dense array of floats with {bands} bands; "
            "save the mel as one"
        )
    return mels


def _trimmed(rows: list[NDArray[Any]], key: str, lengths: NDArray[Any]) -> list[NDArray[Any]]:
    frames, counts = rows[0].shape[1], lengths.ravel().tolist()
    if len(counts) != len(rows) or not all(count in range(1, frames + 1) for count in counts):
        raise InputError(
            f"its {key} are {counts[:_LISTED]}, expected a number of frames from 1 to {frames:,} for each of "
            f"{len(rows)} mels; correct them, or leave them out"
        )
    # The lengths of texts, under the same name, would silently drop most of the speech.
    longest = int(max(counts))
    if 2 * longest < frames and all(np.ptp(mel[:, longest:], axis=1).any() for mel in rows):
        raise InputError(
            f"its {key} reach {longest:,}, and every mel goes on past that to frame {frames:,}, so they do not count "
            "frames; rename them, or leave them out"
        )
    return [mel[:, : int(count)] for mel, count in zip(rows, counts, strict=True)]


def contents(container: Container) -> str:
    found = [f"{key or 'an array'} {list(array.shape)}" for key, array in container.arrays] or sorted(
        set(container.others)
    )
    more = f" and {len(found) - _LISTED:,} more" if len(found) > _LISTED else ""
    return ", ".join(found[:_LISTED]) + more or "nothing"

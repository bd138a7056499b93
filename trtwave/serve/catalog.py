"""The voices of a server as its clients see them: their names, their rates and their tensors.

Every model's configuration holds the catalog as JSON, and declares the tensors of all the voices together.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.inputs import Input
from trtwave.errors import EngineError, InputError
from trtwave.models.registry import spec_of
from trtwave.runtime.encoder import Encoder, Feed

VOICE = "voice"
OPTIONS = {
    "sigma": "FP32",
    "seed": "UINT64",
    "denoise": "FP32",
    "sample_rate": "INT32",
    "encoding": "BYTES",
    VOICE: "BYTES",
}
"""The tensors that hold one value for each row of a request, and their types."""


class Tensor(msgspec.Struct, frozen=True):
    name: str
    datatype: str
    shape: tuple[int, ...]
    """It starts with the rows of the request. An axis of any length is -1."""


class Entry(msgspec.Struct, frozen=True):
    sample_rate: int
    inputs: tuple[Tensor, ...]
    encoder_inputs: tuple[Tensor, ...] = ()
    """Those of the original model, which a request may give instead."""


Catalog = Mapping[str, Entry]


def open_bundles(paths: Iterable[Path]) -> dict[str, Bundle]:
    """The bundles by the names of their voices, which are those of their folders."""
    bundles: dict[str, Bundle] = {}
    for path in paths:
        # `Path.resolve` would name the voice after the target of a link.
        bundle, name = Bundle.open(path), os.path.basename(os.path.abspath(path))  # noqa: PTH100, PTH119
        if name in bundles:
            raise InputError(f"{bundles[name].root} and {bundle.root} would both be the voice {name!r}. Rename one.")
        if not (name and name.isprintable()):
            raise InputError(f"The folder's name, {name!r}, cannot be that of a voice. Rename it.")
        bundles[name] = bundle
    return bundles


def entries_of(bundles: Mapping[str, Bundle]) -> dict[str, Entry]:
    return {voice: entry_of(bundle) for voice, bundle in bundles.items()}


def entry_of(bundle: Bundle) -> Entry:
    """A voice with its inputs under their own names."""
    feeds: tuple[Tensor, ...] = ()
    with suppress(EngineError):  # A damaged file is reported when the bundle is copied or opened.
        if encoder := Encoder.of(bundle):
            feeds = tuple(map(_feed_tensor, encoder.inputs))
    return Entry(bundle.sample_rate, tuple(map(_input_tensor, spec_of(bundle).given)), feeds)


def catalog_of(entries: Mapping[str, Entry]) -> Catalog:
    """A tensor has one type and one rank, so an input that disagrees with an earlier one is named `VOICE.NAME`."""
    kinds: dict[str, tuple[str, int]] = {}

    def named(voice: str, tensors: Iterable[Tensor]) -> Iterable[Tensor]:
        for each in tensors:
            kind = each.datatype, len(each.shape)
            fits = each.name not in OPTIONS and kinds.setdefault(each.name, kind) == kind
            yield each if fits else msgspec.structs.replace(each, name=f"{voice}.{each.name}")

    return {
        voice: Entry(each.sample_rate, tuple(named(voice, each.inputs)), tuple(named(voice, each.encoder_inputs)))
        for voice, each in entries.items()
    }


def merged(tensors: Iterable[Tensor]) -> list[Tensor]:
    """One tensor for each name, which takes every shape that is given under that name."""
    found: dict[str, Tensor] = {}
    for each in tensors:
        sizes = zip(found.get(each.name, each).shape, each.shape, strict=True)
        found[each.name] = Tensor(each.name, each.datatype, tuple(a if a == b else -1 for a, b in sizes))
    return list(found.values())


def _has_batch_axis(feed: Feed) -> bool:
    """Whether its first axis is for utterances. Piper's three `scales` have none, so a request gives them as a row."""
    return bool(feed.shape) and feed.shape[0] in (None, 1)


def _input_tensor(source: Input) -> Tensor:
    sizes = [{"c": source.channels, "t": -1, "1": 1}[axis] for axis in source.layout]
    return Tensor(source.name, _datatype(np.dtype(source.dtype)), (-1, *(sizes or [1])))


def _feed_tensor(feed: Feed) -> Tensor:
    sizes = [-1 if size is None else size for size in feed.shape[_has_batch_axis(feed) :]]
    return Tensor(feed.name, _datatype(np.dtype(feed.dtype)), (-1, *(sizes or [1])))


def _datatype(dtype: np.dtype[np.generic]) -> str:
    return dtype.name.upper().replace("FLOAT", "FP")

"""The inputs on which a decoder is checked and measured: the user's example, or values that are made up."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from trtwave.bundle.inputs import Input
from trtwave.errors import InputError
from trtwave.graph.importer.signature import declaration
from trtwave.graph.importer.source import Source
from trtwave.models.decoder.trace import on_cpu
from trtwave.models.workload import repeated, speech

Utterance = Mapping[str, NDArray[np.float32]]
"""The given inputs of one utterance, each [channels, length]."""

_RANDOM_FRAMES = 128
_SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɹˈʌnz ɐwˈeɪ."  # noqa: RUF001
_TOKENS = 40


class _PiperConfig(msgspec.Struct):
    phoneme_id_map: dict[str, list[int]] = {}


def example_for(source: Source, example: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    names = [each.name for each in source.proto.graph.input]
    if missing := [name for name in names if name not in example]:
        raise InputError(
            f"the example has {', '.join(map(repr, example)) or 'no arrays'} and lacks {missing[0]!r}, expected one "
            f"for each of the model's inputs: {', '.join(map(repr, names))}"
        )
    try:
        return {name: on_cpu(example[name]) for name in names}
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the example holds something other than arrays of numbers ({error})") from None


def typical(port: Input) -> NDArray[np.float32]:
    """Values for an input of which there is no example: speech for a mel, ones for a mask, and otherwise random."""
    rng, shape = np.random.default_rng(list(port.name.encode())), port.shape(_RANDOM_FRAMES)
    if port.dtype == "int64":
        return rng.integers(0, port.limit or 2, shape).astype(np.float32)
    if port.rate and "mel" in port.name.lower():
        return repeated(speech(port.channels), shape[1])
    return np.ones(shape, np.float32) if "mask" in port.name.lower() else rng.standard_normal(shape, np.float32)


def check_example(given: Sequence[Input], utterance: Utterance) -> None:
    for each in given:
        values = utterance[each.name]
        if not np.isfinite(values).all():
            raise InputError(f"the example's {each.name!r} holds NaN or infinity, expected typical values")
        if each.limit is not None and not 0 <= values.min() <= values.max() < each.limit:
            raise InputError(f"the example's {each.name!r} has codes outside its codebook, which has {each.limit}")


def is_tokens(value: onnx.ValueInfoProto) -> bool:
    """Whether an input is a sequence of integers of any length."""
    declared = declaration(value, None)
    return declared.integer and bool(declared.dynamic - {0})


def piper_ids(config: bytes | None) -> list[int]:
    """Piper puts `^` before a sentence, `$` after it, and `_` between its phonemes."""
    try:
        known = msgspec.json.decode(config, type=_PiperConfig).phoneme_id_map if config else {}
    except msgspec.DecodeError as error:
        raise InputError(f"the JSON beside it is not a Piper voice's ({error}); download it again") from None
    return [number for symbol in "_".join(f"^{_SENTENCE}$") for number in known.get(symbol, ())]


def made_up_feeds(source: Source, ids: list[int]) -> dict[str, NDArray[Any]]:
    """A sentence if the ids of one are known, the first speaker, scales of 1, and small random values for a style."""
    rng, feeds, count = np.random.default_rng(0), dict[str, NDArray[Any]](), len(ids) or _TOKENS
    for value in source.proto.graph.input:
        name, sizes, _, integer = declaration(value, None)
        shape = [size or (count if axis else 1) for axis, size in enumerate(sizes)]
        if is_tokens(value):
            is_first = not any(each.dtype.kind == "i" and each.size > 1 for each in feeds.values())
            feeds[name] = np.resize(
                ids if ids and is_first else rng.integers(0, _vocabulary(source, name), count), shape
            )
        elif integer:
            feeds[name] = np.full(shape, count if "len" in name.lower() else 0)
        else:
            feeds[name] = (
                np.ones(shape, np.float32) if np.prod(shape) <= 4 else rng.normal(0, 0.1, shape).astype(np.float32)
            )
    return feeds


def _vocabulary(source: Source, name: str) -> int:
    """The rows of the table in which an input is looked up, or 2 if there is none."""
    graph = source.proto.graph
    rows = {each.name: each.dims[0] for each in graph.initializer if each.dims}
    rows |= {key: len(weight) for key, weight in source.weights.items()}
    tables = (node.input[0] for node in graph.node if node.op_type == "Gather" and node.input[1:] == [name])
    return int(min((rows[table] for table in tables if table in rows), default=2))

"""Reads an ONNX file: a decoder alone, or a whole voice, whose encoder the bundle then keeps."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from trtwave.bundle.manifest import Fact
from trtwave.checkpoints.config import Config
from trtwave.checkpoints.containers import Contents, read_contents
from trtwave.checkpoints.mel_config import read_audio
from trtwave.core import text
from trtwave.errors import InputError
from trtwave.graph.importer.signature import declaration
from trtwave.graph.importer.source import Source
from trtwave.graph.importer.split import split
from trtwave.graph.importer.walk import NoAudio, Refused
from trtwave.models.decoder.model import Decoder, audio_output, example_for
from trtwave.models.interface import Hints
from trtwave.torchfile.source import about, opened

ENCODER, ENCODER_CONFIG = "encoder.onnx", "encoder.json"
"""The files that a bundle keeps: the head of a whole voice, and Piper's JSON, which has the phonemes' ids."""

_SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɹˈʌnz ɐwˈeɪ."  # noqa: RUF001
_TOKENS = 40


class _PiperConfig(msgspec.Struct):
    phoneme_id_map: dict[str, list[int]] = {}


def read_onnx(path: Path, contents: Contents, hints: Hints) -> Decoder:
    if hints.glow_old or hints.dilations is not None or hints.weights_key is not None:
        raise InputError("an ONNX model has no use for --glow-old, --dilations or --weights-key; leave them out")
    source, example = Source.read(path), _arrays(hints.example)
    try:
        model = Decoder.from_source(source, example, layout=contents.container)
    except (Refused, NoAudio):
        if not any(map(_is_tokens, source.proto.graph.input)):
            raise
        model = _voice(source.part([audio_output(source)]), example, path.with_name(f"{path.name}.json"))
    if hints.hop not in (None, model.spec.hop):
        raise InputError(f"it has a hop of {model.spec.hop} samples, not {hints.hop}; leave --hop out")
    # sherpa-onnx records the rate in the model's metadata.
    recorded = {each.key: each.value for each in source.proto.metadata_props if "rate" in each.key}
    config = Config(contents._replace(entries=recorded), {"hop": model.spec.hop})
    audio = read_audio(config, None, model.spec.hop, "hifigan", None)
    doubts = dict.fromkeys(audio.doubts, (config.ignored or ["neither the file nor a config beside it gives it"])[0])
    values = Fact("example", "given" if example else "made up", "given" if example else "assumed", flag="--example")
    return replace(model, sample_rate=audio.sample_rate, facts=(*audio.facts, *model.facts, values), doubts=doubts)


def _arrays(example: Any) -> Mapping[str, Any] | None:
    if example is None or isinstance(example, Mapping):
        return example
    with about(Path(example)):
        return read_contents(Path(example)).entries


def _is_tokens(value: Any) -> bool:
    declared = declaration(value, None)
    return declared.integer and bool(declared.dynamic - {0})


def _voice(source: Source, example: Mapping[str, Any] | None, beside: Path) -> Decoder:
    config = None
    if beside.is_file():
        with opened(beside) as file:
            config = text.decode(file.read()).encode()
    if example is None:
        feeds = _made_up_feeds(source, _piper_ids(config))
    else:
        feeds = {name: tensor.numpy() for name, tensor in example_for(source, example).items()}
        for each in source.proto.graph.input:
            declaration(each, {name: array.shape for name, array in feeds.items()})
    halves = split(source, feeds)
    obstacle = f"{halves.obstacle.op_type} node {halves.obstacle.name or halves.obstacle.output[0]!r}"
    return Decoder.from_source(
        halves.tail,
        halves.example,
        title="voice",
        layout="ONNX model, split into an encoder and a decoder",
        facts=(Fact("encoder", ENCODER, "read", f"the graph: all up to its {obstacle} cannot be compiled"),),
        files={ENCODER: halves.encoder.whole()} | ({ENCODER_CONFIG: config} if config else {}),
    )


def _piper_ids(config: bytes | None) -> list[int]:
    """Piper puts `^` before a sentence, `$` after it, and `_` between its phonemes."""
    try:
        known = msgspec.json.decode(config, type=_PiperConfig).phoneme_id_map if config else {}
    except msgspec.DecodeError as error:
        raise InputError(f"the JSON beside it is not a Piper voice's ({error}); download it again") from None
    return [number for symbol in "_".join(f"^{_SENTENCE}$") for number in known.get(symbol, ())]


def _made_up_feeds(source: Source, ids: list[int]) -> dict[str, NDArray[Any]]:
    """A sentence if the ids of one are known, the first speaker, scales of 1, and small random values for a style."""
    rng, feeds, count = np.random.default_rng(0), dict[str, NDArray[Any]](), len(ids) or _TOKENS
    for value in source.proto.graph.input:
        name, sizes, _, integer = declaration(value, None)
        shape = [size or (count if axis else 1) for axis, size in enumerate(sizes)]
        if _is_tokens(value):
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
    tables = (node.input[0] for node in graph.node if node.op_type == "Gather" and node.input[1] == name)
    return int(min((rows[table] for table in tables if table in rows), default=2))

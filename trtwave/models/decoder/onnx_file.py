"""Reads an ONNX file: a decoder alone, or a whole voice, whose encoder the bundle then keeps."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtwave.bundle.manifest import ENCODER, Fact
from trtwave.checkpoints.config import Config
from trtwave.checkpoints.containers import Contents, read_contents
from trtwave.checkpoints.mel_config import read_audio
from trtwave.core import text
from trtwave.errors import InputError
from trtwave.graph.importer.signature import declaration
from trtwave.graph.importer.source import RunError, Source
from trtwave.graph.importer.split import split
from trtwave.graph.importer.walk import NoAudio, Refused
from trtwave.models.decoder.examples import example_for, is_tokens, made_up_feeds, piper_ids
from trtwave.models.decoder.model import Decoder
from trtwave.models.interface import Hints
from trtwave.torchfile.source import about, opened

ENCODER_CONFIG = "encoder.json"
"""A bundle's copy of the JSON beside a Piper voice, which has the phonemes' ids."""


def read_onnx(path: Path, contents: Contents, hints: Hints) -> Decoder:
    if hints.glow_old or hints.dilations is not None or hints.weights_key is not None:
        raise InputError("an ONNX model has no use for --glow-old, --dilations or --weights-key; leave them out")
    source, example = Source.read(path), _arrays(hints.example)
    try:
        model = Decoder.from_source(source, example, layout=contents.container)
    except (Refused, NoAudio) as refusal:
        if not any(map(is_tokens, source.proto.graph.input)):
            raise
        try:
            model = _voice(source.audio_part(), example, path.with_name(f"{path.name}.json"))
        except RunError as error:
            if example is not None:
                raise
            remedy = "To split it into an encoder and a decoder, give --example, since it fails on made-up inputs"
            raise InputError(f"{refusal}. {remedy}") from error
    if hints.hop not in (None, model.spec.hop):
        raise InputError(f"it has a hop of {model.spec.hop} samples, not {hints.hop}; leave --hop out")
    # sherpa-onnx records the rate in the model's metadata.
    recorded = {each.key: each.value for each in source.proto.metadata_props if "rate" in each.key}
    config = Config(contents._replace(entries=recorded), {"hop": model.spec.hop})
    audio = read_audio(config, None, model.spec.hop, "hifigan", None)
    doubts = dict.fromkeys(audio.doubts, (config.ignored or ["neither the file nor a config beside it gives it"])[0])
    frames = model.speech().shape[1]
    values = Fact(
        "example",
        f"{frames} frames",
        "given" if example else "assumed",
        "" if example else "from made-up values",
        "--example",
    )
    return replace(model, sample_rate=audio.sample_rate, facts=(*audio.facts, *model.facts, values), doubts=doubts)


def _arrays(example: Any) -> Mapping[str, Any] | None:
    if example is None or isinstance(example, Mapping):
        return example
    with about(Path(example)):
        return read_contents(Path(example)).entries


def _voice(source: Source, example: Mapping[str, Any] | None, beside: Path) -> Decoder:
    config = None
    if beside.is_file():
        with about(beside), opened(beside) as file:
            config = text.decode(file.read()).encode()
    if example is None:
        feeds = made_up_feeds(source, piper_ids(config))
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
        facts=(Fact("encoder", ENCODER, "read", f"the graph, which cannot be compiled up to its {obstacle}"),),
        files={ENCODER: halves.encoder.whole()} | ({ENCODER_CONFIG: config} if config else {}),
    )

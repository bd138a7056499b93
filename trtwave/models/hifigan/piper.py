"""Piper's voices. Each is one ONNX graph from phoneme ids to audio, whose last part, the decoder, is a HiFi-GAN."""

from dataclasses import replace
from pathlib import Path

from trtwave.bundle.cases import MEL, Case
from trtwave.bundle.scoring import MIN_SNR, score
from trtwave.checkpoints.containers import Contents
from trtwave.errors import InputError
from trtwave.models.interface import Model, Spec
from trtwave.torchfile.source import opened

CONTAINER = "Piper voice"
ENCODER, ENCODER_CONFIG = "encoder.onnx", "encoder.json"
"""The files that a bundle keeps: the rest of the graph, and the voice's own JSON, which has its phonemes' ids."""

SENTENCE, PROBE_INPUT, PROBE_AUDIO = "probe.sentence", "probe.input", "probe.audio"
"""Further entries: the encoder's output for a sentence, a stretch of it, and the graph's own audio for that stretch."""

_ONNX_START = b"\x08"
"""The tag of a `ModelProto`'s first field. Its producer's name follows."""


def open_voice(path: Path) -> Contents | None:
    """The decoder as a checkpoint would hold it, or None if the file is not ONNX."""
    with opened(path) as file:
        head = file.read(4)
        if not (head.startswith(_ONNX_START) and head[2:3] == b"\x12"):
            return None
        data = head + file.read()
    from trtwave.models.hifigan.piper_graph import split  # A deployment has no onnx.

    config = path.with_name(f"{path.name}.json")
    return split(data, config.read_bytes() if config.is_file() else None)


def completed(model: Model[Spec], contents: Contents) -> Model[Spec]:
    """The model with the rest of its voice, once it has been seen to compute what the graph's own decoder does."""
    entries = contents.entries
    probe = Case("the voice's own graph", {MEL: entries[PROBE_INPUT]}, entries[PROBE_AUDIO])
    audio = model.reference().infer(**probe.inputs)
    fault = score(probe, audio, MIN_SNR["fp32"]).failure if audio.shape == probe.audio.shape else "the lengths differ"
    if fault:
        raise InputError(f"its decoder computes something other than HiFi-GAN does ({fault}); run it with Piper")
    return replace(model, files=contents.files)

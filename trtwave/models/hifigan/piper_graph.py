"""Cuts a Piper voice's graph in two, at the input of its decoder."""

from typing import Any

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import NDArray
from onnx.utils import Extractor

from trtwave.checkpoints.containers import Contents
from trtwave.core import text
from trtwave.core.packages import import_onnxruntime
from trtwave.errors import InputError
from trtwave.models.hifigan import piper

LATENTS = "latents"
"""The output of the encoder: [batch, channels, frames]."""

_DECODER = "dec."
_INPUTS = ["input", "input_lengths", "scales"]
_SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɹˈʌnz ɐwˈeɪ."  # noqa: RUF001
_MIN_FRAMES, _PROBE_FRAMES = 128, 16


class _Config(msgspec.Struct):
    phoneme_id_map: dict[str, list[int]] = {}


def split(data: bytes, config: bytes | None) -> Contents:
    """The decoder's tensors and settings as entries, and the encoder as a file."""
    try:
        proto = onnx.load_from_string(data)
    except DecodeError:
        raise InputError("this ONNX file is damaged or cut short; download it again") from None
    graph = proto.graph
    convolutions = _convolutions(graph)
    if "dec.conv_pre" not in convolutions:
        raise InputError("this is an ONNX model that is not a Piper voice; give the checkpoint it was exported from")
    if (inputs := [each.name for each in graph.input]) != _INPUTS:
        speakers = "this voice has several speakers, and an engine has no input for the speaker's embedding"
        raise InputError(f"{speakers if 'sid' in inputs else f'its inputs are {inputs}'}; use a single-speaker voice")
    if any(each.data_location == each.EXTERNAL for each in graph.initializer):
        raise InputError("its weights are in other files; save the voice as one file")

    entries = _entries(graph, convolutions)
    entries |= {each.key: each.value for each in proto.metadata_props if each.key == "sample_rate"}  # sherpa-onnx's
    encoder, decoder = _halves(proto, convolutions["dec.conv_pre"].input[0])
    ids = _sentence_ids(config)
    silent = np.array([0, 1, 0], np.float32)  # No noise, and the usual pace.
    latents = _run(encoder, dict(zip(_INPUTS, (ids[None], np.array([len(ids)]), silent), strict=True)))[0]
    entries[piper.SENTENCE] = latents = np.tile(latents, -(-_MIN_FRAMES // latents.shape[1]))
    entries[piper.PROBE_INPUT] = probe = latents[None, :, _PROBE_FRAMES : 2 * _PROBE_FRAMES].copy()
    entries[piper.PROBE_AUDIO] = _run(decoder, {LATENTS: probe}).reshape(1, -1)
    files = {piper.ENCODER: encoder} | ({piper.ENCODER_CONFIG: text.decode(config).encode()} if config else {})
    return Contents(piper.CONTAINER, entries, files=files)


def _convolutions(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """The decoder's, by their modules' paths. The exporter names either the node or its weight for the module."""
    found = {}
    for node in graph.node:
        if node.op_type in ("Conv", "ConvTranspose"):
            paths = node.name.rpartition("/")[0].strip("/").replace("/", "."), node.input[1].removesuffix(".weight")
            if path := next((each for each in paths if each.startswith(_DECODER)), None):
                found[path] = node
    return found


def _entries(graph: onnx.GraphProto, convolutions: dict[str, onnx.NodeProto]) -> dict[str, Any]:
    tensors = {each.name: each for each in graph.initializer}
    for node in graph.node:  # The exporter keeps equal tensors once.
        if node.op_type == "Identity" and node.input[0] in tensors:
            tensors[node.output[0]] = tensors[node.input[0]]
    entries: dict[str, Any] = {}
    for path, node in convolutions.items():
        for kind, name in zip(("weight", "bias"), node.input[1:], strict=False):
            if name not in tensors:
                raise InputError(f"the {kind} of {path} is computed in the graph; export it without weight norm")
            entries[f"{path}.{kind}"] = onnx.numpy_helper.to_array(tensors[name])
        given = {each.name: each.ints[0] for each in node.attribute if each.ints}
        entries[f"{path}.stride"], entries[f"{path}.dilation"] = given.get("strides", 1), given.get("dilations", 1)
    return entries


def _halves(proto: onnx.ModelProto, boundary: str) -> tuple[bytes, bytes]:
    graph = proto.graph
    graph.node.append(onnx.helper.make_node("Identity", [boundary], [LATENTS], LATENTS))
    for name in (boundary, LATENTS):
        graph.value_info.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", "channels", "frames"])
        )
    extractor = Extractor(proto)
    encoder = extractor.extract_model(_INPUTS, [LATENTS])
    decoder = extractor.extract_model([boundary], [graph.output[0].name])
    decoder.graph.input[0].name = LATENTS
    decoder.graph.node.insert(0, onnx.helper.make_node("Identity", [LATENTS], [boundary]))
    return encoder.SerializeToString(), decoder.SerializeToString()


def _sentence_ids(config: bytes | None) -> NDArray[np.int64]:
    """Piper puts `^` before a sentence, `$` after it, and `_` between its phonemes."""
    try:
        known = msgspec.json.decode(text.decode(config), type=_Config).phoneme_id_map if config else {}
    except msgspec.DecodeError as error:
        raise InputError(f"the JSON beside it is not a Piper voice's ({error}); download it again") from None
    ids = [number for symbol in "_".join(f"^{_SENTENCE}$") for number in known.get(symbol, ())]
    return np.array(ids or range(40), np.int64)


def _run(model: bytes, inputs: dict[str, Any]) -> NDArray[np.float32]:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Errors arrive as exceptions.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # It runs only once.
    try:
        (output,) = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, inputs)
    except Exception as error:  # Its exceptions have no common base.
        raise InputError(f"ONNX Runtime cannot run it ({str(error)[:200]}); check that Piper can") from error
    return np.asarray(output, np.float32)

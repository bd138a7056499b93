"""The names that clients see, the layout of a model's folder, and each model's `config.pbtxt`.

No configuration states its model's name, so a model is renamed by renaming its folder.
"""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np

from trtwave.errors import EngineError
from trtwave.models.interface import Spec
from trtwave.serve.catalog import OPTIONS, Catalog, Tensor, merged

WHOLE = "vocoder"
STREAM = "vocoder_stream"
LIVE = "vocoder_live"
PLAN = "vocoder_plan"

OUTPUTS: dict[np.dtype[Any], tuple[str, str]] = {
    np.dtype("float32"): ("audio", "FP32"),
    np.dtype("int16"): ("audio_int16", "INT16"),
    np.dtype("uint8"): ("audio_g711", "UINT8"),
}
"""The tensor that holds audio of each NumPy type, and Triton's name of that type. A response has one of them."""
OUTPUT_OF = {"float32": "audio", "int16": "audio_int16", "mulaw": "audio_g711", "alaw": "audio_g711"}
"""The same tensors by encoding."""

BATCH = 32

SEQUENCES = 1024
"""Live sequences in one model on one GPU."""
IDLE_SECONDS = 30
"""A sequence is forgotten after this long without a chunk."""

_VERSION = 2
"""The format of a model's folder and parameters. Version 1 has one bundle, and lists no version or voices."""
_BUNDLE = "bundle"

_BATCHING = "dynamic_batching { }"
"""It has no queue delay, so Triton hands over whatever waits, at once."""
_SEQUENCE_BATCHING = f"""\
sequence_batching {{
  max_sequence_idle_microseconds: {IDLE_SECONDS * 10**6}
  oldest {{ max_candidate_sequences: {4 * SEQUENCES} }}
}}"""
"""Triton makes a sequence wait in silence once all its slots are taken. So it has more slots than the model has room
for, and the model refuses the excess with an error."""


def places(voices: Collection[str]) -> dict[str, Path]:
    """Where each voice's bundle lies, from the folder of `model.py`. Triton's Python can name only ASCII paths."""
    return {name: Path(_BUNDLE) if len(voices) == 1 else Path("voices", quote(name)) for name in voices}


def voices_in(configuration: Mapping[str, Any]) -> list[str]:
    """The names of the voices, from a configuration as Triton gives it to a model."""
    parameters = {key: value["string_value"] for key, value in configuration["parameters"].items()}
    if (version := int(parameters.get("trtwave_version", 1))) > _VERSION:
        raise EngineError(f"This export has version {version}, and this trtwave reads up to {_VERSION}. Upgrade it.")
    return list(json.loads(parameters["voices"])) if version > 1 else [_BUNDLE]


def python_config(catalog: Catalog, model: str) -> str:
    """Every input is declared optional, since the voices differ. The model itself reports one that a request lacks."""
    entries = catalog.values()
    tensors = merged(each for entry in entries for each in entry.inputs + entry.encoder_inputs * (model != LIVE))
    tensors += [Tensor(name, datatype, (-1, 1)) for name, datatype in OPTIONS.items()]
    inputs = [_tensor(each, ", optional: true, allow_ragged_batch: true") for each in tensors]
    outputs = [_tensor(Tensor(name, datatype, (-1, -1))) for name, datatype in OUTPUTS.values()]
    parameters = {"trtwave_version": _VERSION, "voices": json.dumps(msgspec.to_builtins(catalog))}
    if len(rates := {entry.sample_rate for entry in entries}) == 1:
        parameters["sample_rate"] = rates.pop()
    return f"""\
backend: "python"
max_batch_size: {BATCH}
model_transaction_policy {{ decoupled: {str(model == STREAM).lower()} }}
input {_listed(inputs)}
output {_listed(outputs)}
{_SEQUENCE_BATCHING if model == LIVE else _BATCHING}
{_common("KIND_AUTO", parameters)}"""


def plan_config(spec: Spec, sample_rate: int, batch: int, plans: Mapping[int, str], fallback: str | None) -> str:
    """`plans` names a file for each architecture, and `fallback` one for any other."""
    files = [f'cc_model_filenames {{ key: "{arch // 10}.{arch % 10}", value: "{plans[arch]}" }}\n' for arch in plans]
    if fallback:
        files.append(f'default_model_filename: "{fallback}"\n')
    inputs = [_tensor(Tensor(each.name, "FP32", (-1, each.channels, -1 if each.rate else 1))) for each in spec.inputs]
    zeros = "".join(
        f"  inputs {{ key: {_quoted(each.name)}, value {{ data_type: TYPE_FP32, "
        f"dims: {list(each.shape(spec.min_frames))}, zero_data: true }} }}\n"
        for each in spec.inputs
    )
    return f"""\
backend: "tensorrt"
max_batch_size: {batch}
{"".join(files)}input {_listed(inputs)}
output {{ name: "audio", data_type: TYPE_FP32, dims: [-1] }}
{_BATCHING}
{_common("KIND_GPU", {"sample_rate": sample_rate})}model_warmup {{
  name: "zeros"
  batch_size: 1
{zeros}}}
"""


def _tensor(tensor: Tensor, more: str = "") -> str:
    kind = "STRING" if tensor.datatype == "BYTES" else tensor.datatype
    return f"  {{ name: {_quoted(tensor.name)}, data_type: TYPE_{kind}, dims: {list(tensor.shape[1:])}{more} }}"


def _listed(items: list[str]) -> str:
    return "[\n" + ",\n".join(items) + "\n]"


def _common(kind: str, parameters: Mapping[str, object]) -> str:
    """`KIND_AUTO` means every visible GPU, and the CPU if there is none."""
    lines = [
        f'parameters {{ key: "{key}", value {{ string_value: {_quoted(parameters[key])} }} }}' for key in parameters
    ]
    return "\n".join([f"instance_group {{ count: 1, kind: {kind} }}", *lines, ""])


def _quoted(value: object) -> str:
    return json.dumps(str(value), ensure_ascii=False)

"""The names that clients see, and each model's `config.pbtxt`.

No configuration states its model's name, so a model is renamed by renaming its folder.
"""

from collections.abc import Mapping

from trtwave.models.interface import Spec

WHOLE = "vocoder"
STREAM = "vocoder_stream"
LIVE = "vocoder_live"
PLAN = "vocoder_plan"

BUNDLE = "bundle"
"""The bundle's folder, beside `model.py`."""

OUTPUTS = {"float32": ("audio", "FP32"), "int16": ("audio_int16", "INT16"), "uint8": ("audio_g711", "UINT8")}
"""The tensor that holds audio of each NumPy type, and Triton's name of that type. A response has one of them."""
OUTPUT_OF = {"float32": "audio", "int16": "audio_int16", "mulaw": "audio_g711", "alaw": "audio_g711"}
"""The same by encoding."""

BATCH = 32

SEQUENCES = 1024
"""Live sequences in one model on one GPU."""
IDLE_SECONDS = 30
"""A sequence is forgotten after this long without a chunk."""

_BATCHING = "dynamic_batching { }"
"""A batch never waits to be filled."""
_SEQUENCE_BATCHING = f"""\
sequence_batching {{
  max_sequence_idle_microseconds: {IDLE_SECONDS * 10**6}
  oldest {{ max_candidate_sequences: {4 * SEQUENCES} }}
}}"""
"""Triton would hold back a sequence past its candidates, so it has room for those that the model refuses."""

_WARM_UP_FRAMES = 32
"""Enough to take every step of a request once, and few enough for a CPU."""


def python_config(spec: Spec, sample_rate: int, model: str) -> str:
    outputs = ",\n".join(
        f'  {{ name: "{name}", data_type: TYPE_{kind}, dims: [-1] }}' for name, kind in OUTPUTS.values()
    )
    return f"""\
backend: "python"
max_batch_size: {BATCH}
model_transaction_policy {{ decoupled: {str(model == STREAM).lower()} }}
input [
  {{ name: "mel", data_type: TYPE_FP32, dims: [{spec.bands}, -1], allow_ragged_batch: true }},
  {{ name: "sigma", data_type: TYPE_FP32, dims: [1], optional: true }},
  {{ name: "seed", data_type: TYPE_UINT64, dims: [1], optional: true }},
  {{ name: "denoise", data_type: TYPE_FP32, dims: [1], optional: true }},
  {{ name: "sample_rate", data_type: TYPE_INT32, dims: [1], optional: true }},
  {{ name: "encoding", data_type: TYPE_STRING, dims: [1], optional: true }}
]
output [
{outputs}
]
{_SEQUENCE_BATCHING if model == LIVE else _BATCHING}
{_common("KIND_AUTO", sample_rate)}{_warm_up({"mel": (spec.bands, _WARM_UP_FRAMES)})}"""


def plan_config(spec: Spec, sample_rate: int, batch: int, plans: Mapping[int, str], fallback: str | None) -> str:
    """`plans` names a file for each architecture, and `fallback` one for any other."""
    files = [f'cc_model_filenames {{ key: "{arch // 10}.{arch % 10}", value: "{plans[arch]}" }}\n' for arch in plans]
    inputs = ",\n".join(
        f'  {{ name: "{each.name}", data_type: TYPE_FP32, dims: [{each.channels}, -1] }}' for each in spec.inputs
    )
    if fallback:
        files.append(f'default_model_filename: "{fallback}"\n')
    return f"""\
backend: "tensorrt"
max_batch_size: {batch}
{"".join(files)}input [
{inputs}
]
output {{ name: "audio", data_type: TYPE_FP32, dims: [-1] }}
{_BATCHING}
{_common("KIND_GPU", sample_rate)}{_warm_up({each.name: each.shape(1) for each in spec.inputs})}"""


def _common(kind: str, sample_rate: int) -> str:
    """`KIND_AUTO` means every visible GPU, and the CPU if there is none."""
    return f"""\
instance_group {{ count: 1, kind: {kind} }}
parameters {{ key: "sample_rate", value {{ string_value: "{sample_rate}" }} }}
"""


def _warm_up(shapes: Mapping[str, tuple[int, int]]) -> str:
    inputs = "".join(
        f'  inputs {{ key: "{name}", value {{ data_type: TYPE_FP32, dims: {list(shape)}, zero_data: true }} }}\n'
        for name, shape in shapes.items()
    )
    return f'model_warmup {{\n  name: "zeros"\n  batch_size: 1\n{inputs}}}\n'

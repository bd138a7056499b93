"""The one record that every tactic search writes and every log is read into. As JSON, it is `tactics.json`."""

from pathlib import Path
from typing import Literal

import msgspec

from trtwave.core import text
from trtwave.errors import InputError

FILE_NAME = "tactics.json"
FORMAT = "trtwave-tactics"
FORMAT_VERSION = 1
"""Raised only when a field changes its meaning. Readers ignore the fields that they do not know."""

Origin = Literal["timed", "table", "cached"]
"""Measured by this build, listed in a table of TensorRT's compiler back end, or taken from a timing cache."""

Kind = Literal["layer", "kernel", "range"]
"""What a profile's row measures. Kinds overlap, since a layer or an NVTX range holds kernels, so they are not added."""

NO_WORKSPACE = "needs more workspace than the limit"
"""The one reason for a skip that reports look for."""


class Candidate(msgspec.Struct, omit_defaults=True, gc=False):
    """One way to run an operation."""

    tactic: str
    """Its id within its runner. It is stable from build to build, except in a table, whose rows are only numbered."""
    runner: str = ""
    """The group of kernels or the library that it belongs to, such as `CaskConvolution` or `cuDNN`."""
    kernel: str | None = None
    time_ms: float | None = None
    """None if it was never timed: it was skipped, or chosen with no search."""
    spread_ms: float | None = None
    """The interquartile range of its repeated timings. Differences within it are noise."""
    workspace_bytes: int | None = None
    snr_db: float | None = None
    """Its error, as the ratio of the reference's power to the difference's. Higher is better."""
    skipped: str | None = None
    """Why it could not be chosen, as a phrase: "needs sm_90". One that gave a wrong result may have a time too."""
    chosen: bool = False
    origin: Origin = "timed"
    line: int | None = None
    """Where a log reports it, counted from 1."""


class Operation(msgspec.Struct, omit_defaults=True):
    """What candidates compete to run: a layer in one format, or a whole model at one shape."""

    name: str
    candidates: list[Candidate]
    signature: str = ""
    """The types and shapes that it was timed with, as its library prints them."""
    batch: int | None = None
    frames: int | None = None
    """With `batch`, the shape bucket that it was timed at."""
    used: bool = True
    """False if the engine does not run its choice, as when it was timed in a format that lost."""
    parent: str | None = None
    """The fused layer that it is a part of."""
    node: str | None = None
    """Older records have this in place of `nodes`. `decode_record` moves it there, so it is never written."""
    nodes: list[str] = []
    """The ONNX nodes that it computes, where the log says. Operations of two builds are paired by them."""

    @property
    def choice(self) -> Candidate | None:
        for candidate in self.candidates:
            if candidate.chosen:
                return candidate
        return None


class Layer(msgspec.Struct, omit_defaults=True):
    """One row of a profile."""

    name: str
    time_ms: float | None = None
    """The mean time of one call."""
    calls: int = 1
    kernel: str | None = None
    kind: Kind = "layer"
    metrics: dict[str, str] = {}
    """Whatever else the profiler says of it, by name, with the unit in the value."""


class Record(msgspec.Struct, omit_defaults=True):
    """What one search, build or profile says. Whatever its source does not state is None or empty."""

    library: str
    """Who chose or measured: `trtwave`, `TensorRT`, `cuDNN`, `nvprof` and so on."""
    version: str | None = None
    gpu: str | None = None
    """The device's name, such as `NVIDIA H200`."""
    arch: str | None = None
    """Such as `sm_90`."""
    workspace_limit_bytes: int | None = None
    operations: list[Operation] = []
    layers: list[Layer] = []
    runs_ms: list[float] = []
    """The GPU time of each whole inference that was measured, or their median alone."""
    notes: list[str] = []
    """Sentences that a reader of the figures should see, such as "No GPU was present, so nothing was timed."."""

    @property
    def empty(self) -> bool:
        return not (self.operations or self.layers or self.runs_ms or self.notes)


class _Header(msgspec.Struct):
    format: str
    format_version: int


def encode_record(record: Record) -> bytes:
    """The bytes of a `tactics.json`. A figure that is not finite is stored as null."""
    fields = msgspec.to_builtins(_Header(FORMAT, FORMAT_VERSION)) | msgspec.to_builtins(record)
    return msgspec.json.format(msgspec.json.encode(fields), indent=1) + b"\n"


def decode_record(data: bytes | str) -> Record:
    """The record in the text of a `tactics.json`."""
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.format != FORMAT:
            raise msgspec.ValidationError(f"its format is {header.format!r}")
        if header.format_version > FORMAT_VERSION:
            raise InputError(
                f"this tactic record has format version {header.format_version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade trtwave."
            )
        record = msgspec.json.decode(data, type=Record)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(
            f"not a whole tactic record ({error}). Use a {FILE_NAME} that `trtwave build` or `trtwave tune` wrote."
        ) from None
    for operation in record.operations:
        if operation.node:
            operation.nodes, operation.node = operation.nodes or [operation.node], None
    return record


def write_record(record: Record, path: Path) -> None:
    path.write_bytes(encode_record(record))


def read_record(path: Path) -> Record:
    """Opens a `tactics.json`. Logs and bundles go through `trtwave.reports.sources`."""
    try:
        return decode_record(text.decode(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Expected a {FILE_NAME}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

"""The types of `manifest.json`. Within a format version fields are only added, each with a default."""

from typing import Any, Literal, Self

import msgspec

from trtwave.audio.settings import MelSettings
from trtwave.bundle.shapes import Context, Profile
from trtwave.core.arch import arch_name
from trtwave.core.hashes import Files, RelativePath
from trtwave.core.native import Native
from trtwave.core.precision import Precision

VERSION = 1
PACKED_VERSION = 2
"""That of a packed bundle, which lacks files that a reader of version 1 expects."""

ONNX = "model.onnx"
WEIGHTS = "weights.safetensors"
BIAS = "denoiser.npy"
GOLDEN = "golden.npz"
ENCODER = "encoder.onnx"
"""The head of a whole voice, which gives the decoder's inputs."""
GIVEN = "given-"
"""Starts the name of a file that the user gave to a build, such as `given-config.json`. Later builds read it again."""

ONNX_BACKEND = "onnxruntime"


class Traits(msgspec.Struct, frozen=True, kw_only=True):
    """What a back end reports of an engine that it has built."""

    library: str
    """The version of the library or compiler that built it."""
    plugin: bool = False
    """It runs trtwave's kernels, not plain ops."""
    tactics_timed: int = 0
    tuned_on: str | None = None
    """The GPU model (`Gpu.name`) on which its tactics were timed."""
    time_ms: float | None = None
    """One call at the profile's optimal shape on that GPU model."""
    portable_from: int | None = None
    """It also runs, more slowly, on every other architecture from this one on."""
    native: Native | None = None
    gpu_bytes: int | None = None
    """The GPU memory that it needs at its profile's maximum shape, where the back end can tell."""
    details: dict[str, str | int | bool] = {}
    """What else the back end's executor needs to know."""


class Engine(msgspec.Struct, frozen=True, kw_only=True):
    backend: str
    arch: int | None
    """None for the ONNX model, which runs anywhere."""
    precision: Precision
    profile: Profile
    traits: Traits
    min_snr: float
    """The threshold in dB that it must reach against the reference."""
    folder: RelativePath
    """Within the bundle. It is `.` for the ONNX model."""
    files: Files
    """What loading it needs, by path within the folder."""
    records: Files = {}
    """Its build log and tactic record, which loading does not need."""

    @property
    def label(self) -> str:
        arch = "" if self.arch is None else f" {arch_name(self.arch)}"
        tuned = f" for {self.traits.tuned_on}" if self.traits.tuned_on else ""
        return f"{self.backend}{arch} {self.precision}{tuned}"

    def replaces(self, older: Self) -> bool:
        """Whether a bundle has no use for `older` once it has this engine."""
        if (self.backend, self.arch) != (older.backend, older.arch):
            return False
        return self.arch is None or (
            (self.precision, self.profile, self.traits.library)
            == (older.precision, older.profile, older.traits.library)
            and older.traits.tuned_on in (None, self.traits.tuned_on)
        )


class Fact(msgspec.Struct, frozen=True):
    """Something about a model that its tensors do not show, and where it came from."""

    name: str
    value: str
    source: Literal["read", "given", "assumed"]
    origin: str = ""
    """Where it was read, as in `config.json: sampling_rate`."""
    flag: str = ""
    """The option that sets it."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: str
    """Names the model, as in `trtwave-waveglow`."""
    version: int = VERSION
    weight_hash: str
    spec: dict[str, Any]
    """The model's sizes, which `trtwave.models.registry.spec_of` reads."""
    mel: MelSettings | None = None
    """None for a model that takes no mel, which has no denoiser either."""
    sample_rate: int | None = None
    """In Hz. None for a compiled module, which returns samples and never needs a rate."""
    context: Context
    """The receptive field, or for a vocoder of log-mels what was measured on speech, with a margin."""
    precision: Precision
    """The one that `load` prefers on a GPU. Each engine records its own."""
    profile: Profile
    """As in the latest build. Each engine records its own."""
    tools: dict[str, str]
    files: Files
    """The weights, the denoiser's bias and the golden cases."""
    engines: tuple[Engine, ...]
    """Oldest first."""
    facts: tuple[Fact, ...] = ()
    headroom_db: float | None = None
    """How far the largest activation of the fp16 model stays under fp16's maximum, on the golden speech."""
    packed: bool = False
    """It holds only what its engines need: no full weights, and the ONNX model only if that was chosen."""
    build_key: str | None = None
    """A hash of all that decides `files` and the ONNX model: the model, its example, and the code that built them."""
    source_key: str | None = None
    """A hash of the checkpoint's path, relative to the bundle."""

    def __post_init__(self) -> None:
        if self.mel and self.sample_rate is None:  # Release 0.1 kept the rate only there.
            msgspec.structs.force_setattr(self, "sample_rate", self.mel.sample_rate)
        rules = {
            "the sample rate of the mel settings": self.mel is None or self.mel.sample_rate == self.sample_rate,
            "a context of 0 frames or more": min(self.context.left, self.context.right) >= 0,
            "at least one engine": self.engines,
            f"an engine that holds {ONNX}": self.packed
            or any(engine.arch is None and ONNX in engine.files for engine in self.engines),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise ValueError(f"expected {broken[0]}")

    def further_files(self) -> Files:
        """The files that came with the model, such as a Piper voice's encoder."""
        return {name: file for name, file in self.files.items() if name not in (WEIGHTS, BIAS, GOLDEN)}

    def listing(self) -> Files:
        """Every file, by path within the bundle."""
        listed = dict(self.files)
        for engine in self.engines:
            prefix = "" if engine.folder == "." else f"{engine.folder}/"
            listed |= {prefix + name: file for name, file in (engine.files | engine.records).items()}
        return listed

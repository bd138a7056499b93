"""A model on trtwave's own kernels, with the tactic left to the caller."""

import ctypes
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import byref
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trtwave.audio.denoiser import Denoiser
from trtwave.audio.stft import window
from trtwave.bundle.shapes import Shape
from trtwave.core.arrays import HOST
from trtwave.core.toolchain import PLUGINS, sources_in
from trtwave.errors import InputError
from trtwave.models.interface import Model, Spec
from trtwave.models.native import launcher
from trtwave.models.native.launcher import Bytes
from trtwave.models.segment import DeviceBuffer, Outcome, Segment
from trtwave.tuning.record import Candidate
from trtwave.tuning.tactic import Tactic

_LEGACY_STREAM = 1
"""`cudaStreamLegacy`. The launcher takes 0 to mean a stream of its own."""

_TRANSFORMS = [2**power for power in range(1, launcher.MAX_TRANSFORM.bit_length())]

_LIMIT = re.compile(r'^constexpr Limit (\w+)\{"(.+)", (\d+), (\d+)\};', re.MULTILINE)

_new_outcome = partial(tuple.__new__, Outcome)
"""`Outcome._make` would cost a Python call for each segment."""

Packed = Mapping[str, NDArray[Any]]
"""A model's weights as its kernels read them, by name."""

S = TypeVar("S", bound=Spec)


def outside_limits(folder: str, **sizes: int) -> str | None:
    """Why kernels cannot serve a model, or None. `sizes` are named as the limits in `plugins/FOLDER/limits.h` are.

    It reads that header, and so needs neither a compiler nor a GPU.
    """
    limits = {name: rest for name, *rest in _LIMIT.findall((PLUGINS / folder / "limits.h").read_text())}
    for name, size in sizes.items():
        what, minimum, maximum = limits[name]
        if not int(minimum) <= size <= int(maximum):
            served = maximum if minimum == maximum else f"{minimum} to {maximum}"
            return f"the model has {size} {what}, and the kernels serve {served}"
    return None


class Library(ABC, Generic[S]):
    """A model's compiled kernels, and what they can tell without a GPU. Each model has a subclass."""

    FOLDER: ClassVar[str]
    """The folder of its sources, within `plugins/`."""
    SIGNATURES: ClassVar[launcher.Signatures]
    """The functions that it exports beside those of every launcher."""
    VARIANTS: ClassVar[tuple[str, ...]]
    """The ways to hold the weights: the fastest, and then one that may need less memory. Tactic records name them."""
    HAS_PLUGIN: ClassVar[bool] = False
    """Whether the TensorRT plugin runs these kernels."""
    DESCRIPTION: ClassVar[tuple[str, ...]] = ()
    """The packed arrays that say what the kernels do, which opening the library needs."""

    def __init__(self, path: Path, spec: S, denoiser: Denoiser | None = None, packed: Packed | None = None) -> None:
        self.functions, self.spec = launcher.open_launcher(path, self.SIGNATURES), spec
        self.slots = tuple(each.name for each in spec.inputs)
        """The input that each of a segment's buffers holds."""
        self.denoiser = None
        if denoiser and denoiser.settings.n_fft in _TRANSFORMS:
            self._borrowed = window(denoiser.settings), np.ascontiguousarray(denoiser.bias, np.float32)
            self.denoiser = launcher.Denoiser(*map(Bytes.of, self._borrowed))

    @classmethod
    def sources(cls) -> list[Path]:
        return sources_in(cls.FOLDER)

    @classmethod
    def unsupported(cls, spec: S) -> str | None:
        """Why the kernels cannot be built for a model of these sizes, or None."""
        return "this release runs the engines that are stored for such a model, and builds none"

    @classmethod
    def pack(cls, model: Model[S]) -> Packed:
        """The weights that `create` takes, unless the model is unsupported."""
        raise NotImplementedError

    @property
    @abstractmethod
    def gap(self) -> int:
        """The frames that the engine leaves between segments."""

    @property
    @abstractmethod
    def signature(self) -> str:
        """How a tactic record names the model."""

    @property
    @abstractmethod
    def timing_key(self) -> list[object]:
        """All of the model that a timing depends on."""

    @property
    @abstractmethod
    def layer_grid(self) -> tuple[int, int]:
        """The blocks, and the layers in each, that `Kernels.time_layers` times."""

    def layer_name(self, block: int, layer: int) -> str:
        """How a tactic record names a cell of `layer_grid`."""
        return f"block{block}/layer{layer}"

    @abstractmethod
    def bytes_needed(self, variant: str, rows: int) -> int:
        """GPU memory for the weights and for calls of up to this many rows."""

    def smallest_variant(self, rows: int) -> str:
        """One with smaller weights can have a larger workspace, so on long enough input this is the fastest one."""
        return min(self.VARIANTS, key=lambda variant: self.bytes_needed(variant, rows))

    @abstractmethod
    def create(self, weights: Packed, device: int, variant: str, rows: int) -> ctypes.c_void_p:
        """Makes the launcher's vocoder, and returns its handle."""

    def layer_peers(self, shape: Shape) -> "LayerPeers | None":
        """A typical layer's work as cuDNN and cuBLAS would do it, if the model offers that. It imports torch."""
        return None

    def outline(self) -> dict[str, list[str]]:
        """What the engine will run, as far as is known without a GPU: named lists of lines, for `tactics diff`."""
        return {"tactics": [each.name for each in self.tactics()]}

    def tactics(self) -> list[Tactic]:
        count = ctypes.c_int32()
        listed = self.functions.trtwave_tactics(byref(count))[: count.value]
        # Some stored engines lack this function, and their tactics have no maximum.
        max_frames = getattr(self.functions, "trtwave_tactic_max_frames", lambda _: 0)
        return [
            Tactic(
                each.id,
                each.name.decode(),
                bool(each.portable),
                bool(each.fp16_partial),
                max_rows=max_frames(each.id) or None,
            )
            for each in listed
        ]

    def rows(self, lengths: Sequence[int]) -> int:
        """The room that segments take, end to end."""
        return sum(lengths) + self.gap * (len(lengths) - 1)


class LayerPeers(NamedTuple):
    """One layer of a model, and the libraries' ways to compute it."""

    name: str
    layer: int
    """Its index within a block."""
    candidates: Iterable[tuple[Candidate, Callable[[], Any]]]
    """Each with its work, in torch on the current GPU."""


class Kernels:
    """The weights on a GPU, and a workspace that starts with room for `rows`. It serves one call at a time."""

    def __init__(self, library: Library[Any], weights: Packed, device: int, *, variant: str, rows: int) -> None:
        self.library, self.variant, self._functions = library, variant, library.functions
        self._handle = library.create(weights, device, variant, rows)
        self._run = self._functions.trtwave_vocoder_run
        self._one_outcome = ctypes.create_string_buffer(launcher.OUTCOME.size)
        self.record = launcher.segment_record(len(library.slots))
        self._has_halves = launcher.has_halves(self._functions)
        self._started: Segment | None = None

    def unsupported(self, tactic: int) -> str | None:
        """Why a tactic cannot run this model on this GPU, or None."""
        reason = self._functions.trtwave_vocoder_tactic_refusal(self._handle, tactic)
        return None if reason is None else str(reason.decode())

    def default_tactic(self, rows: int) -> int:
        return int(self._functions.trtwave_vocoder_default_tactic(self._handle, rows))

    def start(self, segment: Segment, tactic: int) -> None:
        """`Executor.start`. It does nothing while an earlier segment may still be running."""
        if self._has_halves and self._started is None:
            described = segment.described or self.describe(segment)
            if self._functions.trtwave_vocoder_start(self._handle, tactic, described):
                self._started = segment

    def run(
        self, segments: Sequence[Segment], tactic: int, stream: int | None = None, timing: launcher.Timing | None = None
    ) -> list[Outcome]:
        count, stream = len(segments), _LEGACY_STREAM if stream == 0 else stream
        started, self._started = self._started, None
        if count == 1:
            described, outcomes = segments[0].described or self.describe(segments[0]), self._one_outcome
        else:
            described = b"".join([segment.described or self.describe(segment) for segment in segments])
            outcomes = ctypes.create_string_buffer(launcher.OUTCOME.size * count)
        if count == 1 and segments[0] is started:
            status = self._functions.trtwave_vocoder_finish(self._handle, outcomes)
        else:
            status = self._run(self._handle, tactic, described, count, stream, outcomes, timing)
        if status:
            launcher.check(self._functions, status)
        return list(map(_new_outcome, launcher.OUTCOME.iter_unpack(outcomes)))

    def time(self, segments: Sequence[Segment], tactic: int) -> float:
        """Runs the segments, and returns the milliseconds from the first kernel's start to the last one's end."""
        timing = launcher.Timing()
        self.run(segments, tactic, timing=timing)
        return float(timing.kernels_ms)

    def time_layers(self, segments: Sequence[Segment], tactic: int) -> NDArray[np.float32]:
        """Runs the segments a layer at a time, and returns the milliseconds of each, as [blocks, layers]."""
        times = np.empty(self.library.layer_grid, np.float32)
        self.run(segments, tactic, timing=launcher.Timing(0, times.ctypes.data_as(ctypes.POINTER(ctypes.c_float))))
        return times

    def close(self) -> None:
        handle, self._handle = self._handle, ctypes.c_void_p()
        if handle:
            self._functions.trtwave_vocoder_destroy(handle)

    def describe(self, segment: Segment) -> bytes:
        """The segment as the launcher reads it. Any thread may call this, also during a run."""
        if segment.denoise and self.library.denoiser is None:
            raise InputError(
                f"The cuda engine denoises only with an FFT size that is a power of two, up to {_TRANSFORMS[-1]}. "
                "Turn the denoiser off, or load another back end."
            )
        fields: list[int] = []
        for buffer in (*map(segment.inputs.get, self.library.slots), segment.out):  # Each is a `trtwave_buffer`.
            if buffer is None:
                fields += 0, 0, False, 0
            elif isinstance(buffer, DeviceBuffer):
                fields += buffer.pointer, buffer.row_stride, False, buffer.integer_bytes
            else:
                fields += HOST.pointer(buffer), buffer.strides[0] // buffer.itemsize, True, 0
        spec, frames, skip = self.library.spec, segment.frames, segment.skip
        keep, tail = divmod(segment.out.shape[0], spec.hop)
        if spec.overhang > 0 and (beyond := skip + keep - frames) > 0:
            keep, tail = keep - beyond, tail + beyond * spec.hop
        fields += segment.seed, segment.position, frames, skip, keep
        return self.record.pack(*fields, segment.sigma, segment.denoise, tail)

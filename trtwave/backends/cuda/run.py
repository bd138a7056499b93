"""The `cuda` back end's executor: fits the engine to the GPU's memory, and picks a tactic for each call."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import msgspec
import safetensors.numpy

from trtwave.backends.executor import Executor
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.bundle.shapes import Shape
from trtwave.core.arch import arch_name
from trtwave.core.gpu import Gpu
from trtwave.core.nvcc import PORTABLE_ARCH, why_driver_is_too_old
from trtwave.errors import EngineError, TrtwaveWarning
from trtwave.models.interface import Spec
from trtwave.models.native.kernels import Kernels, Library
from trtwave.models.native.launcher import ABI_VERSION, GROWTH_ROWS, OutOfMemoryError
from trtwave.models.native.stacks import describe_stack
from trtwave.models.registry import format_for, spec_of
from trtwave.models.segment import Described, Outcome, Segment, Stack

LIBRARY = "libtrtwave.so"
WEIGHTS = "packed.safetensors"
CHOICES = "choices.json"

_EVERY_SIZE = 1024
"""Past this many rows, the library is asked for its default tactic at every 64th size only."""


class Choice(msgspec.Struct, frozen=True):
    """The tactic for calls of up to `rows`. The choice with the most rows serves every larger call too."""

    fastest: bool = msgspec.field(name="folded")
    """Whether it is for the library's first variant, and not for the smaller one."""
    rows: int
    tactic: int


class CudaExecutor(Executor):
    def __init__(self, kernels: Kernels, choices: Sequence[Choice], device: int, room: int) -> None:
        """`room` is the most rows that one launch may take."""
        self.kernels, self.device, self.gap, self.room = kernels, device, kernels.library.gap, room
        self.variant = kernels.variant
        self._gap = kernels.library.gap
        fastest = kernels.variant == kernels.library.VARIANTS[0]
        table = sorted((each.rows, each.tactic) for each in choices if each.fastest == fastest)
        for _, tactic in table:
            if reason := kernels.unsupported(tactic):
                message = f"The engine was tuned for tactic {tactic}, which {reason}, so its untuned tactics are used."
                warnings.warn(f"{message} `trtwave tune` chooses anew.", TrtwaveWarning, stacklevel=2)
                table = []
                break
        # The defaults are tabled too. A call into the library before a launch would give up the GIL and idle the GPU.
        sizes = sorted({*range(1, min(room, _EVERY_SIZE)), *range(_EVERY_SIZE, room, 64), room})
        table = table or [(rows, kernels.default_tactic(rows)) for rows in sizes]
        self._bounds, self._tactics = [rows for rows, _ in table[:-1]], [tactic for _, tactic in table]

    def tactic_for(self, segments: Sequence[Segment]) -> int:
        return self._tactic(self._rows(segments))

    def tactics(self) -> list[int]:
        return sorted(set(self._tactics))

    def prepare(self, segment: Segment) -> None:
        segment.described = self.kernels.describe(segment)

    def prepare_stack(self, stack: Stack) -> list[Described]:
        return describe_stack(stack, self.kernels.describe(stack.first), self.kernels.library.slots)

    def start(self, segment: Segment) -> None:
        self.kernels.start(segment, self._tactic(segment.frames))

    def run(self, segments: Sequence[Segment], stream: int | None = None) -> list[Outcome]:
        if len(segments) == 1:
            return self.kernels.run(segments, self._tactic(segments[0].frames), stream)
        if (rows := self._rows(segments)) <= self.room:
            return self.kernels.run(segments, self._tactic(rows), stream)
        outcomes = []
        for part in self._parts(segments):
            outcomes += self.kernels.run(part, self.tactic_for(part), stream)
        return outcomes

    def run_tactic(self, segments: Sequence[Segment], tactic: int) -> list[Outcome]:
        return self.kernels.run(segments, tactic, None)

    def close(self) -> None:
        self.kernels.close()

    def _rows(self, segments: Sequence[Segment]) -> int:
        return sum([segment.frames for segment in segments]) + self._gap * (len(segments) - 1)

    def _tactic(self, rows: int) -> int:
        return self._tactics[bisect_left(self._bounds, rows)]

    def _parts(self, segments: Sequence[Segment]) -> Iterator[Sequence[Segment]]:
        start = used = 0
        for index, segment in enumerate(segments):
            if used and used + segment.frames > self.room:
                yield segments[start:index]
                start, used = index, 0
            used += segment.frames + self._gap
        yield segments[start:]


def unavailable(backend: str, gpu: Gpu) -> str | None:
    if gpu.arch < PORTABLE_ARCH:
        return f"the kernels need tensor cores of {arch_name(PORTABLE_ARCH)} or later, and the GPU is {gpu}"
    return why_driver_is_too_old(gpu)


def unsupported(engine: Engine, gpu: Gpu) -> str | None:
    native = engine.traits.native
    return native.unsupported(gpu, ABI_VERSION) if native else "its record is incomplete"


def open_library(bundle: Bundle, engine: Engine) -> Library[Spec]:
    spec = spec_of(bundle)
    kind = format_for(spec).library
    with safetensors.safe_open(bundle.path(engine, WEIGHTS), "numpy") as packed:
        description = {name: packed.get_tensor(name) for name in kind.DESCRIPTION}
    return kind(bundle.path(engine, LIBRARY), spec, bundle.denoiser, description)


def open_executor(bundle: Bundle, engine: Engine, gpu: Gpu | None, memory_limit: int | None) -> CudaExecutor:
    assert gpu is not None
    library, longest = open_library(bundle, engine), engine.profile.max.frames
    choices = msgspec.json.decode(bundle.path(engine, CHOICES).read_bytes(), type=list[Choice])
    if engine.arch != gpu.arch:
        choices = []
    weights = safetensors.numpy.load_file(bundle.path(engine, WEIGHTS))
    fastest, smallest = library.VARIANTS[0], library.smallest_variant(longest)

    def opened(variant: str) -> CudaExecutor:
        room = _room(library, variant, engine.profile.max, memory_limit)
        kernels = Kernels(library, weights, gpu.index, variant=variant, rows=longest)
        return CudaExecutor(kernels, choices, gpu.index, room)

    if smallest == fastest or (memory_limit is not None and library.bytes_needed(fastest, longest) > memory_limit):
        return opened(smallest)
    try:
        return opened(fastest)
    except OutOfMemoryError:
        executor = opened(smallest)
    message = f"{gpu} lacks the {library.bytes_needed(fastest, longest) >> 20:,} MiB that the fastest tactics need"
    warnings.warn(f"{message}, so the low-memory ones are used.", TrtwaveWarning, stacklevel=2)
    return executor


def _room(library: Library[Spec], variant: str, maximum: Shape, limit: int | None) -> int:
    """The most rows that fit, of the sizes that a workspace takes as it grows."""
    longest, most = maximum.frames, library.rows([maximum.frames] * maximum.batch)
    if limit is None:
        return most
    for rows in (*range(-(-most // GROWTH_ROWS) * GROWTH_ROWS, longest, -GROWTH_ROWS), longest):
        if library.bytes_needed(variant, rows) <= limit:
            return min(rows, most)
    raise EngineError(
        f"it needs {library.bytes_needed(variant, longest) >> 20:,} MiB and the limit is {limit >> 20:,}; "
        "raise the limit, or build with fewer frames in --max-shape"
    )

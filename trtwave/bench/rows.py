"""Times a bundle's engines beside PyTorch, in one run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from numpy.typing import NDArray

from trtwave.backends.cuda import run
from trtwave.bench.speech import Speech, batch_of, utterance
from trtwave.bundle import scoring
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.cases import Case
from trtwave.bundle.manifest import Engine
from trtwave.bundle.shapes import Shape
from trtwave.core import driver
from trtwave.core.gpu import Gpu
from trtwave.core.progress import Progress
from trtwave.errors import EngineError
from trtwave.models.interface import Arithmetic
from trtwave.models.native.kernels import Kernels
from trtwave.models.native.launcher import FALLBACK_TACTIC
from trtwave.models.registry import spec_of
from trtwave.models.segment import Segment
from trtwave.models.workload import segments_of, speech_case
from trtwave.runtime import selection
from trtwave.runtime.inputs import EngineForm
from trtwave.runtime.load import open_engine
from trtwave.tuning.record import Candidate
from trtwave.tuning.search import Trial, autotune
from trtwave.tuning.timer import Timer, sample, wall_clock

if TYPE_CHECKING:
    from trtwave.bench.peers import Peers

GPU_SHAPES = (Shape(1, 88), Shape(1, 862), Shape(8, 862))
CPU_SHAPES = GPU_SHAPES[:1]
BASELINE = "torch.compile in a CUDA graph"


class Row(msgspec.Struct):
    runner: str
    batch: int
    frames: int
    transfers: bool
    """Whether copies to and from the GPU, and drawing the noise, are counted."""
    median_ms: float
    p95_ms: float
    runs: int
    khz: float
    real_time: float | None
    """None if the bundle records no sample rate."""
    tflops: float
    """Of the arithmetic that this runner does, after its rewrites."""
    gpu_bytes: int | None
    """Beside the CUDA context and the inputs."""
    snr_db: float | None
    """Against the fp32 reference, for the worst utterance."""
    speedup: float | None = None
    """The baseline's median over this one."""


@dataclass(frozen=True)
class Bench:
    bundle: Bundle
    gpu: Gpu | None
    speech: Speech
    peers: "Peers | None"
    progress: Progress

    def rows(self, engines: Sequence[Engine], shape: Shape, *, on_cpu_too: bool) -> list[Row]:
        """Every way of running one shape. Engines on the CPU are left out unless `on_cpu_too`."""
        case = self.case(shape)
        peers = self.peers if self.peers and (self.peers.on_gpu or on_cpu_too) else None
        if peers:
            case = replace(case, audio=peers.exact(case))
        rows: list[Row] = []
        for engine in engines:
            place = selection.place(self.bundle, engine, self.gpu)
            if place or on_cpu_too:
                with self.progress.step(f"Timing {engine.label} at {shape}"):
                    rows += self._engine_rows(engine, place, case)
                    rows += self._kernel_rows(engine, case) if engine.backend == "cuda" else ()
        if peers:
            rows += self._peer_rows(peers, case)
        for baseline in (row for row in rows if row.runner == BASELINE):
            for row in rows:
                row.speedup = baseline.median_ms / row.median_ms
        return rows

    def case(self, shape: Shape) -> Case:
        """Its audio is NaN until the reference has run."""
        case = speech_case(spec_of(self.bundle), self.speech, shape)
        case.audio.fill(np.nan)
        return case

    def executor(self, engine: Engine, memory_limit: int | None = None) -> closing[run.CudaExecutor]:
        return closing(run.open_executor(self.bundle, engine, self.gpu, memory_limit))

    def _engine_rows(self, engine: Engine, place: Gpu | None, case: Case) -> Iterator[Row]:
        arithmetic: Arithmetic = "kernels" if engine.traits.plugin else "exported"
        tensors = None
        if place and self.peers and self.peers.on_gpu:
            tensors = EngineForm({name: self.peers.tensor(array) for name, array in case.inputs.items()})
        before = _memory(place)
        with open_engine(self.bundle, engine, place) as vocoder:
            audio, memory = vocoder(EngineForm(case.inputs)), _memory(place) - before
            row = partial(self._row, case=case, arithmetic=arithmetic, audio=audio, memory=memory or None)
            if tensors:
                yield row(engine.label, wall_clock(lambda: vocoder(tensors)))
            name = f"{engine.label}, {'NumPy in and out' if place else 'on the CPU'}"
            batch, frames = case.shape
            given = batch_of([utterance(vocoder.spec, self.speech, frames, row * frames) for row in range(batch)])
            yield row(name, wall_clock(lambda: vocoder(given)), transfers=place is not None)

    def _kernel_rows(self, engine: Engine, case: Case) -> Iterator[Row]:
        """The GPU's own time for the chosen tactic, the best portable one, and any that needs less memory."""
        audio = np.empty_like(case.audio)
        segments = segments_of(case, audio)
        library, longest = run.open_library(self.bundle, engine), engine.profile.max.frames
        fastest = library.VARIANTS[0]
        for variant in dict.fromkeys((fastest, library.smallest_variant(longest))):
            low_memory = variant != fastest
            limit = library.bytes_needed(fastest, longest) - 1 if low_memory else None
            before = _memory(self.gpu)
            with self.executor(engine, limit) as executor:
                kernels = executor.kernels
                if kernels.variant != variant:
                    continue
                tactics = {"low-memory kernels" if low_memory else "kernels alone": executor.tactic_for(segments)}
                names = {tactic.id: tactic.name for tactic in library.tactics()}
                if not low_memory:
                    tactics["portable kernels"] = _best_portable(kernels, segments)
                for title, tactic in tactics.items():
                    kernels.run(segments, tactic)
                    name, timer = f"  {title} ({names[tactic]})", partial(kernels.time, segments, tactic)
                    arithmetic: Arithmetic = "exported" if low_memory else "kernels"
                    yield self._row(name, timer, case, arithmetic, audio, _memory(self.gpu) - before)

    def _peer_rows(self, peers: "Peers", case: Case) -> Iterator[Row]:
        names = {"PyTorch eager, fp16": False, BASELINE: True} if peers.on_gpu else {"PyTorch eager, on the CPU": False}
        for name, compiled in names.items():
            try:
                with (
                    self.progress.step(f"Timing {name} at {case.shape}"),
                    peers.running(case, compiled=compiled) as peer,
                ):
                    row = self._row(name, peer.timer, case, "reference", peer.audio, peer.gpu_bytes)
                    yield msgspec.structs.replace(row, snr_db=None) if peers.draws_own_noise else row
            except RuntimeError as error:  # It is out of memory, or cannot compile for this GPU.
                self.progress.note(f"{name} did not run at {case.shape}: {str(error).splitlines()[0]}")

    def _row(
        self,
        runner: str,
        timer: Timer,
        case: Case,
        arithmetic: Arithmetic,
        audio: NDArray[np.float32],
        memory: int | None,
        transfers: bool = False,
    ) -> Row:
        manifest, (times,) = self.bundle.manifest, sample(timer)
        median, p95 = map(float, np.percentile(times, [50, 95]))
        snr_db = scoring.score(case, audio, 0).snr_db
        return Row(
            runner,
            *case.shape,
            transfers=transfers,
            median_ms=median,
            p95_ms=p95,
            runs=len(times),
            khz=audio.size / median,
            real_time=manifest.sample_rate and 1000 * audio.size / median / manifest.sample_rate,
            tflops=spec_of(self.bundle).flops(arithmetic) * math.prod(case.shape) / median / 1e9,
            gpu_bytes=memory,
            snr_db=snr_db if np.isfinite(snr_db) else None,
        )


def runnable(bundle: Bundle, gpu: Gpu | None, backends: Sequence[str]) -> tuple[list[Engine], dict[str, str]]:
    """The engines that can run here, best first, and why each of the others cannot."""
    engines, left_out = [], {}
    for engine, _ in selection.placements(bundle, gpu):
        if engine in engines or (backends and engine.backend not in backends):
            continue
        place = selection.place(bundle, engine, gpu)
        if reason := selection.unsupported(bundle, engine, place) or selection.damage(bundle, engine):
            left_out[engine.label] = reason
        else:
            engines.append(engine)
    if not engines:
        reasons = " ".join(f"{label}: {reason}." for label, reason in left_out.items())
        raise EngineError(f"{bundle.root} has no such engine that can run on {gpu or 'the CPU'}. {reasons}".strip())
    return engines, left_out


def _best_portable(kernels: Kernels, segments: Sequence[Segment]) -> int:
    """Of the fallback's family, which needs nothing of sm_90."""
    families = {each.id: each.family for each in kernels.library.tactics() if not kernels.unsupported(each.id)}
    portable = [tactic for tactic, family in families.items() if family == families[FALLBACK_TACTIC]]
    trials = [Trial(Candidate(str(tactic)), partial(kernels.time, segments, tactic)) for tactic in portable]
    return next(int(each.tactic) for each in autotune(trials) if each.chosen)


def _memory(gpu: Gpu | None) -> int:
    return driver.memory_in_use(gpu.index) if gpu else 0

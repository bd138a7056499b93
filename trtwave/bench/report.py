"""Everything that `trtwave bench` measures of one bundle."""

import importlib.util
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from trtwave.bench.interfaces import Interface, default_shape, measure_interfaces
from trtwave.bench.live import LiveLoad, live_capacity
from trtwave.bench.rows import CPU_SHAPES, GPU_SHAPES, Bench, Row, runnable
from trtwave.bench.scenarios import Scenarios, measure_scenarios
from trtwave.bench.speech import Speech
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.bundle.shapes import Shape
from trtwave.core import driver
from trtwave.core.gpu import Gpu
from trtwave.core.progress import Progress
from trtwave.errors import InputError
from trtwave.models.registry import model_of, spec_of
from trtwave.models.workload import segments_of
from trtwave.runtime import selection
from trtwave.runtime.load import load
from trtwave.tuning.record import Operation

if TYPE_CHECKING:
    from trtwave.bench.peers import Peers


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What to measure."""

    shapes: Sequence[Shape] = ()
    """By default, those that suit the device."""
    backends: Sequence[str] = ()
    speech: Speech | None = None
    """By default, the bundle's golden speech."""
    peers: bool = True
    scenarios: bool = True
    profile: bool = False
    libraries: bool = False


class LayerTimes(msgspec.Struct):
    batch: int
    frames: int
    ms: list[list[float]]
    """By block, then by layer."""
    names: list[list[str]]
    """Of the same layers, as BLOCK/LAYER."""


class Report(msgspec.Struct, kw_only=True):
    bundle: Path
    channels: int
    device: str
    rows: list[Row] = []
    not_run: dict[str, str] = {}
    """The reason, for each engine or peer that could not be timed."""
    matmul_tflops: float | None = None
    load_s: float | None = None
    scenarios: Scenarios | None = None
    live_callers: LiveLoad | None = None
    """The load that the engine carries. None also if it carries too few to try."""
    profile: list[LayerTimes] = []
    libraries: list[Operation] = []
    interfaces: list[Interface] = []
    interfaces_shape: Shape | None = None
    """The utterances that went through each interface."""


def measure(bundle: Bundle, gpu: Gpu | None, plan: Plan, progress: Progress) -> Report:
    if gpu is None:
        return _measure(bundle, gpu, plan, progress)
    context = driver.PrimaryContext(gpu.index)  # Held throughout, so that its own memory and start-up never count.
    try:
        return _measure(bundle, gpu, plan, progress)
    finally:
        context.release()


def measure_only_interfaces(bundle: Bundle, gpu: Gpu | None, plan: Plan, progress: Progress) -> Report:
    """The engine that `load` takes, through each of the runtime's interfaces."""
    report = Report(bundle=bundle.root, channels=spec_of(bundle).channels, device=str(gpu or "CPU"))
    with load(bundle.root, next(iter(plan.backends), None), gpu.index if gpu else "cpu") as vocoder:
        to_gpu = _to_gpu(gpu)
        if gpu and not to_gpu:
            report.not_run["GPU tensors"] = "they need a build of torch for CUDA"
        if not vocoder.spec.streamable:
            report.not_run["Streams"] = "this model needs each utterance whole"
        speech = bundle.speech if plan.speech is None else plan.speech
        report.interfaces_shape = shape = plan.shapes[0] if plan.shapes else default_shape(vocoder, speech)
        report.interfaces = measure_interfaces(vocoder, bundle.root, speech, shape, to_gpu, progress)
    return report


def _to_gpu(gpu: Gpu | None) -> Callable[[Any], Any] | None:
    if gpu is None or importlib.util.find_spec("torch") is None:
        return None
    import torch

    return partial(torch.tensor, device=f"cuda:{gpu.index}") if torch.cuda.is_available() else None


def _measure(bundle: Bundle, gpu: Gpu | None, plan: Plan, progress: Progress) -> Report:
    report = Report(bundle=bundle.root, channels=spec_of(bundle).channels, device=str(gpu or "CPU"))
    engines, report.not_run = runnable(bundle, gpu, plan.backends)
    on_gpu = [engine for engine in engines if selection.place(bundle, engine, gpu)]
    kernels = next((engine for engine in engines if engine.backend == "cuda"), None)
    peers = _peers(bundle, gpu, report) if plan.peers or plan.libraries else None
    if (plan.profile or plan.libraries) and kernels is None:
        raise InputError(f"--profile and --libraries time a cuda engine, and none of {bundle.root} can run here.")
    if plan.libraries and not (peers and peers.on_gpu):
        remedy = "Use the bundle from before packing" if bundle.manifest.packed else "Install a build of torch for CUDA"
        raise InputError(f"--libraries reaches cuDNN and cuBLAS through PyTorch. {remedy}.")

    speech = bundle.speech if plan.speech is None else plan.speech
    bench = Bench(bundle, gpu, speech, peers if plan.peers else None, progress)
    shapes, spec = plan.shapes or (GPU_SHAPES if on_gpu else CPU_SHAPES), spec_of(bundle)
    if not spec.streamable and not plan.shapes:  # It cannot be split at the profile's maximum.
        longest = min(engine.profile.max.frames for engine in engines)
        shapes = list(dict.fromkeys(Shape(batch, min(frames, longest)) for batch, frames in shapes))
    for index, shape in enumerate(shapes):
        # Beside a GPU, the CPU runs only the first shape: a long one would take it minutes.
        report.rows += bench.rows(engines, shape, on_cpu_too=index == 0 or not on_gpu)
    if bench.peers and bench.peers.on_gpu:
        report.matmul_tflops = bench.peers.matmul_tflops()
    if kernels and plan.profile:
        report.profile = [_layer_times(bench, kernels, shape) for shape in shapes]
    if kernels and peers and plan.libraries:
        report.libraries = _libraries(bench, kernels, peers, shapes)
    if plan.scenarios and not spec.streamable:
        report.not_run["The scenarios"] = "this model needs each utterance whole"
    elif plan.scenarios and bundle.manifest.sample_rate is None:
        report.not_run["The scenarios"] = "the bundle records no sample rate; build it with --sampling-rate"
    elif gpu and on_gpu and plan.scenarios:
        start = time.perf_counter()
        with load(bundle.root, on_gpu[0].backend, gpu.index) as vocoder:
            report.load_s = time.perf_counter() - start
            report.scenarios = measure_scenarios(vocoder, bench.speech, progress)
            report.live_callers = live_capacity(vocoder, bench.speech, progress=progress)
    return report


def _peers(bundle: Bundle, gpu: Gpu | None, report: Report) -> "Peers | None":
    if importlib.util.find_spec("torch") is None:
        report.not_run["PyTorch"] = "it is not installed"
        return None
    if bundle.manifest.packed:
        report.not_run["PyTorch"] = "the bundle is packed, and holds no weights for it"
        return None
    from trtwave.bench.peers import Peers

    peers = Peers(model_of(bundle), gpu)
    if not peers.on_gpu:
        report.not_run["The baseline"] = "this build of torch cannot use the GPU" if gpu else "it needs a GPU"
    return peers


def _layer_times(bench: Bench, engine: Engine, shape: Shape) -> LayerTimes:
    case = bench.case(shape)
    segments = segments_of(case, case.audio)
    with bench.executor(engine) as executor:
        runs = [executor.kernels.time_layers(segments, executor.tactic_for(segments)) for _ in range(5)]
        library = executor.kernels.library
    blocks, layers = library.layer_grid
    names = [[library.layer_name(block, layer) for layer in range(layers)] for block in range(blocks)]
    return LayerTimes(*shape, np.median(runs, axis=0).tolist(), names)


def _libraries(bench: Bench, engine: Engine, peers: "Peers", shapes: Sequence[Shape]) -> list[Operation]:
    from trtwave.bench.libraries import time_layer

    with bench.progress.step("Timing a layer through cuDNN and cuBLAS"), bench.executor(engine) as executor:
        return [time_layer(executor.kernels, peers, bench.case(shape)) for shape in shapes]

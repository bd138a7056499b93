"""Opens the best engine of a bundle that fits this machine and gives the right audio."""

import math
import os
import shlex
import warnings
from numbers import Real

import numpy as np

from trtwave.backends.registry import BACKENDS, check_backend
from trtwave.bundle import scoring
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.core.arch import arch_name
from trtwave.core.gpu import Gpu, find_device, why_no_gpu
from trtwave.core.precision import Precision
from trtwave.errors import EngineError, InputError, TrtwaveWarning
from trtwave.models.registry import spec_of
from trtwave.runtime import selection
from trtwave.runtime.encoder import Encoder
from trtwave.runtime.verification import Loaded
from trtwave.runtime.vocoder import Vocoder, with_layout


def load(
    bundle: str | os.PathLike[str],
    backend: str | None = None,
    device: int | str | None = None,
    *,
    memory_limit: int | None = None,
    frames_first: bool | None = None,
) -> Vocoder:
    """Opens a bundle as a vocoder. Bundles hold native code: load only those that you trust.

    `backend` admits the engines of one back end only. `device` is a GPU's index, `"cuda:N"` or `"cpu"`; without it,
    the first GPU is tried and then the CPU. `memory_limit` is the GPU memory, in bytes, that the engine should keep to.
    `frames_first` declares that inputs come as [frames, channels], or if False as [channels, frames].
    A `TrtwaveWarning` tells of each fall back, with its reason.
    """
    if not isinstance(bundle, str | os.PathLike):
        hint = " For a module, use `trtwave.compile`." if hasattr(bundle, "state_dict") else ""
        raise InputError(f"bundle is of type {type(bundle).__name__}, expected the path of a bundle's folder.{hint}")
    if backend is not None:
        check_backend(backend)
    if not (frames_first is None or isinstance(frames_first, bool | np.bool_)):
        raise InputError(f"frames_first is {frames_first!r}, expected True, False or None.")
    memory_limit = _read_limit(memory_limit)
    gpu = find_device(device)
    while True:
        opened = Bundle.open(bundle)
        # A build may publish while this reads. Whatever came of a mixture of two bundles, start again.
        try:
            vocoder, notice = _open_best(opened, backend, gpu, device is not None, memory_limit)
        except (EngineError, OSError):
            if opened == Bundle.open(bundle):
                raise
            continue
        if opened == Bundle.open(bundle):
            break
        vocoder.close()
    if notice:
        warnings.warn(notice, TrtwaveWarning, stacklevel=2)
    return vocoder if frames_first is None else with_layout(vocoder, bool(frames_first))


def open_engine(bundle: Bundle, engine: Engine, gpu: Gpu | None, memory_limit: int | None = None) -> Vocoder:
    return load_engine(bundle, engine, gpu, memory_limit).vocoder


def load_engine(bundle: Bundle, engine: Engine, gpu: Gpu | None, memory_limit: int | None = None) -> Loaded:
    """Checks one engine's record and files, and opens it on this GPU or on the CPU. It is not run."""
    if reason := selection.unsupported(bundle, engine, gpu) or selection.damage(bundle, engine):
        raise EngineError(reason)
    denoiser, encoder = bundle.denoiser, Encoder.of(bundle)
    executor = BACKENDS[engine.backend].runner.open_executor(bundle, engine, gpu, memory_limit)
    vocoder = Vocoder(
        executor,
        backend=engine.backend,
        spec=spec_of(bundle),
        precision=engine.precision,
        mel_settings=bundle.manifest.mel,
        context=bundle.manifest.context,
        max_batch=engine.profile.max.batch,
        max_frames=engine.profile.max.frames,
        sample_rate=bundle.manifest.sample_rate,
        denoiser=denoiser,
        encoder=encoder,
    )
    return Loaded(bundle, engine, gpu, executor, vocoder)


def _read_limit(limit: object) -> int | None:
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, Real) or not float(limit) > 0:
        raise InputError(f"memory_limit is {limit!r}, expected a positive number of bytes.")
    return None if math.isinf(limit) else math.ceil(float(limit))


def _open_best(
    bundle: Bundle, backend: str | None, gpu: Gpu | None, pinned: bool, memory_limit: int | None
) -> tuple[Vocoder, str | None]:
    """The first engine that works, and what the user should be told of the choice."""
    passed_over: list[tuple[Engine, str]] = []
    for engine, place in selection.placements(bundle, gpu, backend):
        if pinned and place != gpu:
            continue
        try:
            vocoder = _open_verified(bundle, engine, place, memory_limit)
        except EngineError as error:
            passed_over.append((engine, str(error).rstrip(".")))
            continue
        if place is None:
            chosen = pinned or (gpu is None and backend is not None)
            return vocoder, None if chosen else _cpu_notice(bundle, gpu, passed_over)
        return vocoder, _gpu_notice(bundle, engine, place, passed_over)
    if not passed_over:
        precision: Precision = "fp16" if backend == "cuda" else bundle.manifest.precision  # Its kernels have no other.
        command = bundle.rebuild_command(gpu.arch if gpu else None, precision, backend)
        remedy = f"Add one with `{command}`." if gpu else "It would need a GPU, too."
        held = ", ".join(engine.label for engine in bundle.manifest.engines)
        raise InputError(f"{bundle.root} has no {backend or 'usable'} engine, only: {held}. {remedy}")
    raise EngineError(f"No engine of {bundle.root} can run on {gpu or 'the CPU'}. {_reasons(passed_over)}")


def _open_verified(bundle: Bundle, engine: Engine, gpu: Gpu | None, memory_limit: int | None) -> Vocoder:
    loaded = load_engine(bundle, engine, gpu, memory_limit)
    try:
        known = loaded.recall()
        failure = known.failure if known else scoring.first_failure(list(loaded.check(engine.min_snr)))
        if failure:
            command = shlex.join(["trtwave", "verify", str(bundle.root)])
            raise EngineError(f"it failed verification: {failure}; `{command}` tries it again")
        if known is None:
            loaded.remember(None)
    except BaseException:
        loaded.vocoder.close()
        raise
    return loaded.vocoder


def _cpu_notice(bundle: Bundle, gpu: Gpu | None, passed_over: list[tuple[Engine, str]]) -> str:
    if gpu is None:
        return f"The ONNX model runs on the CPU, since no GPU is visible: {why_no_gpu()}."
    notice = f"The ONNX model runs on the CPU, since no engine can run on {gpu}. {_reasons(passed_over)}"
    if all(engine.arch is None for engine in bundle.manifest.engines):
        notice += f" Build one with `{bundle.rebuild_command(gpu.arch, bundle.manifest.precision)}`."
    return notice


def _gpu_notice(bundle: Bundle, engine: Engine, gpu: Gpu, passed_over: list[tuple[Engine, str]]) -> str | None:
    # Engines of one back end for several library versions stand together by design: using the one that fits is no news.
    lost = [
        (other, reason)
        for other, reason in passed_over
        if (other.backend, other.arch) != (engine.backend, engine.arch) or not selection.unsupported(bundle, other, gpu)
    ]
    notes = [_reasons(lost)] if lost else []
    if engine.arch not in (None, gpu.arch):
        command = bundle.rebuild_command(gpu.arch, engine.precision)
        notes.append(f"An engine for {arch_name(gpu.arch)} would be faster: `{command}`.")
    return " ".join([f"Using {engine.label} on {gpu}.", *notes]) if notes else None


def _reasons(passed_over: list[tuple[Engine, str]]) -> str:
    return " ".join(f"{engine.label}: {reason}." for engine, reason in passed_over)

"""The `Builder` of both TensorRT back ends: decides what to build, and records what the child process built."""

import shutil
import warnings
from pathlib import Path

from msgspec.structs import replace

from trtwave.backends.interface import Artifacts, Job
from trtwave.backends.tensorrt.library import (
    PLUGIN,
    RTX,
    STANDARD,
    distribution,
    import_library,
    why_no_rtx_plan,
    why_unusable,
)
from trtwave.backends.tensorrt.messages import Dims, Request
from trtwave.backends.tensorrt.needs import with_needs
from trtwave.backends.tensorrt.options import COMPATIBILITY_LEVELS, Options, why_plain_ops
from trtwave.backends.tensorrt.plugin_library import MIN_VERSION, compile_plugin, find_headers
from trtwave.backends.tensorrt.process import run_worker
from trtwave.backends.tensorrt.records import LOG, write_tactics
from trtwave.backends.tensorrt.run import COMPATIBILITY, EMBEDDED
from trtwave.backends.tensorrt.timing_cache import TIMING_CACHE
from trtwave.bundle.manifest import Traits
from trtwave.core.arch import arch_name
from trtwave.core.files import atomic, cache_folder
from trtwave.core.gpu import gpus
from trtwave.core.hashes import fingerprint
from trtwave.core.progress import Progress
from trtwave.core.toolchain import find_toolchain
from trtwave.errors import BuildError, TrtwaveWarning
from trtwave.models.native.launcher import ABI_VERSION
from trtwave.models.registry import format_for

_AMPERE = 80


def unsupported(job: Job) -> str | None:
    if job.backend == RTX:
        return why_unusable(RTX, job.gpu, "polygraphy") or why_no_rtx_plan(job.arch)
    options = Options.among(job.options)
    if job.gpu is None:
        return (
            f"TensorRT builds only for the GPU that it runs on, and this machine has "
            f"{', '.join(map(str, gpus())) or 'none'}. The cuda and tensorrt-rtx back ends build without one"
        )
    if reason := why_unusable(STANDARD, job.gpu, "polygraphy"):
        return reason
    if _version() < MIN_VERSION:
        found, minimum = import_library(STANDARD).__version__, ".".join(map(str, MIN_VERSION))
        upgrade = f"pip install --upgrade {distribution(STANDARD, job.gpu)}"
        return f"TensorRT {found} is installed, and {minimum} or later is needed: {upgrade}"
    if options.portable and job.arch < _AMPERE:
        return f"an ampere+ plan is built on {arch_name(_AMPERE)} or later, and this is {job.gpu}"
    if job.named and not why_plain_ops(job) and (reason := _missing_for_plugin(job, options)):
        return f"{reason} Or build from plain ops with --no-plugin"
    return None


def build(job: Job, artifacts: Artifacts, folder: Path, progress: Progress) -> Traits:
    options = Options.among(job.options)
    request = Request(
        backend=job.backend,
        onnx=str(artifacts.onnx),
        folder=str(folder),
        arch=job.arch,
        shapes=_shapes(job),
        optimization_level=options.builder_optimization_level,
        workspace=options.mem_pool_size,
    )
    if job.backend == STANDARD:
        return with_needs(_build_standard(job, artifacts, request, options, progress), job, folder)
    # The GPUs are hidden, so that the plan is the same on every machine.
    with progress.step(f"Building a TensorRT-RTX plan for {arch_name(job.arch)}", 100) as advance:
        run_worker(request, None, folder / LOG, advance)
    version = import_library(RTX).__version__
    return with_needs(Traits(library=version, tactics_timed=write_tactics(folder, job, version, options)), job, folder)


def _build_standard(job: Job, artifacts: Artifacts, request: Request, options: Options, progress: Progress) -> Traits:
    assert job.gpu is not None, "unsupported() asks for a GPU"
    folder, level = Path(request.folder), options.hardware_compatibility_level
    version = import_library(STANDARD).__version__
    shared_cache = cache_folder(STANDARD, f"{fingerprint((job.gpu.name, version, level))}.cache")
    cache = Path(options.timing_cache_file or shared_cache)
    request = replace(
        request,
        compatibility=COMPATIBILITY_LEVELS[level],
        timing_cache=str(cache),
        pins=dict(options.pin_tactic) if options.pinned else None,
    )
    native, plugin_model = None, folder / "plugin.onnx"
    if reason := why_plain_ops(job) or _missing_for_plugin(job, options):
        progress.note(f"TensorRT builds from plain ops: {reason}")
        if options.set_plugins_to_serialize and not why_plain_ops(job):
            message = "--set-plugins-to-serialize has no effect, since the plugin could not be compiled."
            warnings.warn(message, TrtwaveWarning, stacklevel=2)
    else:
        headers = find_headers(options.tensorrt_include, _version()[0])
        kernels = format_for(job.model.spec).library
        assert kernels is not None, "a model with a plugin has kernels"
        library = compile_plugin(kernels.sources(), headers, job.arch, progress)
        native, plugin = library.native(ABI_VERSION), str(shutil.copy(library.path, folder.absolute() / PLUGIN))
        artifacts.export_plugin(plugin_model, options.portable)
        request = replace(request, onnx=str(plugin_model), plugin=plugin, embed_plugin=options.set_plugins_to_serialize)
    with progress.step(f"Building a TensorRT plan for {job.gpu}", 100) as advance:
        rejection = run_worker(request, job.gpu, folder / LOG, advance)
    plugin_model.unlink(missing_ok=True)
    _update_cache(folder / TIMING_CACHE, cache, options, rejection)
    return Traits(
        library=version,
        plugin=native is not None,
        tactics_timed=write_tactics(folder, job, version, options),
        tuned_on=job.gpu.name,
        portable_from=_AMPERE if options.portable else None,
        native=native,
        details={COMPATIBILITY: level, EMBEDDED: request.embed_plugin},
    )


def _update_cache(new: Path, cache: Path, options: Options, rejection: str | None) -> None:
    """Saves this build's timings for the next, unless that would lose a user's file or spread a pin."""
    foreign = bool(rejection and options.timing_cache_file and (cache.stat().st_size or not cache.is_file()))
    if rejection:
        fate = f"It was left as it is; the engine's folder has the new one, as {TIMING_CACHE}." if foreign else ""
        message = f"The timing cache {cache} {rejection}, so the tactics were searched afresh. {fate}"
        warnings.warn(message.strip(), TrtwaveWarning, stacklevel=2)
    if foreign or options.pinned:
        return
    try:
        with atomic(cache) as draft:
            shutil.copyfile(new, draft)
    except OSError as error:
        warnings.warn(f"The timing cache {cache} could not be saved: {error.strerror}.", TrtwaveWarning, stacklevel=2)


def _missing_for_plugin(job: Job, options: Options) -> str | None:
    """What this machine lacks to compile the plugin."""
    try:
        find_headers(options.tensorrt_include, _version()[0])
        find_toolchain(job.arch)
    except BuildError as error:
        return f"{str(error).rstrip('.')}."
    return None


def _shapes(job: Job) -> dict[str, list[Dims]]:
    spec, profile = job.model.spec, job.profile
    shapes = [(batch, max(frames, spec.min_frames)) for batch, frames in (profile.min, profile.opt, profile.max)]
    return {each.name: [(batch, *each.shape(frames)) for batch, frames in shapes] for each in spec.inputs}


def _version() -> tuple[int, int]:
    major, minor = import_library(STANDARD).__version__.split(".")[:2]
    return int(major), int(minor)

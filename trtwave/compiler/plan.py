"""Decides which engines a build makes, and refuses what cannot be built before any long work starts."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from trtwave.backends.interface import Job
from trtwave.backends.registry import BACKENDS, all_options, building
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import ONNX_BACKEND
from trtwave.bundle.shapes import Profile, Shape
from trtwave.compiler.request import Request
from trtwave.core.arch import arch_name
from trtwave.core.gpu import gpu_with_arch
from trtwave.core.progress import Progress
from trtwave.errors import BuildError, InputError, TrtwaveWarning
from trtwave.models.interface import Model, Spec
from trtwave.models.workload import shortest_checked

_LONG_HOP = 512


def default_profile(spec: Spec) -> Profile:
    """The stock shapes, with fewer frames for a long hop, and more if the context would take over half of a run."""
    stock, reach = Profile(), spec.receptive_field.left + spec.receptive_field.right
    scale = min(1, _LONG_HOP / spec.hop) if spec.streamable else 1
    opt, most = (max(round(shape.frames * scale), spec.min_frames) for shape in (stock.opt, stock.max))
    return Profile(opt=Shape(stock.opt.batch, opt), max=Shape(stock.max.batch, max(most, 2 * reach)))


def plan(model: Model[Spec], request: Request, profile: Profile, progress: Progress) -> list[Job]:
    """A job for each back end that can build each architecture."""
    if profile.max.frames < (least := shortest_checked(model.spec)):
        raise InputError(f"The maximum shape is {profile.max}, and the model needs {least} frames or more. Raise it.")
    named = [backend for backend in dict.fromkeys(request.backends) if backend != ONNX_BACKEND]
    if request.backends and not named:
        if request.arch and request.targets():
            message = f"--arch has no effect: {ONNX_BACKEND} alone was named, and its one model runs on any GPU."
            warnings.warn(message, TrtwaveWarning, stacklevel=1)
        return []
    targets = request.targets()
    if named and not targets:
        found = "no GPU architecture was named" if request.arch else "this machine has no GPU"
        raise BuildError(f"The {named[0]} back end builds for a GPU, and {found}. Name one, as in --arch sm_86.")
    if not targets and not request.arch:
        progress.note("No GPU is visible, so the target is the CPU. To build for a GPU, name it: --arch sm_86.")
    jobs = []
    for arch in targets:
        gpu = gpu_with_arch(arch)
        wanted = [
            Job(backend, model, arch, request.gpu_precision, profile, gpu, bool(named), request.options)
            for backend in named or building()
        ]
        jobs += _possible(wanted, bool(request.arch), progress)
    return jobs


def rebuilding(previous: Bundle, model: Model[Spec], planned: Sequence[Job], request: Request) -> list[Job]:
    """Jobs that replace a bundle's other engines, when its tensors are now read or compiled in another way."""
    covered, jobs = {(job.backend, job.arch, job.precision) for job in planned}, []
    for engine in reversed(previous.manifest.engines):
        if engine.arch is None or (kind := (engine.backend, engine.arch, engine.precision)) in covered:
            continue
        covered.add(kind)
        gpu = gpu_with_arch(engine.arch)
        job = Job(engine.backend, model, engine.arch, engine.precision, engine.profile, gpu, False, request.options)
        known = engine.backend in BACKENDS
        if not (reason := BACKENDS[job.backend].builder.unsupported(job) if known else "its back end is unknown"):
            jobs.append(job)
            continue
        found = f"{engine.label} in {previous.root} must be built again, and cannot be here: {reason.rstrip('.')}."
        if previous.manifest.format != model.spec.FORMAT:  # The engine is still right, so it must not be lost.
            raise BuildError(f"The bundle's format is an earlier one, so {found} Build into a new folder.")
        warnings.warn(f"The model has changed, so {found} It is dropped.", TrtwaveWarning, stacklevel=1)
    return sorted(jobs, key=lambda job: (job.precision, job.arch))


def warn_of_unused(given: Mapping[str, Any], jobs: Sequence[Job]) -> set[str]:
    """Warns of the back ends' options that none of these jobs heeds, and returns their names."""
    unused: defaultdict[str, list[str]] = defaultdict(list)
    for options in all_options():
        owners = [name for name in building() if BACKENDS[name].options is options]
        ignored = [options.ignored(job) for job in jobs if job.backend in owners]
        for name in options.NAMES:
            is_set = given.get(name) is not False and given.get(name) not in (None, (), [])
            if is_set and all(name in each for each in ignored):
                unused[ignored[0][name] if ignored else f"no {owners[0]} engine is built"].append(name)
    for reason, names in unused.items():
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in names)
        message = f"{flags} {'has' if len(names) == 1 else 'have'} no effect, since {reason}."
        warnings.warn(message, TrtwaveWarning, stacklevel=1)
    return {name for names in unused.values() for name in names}


def _possible(jobs: list[Job], arch_is_named: bool, progress: Progress) -> list[Job]:
    """Those of one architecture's jobs that can be built here. It raises if the user named what cannot be."""
    target = f"{arch_name(jobs[0].arch)} in {jobs[0].precision}"
    unsupported = {
        job.backend: reason.rstrip(".") for job in jobs if (reason := BACKENDS[job.backend].builder.unsupported(job))
    }
    reasons = "".join(f" {backend}: {reason}." for backend, reason in unsupported.items())
    if unsupported and jobs[0].named:
        raise BuildError(f"Cannot build for {target} as asked.{reasons}")
    if len(unsupported) < len(jobs):
        for backend, reason in unsupported.items():
            progress.note(f"Skipping {backend} for {arch_name(jobs[0].arch)}: {reason}.")
    elif arch_is_named:
        last_resort = f"To go on with the ONNX model alone, build with --backend {ONNX_BACKEND}."
        raise BuildError(f"No back end can build for {target}.{reasons} {last_resort}")
    else:
        message = f"No back end can build for {target}, so only the ONNX model is built.{reasons}"
        warnings.warn(message, TrtwaveWarning, stacklevel=1)
    return [job for job in jobs if job.backend not in unsupported]

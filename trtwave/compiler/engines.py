"""Builds and verifies GPU engines, and says which of a bundle's earlier ones stay. `build` and `tune` share it."""

import shutil
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trtwave.backends.interface import RECORDS, Artifacts, Job
from trtwave.backends.memory import Footprint
from trtwave.backends.registry import BACKENDS
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import ONNX_BACKEND, Engine, Traits
from trtwave.bundle.publish import Draft
from trtwave.bundle.shapes import Profile
from trtwave.core.arch import arch_name
from trtwave.core.disk import lack_of_room
from trtwave.core.driver import memory_free
from trtwave.core.files import atomic, cache_folder, remove
from trtwave.core.gpu import gpu_with_arch
from trtwave.core.hashes import describe_folder, fingerprint
from trtwave.core.precision import Precision
from trtwave.core.progress import Progress
from trtwave.errors import BuildError, EngineError, TrtwaveWarning
from trtwave.verify.verifier import Verdict, Verifier


class Report(NamedTuple):
    bundle: Bundle
    verdicts: list[tuple[Engine, Verdict]]
    """Those of this build's engines. The bundle may hold older ones too."""


def new_folder(pending: Draft, backend: str, arch: int) -> Path:
    folder = pending.folder / arch_name(arch) / backend / "new"
    folder.mkdir(parents=True)
    return folder


def seal(
    folder: Path, backend: str, arch: int, precision: Precision, profile: Profile, traits: Traits, min_snr: float
) -> Engine:
    """Hashes a filled `new_folder` and gives it its name."""
    files = describe_folder(folder)
    # The name follows from the content, so a new library never takes the path of one that a process has loaded.
    name = fingerprint([precision, profile, traits, files])
    folder.rename(folder.with_name(name))
    return Engine(
        backend=backend,
        arch=arch,
        precision=precision,
        profile=profile,
        traits=traits,
        min_snr=min_snr,
        folder=f"{arch_name(arch)}/{backend}/{name}",
        files={name: file for name, file in files.items() if name not in RECORDS},
        records={name: file for name, file in files.items() if name in RECORDS},
    )


class WrongAudioError(BuildError):
    """An engine ran, and its audio is not the reference's."""


def verified(engine: Engine, verifier: Verifier, out: Path, on_target: bool = True) -> Verdict:
    """Raises a `BuildError` if the engine is wrong, or cannot run on a GPU of the architecture that it is for."""
    verdict = verifier.verify(engine)
    if verdict.status != "failed":
        return verdict
    if any(score.failure for score in verdict.scores):
        inexact = engine.precision == "fp16" and any(score.snr_db < engine.min_snr for score in verdict.scores)
        remedy = " If the model is too sensitive for fp16, build with --precision fp32." if inexact else ""
        message = f"{engine.label} failed verification: {verdict.reason}.{remedy} Nothing was written to {out}."
        raise WrongAudioError(message)
    if not on_target:
        return Verdict("not run", f"it is not for {verdict.device}, and did not run there: {verdict.reason}")
    raise BuildError(
        f"{engine.label} could not run on {verdict.device}: {_too_large(engine, verdict) or verdict.reason}."
    )


def _too_large(engine: Engine, verdict: Verdict) -> str | None:
    """If the engine ran out of GPU memory, a sentence that names the largest shape which fits in what is free."""
    footprint, gpu = Footprint.of(engine), gpu_with_arch(engine.arch or 0)
    if footprint and gpu and "out of memory" in str(verdict.reason):
        with suppress(EngineError):
            return footprint.too_large(memory_free(gpu.index), "it can spare")
    return None


def kept_engines(previous: Bundle | None, new: list[Engine], progress: Progress) -> list[Engine]:
    """The earlier engines that are whole, and that no new one replaces."""
    if previous is None:
        return []
    kept = []
    for engine in previous.manifest.engines:
        if any(newer.replaces(engine) for newer in new):
            continue
        if fault := previous.store.damage(engine.files, engine.folder):
            progress.note(f"Dropping {engine.label}: {fault}.")
        else:
            kept.append(engine)
    return kept


@dataclass(frozen=True)
class EngineBuilder:
    pending: Draft
    artifacts: Artifacts
    min_snr: float
    out: Path
    progress: Progress

    def build_all(self, jobs: Sequence[Job], verifier: Verifier) -> list[tuple[Engine, Verdict]]:
        """Builds and verifies each job. A back end that cannot build or start is dropped, unless the user named it.

        The build fails if none is left. Wrong audio always fails it, since it casts doubt on the other engines too.
        """
        built, dropped = [], {}
        for job in jobs:
            try:
                engine = self._build(job)
                built.append((engine, verified(engine, verifier, self.out, on_target=job.gpu is not None)))
            except WrongAudioError as error:
                if job.named:
                    raise
                others = [other.backend for other in jobs if other is not job and other.backend not in dropped]
                flags = " ".join(f"--backend {backend}" for backend in others or [ONNX_BACKEND])
                raise BuildError(f"{error}\nTo go without {job.backend}, build with {flags}.") from error
            except BuildError as error:
                if job.named or lack_of_room(error):
                    raise
                remove(self.pending.folder / arch_name(job.arch) / job.backend)
                dropped[job.backend] = error
        if not built:
            summary = f"No engine works for {arch_name(jobs[0].arch)}, so nothing was written to {self.out}."
            last_resort = f"To go on with the ONNX model alone, build with --backend {ONNX_BACKEND}."
            raise BuildError("\n".join([summary, *map(str, dropped.values()), last_resort]))
        for backend, reason in dropped.items():
            warnings.warn(f"The {backend} back end is left out. {reason}", TrtwaveWarning, stacklevel=1)
        return built

    def _build(self, job: Job) -> Engine:
        folder, subject = new_folder(self.pending, job.backend, job.arch), f"{job.backend} could not"
        try:
            traits = BACKENDS[job.backend].builder.build(job, self.artifacts, folder, self.progress)
        except EngineError as error:  # A builder that times tactics is the first to run its engine.
            raise BuildError(f"{subject} run on {job.gpu}: {str(error).rstrip('.')}.") from error
        except BuildError as error:
            message = f"{subject} build for {arch_name(job.arch)}: {error}"
            raise BuildError(message + _keep_log(folder / "build.log", job)) from error
        except OSError as error:
            cache, path = cache_folder(), Path(error.filename or "")
            if lack_of_room(error) or not (path.is_relative_to(cache) or path in cache.parents):
                raise
            message = f"The cache folder {cache} cannot be written ({error.strerror}). Name another in TRTWAVE_CACHE."
            raise BuildError(message) from error
        return seal(folder, job.backend, job.arch, job.precision, job.profile, traits, self.min_snr)


def _keep_log(log: Path, job: Job) -> str:
    kept = cache_folder("failed", f"{job.backend}-{arch_name(job.arch)}.log")
    with suppress(OSError):
        with atomic(kept) as copy:
            shutil.copyfile(log, copy)
        return f"\nThe whole log is in {kept}."
    return ""

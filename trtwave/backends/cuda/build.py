"""The `cuda` back end's builder: the compiled kernels, the packed weights, and a choice of tactics."""

import shutil
from pathlib import Path

import safetensors.numpy

from trtwave.backends.cuda import tactics
from trtwave.backends.cuda.run import LIBRARY, WEIGHTS
from trtwave.backends.interface import Artifacts, Job
from trtwave.backends.memory import Footprint, usable
from trtwave.bundle.manifest import Traits
from trtwave.core.nvcc import PORTABLE_ARCH
from trtwave.core.progress import Progress
from trtwave.core.toolchain import find_toolchain
from trtwave.errors import BuildError
from trtwave.models.interface import Spec
from trtwave.models.native.kernels import Library
from trtwave.models.native.launcher import ABI_VERSION
from trtwave.models.registry import format_for
from trtwave.tuning.record import Record


def unsupported(job: Job) -> str | None:
    if job.precision != "fp16":
        return "its kernels are fp16 only"
    if "tactics" in job.options:
        _replayed(job)  # A wrong file is refused before the long work.
    if reason := _kind(job).unsupported(job.model.spec):
        return reason
    try:
        find_toolchain(job.arch)
    except BuildError as error:
        return str(error)
    return None


def build(job: Job, artifacts: Artifacts, folder: Path, progress: Progress) -> Traits:
    toolchain, kind = find_toolchain(job.arch), _kind(job)
    if notice := toolchain.notice(job.arch):
        progress.note(notice)
    binary = toolchain.build(kind.sources(), job.arch, progress=progress)
    shutil.copyfile(binary.path, folder / LIBRARY)
    (folder / "build.log").write_text(binary.log)
    with progress.step("Packing the weights"):
        weights = kind.pack(job.model)
        (folder / WEIGHTS).write_bytes(safetensors.numpy.save(dict(weights)))

    library, native = kind(binary.path, job.model.spec, None, weights), binary.native(ABI_VERSION)
    footprint = _footprint(library, job)
    footprint.require_room(job.gpu)
    if "tactics" in job.options:
        record = _replayed(job)
    elif job.gpu is None or job.options.get("no_tune") or native.unsupported(job.gpu, ABI_VERSION):
        record = tactics.untuned(job.arch)
    else:
        fresh = bool(job.options.get("retime"))
        record = tactics.tuned(library, binary.key, weights, artifacts.golden[0], job.profile, job.gpu, fresh, progress)
    traits = Traits(
        library=str(toolchain),
        plugin=True,
        portable_from=PORTABLE_ARCH,
        native=native,
        details={tactics.SOURCE_KEY: binary.key},
    )
    return tactics.install(record, library, folder, job.profile, footprint.record(traits))


def _kind(job: Job) -> type[Library[Spec]]:
    return format_for(job.model.spec).library


def _footprint(library: Library[Spec], job: Job) -> Footprint:
    """Of the variant that the executor will open: the fastest, unless the card cannot hold one utterance in it."""
    batch, frames = job.profile.max
    variant = library.VARIANTS[0]
    if job.gpu and library.bytes_needed(variant, frames) > usable(job.gpu):
        variant = library.smallest_variant(frames)
    rows = library.rows([frames] * batch)
    return Footprint(job.profile, library.bytes_needed(variant, 1), library.bytes_needed(variant, rows))


def _replayed(job: Job) -> Record:
    return tactics.replayed(Path(job.options["tactics"]), job.arch, _kind(job).VARIANTS)

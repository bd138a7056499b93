"""Bundles that are built on first use and kept in the user's cache, for callers that hold only a model."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from trtwave import __version__
from trtwave.bundle.bundle import Bundle, weights_of
from trtwave.bundle.manifest import ONNX_BACKEND, WEIGHTS
from trtwave.bundle.publish import check_destination
from trtwave.bundle.store import MANIFEST
from trtwave.checkpoints.config_files import configs_beside
from trtwave.core.arch import arch_name
from trtwave.core.files import cache_folder, remove
from trtwave.core.gpu import Gpu, gpus
from trtwave.core.hashes import describe, fingerprint
from trtwave.core.precision import Precision
from trtwave.core.progress import Progress
from trtwave.errors import InputError
from trtwave.models.interface import Model, Spec
from trtwave.models.registry import file_in, spec_of
from trtwave.torchfile.source import about, opened

if TYPE_CHECKING:
    from trtwave.compiler.request import Request


def cached_bundle(
    checkpoint: Path, precision: Precision, backend: str | None, gpu: Gpu | None, progress: Progress
) -> Path:
    """The bundle of a checkpoint for this GPU, or for the CPU. It is found by content, its configs' included."""
    checkpoint = file_in(weights_of(checkpoint))
    with about(checkpoint), opened(checkpoint):
        content = describe(checkpoint), repr(configs_beside(checkpoint))

    def build(bundle: Path) -> None:
        from trtwave.compiler.api import build  # It imports torch, which later runs go without.

        progress.note(f"Building {checkpoint} for {_target(gpu)} in {precision}. Later runs reuse {bundle}.")
        arch = [] if backend == ONNX_BACKEND else _arch(gpu)
        build(checkpoint, bundle, arch, backend, precision, progress=progress)

    return _cached([content, precision, backend, _target(gpu), __version__], build, progress)


def cached_build(model: Model[Spec], request: "Request", gpu: Gpu | None, progress: Progress) -> Path:
    """The same for a model in memory. The request's architectures are replaced by the GPU's."""
    request = replace(request, arch=[] if list(request.backends) == [ONNX_BACKEND] else _arch(gpu))

    def build(bundle: Path) -> None:
        from trtwave.compiler.build import build_bundle

        progress.note(f"Building for {_target(gpu)} in {request.precision}. Later runs reuse {bundle}.")
        build_bundle(model, bundle, request, progress)

    return _cached([model.weight_hash, model.mel, repr(request), _target(gpu), __version__], build, progress)


def _cached(key: list[object], build: Callable[[Path], None], progress: Progress) -> Path:
    """Of several processes that start together, one builds, and the others wait and then find its bundle."""
    bundle = cache_folder("bundles", fingerprint(key))
    with ExitStack() as held:
        with suppress(OSError):  # A cache that cannot be written may still hold the bundle.
            bundle.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(bundle.with_suffix(".lock")))
        if not _is_whole(bundle, progress):
            build(bundle)
    return bundle


def _is_whole(bundle: Path, progress: Progress) -> bool:
    """The folder is ours, so what a build could not mend is removed."""
    try:
        check_destination(bundle)
        if (bundle / MANIFEST).exists():
            if (fault := _damage(Bundle.open(bundle))) is None:
                return True
            progress.note(f"The cached bundle is built again, since {fault}.")
    except InputError:
        progress.note(f"The cached bundle is built again, since its {MANIFEST} is damaged.")
        remove(bundle)
    return False


def _damage(bundle: Bundle) -> str | None:
    """What is wrong with the files that loading may need."""
    spec_of(bundle)
    shared = {name: file for name, file in bundle.manifest.files.items() if name != WEIGHTS}
    listings = [(shared, "."), *((engine.files, engine.folder) for engine in bundle.manifest.engines)]
    return next((fault for files, folder in listings if (fault := bundle.store.damage(files, folder))), None)


def _target(gpu: Gpu | None) -> str:
    return "cpu" if gpu is None else arch_name(gpu.arch)


def _arch(gpu: Gpu | None) -> list[str]:
    """Unnamed, an architecture for which no back end can build still gets the ONNX model."""
    return [] if gpu and gpu.arch == gpus()[0].arch else [_target(gpu)]

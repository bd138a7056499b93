"""Bundles that are built on first use and kept in the user's cache, for callers that name no folder."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import filelock

from trtwave.bundle.bundle import Bundle, weights_of
from trtwave.bundle.manifest import ONNX_BACKEND, WEIGHTS
from trtwave.bundle.publish import check_destination
from trtwave.bundle.store import MANIFEST
from trtwave.checkpoints.config_files import configs_beside
from trtwave.checkpoints.statistics import statistics_beside
from trtwave.compiler.request import Request
from trtwave.core.arch import arch_name
from trtwave.core.files import cache_folder, remove
from trtwave.core.gpu import Gpu, gpus
from trtwave.core.hashes import code_hash, describe, fingerprint
from trtwave.core.precision import Precision
from trtwave.core.progress import Progress
from trtwave.errors import InputError
from trtwave.models.interface import Model, Spec
from trtwave.models.registry import file_in, load_checkpoint, spec_of
from trtwave.torchfile.source import about, opened

MAX_BUNDLES = 16
MAX_BYTES = 8 << 30
"""Past either limit, the bundles that were used longest ago are removed."""


def cached_bundle(
    checkpoint: Path, precision: Precision | None, backend: str | None, gpu: Gpu | None, progress: Progress
) -> Path:
    """The bundle of a checkpoint for this GPU, or for the CPU. It is found by content, its configs' included."""
    checkpoint = file_in(weights_of(checkpoint))
    with about(checkpoint), opened(checkpoint):
        content = describe(checkpoint), repr(configs_beside(checkpoint)), *map(describe, statistics_beside(checkpoint))
    request = Request(backends=[backend] if backend else [], precision=precision)
    return _cached(content, lambda: load_checkpoint(checkpoint), request, gpu, progress)


def cached_build(model: Model[Spec], request: Request, gpu: Gpu | None, progress: Progress) -> Path:
    """The same for a model in memory. The GPU is the target, unless the request names others.

    The example is no part of the key: it does not change the engines, and `compile` may have another in each run.
    """
    further = {name: fingerprint(content) for name, content in model.files.items()}
    content = model.weight_hash, model.mel, model.sample_rate, further
    return _cached(content, lambda: model, replace(request, source=None), gpu, progress)


def _cached(
    content: object, model: Callable[[], Model[Spec]], request: Request, gpu: Gpu | None, progress: Progress
) -> Path:
    """Of several processes that start together, one builds, and the others wait and then find its bundle."""
    target = ", ".join(request.arch) or ("cpu" if gpu is None else arch_name(gpu.arch))
    # The first GPU is a build's default target, and is left unnamed here. A build then falls back to the ONNX model if
    # no back end can build for that GPU, where naming it would make that an error.
    if gpu is None or not (gpu.arch == gpus()[0].arch or list(request.backends) == [ONNX_BACKEND]):
        request = replace(request, arch=request.arch or [target])
    bundle = cache_folder("bundles", fingerprint([content, repr(request), target, code_hash(), _tensorrt_versions()]))
    with ExitStack() as held:
        with suppress(OSError):  # A cache that cannot be written may still hold the bundle.
            bundle.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(bundle.with_suffix(".lock")))
        if not _is_whole(bundle, progress):
            from trtwave.compiler.build import build_bundle  # It imports torch, which later runs go without.

            progress.note(f"Building for {target}. Later runs reuse {bundle}.")
            build_bundle(model(), bundle, request, progress)
            _evict(keep=bundle)
        with suppress(OSError):
            bundle.touch()
    return bundle


def _tensorrt_versions() -> list[str]:
    """A plan runs only on the version that built it."""
    versions = []
    for name in ("tensorrt", "tensorrt-rtx"):
        for package in (name, f"{name}-cu12", f"{name}-cu13"):
            with suppress(metadata.PackageNotFoundError):
                versions.append(f"{package} {metadata.version(package)}")
    return versions


def _evict(keep: Path) -> None:
    """Removes the bundles whose folders were touched longest ago. A loaded engine no longer needs its files."""
    with suppress(OSError):  # Another process may be removing the same folders.
        others = [path for path in keep.parent.iterdir() if path.is_dir() and path != keep]
        size = 0
        for count, bundle in enumerate([keep, *sorted(others, key=lambda path: -path.stat().st_mtime_ns)], 1):
            size += sum(file.stat().st_size for file in bundle.rglob("*"))
            if bundle != keep and (count > MAX_BUNDLES or size > MAX_BYTES):
                with suppress(filelock.Timeout), filelock.FileLock(bundle.with_suffix(".lock"), timeout=0):
                    remove(bundle)
                    remove(bundle.with_suffix(".lock"))


def _is_whole(bundle: Path, progress: Progress) -> bool:
    """Whether the cached bundle can be used. One with a damaged manifest is removed, since a build would refuse it."""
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

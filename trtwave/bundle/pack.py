"""Copies chosen engines, and only what they need, into a bundle to ship."""

import shutil
from collections.abc import Collection
from pathlib import Path

import msgspec

from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import GIVEN, ONNX_BACKEND, PACKED_VERSION, WEIGHTS, Engine
from trtwave.bundle.publish import Draft, draft
from trtwave.bundle.store import MANIFEST, Store
from trtwave.core.arch import arch_name
from trtwave.core.disk import reporting_a_full_disk
from trtwave.core.files import remove
from trtwave.core.hashes import Files
from trtwave.core.progress import SILENT, Progress
from trtwave.errors import BuildError, InputError
from trtwave.tuning.record import FILE_NAME as TACTICS


def pack(
    source: Bundle,
    out: Path,
    archs: Collection[int | None] = (),
    backends: Collection[str] = (),
    progress: Progress = SILENT,
) -> Bundle:
    """Writes `out`, which must be new, empty or an earlier packed bundle. In `archs`, None stands for the CPU."""
    manifest = msgspec.structs.replace(
        source.manifest,
        version=PACKED_VERSION,
        packed=True,
        files={name: file for name, file in source.manifest.files.items() if not name.startswith((WEIGHTS, GIVEN))},
        engines=tuple(map(_without_logs, _choose(source, archs, backends))),
    )
    if out.resolve() == source.root.resolve():
        raise InputError(f"{out} is the bundle that is being packed. Name another folder with -o.")
    with reporting_a_full_disk(out), draft(out, progress) as pending:
        replaced, listing = _replaced(out), manifest.listing()
        _copy(source, listing, pending, progress)
        pending.publish(manifest, listing)
        for name in replaced - listing.keys():
            remove(out / name)
        return Bundle.open(out)


def _choose(bundle: Bundle, archs: Collection[int | None], backends: Collection[str]) -> list[Engine]:
    """The GPU engines that match both lists, where an empty list matches all, and the ONNX model if it is named."""
    engines = bundle.manifest.engines
    gpu_archs = [arch for arch in archs if arch is not None]
    gpu_backends = [backend for backend in backends if backend != ONNX_BACKEND]

    def wanted(engine: Engine) -> bool:
        if engine.arch is None:
            unfiltered = not archs and not backends
            return None in archs or ONNX_BACKEND in backends or (unfiltered and len(engines) == 1)
        return (not archs or engine.arch in archs) and (not backends or engine.backend in backends)

    chosen = list(filter(wanted, engines))
    only_onnx = bool(backends) and not gpu_backends
    # A fleet that got no engine for one of its architectures would find out only when it started.
    for arch in archs:
        if not any(engine.arch == (None if only_onnx else arch) for engine in chosen):
            raise _absent(bundle, arch, gpu_backends[0] if gpu_backends and arch else None)
    for backend in backends:
        if not any(engine.backend == backend for engine in chosen):
            raise _absent(bundle, gpu_archs[0] if gpu_archs and backend != ONNX_BACKEND else None, backend)
    return chosen


def _absent(bundle: Bundle, arch: int | None, backend: str | None) -> InputError:
    held = ", ".join(engine.label for engine in bundle.manifest.engines)
    if arch is None and backend not in (None, ONNX_BACKEND):
        return InputError(f"No {backend} engine of {bundle.root} matches. It holds {held}.")
    kind, target = f"{backend} engine" if backend else "engine", "the CPU" if arch is None else arch_name(arch)
    command = bundle.rebuild_command(arch, "fp16" if backend == "cuda" else bundle.manifest.precision, backend)
    return InputError(f"{bundle.root} has no {kind} for {target}, only {held}. Add one with `{command}`.")


def _without_logs(engine: Engine) -> Engine:
    """The tactic record stays: it is small, and says what the shipped engine runs."""
    return msgspec.structs.replace(engine, records={name: f for name, f in engine.records.items() if name == TACTICS})


def _replaced(out: Path) -> set[str]:
    """The files of the packed bundle that is at `out` already. Publishing removes those in engines' folders."""
    if not (out / MANIFEST).exists():
        return set()
    manifest = Bundle.open(out).manifest
    if not manifest.packed:
        raise InputError(
            f"{out} holds a bundle with its full weights, which packing would remove, so it was left alone. "
            "Name a new folder, an empty one or an earlier packed bundle."
        )
    return {*manifest.files, *(name for engine in manifest.engines if engine.arch is None for name in engine.files)}


def _copy(source: Bundle, listing: Files, pending: Draft, progress: Progress) -> None:
    """Hashes the copies, which catches a damaged source, a bad write and a build that published meanwhile."""
    copies = Store(pending.folder, None)
    with progress.step(f"Packing {source.root.name}", sum(file.size for file in listing.values())) as advance:
        for name, file in listing.items():
            copies.path(name).parent.mkdir(parents=True, exist_ok=True)
            if source.store.path(name).is_file():
                shutil.copyfile(source.store.path(name), copies.path(name))
            if fault := copies.damage({name: file}):
                if source.store.damage({name: file}):
                    raise source.damaged(fault)
                raise BuildError(f"In {pending.root}, the copy of {fault}. Check that disk, or name another with -o.")
            advance(file.size)

"""Writes Triton model repositories."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trtwave.backends.tensorrt import library
from trtwave.backends.tensorrt.run import EMBEDDED
from trtwave.bundle.bundle import Bundle
from trtwave.bundle.manifest import Engine
from trtwave.bundle.store import MANIFEST
from trtwave.core.arch import arch_name
from trtwave.errors import EngineError, InputError
from trtwave.models.registry import spec_of
from trtwave.runtime import selection
from trtwave.serve import config
from trtwave.serve.catalog import Entry, catalog_of, entries_of

_CLASSES = {config.WHOLE: "Whole", config.STREAM: "Stream", config.LIVE: "Live"}


def link_repository(entries: Mapping[str, Entry], folder_of: Callable[[str], Path], root: Path) -> None:
    """A repository for this machine, which points to each voice's folder."""
    for voice, places in _write_models(entries, root).items():
        for place in places:
            place.parent.mkdir(exist_ok=True)
            place.symlink_to(folder_of(voice))


def export_repository(bundles: Mapping[str, Bundle], target: Path) -> None:
    """A repository that can be moved. Each model has a copy of the bundles, since Triton fetches models singly."""
    with _new_folder(target) as root:
        for voice, places in _write_models(entries_of(bundles), root).items():
            _copy(bundles[voice], *places)


def export_plans(bundle: Bundle, target: Path) -> list[Engine]:
    """A repository for Triton's own TensorRT back end. Returns the engines in it."""
    plans = _choose_plans(bundle)
    names = {arch: f"{arch_name(arch)}.plan" for arch in plans}
    fallback = next((names[arch] for arch, engine in plans.items() if engine.traits.portable_from), None)
    rate = bundle.sample_rate
    batch = min(engine.profile.max.batch for engine in plans.values())
    with _new_folder(target) as root:
        folder = _write_model(root / config.PLAN, config.plan_config(spec_of(bundle), rate, batch, names, fallback))
        for arch, engine in plans.items():
            shutil.copyfile(bundle.path(engine, library.PLAN), folder / names[arch])
            if engine.traits.plugin:
                shutil.copyfile(bundle.path(engine, library.PLUGIN), folder / f"{arch_name(arch)}_plugin.so")
    return list(plans.values())


def _choose_plans(bundle: Bundle) -> dict[int, Engine]:
    """The newest plan for each architecture. A server has one TensorRT, so all are of the newest plan's version."""
    engines = [engine for engine in bundle.manifest.engines if engine.backend == library.STANDARD]
    if not engines:
        raise InputError(f"{bundle.root} has no tensorrt engine. Add one with `trtwave build --backend tensorrt`.")
    plans = {each.arch: each for each in engines if each.arch and each.traits.library == engines[-1].traits.library}
    for engine in plans.values():
        if engine.traits.plugin and not engine.traits.details.get(EMBEDDED):
            command = bundle.rebuild_command(engine.arch, engine.precision, engine.backend)
            raise InputError(
                f"The plan {engine.label} does not embed its plugin, and Triton can load it in no other way. "
                f"Rebuild it with `{command} --set-plugins-to-serialize`."
            )
        if fault := selection.damage(bundle, engine):
            raise EngineError(f"In {bundle.root}, {fault}.")
    return dict(sorted(plans.items()))


def _copy(bundle: Bundle, first: Path, *others: Path) -> None:
    """Copies a bundle to each place, and checks it. The later copies are hard links, where the file system has them."""
    for name in (MANIFEST, *bundle.manifest.listing()):
        for place in (first, *others):
            (place / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(bundle.root / name if name == MANIFEST else bundle.store.path(name), first / name)
        for place in others:
            try:
                (place / name).hardlink_to(first / name)
            except OSError:
                shutil.copyfile(first / name, place / name)
    copy = Bundle.open(first)
    if fault := copy.store.damage(copy.manifest.listing()):
        raise EngineError(f"In {bundle.root}, {fault}. Copy the bundle again, or rebuild it.")


def _write_models(entries: Mapping[str, Entry], root: Path) -> dict[str, list[Path]]:
    """Writes the Python models, and returns the places at which they look for each voice's bundle."""
    catalog, folders = catalog_of(entries), []
    for name, kind in _CLASSES.items():
        folders.append(folder := _write_model(root / name, config.python_config(catalog, name)))
        (folder / "model.py").write_text(f"from trtwave.serve.models import {kind} as TritonPythonModel\n")
    return {voice: [folder / place for folder in folders] for voice, place in config.places(entries).items()}


def _write_model(folder: Path, configuration: str) -> Path:
    """Returns the folder of the model's one version."""
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text(configuration, encoding="utf-8")
    return folder / "1"


@contextmanager
def _new_folder(target: Path) -> Iterator[Path]:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is in use, expected a new or an empty folder. Remove it, or name another.")
    target.mkdir(parents=True, exist_ok=True)
    # The draft lies inside the target, which may be a mount point, and then could not be replaced by a rename.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target) as name:
        yield Path(name)
        for model in Path(name).iterdir():
            model.rename(target / model.name)

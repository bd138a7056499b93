"""Changes a bundle all at once or not at all. One writer at a time holds its lock; readers need none."""

import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock
import msgspec

from trtwave.bundle.store import INCOMING, MANIFEST, Store, encode, format_of, incoming, is_bundle
from trtwave.core.files import flush, remove
from trtwave.core.progress import Progress
from trtwave.errors import InputError

LOCK = ".lock"
_NOT_CONTENT = (LOCK, INCOMING, "lost+found")
_ENGINE_FOLDER = re.compile(r"sm_[0-9]+/[^/]+/[0-9a-f]{16}")


@dataclass(frozen=True)
class Draft:
    """The next state of a bundle: new and changed files go under `folder`, by their paths within the bundle."""

    root: Path
    folder: Path

    @property
    def store(self) -> Store:
        """The bundle as it will be, so that it can be tried before it is published."""
        return Store(self.root, self.folder)

    def publish(self, manifest: msgspec.Struct, listing: Collection[str]) -> None:
        """Makes the draft the bundle, and removes the engine folders that hold none of the files in `listing`."""
        data = encode(manifest)
        pending = self.root / INCOMING / MANIFEST
        pending.write_bytes(data)
        self.folder.rename(incoming(self.root, data))
        flush(self.root / INCOMING)
        pending.replace(self.root / MANIFEST)
        _settle(self.root)
        for folder in self.root.glob("sm_*/*/*"):
            name = folder.relative_to(self.root).as_posix()
            ours = _ENGINE_FOLDER.fullmatch(name) and folder.resolve().is_relative_to(self.root.resolve())
            if ours and not any(file.startswith(f"{name}/") for file in listing):
                remove(folder)
                with suppress(OSError):
                    os.removedirs(folder.parent)


@contextmanager
def draft(root: Path, progress: Progress) -> Iterator[Draft]:
    """Locks `root`, which must be new, empty or a bundle. What is not published is discarded."""
    check_destination(root)
    root = root.absolute()
    made = [path for path in (root, *root.parents) if not path.exists()]
    with _locked(root, progress):
        check_destination(root)
        _settle(root)
        folder = root / INCOMING / f"draft-{secrets.token_hex(4)}"
        folder.mkdir(parents=True)
        try:
            yield Draft(root, folder)
        finally:
            remove(folder)
            with suppress(OSError):
                folder.parent.rmdir()
                if not (root / MANIFEST).exists():
                    (root / LOCK).unlink()
                    for path in made:
                        path.rmdir()


def check_destination(root: Path) -> None:
    """Refuses a path at which publishing could overwrite anything but a bundle."""
    if not os.path.lexists(root):
        return
    if not root.is_dir():
        found = "is not a folder"
    elif all(path.name in _NOT_CONTENT for path in root.iterdir()) or is_bundle(root):
        return  # In that order, since another writer may publish in between, and its manifest comes first.
    else:
        held = format_of(root)
        found = f"holds a bundle of the format {held!r}" if held else f"holds files and no readable bundle {MANIFEST}"
    raise InputError(f"{root} {found}, so it was left alone. Name a new folder, an empty one or a bundle.")


@contextmanager
def _locked(root: Path, progress: Progress) -> Iterator[None]:
    lock = filelock.FileLock(root / LOCK)
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        with progress.step(f"Waiting for another build of {root}"):
            lock.acquire()
    except OSError as error:
        raise InputError(f"{root} cannot be written ({error.strerror}). Name another folder.") from error
    try:
        yield
    finally:
        lock.release()


def _settle(root: Path) -> None:
    """Puts the published files in their places, and clears what a killed writer left."""
    if (root / MANIFEST).exists() and (waiting := incoming(root, (root / MANIFEST).read_bytes())).is_dir():
        # Readers use the waiting files until their folder goes, so these are linked or copied, never moved.
        spare = root / INCOMING / "spare"
        for source in sorted(path for path in waiting.rglob("*") if path.is_file()):
            target = root / source.relative_to(waiting)
            target.parent.mkdir(parents=True, exist_ok=True)
            remove(spare)
            try:
                spare.hardlink_to(source)
            except OSError:
                shutil.copy(source, spare)
                flush(spare)
            spare.replace(target)
        waiting.rename(waiting.with_name(f"done-{secrets.token_hex(4)}"))
    remove(root / INCOMING)

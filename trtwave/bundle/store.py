"""A folder of files, whose sizes and hashes one manifest lists.

Replacing the manifest is the one step that changes a bundle. The new files wait in `.incoming/<hash of the manifest>`
until they have all been put in place, and readers look there first, so a bundle is whole wherever its writer stops.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from trtwave.core import text
from trtwave.core.hashes import Files, damage, fingerprint
from trtwave.errors import InputError

MANIFEST = "manifest.json"
INCOMING = ".incoming"
FORMAT_PREFIX = "trtwave-"
"""A format's name is this, and then its model's."""
MAX_MANIFEST_BYTES = 16 << 20

M = TypeVar("M")
_UNREADABLE = (msgspec.DecodeError, text.NotTextError, RecursionError)


class _Header(msgspec.Struct):
    format: str
    version: int


class _Sealed(msgspec.Struct):
    checksums: dict[str, str] = {}
    """Of each other field of the manifest. Release 0.1 wrote none."""


@dataclass(frozen=True)
class Store:
    root: Path
    overlay: Path | None
    """Holds files that take the place of the root's."""
    has_checksums: bool = True
    """Whether the manifest's own values have been checked."""

    def path(self, name: str) -> Path:
        """Where the file or the engine folder with this relative path is now."""
        return self.overlay / name if self.overlay and (self.overlay / name).exists() else self.root / name

    def damage(self, files: Files, folder: str = ".") -> str | None:
        """What is wrong with the first of these files that differs from its record, or None."""
        for name, expected in files.items():
            relative = Path(folder, name).as_posix()
            if fault := damage(self.path(relative), expected):
                return f"{relative} {fault}"
        return None


def incoming(root: Path, manifest: bytes) -> Path:
    return root / INCOMING / hashlib.sha256(manifest).hexdigest()[:16]


def encode(manifest: msgspec.Struct) -> bytes:
    """With a checksum for each field, so that a reader may ignore those that it does not know."""
    data = msgspec.json.encode(manifest)
    sealed = msgspec.json.decode(data) | {"checksums": _checksums(data)}
    return msgspec.json.format(msgspec.json.encode(sealed), indent=2) + b"\n"


def _checksums(data: bytes) -> dict[str, str]:
    """They cover the values alone, so a tool may sort the keys, or write 8000.0 as 8000."""
    decoder = msgspec.json.Decoder(dict[str, Any], float_hook=_plain_number)
    return {name: fingerprint(value) for name, value in decoder.decode(text.decode(data)).items()}


def _plain_number(digits: str) -> float:
    number = float(digits)
    return int(number) if number.is_integer() else number


def read(root: Path, kind: type[M], version: int) -> tuple[Store, M]:
    """Opens a bundle whose manifest has at most this `version`."""
    data = _manifest_bytes(root)
    try:
        header = _decode(data, _Header)
        if not header.format.startswith(FORMAT_PREFIX):
            raise InputError(f"{root} is a bundle of the format {header.format!r}, which is not one of trtwave's.")
        if header.version > version:
            raise InputError(
                f"{root} has format version {header.version}, and this trtwave reads up to version {version}. "
                "Upgrade trtwave, or build a new bundle with this release."
            )
        checksums, found = _decode(data, _Sealed).checksums, _checksums(data)
        if changed := [name for name, checksum in checksums.items() if found.get(name) != checksum]:
            raise damaged_manifest(root, f"its `{changed[0]}` has changed since it was written")
        manifest = _decode(data, kind)
    except _UNREADABLE as error:
        raise damaged_manifest(root, error) from error
    waiting = incoming(root.absolute(), data)
    return Store(root.absolute(), waiting if waiting.is_dir() else None, bool(checksums)), manifest


def damaged_manifest(root: Path, fault: object) -> InputError:
    return InputError(
        f"{root / MANIFEST} is damaged, or is not a trtwave manifest ({fault}). "
        "Copy the bundle again, or build one in a new folder."
    )


def is_bundle(root: Path) -> bool:
    return (format_of(root) or "").startswith(FORMAT_PREFIX)


def format_of(root: Path) -> str | None:
    """The format that a folder's manifest names, if it has a readable one."""
    try:
        return _decode(_manifest_bytes(root), _Header).format
    except (InputError, *_UNREADABLE):
        return None


def _decode(data: bytes, kind: type[M]) -> M:
    return msgspec.json.decode(text.decode(data), type=kind)


def _manifest_bytes(root: Path) -> bytes:
    if not (root / MANIFEST).is_file():
        found = f"has no {MANIFEST}" if root.is_dir() else "is a file" if root.exists() else "does not exist"
        raise InputError(f"{root} {found}, expected a bundle folder. Make one with `trtwave build CHECKPOINT -o DIR`.")
    with (root / MANIFEST).open("rb") as stream:
        return stream.read(MAX_MANIFEST_BYTES)

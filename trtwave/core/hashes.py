"""Hashes of a bundle's files, and the keys of caches."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Annotated

import msgspec

from trtwave.core.toolchain import PLUGINS

_PACKAGE = Path(__file__).parents[1]
_FRONT_ENDS = ("bench", "cli", "reports", "serve")
"""The packages that have no part in making or running a bundle."""
_SOURCES = (".py", ".npy", ".h", ".hpp", ".cuh", ".cu", ".cpp")
_BLOCK = 16 << 20

_PART = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"
RelativePath = Annotated[str, msgspec.Meta(pattern=rf"\A(\.|{_PART}(/{_PART})*)\Z")]
"""A path that cannot leave the bundle: decoding refuses a root, a `..` and a backslash."""


class File(msgspec.Struct, frozen=True):
    size: int
    sha256: str


Files = dict[RelativePath, File]


def describe(path: Path) -> File:
    """Reads large blocks: `hashlib.file_digest` takes the GIL so often that a busy thread slows it tenfold."""
    size, digest = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as stream, memoryview(bytearray(min(size, _BLOCK))) as block:
        while count := stream.readinto(block):
            digest.update(block[:count])
    return File(size, digest.hexdigest())


def describe_folder(folder: Path) -> Files:
    """Every file under a folder, by relative path."""
    return {path.relative_to(folder).as_posix(): describe(path) for path in sorted(folder.rglob("*")) if path.is_file()}


def damage(path: Path, expected: File) -> str | None:
    """How a file differs from its record, as the end of a sentence, or None if it does not."""
    if not path.is_file():
        return "is missing"
    if (size := path.stat().st_size) != expected.size:
        return f"has {size:,} bytes, expected {expected.size:,}"
    return None if describe(path) == expected else "has changed since it was built"


def fingerprint(value: object) -> str:
    """A short name for anything that msgspec encodes."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


@cache
def code_hash() -> str:
    """Of the code that makes and runs a bundle, the kernels included. A version number changes less often than that."""
    return fingerprint([_sources(_PACKAGE), _sources(PLUGINS)])


def _sources(root: Path) -> dict[str, str]:
    """Every `load` calls this, and `pathlib` would take most of its time."""
    hashes = {}
    for folder, inner, names in os.walk(root):
        inner[:] = set(inner) - {"__pycache__", *(_FRONT_ENDS if folder == str(root) else ())}
        for path in (f"{folder}/{name}" for name in names if name.endswith(_SOURCES)):
            with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
                hashes[path.removeprefix(str(root))] = hashlib.sha256(stream.read()).hexdigest()
    return hashes

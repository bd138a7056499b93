"""Takes the arrays out of the containers in which speech toolkits save mels, each through its own library.

A container is recognised by its first bytes. Nothing that a file names is imported or run.
"""

import importlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import NDArray

from trtwave.audio.file_list import find_path, read_limited, text_lines
from trtwave.core import limits
from trtwave.core.collector import COLLECTOR_PAUSED
from trtwave.errors import InputError
from trtwave.torchfile import containers as torch_files
from trtwave.torchfile.source import ZIP_MAGIC, about, open_zip, opened, unrecognised
from trtwave.torchfile.unpickle import Inert, unpickle

Entries = Iterable[tuple[str, Any]]
"""A container's values by key. The key of a file's only value is empty, and nested keys are joined by dots."""

_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors", ".h5", ".hdf5", ".mat", ".ark", ".pkl")
_KALDI_MATRIX = rb"(\0B[FDC]M|\s*\[\s)"
_MAX_DEPTH = 8
_MAPPED_BYTES = 1 << 20
"""A larger .npy file is mapped. Each map holds a descriptor, and a batch may have thousands of small files."""


class Container(NamedTuple):
    arrays: list[tuple[str, NDArray[Any]]]
    others: list[str]
    """The types of the values that are not arrays."""
    kaldi: bool
    """Every entry of a Kaldi table is an utterance, and lies as [frames, bands]."""


def is_container(path: Path) -> bool:
    with opened(path) as file:
        return _reader(file.read(512), path.suffix.lower()) is not None


@COLLECTOR_PAUSED
def read_container(path: Path) -> Container | None:
    """What the file holds, mapped where its format allows that, or None if it may be a recording."""
    with opened(path) as file:
        read = _reader(file.read(512), path.suffix.lower())
        if read is None:
            return None
        file.seek(0)
        container, size = Container([], [], read in (_kaldi_archive, _kaldi_script, _kaldi_matrix)), 0
        for key, value in read(file):
            if not hasattr(value, "dtype") or (value.dtype.kind not in "fiucb" and value.dtype != ml_dtypes.bfloat16):
                container.others.append(value.name if isinstance(value, Inert) else type(value).__name__)
                continue
            size += 4 * (value.size or 0)
            limits.check("The file", size, limits.MEL_BYTES, "bytes as float32", "Split it.")
            array = np.asarray(value, np.float32 if value.dtype == ml_dtypes.bfloat16 else None)
            container.arrays.append((key, array))
        return container


def _reader(head: bytes, suffix: str) -> Callable[[IO[bytes]], Entries] | None:
    if head.startswith(b"\x93NUMPY"):
        if b"'|O'" in head:
            raise InputError("this file holds Python objects, expected arrays of floats; save them with numpy.savez")
        return _npy
    if head.startswith(ZIP_MAGIC):
        return _zip
    if torch_files.is_legacy(head):
        return lambda file: _leaves(torch_files.read(file))
    if head.startswith((b"\x89HDF", b"MATLAB 7.3")):
        return _hdf5
    if head.startswith(b"MATLAB 5"):
        return _matlab
    if re.match(rb"(?s)....\0\0\0\0\s*\{\s*\"", head):
        return _safetensors
    if re.match(_KALDI_MATRIX, head):
        return _kaldi_matrix
    if re.match(rb"[^\0-\x20]+ " + _KALDI_MATRIX, head):
        return _kaldi_archive
    if re.match(rb"\x80[\x02-\x05]", head):
        return lambda file: _leaves(unpickle(file, lambda reference: Inert("a reference")))
    if suffix == ".scp":
        return _kaldi_script
    if suffix == ".mat" and b"\0" in head[:4]:
        return _matlab  # Version 4 has no signature.
    if suffix in _SUFFIXES:
        raise unrecognised(head, "a mel from NumPy, torch, safetensors, HDF5, MATLAB or Kaldi")
    return None


def _library(module: str, kind: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"this is {kind}, and reading it needs {module.partition('.')[0]}; run `pip install 'trtwave[{extra}]'`"
        ) from error


def _leaves(root: object) -> Iterator[tuple[str, Any]]:
    """The values in nested dicts, lists and tuples, in order. A pickle can hold cycles, so each is entered once."""
    entered: set[int] = set()

    def walk(value: object, keys: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
        if type(value) is int or (
            isinstance(value, list | tuple) and value and all(type(each) is int for each in value)
        ):
            value = np.array(value)  # Lengths are often saved as plain numbers.
        cells = isinstance(value, np.ndarray) and value.dtype == object
        if not (cells or isinstance(value, dict | list | tuple)):
            yield ".".join(keys), value
        elif id(value) not in entered and len(keys) < _MAX_DEPTH:
            entered.add(id(value))
            for key, child in value.items() if isinstance(value, dict) else enumerate(value):  # type: ignore[arg-type]
                yield from walk(child, (*keys, str(key)))

    return walk(root, ())


def _npy(file: IO[bytes]) -> Entries:
    large = os.fstat(file.fileno()).st_size > _MAPPED_BYTES
    return [("", np.load(file.name, mmap_mode="r") if large else np.load(io.BytesIO(file.read())))]


def _zip(file: IO[bytes]) -> Entries:
    names = open_zip(file).namelist()
    if not names or not all(name.endswith(".npy") for name in names):
        yield from _leaves(torch_files.read(file))
        return
    file.seek(0)
    with np.load(file) as archive:
        for name in names:
            with archive.zip.open(name) as member:
                pickled = b"'|O'" in member.read(128)
            yield name.removesuffix(".npy"), Inert("Python objects") if pickled else archive[name]


def _safetensors(file: IO[bytes]) -> Entries:
    try:
        with safetensors.safe_open(file.name, "numpy") as tensors:
            for key in sorted(tensors.keys()):
                yield key, tensors.get_tensor(key)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from error


def _hdf5(file: IO[bytes]) -> Entries:
    h5py = _library("h5py", "an HDF5 file", "hdf5")
    with h5py.File(file.name, "r") as root:
        names: list[str] = []
        root.visit(names.append)
        for name in names:
            if isinstance(root[name], h5py.Dataset):
                yield name.replace("/", "."), root[name]


def _matlab(file: IO[bytes]) -> Entries:
    scipy_io = _library("scipy.io", "a MATLAB file", "matlab")
    try:
        variables = scipy_io.loadmat(file, simplify_cells=True)
    except scipy_io.matlab.MatReadError as error:
        raise ValueError(error) from error
    return _leaves({name: value for name, value in variables.items() if not name.startswith("__")})


def _kaldi() -> ModuleType:
    return _library("kaldi_native_io", "a Kaldi file", "kaldi")


def _kaldi_name(file: IO[bytes]) -> str:
    """Kaldi would run a name that ends in `|` as a command, so it is given the open file's descriptor."""
    return f"/dev/fd/{file.fileno()}"


def _kaldi_archive(file: IO[bytes]) -> Entries:
    # A reader that fails on its first entry also prints a traceback when it is collected.
    _kaldi_matrix(file, str(file.read(512).index(b" ") + 1))
    with _kaldi().SequentialFloatMatrixReader(f"ark:{_kaldi_name(file)}") as table:
        for key, matrix in table:
            yield key, matrix.copy()
        # The reader stops at a bad entry as it does at the end, and its public `close` drops the difference.
        if not table._impl.close():
            raise ValueError("an entry of the archive is not a whole matrix")


def _kaldi_matrix(file: IO[bytes], offset: str = "0") -> Entries:
    try:
        matrix = _kaldi().FloatMatrix.read(f"{_kaldi_name(file)}:{offset}")
    except RuntimeError as error:
        raise ValueError(f"there is no whole matrix at byte {offset}") from error
    return [("", matrix.numpy().copy())]


def _kaldi_script(file: IO[bytes]) -> Entries:
    for line in text_lines(read_limited(file, "The script")):
        entry = re.fullmatch(r"(\S+)\s+(.*?[^|\]])(?::([0-9]+))?", line.strip())
        if entry is None:
            raise InputError(
                f"it has the line {line[:80]!r}, expected KEY FILE or KEY FILE:OFFSET, with no command or range; "
                "write an archive with Kaldi's copy-feats"
            )
        path = find_path(entry[2])
        with about(path), opened(path) as archive:
            ((_, matrix),) = _kaldi_matrix(archive, entry[3] or "0")
        yield entry[1], matrix

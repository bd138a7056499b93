"""Opens a checkpoint in any container, which is told by its first bytes and never by its name."""

import gzip
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import IO, Any, NamedTuple, TypeVar

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16, for safetensors)
import msgspec
import numpy as np
import safetensors

from trtwave.checkpoints.config_files import ConfigFile, parse
from trtwave.core import limits
from trtwave.core.collector import COLLECTOR_PAUSED
from trtwave.errors import InputError
from trtwave.torchfile import containers, flatten
from trtwave.torchfile.arrays import PickledArray
from trtwave.torchfile.source import SHRINK, ZIP_MAGIC, check_size, open_zip, opened, unrecognised

METADATA_KEY = "trtwave"
"""The entry of a safetensors file's metadata in which `Model.save` records the model's own, as JSON."""

IN_MEMORY = "in memory"
"""The container of a live module, or of a state dict that is in no file."""

M = TypeVar("M")


class Contents(NamedTuple):
    """All that a checkpoint holds."""

    container: str
    entries: dict[str, Any]
    """Tensors, modules and settings, by dotted path."""
    metadata: str | None = None
    """What `Model.save` recorded, if the file is from there."""
    configs: tuple[ConfigFile, ...] = ()
    """The config that the user named, or else those beside the file."""
    files: Mapping[str, bytes] = MappingProxyType({})
    """What else a `Loader.open` hands on to its `read`."""
    path: Path | None = None
    """The checkpoint's file, if it has one."""

    def recorded(self, kind: type[M]) -> M | None:
        """The metadata, as the model's own type."""
        try:
            return msgspec.json.decode(self.metadata, type=kind) if self.metadata else None
        except msgspec.DecodeError as error:
            raise InputError(
                f"its metadata is not in a format that this release reads ({error}); upgrade trtwave"
            ) from None


def read_contents(path: Path) -> Contents:
    """Raises an `InputError` that says what the file is, if it is no checkpoint."""
    return _read(path)._replace(path=path)


def _read(path: Path) -> Contents:
    with opened(path) as file:
        head = file.read(512)
        file.seek(0)
        if head[4:9] == b"\0\0\0\0{":
            return _read_safetensors(path)
        if head.startswith(b"\x1f\x8b"):
            with gzip.GzipFile(fileobj=file) as unpacked:
                return _read_nemo(unpacked)
        if head[257:262] == b"ustar":
            return _read_nemo(file)
        if containers.is_legacy(head):
            return Contents("torch file (before 1.6)", _read_torch(file))
        if not head.startswith(ZIP_MAGIC):
            raise unrecognised(head, "a vocoder's checkpoint")
        archive = open_zip(file)
        if not all(name.endswith(".npy") for name in archive.namelist()):
            return Contents("torch file", _read_torch(file))
        arrays = {name[:-4]: _read_npy(archive.open(name)) for name in archive.namelist()}
        return Contents("NumPy archive", arrays)


def _read_torch(file: IO[bytes]) -> dict[str, Any]:
    saved = containers.read(file)
    if isinstance(saved, list | tuple):  # As in `torch.save((model.state_dict(), step), path)`.
        saved = {str(index): each for index, each in enumerate(saved)}
    return without_statistics(flatten(saved))


def without_statistics(entries: dict[str, Any]) -> dict[str, Any]:
    """Beside tensors, a NumPy array is a loss curve, a generator's state or the like, and no part of the model."""
    if not any(type(value) is np.ndarray for value in entries.values()):
        return entries
    return {name: value for name, value in entries.items() if not (isinstance(value, PickledArray) and value.ndim)}


@COLLECTOR_PAUSED
def _read_npy(member: IO[bytes]) -> Any:
    try:
        return np.lib.format.read_array(member, allow_pickle=False)
    except MemoryError:
        raise ValueError("an array declares more values than memory holds") from None
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        return None  # Pickled objects, such as a config, stay unread.


def _read_safetensors(path: Path) -> Contents:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            check_size(0, len(names))
            if narrow := next((name for name in names if file.get_slice(name).get_dtype().startswith("F8")), None):
                raise InputError(
                    f"tensor {narrow} is an 8-bit float, expected 16 bits or more; use the unquantised model"
                )
            tensors = {name: file.get_tensor(name) for name in names}
            recorded = (file.metadata() or {}).get(METADATA_KEY)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None
    return Contents("safetensors", tensors, recorded)


class _TarMember(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """`tarfile`'s hook for each header. It reads long names and extended headers whole, whatever their size."""
        if not self.isreg():
            limits.check("one of its headers", self.size, 1 << 16, "bytes", SHRINK)
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


def _read_nemo(file: IO[bytes] | gzip.GzipFile) -> Contents:
    """One pass over a tar archive. No member's name is ever used as a path."""
    if file.read(512)[257:262] != b"ustar":
        raise InputError("this is a gzip file of something else, expected a .nemo file; unpack it first")
    file.seek(0)
    weights, config, size = None, {}, 0
    with tarfile.open(fileobj=file, mode="r:", tarinfo=_TarMember) as archive:
        for count, member in enumerate(archive, 1):
            size += member.size
            check_size(size, count)
            name = PurePosixPath(member.name).name
            if not member.isfile() or (stream := archive.extractfile(member)) is None:
                continue
            if name == "model_config.yaml":
                limits.check("its config", member.size, limits.CONFIG_BYTES, "bytes", SHRINK)
                config = flatten({"config": parse(stream.read(), "its model_config.yaml")})
            elif name == "model_weights.ckpt":
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(stream, copy)
                    copy.flush()
                    weights = _read_torch(copy)
    while rest := file.read(1 << 20):  # gzip checks its sum at the very end.
        size += len(rest)
        check_size(size)
    if weights is None:
        raise InputError("this is a tar archive without model_weights.ckpt, expected a .nemo file; unpack it first")
    return Contents("NeMo archive", config | weights)

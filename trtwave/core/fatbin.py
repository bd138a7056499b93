"""Lists the GPU code in a shared library, which nvcc stores as a run of fat binaries in one ELF section."""

import mmap
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from trtwave.core.arch import arch_name
from trtwave.core.gpu import Gpu

_MAGIC = 0xBA55ED50
_FATBIN = struct.Struct("<I2xHQ")
"""The magic number, the size of this header, and the size of what follows it."""
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")
"""The kind, the size of this header, the size of the code, the architecture and the flags."""
_PTX = 1
_ARCH_SPECIFIC = 1 << 20


class Target(NamedTuple):
    arch: int
    ptx: bool
    specific: bool
    """It uses features of this one architecture, as sm_90a does."""

    def runs_on(self, gpu: Gpu) -> bool:
        if self.specific:
            return gpu.arch == self.arch
        return gpu.arch >= self.arch if self.ptx else gpu.runs_machine_code(self.arch)

    def __str__(self) -> str:
        return arch_name(self.arch) + " and later" * (self.ptx and not self.specific)


def fatbins(library: IO[bytes]) -> Iterator[list[tuple[Target, slice]]]:
    """For each source file, the targets that it was compiled for, and where in the library their code lies."""
    from elftools.elf.elffile import ELFFile

    section = ELFFile(library).get_section_by_name(".nv_fatbin")
    if section is None:
        return
    position, end = section["sh_offset"], section["sh_offset"] + section["sh_size"]
    with mmap.mmap(library.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while position + _FATBIN.size <= end:
            magic, header, size = _FATBIN.unpack_from(data, position)
            if magic == _MAGIC:
                yield list(_entries(data, position + header, position + header + size))
            position += header + size if magic == _MAGIC else 8  # Padding may lie between them.


def _entries(data: mmap.mmap, position: int, end: int) -> Iterator[tuple[Target, slice]]:
    while position < end:
        kind, header, size, arch, flags = _ENTRY.unpack_from(data, position)
        code = slice(position + header, position + header + size)
        yield Target(arch, kind == _PTX, bool(flags & _ARCH_SPECIFIC)), code
        position = code.stop
